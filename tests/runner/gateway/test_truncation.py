"""Ollama answers a prompt that does not fit its context with a 200, having dropped its older messages.

The counts are as Ollama 0.24.0 gives them: of the prompt that it kept, cached tokens included.
"""

import pytest

from tests.support.gateway_session import serving
from tests.support.provider_replies import chat_call, chat_reply, server_of
from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.target import ModelAccess

CONTEXT = 4096


def ollama(path, body):
    """Two tokens a word, and the newest messages that fit."""
    sizes = [2 * len((message.get("content") or "").split()) + 4 for message in body.get("messages", ())]
    while sum(sizes) > CONTEXT and sizes[1:]:
        sizes.pop(0)
    count = min(sum(sizes), CONTEXT)
    if path == "/api/chat":
        call = {"function": {"name": "bash", "arguments": {"command": "ls"}}}
        message = {"role": "assistant", "content": "", "thinking": "Look first.", "tool_calls": [call]}
        return {
            "model": "qwen3",
            "message": message,
            "done": True,
            "prompt_eval_count": count,
            "eval_count": 9,
        }
    usage = {"prompt_tokens": count, "completion_tokens": 9, "total_tokens": count + 9}
    return chat_reply(tool_calls=[chat_call()], usage=usage) | {"system_fingerprint": "fp_ollama"}


async def converse(model, answer, first_words, *result_words):
    """How many calls were answered, and the error that stopped the session, if any."""
    async with server_of(answer) as server, serving(ModelAccess(model=model, base_url=server.url)) as rig:
        history, answered = [{"role": "user", "content": "word " * first_words}], 0
        try:
            for words in (*result_words, 0):
                reply = await rig.session.complete({"messages": list(history)})
                answered += 1
                result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "word " * words}
                history += [reply.as_message(), result]
        except AttemptError as error:
            assert rig.session.stopped.result() is error
            assert len(rig.session.exchanges) == answered + 1
            return answered, error
        return answered, None


@pytest.mark.parametrize("model", ["openai/qwen3", "ollama_chat/qwen3"])
@pytest.mark.parametrize(
    ("words", "answered"),
    [((5000,), 0), ((100, 900, 900, 300), 3), ((100, 900, 900, 200, 100), 4)],
    ids=["at-once", "later", "a-small-cut-shows-one-call-late"],
)
async def test_a_cut_prompt_ends_the_attempt_and_is_not_the_agents_failure(model, words, answered):
    count, error = await converse(model, ollama, *words)
    assert (count, error.cause) == (answered, Cause.PROVIDER_REFUSED)
    assert "OLLAMA_CONTEXT_LENGTH" in error.detail


@pytest.mark.parametrize("model", ["openai/qwen3", "ollama_chat/qwen3"])
async def test_a_conversation_that_just_fits_goes_on(model):
    assert await converse(model, ollama, 100, 900, 900, 100) == (4, None)


async def test_another_servers_counts_are_not_second_guessed():
    def other(path, body):
        return ollama(path, body) | {"system_fingerprint": "b9222"}

    assert await converse("openai/qwen3", other, 5000) == (1, None)
