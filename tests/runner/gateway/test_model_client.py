"""What `builtin` and the judges send to each provider. The replies follow the providers' documentation."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.gateway_session import request_for, serving
from tests.support.grading import judged, material, say
from tests.support.provider_replies import (
    chat_call,
    chat_reply,
    in_turn,
    refusal,
    responses_reply,
    responses_text,
    server_of,
)
from windtunnel_core.conversation import Reply
from windtunnel_core.suite.target import ModelAccess
from windtunnel_runner.gateway.local_models import split_reasoning
from windtunnel_runner.gateway.model_client import needs_responses
from windtunnel_runner.gateway.pipeline import SessionAccess
from windtunnel_runner.gateway.providers import route_to

SIGNATURE = "c2lnbmVkLXRob3VnaHQ="
REASONING_ITEM = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAAsealed"}
CALL_ITEM = {"type": "function_call", "id": "fc_1", "call_id": "call_a1", "name": "bash", "arguments": "{}"}
ONLY_RESPONSES = (
    "Function tools with reasoning_effort are not supported for gpt-5.6-luna in /v1/chat/completions. "
    "Please use /v1/responses instead."
)


def session_with(model, server, **params):
    access = ModelAccess(model=model, base_url=server.url, key_env="KEY", params=params)
    return serving(access, {"KEY": "dummy-key"})


async def two_turns(model, answer, **params):
    """The server's calls and the two replies, for a tool call and the turn after its result."""
    async with server_of(answer) as server, session_with(model, server, **params) as rig:
        body = request_for("chat", rig.session.model_name)[1]
        first = await rig.session.complete(body)
        result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "a.txt"}
        second = await rig.session.complete(
            body | {"messages": [*body["messages"], first.as_message(), result]}
        )
        assert rig.session.failure is None
    return server.calls, first, second


@pytest.mark.parametrize(
    ("model", "params", "expected"),
    [
        ("openai/gpt-5.6-luna", {}, True),
        ("openai/gpt-5.10", {}, True),
        ("openai/gpt-6-astra", {}, True),
        ("azure/gpt-6.2-sol", {}, True),
        ("openai/gpt-5.5-pro", {}, True),
        ("openai/gpt-5.3-codex", {}, True),
        ("openai/gpt-5.5", {"reasoning_effort": "low"}, True),
        ("openai/gpt-5.5", {}, False),
        ("openai/gpt-5.2", {"reasoning_effort": "low"}, False),
        ("azure/gpt-35-turbo", {}, False),
        ("openai/gpt-oss-120b", {}, False),
        ("openrouter/openai/gpt-6-sol", {}, False),
    ],
)
def test_only_models_that_need_responses_get_it(model, params, expected):
    assert needs_responses(route_to(ModelAccess(model=model, params=params), {})) is expected


def only_responses(path, body):
    if not path.endswith("/responses"):
        return refusal(ONLY_RESPONSES)
    if unknown := body.keys() & {
        "max_tokens",
        "max_completion_tokens",
        "reasoning_effort",
        "seed",
        "messages",
    }:
        return refusal(f"Unknown parameter: '{unknown.pop()}'.")
    is_answered = body["input"][-1].get("type") == "function_call_output"
    return responses_reply(REASONING_ITEM, responses_text("Done.") if is_answered else CALL_ITEM)


@pytest.mark.parametrize(
    ("model", "refused"),
    [
        ("openai/gpt-6.1-sol", 0),
        ("azure/gpt-6.1-sol", 0),
        ("azure/our-deployment", 1),
        ("openai/our-alias", 1),
    ],
)
async def test_responses_gets_its_reasoning_items_back_and_its_own_parameters(model, refused):
    calls, first, second = await two_turns(
        model, only_responses, max_tokens=700, reasoning_effort="low", seed=1
    )
    assert [path.endswith("/responses") for path, _ in calls] == [False] * refused + [True, True]
    (_, before), (_, body) = calls[-2:]
    *history, reasoning, call, result = body["input"]
    assert history == before["input"] and body["tools"] == before["tools"]
    assert (reasoning["id"], reasoning["encrypted_content"]) == ("rs_1", "gAAAAsealed")
    assert (call["id"], call["call_id"], result["call_id"]) == ("fc_1", "call_a1", "call_a1")
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert (body["max_output_tokens"], body["reasoning"]["effort"]) == (700, "low")
    assert body["tools"][0]["strict"] is False
    assert (first.usage.cache_read, second.text) == (512, "Done.")


async def test_a_gateway_without_responses_still_serves_a_model_that_prefers_it():
    replies = in_turn(chat_reply(tool_calls=[chat_call()]), chat_reply("Done."))

    def only_chat(path, body):
        return refusal("Not found", 404) if path.endswith("/responses") else replies(path, body)

    calls, _, second = await two_turns("openai/gpt-6-sol", only_chat)
    assert second.text == "Done."
    assert [message["role"] for message in calls[-1][1]["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
    ]


async def test_an_openai_reasoning_model_gets_its_own_name_for_the_output_limit():
    answer = in_turn(chat_reply(tool_calls=[chat_call()]))
    for model, field in (("openai/gpt-5.5", "max_completion_tokens"), ("openai/qwen3", "max_tokens")):
        calls, _, _ = await two_turns(model, answer, max_tokens=50)
        assert {name: value for name, value in calls[0][1].items() if "tokens" in name} == {field: 50}


DETAILS = [{"type": "reasoning.encrypted", "data": SIGNATURE, "format": "google-gemini-v1", "index": 0}]


@pytest.mark.parametrize(
    ("model", "given_fields", "wanted"),
    [
        ("deepseek/deepseek-v4-pro", {"reasoning_content": "Look first."}, None),
        ("openai/deepseek-v4-pro", {"reasoning_content": "Look first."}, None),
        ("openai/deepseek-v4-pro", {"reasoning_content": ""}, None),
        ("openai/kimi-on-vllm", {"reasoning": "Look first."}, None),
        ("hosted_vllm/kimi", {"reasoning": "Look first."}, None),
        ("openrouter/google/gemini-3.8-flash", {"reasoning": "Hm.", "reasoning_details": DETAILS}, "details"),
        ("openai/google/gemini-3.8-flash", {"reasoning": "Hm.", "reasoning_details": DETAILS}, None),
        ("openai/minimax-m2", {"content": "<think>Look first.</think>"}, None),
    ],
)
async def test_reasoning_goes_back_under_the_name_that_it_came_with(model, given_fields, wanted):
    answer = in_turn(chat_reply(tool_calls=[chat_call()], **given_fields), chat_reply("Done."))
    calls, first, _ = await two_turns(model, answer)
    sent = calls[1][1]["messages"][2]
    expected = {"reasoning_details": DETAILS} if wanted else given_fields
    assert {name: sent.get(name) for name in expected} == expected
    assert "provider_specific_fields" not in sent
    assert first.text == ""


@pytest.mark.parametrize("model", ["groq/openai/gpt-oss-120b", "cerebras/gpt-oss-120b", "mistral/magistral"])
async def test_a_provider_that_refuses_reasoning_content_is_not_sent_it(model):
    answer = in_turn(chat_reply(tool_calls=[chat_call()], reasoning="Look first."), chat_reply("Done."))
    calls, _, _ = await two_turns(model, lambda path, body: answer(path, body) | {"service_tier": "auto"})
    assert "reasoning_content" not in calls[1][1]["messages"][2]


async def test_a_reply_without_reasoning_goes_back_with_no_other_field():
    reply = chat_reply(tool_calls=[chat_call(index=0)], refusal=None, annotations=[], reasoning_content=None)
    calls, _, _ = await two_turns("openai/gpt-5.5", in_turn(reply))
    assert calls[1][1]["messages"][2] == {"role": "assistant", "content": None, "tool_calls": [chat_call()]}


async def test_a_thought_signature_goes_back_to_geminis_chat_endpoint():
    call = chat_call(extra_content={"google": {"thought_signature": SIGNATURE}})
    calls, _, _ = await two_turns("openai/gemini-3.8-flash", in_turn(chat_reply(tool_calls=[call])))
    assert calls[1][1]["messages"][2]["tool_calls"] == [call]


async def test_a_thought_signature_goes_back_to_gemini():
    call = {"functionCall": {"name": "bash", "args": {"command": "ls"}}, "thoughtSignature": SIGNATURE}
    content = {"role": "model", "parts": [{"text": "Look first.", "thought": True}, call]}
    usage = {
        "promptTokenCount": 90,
        "candidatesTokenCount": 5,
        "thoughtsTokenCount": 4,
        "totalTokenCount": 99,
    }
    reply = {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}
    calls, first, _ = await two_turns("gemini/gemini-3.8-flash", in_turn(reply))
    parts = calls[1][1]["contents"][1]["parts"]
    assert [
        part["thoughtSignature"] for part in parts if "function_call" in part or "functionCall" in part
    ] == [SIGNATURE]
    assert (first.text, first.reasoning, first.usage.output) == ("", "Look first.", 9)


async def test_claude_gets_its_thinking_blocks_back_unchanged():
    thoughts = [
        {"type": "thinking", "thinking": "Look first.", "signature": SIGNATURE},
        {"type": "redacted_thinking", "data": "c2VhbGVk"},
    ]
    use = {"type": "tool_use", "id": "toolu_1", "name": "bash", "input": {"command": "ls"}}
    reply = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-5-5"} | {
        "content": [*thoughts, use],
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 90, "output_tokens": 9},
    }
    calls, first, _ = await two_turns("anthropic/claude-sonnet-5-5", in_turn(reply))
    assert calls[1][1]["messages"][1]["content"] == [*thoughts, use]
    assert (first.text, first.reasoning) == ("", "Look first.")


@pytest.mark.parametrize(
    "first",
    [
        {"tool_calls": [chat_call("list_steps", {"offset": 0})]},
        {"tool_calls": [chat_call("give_verdict", {"verdict": "perhaps"})]},
        {"content": "Let me see."},
    ],
    ids=["lookup", "bad-verdict", "no-verdict"],
)
async def test_a_judge_sends_its_reasoning_back_whatever_its_first_reply_was(first):
    def deepseek(path, body):
        earlier = [message for message in body["messages"] if message["role"] == "assistant"]
        if any("reasoning_content" not in message for message in earlier):
            return refusal("The reasoning_content in the thinking mode must be passed back to the API.")
        fields = {"content": '{"verdict": "pass"}'} if earlier else first
        return chat_reply(reasoning_content='Perhaps {"verdict": "fail"}.', **fields)

    async with server_of(deepseek) as server, session_with("openai/deepseek-v4-pro", server) as rig:
        assert (await judged(rig.session)).passed is True
    before, after = (body["messages"] for _, body in server.calls)
    assert after[: len(before)] == before and server.calls[0][1].keys() == {"model", "messages", "tools"}
    assert after[-1]["role"] == ("tool" if "tool_calls" in first else "user")


async def test_a_judges_questions_about_one_attempt_write_its_material_to_claudes_cache_once():
    cached, writes = set(), []

    async def claude(body):
        """A marked prefix can be read only once the call that writes it is being answered."""
        shared, question = body["messages"][0]["content"]
        assert "cache_control" in shared and "Does the agent" in question["text"]
        assert json.dumps(body).count("cache_control") <= 4
        if (prefix := json.dumps([body["tools"], body["system"], shared])) not in cached:
            writes.append(prefix)
            await asyncio.sleep(0.2)
            cached.add(prefix)
        use = {"type": "tool_use", "id": "toolu_1", "name": "list_steps", "input": {}}
        block = {"type": "text", "text": '{"verdict": "pass"}'} if body["messages"][1:] else use
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
        usage = {"input_tokens": 90, "output_tokens": 9}
        return head | {"content": [block], "stop_reason": "end_turn", "usage": usage}

    async with server_of(lambda _, body: claude(body)) as server, serving() as rig:
        access = SessionAccess(ModelAccess(model="anthropic/claude-haiku-4-5", base_url=server.url))
        questions = [
            judged(rig.gateway.session(access), material(say(answer)), {"judge": statement}, samples=2)
            for answer in ("Done.", "All set.")
            for statement in ("It is short.", "It is polite.", "It is right.")
        ]
        grades = await asyncio.gather(*questions)
    assert all(grade.passed for grade in grades)
    assert (len(server.calls), len(writes)) == (24, 2)


async def test_a_verdict_inside_unfinished_reasoning_is_no_verdict():
    answer = in_turn(chat_reply('<think>At first sight {"verdict": "pass"}, but'))
    async with server_of(answer) as server, session_with("openai/qwen3", server) as rig:
        assert (await judged(rig.session)).passed is None


@pytest.mark.parametrize(
    ("text", "answer", "reasoning"),
    [
        ("<think>\nIs it 41?\n</think>\n\nIt is 42.", "It is 42.", "Is it 41?"),
        ("Is it 41?\n</think>\n\nIt is 42.", "It is 42.", "Is it 41?"),
        ("Is it 41?</think>It is 42.", "It is 42.", "Is it 41?"),
        ("<think>Is it 41? ```", "", "Is it 41? ```"),
        ("<think>\n\n</think>\n\nIt is 42.", "It is 42.", ""),
        ("<think>a</think> <thinking>b</thinking>It is 42.", "It is 42.", "a\nb"),
        ("Well.\n<thought>a</thought>\nIt is 42.", "Well.\n\nIt is 42.", "a"),
        ("[THINK]Is it 41?[/THINK]It is 42.", "It is 42.", "Is it 41?"),
        ("<think>a</think>It strips <think>x</think> now.", "It strips <think>x</think> now.", "a"),
    ],
)
def test_reasoning_in_the_text_is_not_the_answer(text, answer, reasoning):
    reply = split_reasoning(Reply(text))
    assert (reply.text, reply.reasoning) == (answer, reasoning)


@pytest.mark.parametrize(
    "text",
    [
        "The parser drops `<think>` and `</think>`.",
        "It now handles a lone </think> tag.",
        "Like this:\n```xml\n<think>\nplan\n</think>\n```\n",
        " Plain. \n",
    ],
)
def test_an_answer_about_the_tags_is_kept_whole(text):
    assert split_reasoning(Reply(text)) == Reply(text)


@given(st.lists(st.sampled_from(["<think>", "</think>", "```", "\n", " ", "x"]), max_size=12))
def test_splitting_loses_no_word(pieces):
    reply = split_reasoning(Reply("".join(pieces)))
    assert (reply.text + reply.reasoning).count("x") == pieces.count("x")


@pytest.mark.parametrize("protocol", ["chat", "messages"])
async def test_any_harness_gets_the_text_as_it_came_and_the_record_has_it_split(protocol):
    text = "<think>Is it 41?</think>It is 42."
    message = {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
    model, body = ("openai/qwen3", chat_reply(text)) if protocol == "chat" else ("anthropic/qwen3", message)
    async with server_of(in_turn(body)) as server, session_with(model, server) as rig:
        _, content = await rig.ask(protocol)
    assert json.loads(content) == body
    assert [(e.reply.text, e.reply.reasoning) for e in rig.session.exchanges] == [("It is 42.", "Is it 41?")]
