"""A translated call streams, and the official clients read it as they read the whole reply."""

import asyncio
from dataclasses import replace

import aiohttp
import pytest

from tests.support.gateway_session import APIS, QUICK, until
from tests.support.hosted_providers import MODELS, Turn, serving_hosted
from tests.support.official_clients import CLIENT_ERRORS, read_with_client
from windtunnel_core.outcomes import Cause
from windtunnel_runner.gateway import delivery, server

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*(`ReadOnly` qualifier|Pydantic serializer)"),
]

PASSED_THROUGH = {("chat", "openai"), ("messages", "anthropic"), ("gemini", "gemini")}
PAIRS = [(ours, host) for ours in APIS for host in MODELS if (ours, host) not in PASSED_THROUGH]
every_pair = pytest.mark.parametrize(("protocol", "host"), PAIRS)

TEXT = "I will list the files, 你好 🙂, and then stop."
THINKING = "The user wants a fix.\nLook around first."
CALLS = [("bash", {"command": 'ls "a b" 你好'}), ("bash", {}), ("bash", {"command": "pwd"})]


@every_pair
@pytest.mark.parametrize(
    "turn",
    [Turn(TEXT, THINKING, CALLS), Turn(TEXT), Turn(TEXT, cut_short=True)],
    ids=["calls", "text", "cut"],
)
async def test_a_stream_reads_as_the_whole_reply_and_starts_before_the_provider_ends(protocol, host, turn):
    first_token = asyncio.Event()

    async def wait_for_the_client():
        await asyncio.wait_for(first_token.wait(), 30)

    async with serving_hosted(host, [replace(turn, before_end=wait_for_the_client)]) as (rig, hosted):
        whole = await read_with_client(rig, protocol, stream=False)
        first_token.clear()
        streamed = await read_with_client(rig, protocol, stream=True, on_token=first_token.set)
    assert streamed == whole
    assert (whole.text, whole.reasoning, whole.calls) == (turn.text, turn.thinking, turn.calls)
    assert turn.cut_short == (whole.stop in ("max_tokens", "length", "incomplete", "MAX_TOKENS"))
    usage = hosted.calls[-1].usage
    assert whole.usage == (usage["fresh"] + usage["read"] + usage["write"], usage["read"], usage["output"])
    assert len(hosted.calls) == 2
    for reply in (exchange.reply for exchange in rig.session.exchanges):
        assert (reply.usage.prompt, reply.usage.cache_read, reply.usage.output) == whole.usage
        assert (reply.text, reply.reasoning, len(reply.tool_calls)) == (
            turn.text,
            turn.thinking,
            len(turn.calls),
        )


# One of each way in which LiteLLM reaches a provider.
ROUTES = [
    ("messages", "openai"),
    ("messages", "bedrock"),
    ("messages", "vertex"),
    ("messages", "foundry"),
    ("responses", "anthropic"),
    ("responses", "azure"),
    ("responses", "bedrock"),
    ("chat", "azure"),
    ("chat", "bedrock"),
    ("chat", "gemini"),
    ("gemini", "openrouter"),
    ("gemini", "vertex-gemini"),
]
every_route = pytest.mark.parametrize(("protocol", "host"), ROUTES)


def failure_event(protocol, host, kind, message):
    """An error inside a stream, as the host sends it. `kind` is "overloaded" or "invalid"."""
    is_overload = kind == "overloaded"
    if host == "bedrock":
        return "throttlingException" if is_overload else "validationException", {"message": message}
    if "gemini" in host:
        return {"error": {"code": 503 if is_overload else 400, "message": message}}
    error = {"type": "overloaded_error" if is_overload else "invalid_request_error", "message": message}
    if (protocol, host) == ("responses", "azure"):
        response = {"id": "resp_1", "status": "failed", "error": {"code": error["type"], "message": message}}
        return {"type": "response.failed", "response": response}
    return (
        {"error": error} if host in ("openai", "azure", "openrouter") else {"type": "error", "error": error}
    )


def ending_with(*events):
    async def before_end():
        await asyncio.sleep(0.05)
        return events

    return before_end


@every_route
async def test_an_overload_before_any_output_is_retried_unseen(protocol, host):
    overload = ending_with(failure_event(protocol, host, "overloaded", "Overloaded"))
    async with serving_hosted(host, [Turn(before_end=overload, text="a"), Turn(TEXT)]) as (rig, hosted):
        assert (await read_with_client(rig, protocol, stream=True)).text == TEXT
    assert len(hosted.calls) == 2


@every_route
async def test_a_stream_that_ends_early_looks_broken_and_is_never_a_reply(protocol, host):
    async with serving_hosted(host, [Turn(TEXT, before_end=ending_with())]) as (rig, _):
        with pytest.raises(aiohttp.ClientPayloadError):
            await rig.ask(protocol, stream=True)
    assert (rig.session.exchanges, rig.session.spend.unmetered_calls) == ([], 1)
    assert rig.session.failure.cause == Cause.PROVIDER_FAILED


@every_route
@pytest.mark.parametrize("when", ["at once", "after the headers", "in the stream"])
async def test_a_full_context_comes_in_the_form_that_the_harness_compacts_for(
    monkeypatch, protocol, host, when
):
    message = "Input is too long for requested model."
    if host in ("vertex", "foundry"):
        message = "prompt is too long: 210000 tokens > 200000 maximum"
    if when == "in the stream":
        full = Turn("a", before_end=ending_with(failure_event(protocol, host, "invalid", message)))
    else:
        full = Turn(error=(400, {"error": {"message": message}}), delay_s=0.1)
    async with serving_hosted(host, [Turn(TEXT), full]) as (rig, hosted):
        await rig.ask(protocol)
        if when == "after the headers":
            monkeypatch.setattr(server, "KEEP_ALIVE_S", 0.02)
        with pytest.raises(CLIENT_ERRORS, match=message) as raised:
            await read_with_client(rig, protocol, stream=True)
    if protocol == "messages":
        assert "prompt is too long" in str(raised.value)
    else:
        assert raised.value.code == (400 if protocol == "gemini" else "context_length_exceeded")
    assert (rig.session.failure.cause, len(hosted.calls)) == (Cause.CONTEXT_LIMIT, 2)


@every_route
@pytest.mark.parametrize("stream", [True, False])
async def test_an_abandoned_call_is_cancelled_at_the_provider_and_counted(protocol, host, stream):
    turn = Turn(TEXT, before_end=asyncio.Event().wait, delay_s=0 if stream else 600)
    async with serving_hosted(host, [turn]) as (rig, hosted):
        call = asyncio.create_task(rig.ask(protocol, stream))
        await until(lambda: hosted.calls)
        await asyncio.sleep(0.1)
        call.cancel()
        async with asyncio.timeout(10):
            await until(lambda: hosted.calls[0].hung_up and rig.session.spend.unmetered_calls == 1)


@every_route
@pytest.mark.parametrize("stream", [True, False])
async def test_a_translated_reply_has_the_same_limit_of_size(monkeypatch, protocol, host, stream):
    monkeypatch.setattr(delivery, "MAX_REPLY_BYTES", 200)
    async with serving_hosted(host, [Turn(TEXT * 20)]) as (rig, _):
        await rig.ask(protocol, stream)
    assert "is over" in rig.session.failure.detail
    assert rig.session.exchanges == []


@pytest.mark.parametrize(
    ("protocol", "host"), [("messages", "bedrock"), ("chat", "azure"), ("chat", "gemini")]
)
async def test_the_limit_on_silence_is_no_limit_on_a_streams_length(protocol, host):
    retries = replace(QUICK, stream_silence_s=1.5)
    slow, silent = Turn("a", delay_s=1, before_end=lambda: asyncio.sleep(1)), Turn("a", delay_s=600)
    async with serving_hosted(host, [silent, slow], retries=retries) as (rig, _):
        assert (await read_with_client(rig, protocol, stream=True)).text == "a"


async def test_a_model_that_repeats_a_token_is_not_cut_off():
    text = "0123456" * 300
    async with serving_hosted("openai", [Turn(text)]) as (rig, _):
        assert (await read_with_client(rig, "messages", stream=True)).text == text
