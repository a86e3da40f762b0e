import pytest

from tests.provider import KEY, Fault, MockProvider
from tests.support.gateway_session import APIS, MODELS, SCRIPT, reply_in, serving
from tests.support.provider_errors import Canned, canned_provider
from windtunnel_core.errors import InputError
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.target import ModelAccess
from windtunnel_core.usage import Usage
from windtunnel_runner.gateway.providers import check_access

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier")]

PAIRS = [(ours, theirs) for ours in APIS for theirs in ("chat", "messages", "gemini") if ours != theirs]
every_pair = pytest.mark.parametrize(("harness", "upstream"), PAIRS)


@every_pair
async def test_a_translated_call_keeps_the_prompt_the_tool_call_and_the_usage(harness, upstream):
    usage = Usage(input=100, cache_read=2000, cache_write=0 if upstream == "gemini" else 300, output=40)
    with MockProvider(SCRIPT, protocols=[upstream], faults=lambda _: Fault(usage=usage)) as provider:
        async with serving(MODELS[upstream], provider.environ) as rig:
            for stream in (False, True):
                status, content = await rig.ask(harness, stream)
                assert status == 200, content
                (call,) = reply_in(harness, content, stream).tool_calls
                assert (call.name, call.arguments) == ("bash", {"command": "echo 你好 🙂"})
    shown = provider.calls[0].request
    assert [(m.role, m.text) for m in shown.messages] == [("system", "Be brief."), ("user", "Fix it.")]
    assert [(e.translated, e.reply.usage) for e in rig.session.exchanges] == [(True, usage)] * 2


@every_pair
async def test_translation_invents_no_usage(harness, upstream):
    with MockProvider(SCRIPT, protocols=[upstream], faults=lambda _: Fault(no_usage=True)) as provider:
        async with serving(MODELS[upstream], provider.environ) as rig:
            await rig.ask(harness, True)
    assert rig.session.spend.tokens == 0
    # LiteLLM cannot read a Messages or Gemini reply that lacks usage, and neither provider sends one.
    assert [e.reply.usage for e in rig.session.exchanges] == [None] or upstream != "chat"


@every_pair
async def test_only_the_gateway_retries_a_translated_call(harness, upstream):
    faults = {1: Fault(429, retry_after=0.05)}
    with MockProvider(SCRIPT, protocols=[upstream], faults=lambda n: faults.get(n, Fault(500))) as provider:
        async with serving(MODELS[upstream], provider.environ) as rig:
            await rig.ask(harness)
    assert len(provider.calls) == 4  # the provider's own wait, then our two
    assert rig.session.stopped.result().cause == Cause.PROVIDER_FAILED
    assert "answered 500" in rig.session.stopped.result().detail


@every_pair
async def test_a_translated_refusal_keeps_its_meaning_and_hides_the_key(harness, upstream):
    faults = {2: Fault(400, "prompt is too long: 9 tokens > 8 maximum"), 3: Fault(401, f"Bad key {KEY}")}
    with MockProvider(SCRIPT, protocols=[upstream], faults=faults) as provider:
        async with serving(MODELS[upstream], provider.environ) as rig:
            await rig.ask(harness)
            assert (await rig.ask(harness))[0] == 400
            assert rig.session.failure.cause == Cause.CONTEXT_LIMIT
            _, content = await rig.ask(harness)
    error = rig.session.stopped.result()
    assert error.cause == Cause.PROVIDER_REFUSED
    assert "answered 401: Bad key [redacted]." in error.detail
    assert KEY.encode() not in content


async def test_a_request_cannot_set_litellms_own_options():
    with MockProvider(SCRIPT) as provider, MockProvider(key=None) as other:
        async with serving(MODELS["messages"], provider.environ) as rig:
            await rig.ask("chat", extra={"api_base": other.url, "base_url": other.url, "mock_response": "Hi"})
    assert (len(provider.calls), len(other.calls)) == (1, 0)


async def test_any_other_provider_is_reached_through_litellm_with_its_params():
    with MockProvider(SCRIPT) as provider:
        url, params = f"{provider.url}/v1", {"temperature": 0.25}
        model = ModelAccess(model="hosted_vllm/qwen", base_url=url, key_env="MY_KEY", params=params)
        check_access(model, {"MY_KEY": KEY})
        async with serving(model, {"MY_KEY": KEY}) as rig:
            reply = await rig.complete()
    assert reply.usage == provider.usage
    assert (provider.calls[0].body["model"], provider.calls[0].body["temperature"]) == ("qwen", 0.25)


def test_an_unknown_provider_or_its_missing_key_is_refused():
    with pytest.raises(InputError, match="did you mean `anthropic`"):
        check_access(ModelAccess(model="antropic/claude"), {})
    with pytest.raises(InputError, match="GROQ_API_KEY"):
        check_access(ModelAccess(model="groq/llama"), {})


@every_pair
async def test_params_reach_the_provider_through_every_translation(harness, upstream):
    model = ModelAccess(model=MODELS[upstream], params={"temperature": 0.25})
    with MockProvider(SCRIPT, protocols=[upstream]) as provider:
        async with serving(model, provider.environ) as rig:
            await rig.ask(harness)
    body = provider.calls[0].body
    assert body.get("generationConfig", body)["temperature"] == 0.25


@pytest.mark.parametrize("stream", [False, True])
async def test_claude_codes_cache_marks_create_no_cache_at_google(stream):
    text = {"type": "text", "text": "Long enough to cache. " * 2000, "cache_control": {"type": "ephemeral"}}
    messages = [{"role": "user", "content": [text]}, {"role": "assistant", "content": "Yes."}]
    marked = {"system": [text], "messages": [*messages, {"role": "user", "content": "Go on."}]}
    candidate = {"content": {"role": "model", "parts": [{"text": "Hi"}]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 1, "totalTokenCount": 10}
    async with (
        canned_provider(Canned(body={"candidates": [candidate], "usageMetadata": usage})) as (url, paths),
        serving(MODELS["gemini"], {"GEMINI_API_BASE": url, "GEMINI_API_KEY": KEY}) as rig,
    ):
        status, content = await rig.ask("messages", stream, extra=marked)
    assert [path for path in paths if "cachedContents" in path] == []
    assert (status, len(paths)) == (200, 1), content
