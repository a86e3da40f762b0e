"""What providers' answers mean, by the body as well as the status, in a stream and out of one."""

import json
import time
from contextlib import suppress
from email.utils import formatdate

import aiohttp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.gateway_session import MODELS, reply_in, request_for, serving
from tests.support.hosted_providers import Turn, serving_hosted
from tests.support.provider_errors import ERRORS, Canned, canned_provider
from windtunnel_core.conversation import StopReason
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.target import ModelAccess
from windtunnel_runner.gateway.provider_errors import ErrorKind as Kind
from windtunnel_runner.gateway.provider_errors import ProviderError, retry_delay

EVERY_ERROR = [
    pytest.param(kind, error, id=f"{kind} {name}") for kind in ERRORS for name, error in ERRORS[kind].items()
]


@pytest.mark.parametrize(("kind", "error"), EVERY_ERROR)
def test_an_error_is_known_by_its_body(kind, error):
    assert ProviderError(error.status, error.text, error.headers).kind == kind


@pytest.mark.parametrize(
    ("headers", "text", "seconds"),
    [
        ({"retry-after": "7"}, "Please retry after 9 seconds.", 7),
        ({"retry-after": "7", "retry-after-ms": "1500"}, "", 1.5),
        ({}, '{"details": [{"retryDelay": "12s"}]}', 12),
        ({}, json.dumps({"message": '{"retryDelay": "3.5s"}'}), 3.5),
        ({}, "Please try again in 1.054s. Visit the docs.", 1.054),
        ({}, "Please try again in 20ms.", 0.02),
        ({}, "Please try again in 9m38.5s.", 578.5),
        ({}, "Please retry after 60 seconds.", 60),
        ({}, "Try again in 2 minutes", 120),
        ({"retry-after": "soon"}, "Try again in a moment.", None),
        ({"retry-after": "nan"}, "", None),
    ],
)
def test_the_delay_that_a_provider_asks_for(headers, text, seconds):
    assert retry_delay(headers, text) == seconds


def test_a_delay_may_be_a_date():
    assert 60 < retry_delay({"retry-after": formatdate(time.time() + 100, usegmt=True)}, "") <= 100


FIELDS = st.sampled_from(["error", "message", "code", "status", "metadata", "raw", "input"])
BODIES = st.recursive(
    st.none() | st.integers() | st.text() | st.text("try again in 1.ms"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.none() | st.integers(300, 599), BODIES)
def test_any_body_gets_a_kind_and_a_short_message(status, body):
    fault = ProviderError(status, json.dumps(body))
    assert fault.kind in Kind and 0 < len(fault.message) <= 500 and fault.message.isprintable()


def chat(reason="stop", **choice):
    first = {"index": 0, "message": {"content": "Hi"}, "finish_reason": reason, **choice}
    return {"choices": [first], "usage": {"prompt_tokens": 5, "completion_tokens": 1, "total_tokens": 6}}


def chunk(reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


def message(reason="end_turn"):
    blocks, usage = [{"type": "text", "text": "Hi"}], {"input_tokens": 5, "output_tokens": 1}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude"}
    return head | {"content": blocks, "stop_reason": reason, "usage": usage}


def response(status="completed", part=None, **fields):
    item = {"type": "message", "content": [part or {"type": "output_text", "text": "Hi"}]}
    return {"object": "response", "status": status, "output": [item], "error": None, **fields}


def incomplete(reason):
    return response("incomplete", incomplete_details={"reason": reason})


def candidate(reason="STOP"):
    content, usage = {"role": "model", "parts": [{"text": "Hi"}]}, {"promptTokenCount": 5}
    return {"candidates": [{"content": content, "finishReason": reason}], "usageMetadata": usage}


def converse(reason="end_turn"):
    output = {"message": {"role": "assistant", "content": [{"text": "Hi"}]}}
    usage = {"inputTokens": 5, "outputTokens": 1, "totalTokens": 6}
    return {"output": output, "stopReason": reason, "usage": usage}


def failed(code, text):
    error = {"code": code, "message": text}
    return {"type": "response.failed", "response": response("failed", output=[], error=error)}


WHOLE = {"chat": chat(), "messages": message(), "responses": response(), "gemini": candidate()}
CREATED = {"type": "response.created", "response": response("in_progress", output=[])}
STARTED = {"type": "message_start", "message": message(None) | {"content": []}}
ROLE = chunk(role="assistant", content="")
UPSTREAM = {"code": 502, "message": "Provider disconnected"}


def model_at(url, protocol):
    return ModelAccess(model=MODELS[protocol], base_url=url)


@pytest.mark.parametrize(
    ("protocol", "answer"),
    [
        ("chat", Canned(body=chat("error"))),
        ("chat", Canned(body=chat(None, error=UPSTREAM))),
        ("chat", Canned(body={"error": UPSTREAM})),
        ("chat", Canned(body=chat("insufficient_system_resource"))),
        ("chat", Canned(events=[": OPENROUTER PROCESSING", ROLE, chunk("error") | {"error": UPSTREAM}])),
        ("chat", Canned(events=[ROLE, chunk("error"), "data: [DONE]"])),
        ("chat", Canned(events=[ROLE, chunk("abort"), "data: [DONE]"])),
        ("chat", Canned(events=[ROLE, 'error: {"code": 500, "message": "slot unavailable"}'])),
        ("chat", Canned(events=[ROLE, {"error": "an error was encountered while running the model"}])),
        ("responses", Canned(body=response("failed"))),
        ("responses", Canned(events=[CREATED, failed("rate_limit_exceeded", "Please try again in 11ms.")])),
        ("responses", Canned(events=[CREATED, failed("server_is_overloaded", "Try later.")])),
        ("responses", Canned(events=[CREATED, {"type": "error", "code": "server_error", "message": "Oh"}])),
        ("messages", Canned(events=[STARTED, {"type": "ping"}, ERRORS[Kind.OVERLOADED]["anthropic"].body])),
        ("gemini", Canned(events=[ERRORS[Kind.OVERLOADED]["gemini"].body])),
    ],
)
async def test_a_failure_inside_a_200_is_retried_out_of_the_harness_sight(protocol, answer):
    stream = answer.events is not None
    async with (
        canned_provider(answer, answer, Canned(body=WHOLE[protocol])) as (url, paths),
        serving(model_at(url, protocol)) as rig,
    ):
        status, content = await rig.ask(protocol, stream)
    assert (status, len(paths), reply_in(protocol, content, stream).text) == (200, 3, "Hi")
    assert (len(rig.session.exchanges), rig.session.failure) == (1, None)
    assert content.count(b"event: response.created") + content.count(b"event: message_start") <= 1


@pytest.mark.parametrize(
    ("code", "cause", "stops"),
    [
        ("context_length_exceeded", Cause.CONTEXT_LIMIT, False),
        ("cyber_policy", Cause.CONTENT_REFUSED, False),
        ("invalid_prompt", Cause.PROVIDER_REFUSED, False),
        ("insufficient_quota", Cause.QUOTA_SPENT, True),
    ],
)
async def test_an_error_in_a_stream_that_no_wait_mends_is_not_retried(code, cause, stops):
    answers = Canned(body=response()), Canned(events=[CREATED, failed(code, "No.")])
    async with canned_provider(*answers) as (url, paths), serving(model_at(url, "responses")) as rig:
        await rig.ask("responses")
        path, body = request_for("responses", rig.session.model_name, True)
        seen = b""
        async with rig.post(path, json=body) as reply:
            with suppress(aiohttp.ClientPayloadError):
                async for line in reply.content:
                    seen += line
    assert (len(paths), rig.session.failure.cause, rig.session.stopped.done()) == (2, cause, stops)
    assert stops or (b"response.failed" in seen and code.encode() in seen)
    assert rig.session.spend.unmetered_calls == 1  # the first reply's, since a refusal costs nothing


@pytest.mark.parametrize(
    ("kind", "name", "tries", "cause", "stops"),
    [
        (Kind.THROTTLED, "groq as a 413", 3, Cause.PROVIDER_FAILED, True),
        (Kind.OVER_RATE_LIMIT, "groq", 3, Cause.PROVIDER_REFUSED, True),
        (Kind.BODY_TOO_LARGE, "nginx", 1, Cause.PROVIDER_REFUSED, True),
        (Kind.QUOTA_SPENT, "gemini limit 0", 1, Cause.QUOTA_SPENT, True),
        (Kind.UNUSABLE_REPLY, "groq", 3, Cause.PROVIDER_FAILED, True),
        (Kind.CONTEXT_FULL, "llama.cpp", 1, Cause.CONTEXT_LIMIT, False),
        (Kind.CONTENT_REFUSED, "openrouter as a 403", 1, Cause.CONTENT_REFUSED, False),
    ],
)
async def test_the_kind_decides_the_tries_and_the_cause(kind, name, tries, cause, stops):
    async with (
        canned_provider(Canned(body=chat()), ERRORS[kind][name]) as (url, paths),
        serving(model_at(url, "chat")) as rig,
    ):
        await rig.ask()
        await rig.ask()
    assert (len(paths) - 1, rig.session.failure.cause, rig.session.stopped.done()) == (tries, cause, stops)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("protocol", "body", "reason"),
    [
        ("chat", chat(), StopReason.END),
        ("chat", chat("length"), StopReason.CUT_SHORT),
        ("chat", chat("content_filter"), StopReason.REFUSED),
        ("chat", chat(message={"content": None, "refusal": "No."}), StopReason.REFUSED),
        ("messages", message("max_tokens"), StopReason.CUT_SHORT),
        ("messages", message("model_context_window_exceeded"), StopReason.CUT_SHORT),
        ("messages", message("refusal"), StopReason.REFUSED),
        ("messages", message("pause_turn"), StopReason.OTHER),
        ("responses", response(), StopReason.END),
        ("responses", incomplete("max_output_tokens"), StopReason.CUT_SHORT),
        ("responses", incomplete("content_filter"), StopReason.REFUSED),
        ("responses", response(part={"type": "refusal", "refusal": "No."}), StopReason.REFUSED),
        ("gemini", candidate("MAX_TOKENS"), StopReason.CUT_SHORT),
        ("gemini", candidate("PROHIBITED_CONTENT"), StopReason.REFUSED),
        ("gemini", candidate("MALFORMED_FUNCTION_CALL"), StopReason.OTHER),
        ("gemini", {"promptFeedback": {"blockReason": "OTHER"}}, StopReason.REFUSED),
    ],
)
async def test_a_reply_says_why_it_stopped(protocol, body, reason, stream):
    async with canned_provider(Canned(body=body)) as (url, _), serving(model_at(url, protocol)) as rig:
        _, content = await rig.ask(protocol, stream)
    assert (
        rig.session.exchanges[0].reply.stop_reason
        == reply_in(protocol, content, stream).stop_reason
        == reason
    )
    failure = rig.session.failure
    assert (failure and failure.cause) == (Cause.CONTENT_REFUSED if reason == StopReason.REFUSED else None)


async def test_a_refusal_stands_until_the_agent_gets_an_answer_whatever_becomes_of_side_calls():
    answers = [Canned(body=chat(reason)) for reason in ("content_filter", "stop", "stop", "content_filter")]
    standing = []
    async with canned_provider(*answers) as (url, _), serving(model_at(url, "chat")) as rig:
        for extra in ({}, {"tools": []}, {}, {"tools": []}):
            await rig.ask(extra=extra)
            standing.append(rig.session.failure is not None)
    assert (standing, rig.session.refusals) == ([True, True, False, False], 2)


AWS = {"aws_region_name": "us-east-1", "aws_access_key_id": "made-up", "aws_secret_access_key": "made-up"}
TRANSLATED = {
    "azure": ("azure/my-deployment", {"api_version": "2024-10-21"}, chat),
    "bedrock": ("bedrock/converse/us.amazon.nova-pro-v1:0", AWS, converse),
    "groq": ("groq/llama-3.3-70b-versatile", {}, chat),
    "openrouter": ("openrouter/qwen/qwen3-coder", {}, chat),
    "vllm": ("hosted_vllm/qwen3", {}, chat),
    "gemini": ("gemini/gemini-3.8-flash", {}, candidate),
    "anthropic": ("anthropic/claude-sonnet-4-6", {}, message),
}


def through_litellm(provider, url):
    model, params, _ = TRANSLATED[provider]
    key = {} if provider == "bedrock" else {"key_env": "SOME_KEY"}
    return serving(ModelAccess(model=model, base_url=url, params=params, **key), {"SOME_KEY": "sk-made-up"})


@pytest.mark.parametrize(
    ("provider", "kind", "name", "tries", "cause"),
    [
        ("azure", Kind.CONTENT_REFUSED, "azure", 1, Cause.CONTENT_REFUSED),
        ("azure", Kind.QUOTA_SPENT, "azure for a day", 1, Cause.QUOTA_SPENT),
        ("azure", Kind.NOT_FOUND, "azure", 1, Cause.PROVIDER_REFUSED),
        ("bedrock", Kind.THROTTLED, "bedrock", 3, Cause.PROVIDER_FAILED),
        ("bedrock", Kind.THROTTLED, "bedrock as a 400", 3, Cause.PROVIDER_FAILED),
        ("bedrock", Kind.QUOTA_SPENT, "bedrock", 1, Cause.QUOTA_SPENT),
        ("bedrock", Kind.CONTEXT_FULL, "bedrock", 1, Cause.CONTEXT_LIMIT),
        ("groq", Kind.OVER_RATE_LIMIT, "groq", 3, Cause.PROVIDER_REFUSED),
        ("openrouter", Kind.CONTENT_REFUSED, "openrouter as a 403", 1, Cause.CONTENT_REFUSED),
        ("azure", Kind.KEY_REFUSED, "azure blocked", 1, Cause.PROVIDER_REFUSED),
        ("openrouter", Kind.CONTENT_REFUSED, "openrouter guardrail", 1, Cause.CONTENT_REFUSED),
        ("openrouter", Kind.QUOTA_SPENT, "openrouter workspace", 1, Cause.QUOTA_SPENT),
        ("openrouter", Kind.THROTTLED, "openrouter in flight", 3, Cause.PROVIDER_FAILED),
        ("vllm", Kind.CONTEXT_FULL, "vllm with no room", 1, Cause.CONTEXT_LIMIT),
        ("gemini", Kind.QUOTA_SPENT, "gemini by day", 1, Cause.QUOTA_SPENT),
        ("anthropic", Kind.QUOTA_SPENT, "anthropic tier", 1, Cause.QUOTA_SPENT),
    ],
)
async def test_an_error_means_the_same_through_litellm(provider, kind, name, tries, cause):
    answers = Canned(body=TRANSLATED[provider][2]()), ERRORS[kind][name]
    async with canned_provider(*answers) as (url, paths), through_litellm(provider, url) as rig:
        assert (await rig.ask())[0] == 200
        await rig.ask()
    assert (len(paths) - 1, rig.session.failure.cause) == (tries, cause)


@pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])
@pytest.mark.parametrize(
    ("provider", "word", "reason"),
    [
        ("bedrock", "max_tokens", StopReason.CUT_SHORT),
        ("bedrock", "guardrail_intervened", StopReason.REFUSED),
        ("gemini", "PROHIBITED_CONTENT", StopReason.REFUSED),
        ("gemini", "OTHER", StopReason.OTHER),
        ("groq", "content_filter", StopReason.REFUSED),
        ("groq", "error", StopReason.END),
    ],
)
async def test_why_a_reply_stopped_survives_translation(protocol, provider, word, reason):
    """A reply that ended in an error is asked for again, and the second one ends as usual."""
    reply = TRANSLATED[provider][2]
    async with (
        canned_provider(Canned(body=reply(word)), Canned(body=reply())) as (url, paths),
        through_litellm(provider, url) as rig,
    ):
        status, content = await rig.ask(protocol)
    assert status == 200, content
    (exchange,) = rig.session.exchanges
    assert (exchange.reply.stop_reason, len(paths)) == (reason, 2 if word == "error" else 1)


def streamed_chat(*chunks):
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return Canned(events=[*(head | each for each in chunks), "data: [DONE]"])


@pytest.mark.parametrize("protocol", ["messages", "responses", "gemini"])
@pytest.mark.parametrize(
    "failure",
    [
        streamed_chat(ROLE, chunk("error")),
        streamed_chat(ROLE, chunk("error") | {"error": UPSTREAM}),
        streamed_chat(ROLE, ERRORS[Kind.THROTTLED]["openai"].body),
    ],
)
async def test_a_translated_stream_that_fails_is_retried_and_its_refusal_is_kept(protocol, failure):
    refused = streamed_chat(ROLE, chunk(content="No"), chunk("content_filter"), chat() | {"choices": []})
    async with canned_provider(failure, refused) as (url, paths), through_litellm("groq", url) as rig:
        _, content = await rig.ask(protocol, True)
    assert (len(paths), reply_in(protocol, content, True).text) == (2, "No")
    assert rig.session.failure.cause == Cause.CONTENT_REFUSED


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("kind", "tries", "cause"),
    [
        (Kind.THROTTLED, 3, Cause.PROVIDER_FAILED),
        (Kind.KEY_REFUSED, 1, Cause.PROVIDER_REFUSED),
        (Kind.CONTEXT_FULL, 1, Cause.CONTEXT_LIMIT),
    ],
)
async def test_vertex_errors_keep_their_meaning(kind, tries, cause, stream):
    error = ERRORS[kind]["vertex"]
    turns = [Turn("The first reply is whole."), Turn(error=(error.status, error.body))]
    async with serving_hosted("vertex-gemini", turns) as (rig, hosted):
        assert (await rig.ask("gemini", stream))[0] == 200
        await rig.ask("gemini", stream)
    assert (len(hosted.calls) - 1, rig.session.failure.cause) == (tries, cause)


async def test_a_failure_of_azures_filter_is_no_failure_of_the_reply():
    results = {"error": {"code": "content_filter_error", "message": "The contents are not filtered"}}
    answer = Canned(body=chat(content_filter_results=results))
    async with canned_provider(answer) as (url, paths), through_litellm("azure", url) as rig:
        _, content = await rig.ask()
    assert (len(paths), reply_in("chat", content, False).text, rig.session.failure) == (1, "Hi", None)


def ollama_line(text, **ending):
    return {
        "model": "qwen3",
        "message": {"role": "assistant", "content": text},
        "done": bool(ending),
        **ending,
    }


def ollama_stream(*lines):
    return Canned(body="".join(f"{json.dumps(line)}\n" for line in lines), kind="application/x-ndjson")


@pytest.mark.parametrize("protocol", ["chat", "messages"])
@pytest.mark.parametrize(
    "failure",
    [
        ollama_stream({"error": "an error was encountered while running the model"}),
        ollama_stream(ollama_line("")),
        Canned(500, {"error": "the model failed to generate a response"}),
    ],
    ids=["error in a line", "no last line", "status"],
)
async def test_a_failed_stream_of_ollamas_is_retried(protocol, failure):
    end = ollama_line("", done_reason="length", prompt_eval_count=5, eval_count=1)
    async with (
        canned_provider(failure, ollama_stream(ollama_line("Hi"), end)) as (url, paths),
        serving(ModelAccess(model="ollama_chat/qwen3", base_url=url)) as rig,
    ):
        _, content = await rig.ask(protocol, True)
    assert (paths.count("/api/chat"), reply_in(protocol, content, True).text) == (2, "Hi")
    assert [exchange.reply.stop_reason for exchange in rig.session.exchanges] == [StopReason.CUT_SHORT]


@pytest.mark.parametrize("ending", [[], [{"error": "an error was encountered while running the model"}]])
async def test_a_stream_of_ollamas_that_breaks_after_its_first_words_is_no_reply(ending):
    async with (
        canned_provider(ollama_stream(ollama_line("I will"), *ending)) as (url, _),
        serving(ModelAccess(model="ollama_chat/qwen3", base_url=url)) as rig,
    ):
        with suppress(aiohttp.ClientPayloadError):
            await rig.ask("chat", True)
    assert (len(rig.session.exchanges), rig.session.failure.cause) == (0, Cause.PROVIDER_FAILED)
