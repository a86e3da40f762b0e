"""Where OpenRouter, vLLM and Ollama differ from OpenAI. The replies follow each one's documentation."""

import json

import pytest
from aiohttp import web

from tests.support.gateway_session import reply_in, serving
from tests.support.provider_replies import USAGE, chat_call, chat_reply, in_turn, server_of
from windtunnel_core.conversation import StopReason
from windtunnel_core.suite.target import ModelAccess
from windtunnel_core.usage import Usage

OPENROUTER_USAGE = {
    "prompt_tokens": 194,
    "prompt_tokens_details": {"cached_tokens": 50, "cache_write_tokens": 100, "audio_tokens": 0},
    "completion_tokens": 20,
    "completion_tokens_details": {"reasoning_tokens": 15},
    "total_tokens": 214,
    "cost": 0.25,
    "is_byok": False,
    "cost_details": {"upstream_inference_cost": 0.25},
}


def streaming(*deltas, usage):
    """Some servers repeat `usage` in every chunk. Only the last is the whole."""
    head = {"id": "gen-1", "object": "chat.completion.chunk", "created": 1, "model": "qwen3"}
    so_far = usage | {"completion_tokens": 1}
    chunks = [head | {"choices": [{"index": 0, "delta": delta}], "usage": so_far} for delta in deltas]
    last = {"index": 0, "delta": {}, "finish_reason": "stop"}
    chunks += [head | {"choices": [last]}, head | {"choices": [], "usage": usage}]
    text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    return lambda *_: web.Response(text=f"{text}data: [DONE]\n\n", content_type="text/event-stream")


async def one_call(model, answer, protocol="chat", stream=False, **fields):
    """The recorded exchange, and the server's calls."""
    async with server_of(answer) as server:
        access = ModelAccess(model=model, base_url=server.url, key_env="KEY", **fields)
        async with serving(access, {"KEY": "dummy-key"}) as rig:
            status, content = await rig.ask(protocol, stream)
    assert status == 200, content
    [exchange] = rig.session.exchanges
    return exchange, server.calls


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("model", ["openrouter/qwen/qwen3-coder", "openai/qwen/qwen3-coder"])
async def test_openrouters_own_charge_is_the_cost(model, stream):
    whole = in_turn(chat_reply("Done.", usage=OPENROUTER_USAGE))
    answer = streaming({"content": "Done."}, usage=OPENROUTER_USAGE) if stream else whole
    exchange, _ = await one_call(model, answer, stream=stream)
    assert exchange.reply.usage == Usage(input=44, cache_read=50, cache_write=100, output=20)
    assert exchange.cost_usd == 0.25


@pytest.mark.parametrize(
    ("changes", "fields", "cost"),
    [
        ({"is_byok": True, "cost": 0.125}, {}, 0.375),
        ({"is_byok": True, "cost": 0, "cost_details": {"upstream_inference_cost": None}}, {}, None),
        ({"cost": "0.25"}, {}, None),
        ({"cost": -1}, {}, None),
        ({}, {"price": {"input": 0, "output": 1e6}}, 20),
    ],
    ids=["own-key", "own-key-and-no-charge", "text", "negative", "the-suites-price"],
)
async def test_a_charge_counts_only_if_it_is_whole_and_the_suite_sets_no_price(changes, fields, cost):
    answer = in_turn(chat_reply("Done.", usage=OPENROUTER_USAGE | changes))
    exchange, _ = await one_call("openai/unlisted", answer, **fields)
    assert exchange.cost_usd == cost


@pytest.mark.parametrize("protocol", ["chat", "messages", "gemini"])
@pytest.mark.parametrize("own", [None, [{"id": "context-compression"}]], ids=["by-default", "unless-asked"])
async def test_openrouter_is_told_not_to_cut_a_long_prompt(protocol, own):
    params = {"extra_body": {"plugins": own}} if own else {}
    _, calls = await one_call("openrouter/qwen/qwen3", in_turn(chat_reply("Done.")), protocol, params=params)
    assert calls[0][1]["plugins"] == (own or [{"id": "context-compression", "enabled": False}])


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
@pytest.mark.parametrize(("model", "protocol"), [("openai/qwen3", "chat"), ("hosted_vllm/qwen3", "messages")])
async def test_vllms_streamed_reasoning_is_not_the_answer_under_either_name(model, protocol, field):
    usage = {"prompt_tokens": 90, "completion_tokens": 9, "total_tokens": 99, "prompt_tokens_details": None}
    answer = streaming({"role": "assistant", field: "Is it 41?"}, {"content": "It is 42."}, usage=usage)
    exchange, calls = await one_call(model, answer, protocol, stream=True)
    assert (exchange.reply.text, exchange.reply.reasoning) == ("It is 42.", "Is it 41?")
    assert exchange.reply.usage == Usage(input=90, cache_read=0, cache_write=0, output=9)
    assert calls[0][1]["stream_options"] == {"include_usage": True}


@pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])
@pytest.mark.parametrize("provider", ["ollama", "ollama_chat"])
async def test_ollama_gets_one_call_to_its_chat_api_with_real_tools(provider, protocol):
    call = {"function": {"name": "bash", "arguments": {"command": "ls"}}}
    message = {"role": "assistant", "content": "", "thinking": "Look first.", "tool_calls": [call]}
    reply = {"model": "qwen3", "message": message, "done": True, "prompt_eval_count": 90, "eval_count": 9}
    exchange, calls = await one_call(f"{provider}/qwen3", in_turn(reply), protocol, params={"num_ctx": 64000})
    [(path, body)] = calls
    assert (path, body["model"], body["options"]["num_ctx"]) == ("/api/chat", "qwen3", 64000)
    assert body["tools"][0]["function"]["name"] == "bash" and "format" not in body
    assert (exchange.model, exchange.reply.text) == (f"{provider}/qwen3", "")
    assert (exchange.reply.tool_calls[0].arguments, exchange.reply.usage.total) == ({"command": "ls"}, 99)


def ended_by(reason, **message):
    reply = chat_reply(**message)
    reply["choices"][0]["finish_reason"] = reason
    return reply


async def test_a_reply_that_vllm_aborted_is_asked_for_again():
    answer = in_turn(ended_by("abort", content="It is"), chat_reply("It is 42."))
    exchange, calls = await one_call("hosted_vllm/qwen3", answer)
    assert (exchange.reply.text, len(calls)) == ("It is 42.", 2)


async def test_a_tool_call_that_ends_with_stop_is_still_a_tool_call():
    """vLLM says `stop` where the request named the tool."""
    exchange, _ = await one_call("openai/qwen3", in_turn(ended_by("stop", tool_calls=[chat_call()])))
    assert exchange.reply.stop_reason == StopReason.TOOL_CALLS


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("model", ["openai/qwen3", "hosted_vllm/qwen3"])
async def test_ids_that_a_server_repeats_are_unique_in_a_messages_reply(model, stream):
    calls = [chat_call(arguments={"command": word}, id="call_0") for word in ("ls", "pwd")]
    deltas = [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(calls)]
    answer = streaming(*deltas, usage=USAGE) if stream else in_turn(chat_reply(tool_calls=calls))
    async with server_of(answer) as server, serving(ModelAccess(model=model, base_url=server.url)) as rig:
        replies = [reply_in("messages", (await rig.ask("messages", stream))[1], stream) for _ in range(2)]
    given = [call for reply in replies for call in reply.tool_calls]
    assert [call.id for call in given] == ["call_0", "call_0_2", "call_0_3", "call_0_4"]
    assert [call.arguments["command"] for call in given] == ["ls", "pwd"] * 2
    assert [call for exchange in rig.session.exchanges for call in exchange.reply.tool_calls] == given
