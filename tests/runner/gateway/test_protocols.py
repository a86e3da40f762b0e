import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.gateway_session import APIS, reply_in, request_for
from windtunnel_core.conversation import Message, Reply, Request, ToolCall
from windtunnel_core.usage import Usage
from windtunnel_runner.gateway.call import ModelCall, UpstreamAnswer
from windtunnel_runner.gateway.delivery import Delivery
from windtunnel_runner.gateway.protocols import chat, gemini, messages, responses
from windtunnel_runner.gateway.protocols.base import load_json
from windtunnel_runner.gateway.protocols.endpoints import endpoint_at
from windtunnel_runner.gateway.provider_errors import ProviderError
from windtunnel_runner.gateway.retries import is_transient

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
every_protocol = pytest.mark.parametrize("protocol", APIS)

texts = st.text(st.sampled_from('ab \n\r:"\\é你🙂\u2028'), max_size=20)
counts = st.integers(0, 10**6)
replies = st.builds(
    Reply,
    texts,
    st.lists(st.dictionaries(texts, texts, max_size=2), max_size=3).map(
        lambda each: tuple(ToolCall(f"c{n}", "bash", arguments) for n, arguments in enumerate(each))
    ),
    st.none()
    | st.builds(Usage, input=st.integers(1, 10**6), cache_read=counts, cache_write=st.just(0), output=counts),
)


def streamed(protocol, reply):
    api = APIS[protocol]
    return b"".join(api.render_stream(api.render_reply(reply, Request("m", []))))


async def deliver(protocol, pieces):
    """What is recorded, and what the harness receives."""
    recorded, sent = [], []

    class Recipient:
        async def send_chunk(self, content, headers):
            sent.append(content)

    async def chunks():
        for piece in pieces:
            yield piece

    endpoint = endpoint_at(request_for(protocol, "m")[0].partition("?")[0])
    call = ModelCall(endpoint, {}, Request("m", [], stream=True))
    await Delivery(call, Recipient(), lambda reply, _: recorded.append(reply), str).deliver(
        UpstreamAnswer(chunks())
    )
    return recorded, b"".join(sent)


@every_protocol
@seeded
@given(reply=replies, line_end=st.sampled_from([b"\n", b"\r\n"]), data=st.data())
async def test_a_stream_reads_and_passes_the_same_however_it_is_split(protocol, reply, line_end, data):
    content = (b": keep-alive\n\n" + streamed(protocol, reply)).replace(b"\n", line_end)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(content)), max_size=30)))
    (read,), sent = await deliver(
        protocol, [content[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    )
    assert (read.text, read.tool_calls, read.usage) == (reply.text, reply.tool_calls, reply.usage)
    assert sent == content


@every_protocol
@seeded
@given(reply=replies, data=st.data())
async def test_a_stream_cut_anywhere_is_a_fault_or_still_the_whole_answer(protocol, reply, data):
    content = streamed(protocol, reply)
    try:
        (read,), _ = await deliver(protocol, [content[: data.draw(st.integers(0, len(content)))]])
    except ProviderError as fault:
        assert is_transient(fault)
    else:
        assert (read.text, read.tool_calls) == (reply.text, reply.tool_calls)
        assert read.usage in (reply.usage, None)


def read(protocol, *events):
    return reply_in(
        protocol, b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events), True
    )


def test_usage_that_a_provider_repeats_is_counted_once_in_every_protocol():
    """Written as each provider documents it, so that our renderers are not their own witness."""
    opening = {"input_tokens": 10, "cache_read_input_tokens": 200, "output_tokens": 1}
    anthropic = read(
        "messages",
        {"type": "message_start", "message": {"usage": opening}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "He"}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "llo"}},
        {"type": "message_delta", "delta": {}, "usage": {**opening, "output_tokens": 20}},
        {"type": "message_delta", "delta": {}, "usage": {"input_tokens": None, "output_tokens": 50}},
        {"type": "message_stop"},
    )
    prompt = {"prompt_tokens": 210, "prompt_tokens_details": {"cached_tokens": 200}}
    openai = read(
        "chat",
        {"choices": [{"delta": {"content": "He"}}], "usage": {**prompt, "completion_tokens": 20}},
        {"choices": [{"delta": {"content": "llo"}, "finish_reason": "stop"}], "usage": None},
        {"choices": [], "usage": {**prompt, "completion_tokens": 50}},
    )
    so_far = {"promptTokenCount": 210, "cachedContentTokenCount": 200, "thoughtsTokenCount": 30}
    parts = [{"text": "Hmm", "thought": True}, {"text": "He"}]
    google = read(
        "gemini",
        {"candidates": [{"content": {"parts": parts}}], "usageMetadata": so_far},
        {
            "candidates": [{"content": {"parts": [{"text": "llo"}]}, "finishReason": "STOP"}],
            "usageMetadata": {**so_far, "candidatesTokenCount": 20},
        },
    )
    usage = {"input_tokens": 210, "input_tokens_details": {"cached_tokens": 200}, "output_tokens": 50}
    item = {"type": "message", "content": [{"type": "output_text", "text": "Hello"}]}
    codex = read(
        "responses",
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"output": [], "usage": usage}},
    )
    expected = ("Hello", Usage(input=10, cache_read=200, cache_write=0, output=50))
    assert [(reply.text, reply.usage) for reply in (anthropic, openai, google, codex)] == [expected] * 4


def test_interleaved_and_malformed_tool_calls_are_kept():
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "bash", "arguments": '{"x"'}},
        {"index": 1, "id": "b", "function": {"name": "skill", "arguments": "{oops"}},
        {"index": 0, "function": {"arguments": ": 1}"}},
        {"index": 0, "id": "c", "function": {"name": "bash", "arguments": ""}},
    ]
    events = [{"choices": [{"delta": {"tool_calls": [piece]}}]} for piece in pieces]
    reply = read("chat", *events, {"choices": [{"finish_reason": "tool_calls"}]})
    assert [call.arguments for call in reply.tool_calls] == [{"x": 1}, {"unparsed": "{oops"}, {}]


def test_one_history_reads_alike_in_every_protocol():
    function = {"name": "bash", "arguments": '{"a": 1}'}
    use = {"id": "c", "name": "bash"}
    requests = [
        chat.parse_request({"messages": [
            {"role": "assistant", "content": "On it", "tool_calls": [{"id": "c", "function": function}]},
            {"role": "tool", "tool_call_id": "c", "content": "ok"},
            {"role": "user", "content": [{"type": "text", "text": "More"}]},
        ]}),
        responses.parse_request({"input": [
            {"type": "reasoning", "summary": []},
            {"role": "assistant", "content": [{"type": "output_text", "text": "On it"}]},
            {"type": "function_call", "call_id": "c", **function},
            {"type": "function_call_output", "call_id": "c", "output": "ok"},
            {"role": "user", "content": "More"},
        ]}),
        messages.parse_request({"messages": [
            {"role": "assistant", "content": [
                {"type": "text", "text": "On it"}, {"type": "tool_use", **use, "input": {"a": 1}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "c", "content": "ok"},
                {"type": "text", "text": "More"},
            ]},
        ]}),
        gemini.parse_request({"contents": [
            {"role": "model", "parts": [{"text": "On it"}, {"functionCall": {**use, "args": {"a": 1}}}]},
            {"parts": [{"function_response": {**use, "response": {"output": "ok"}}}, {"text": "More"}]},
        ]}),
    ]  # fmt: skip
    for request in requests:
        said, result, more = request.messages
        assert said == Message("assistant", "On it", (ToolCall("c", "bash", {"a": 1}),))
        assert (result.role, result.text, result.call_id, more) == (
            "tool",
            "ok",
            "c",
            Message("user", "More"),
        )


def test_half_an_emoji_becomes_text_that_can_be_stored():
    assert load_json(rb'{"a": "\ud83d\ude42 \ud83d"}') == {"a": "🙂 ?"}
