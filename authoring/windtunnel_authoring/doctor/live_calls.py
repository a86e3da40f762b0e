"""The model calls of `doctor --live`, in each protocol that a harness may speak."""

import math
from collections.abc import Coroutine
from typing import Any

from windtunnel_authoring.doctor.results import Value, too_slow
from windtunnel_core.conversation import Reply
from windtunnel_graders.judges.judge_loop import within_time
from windtunnel_runner.gateway import Session
from windtunnel_runner.gateway.client import responses_request
from windtunnel_runner.gateway.protocols.endpoints import endpoint_at
from windtunnel_runner.harnesses.cli_config import Protocol

TOOL: dict[str, Any] = {
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
_FILLER = "This line is only here to make the text long and means nothing"
_MAX_OUTPUT_TOKENS = 4096


def filler(tokens: int) -> str:
    """Text of at least so many tokens, and not many more."""
    return f"{_FILLER}.\n" * math.ceil(tokens / len(_FILLER.split()))


class LiveCalls:
    """Calls that share one system prompt and one tool, and so one cacheable prefix.

    Each raises `AttemptError` if the provider fails, and `InputError` if it is too slow.
    """

    def __init__(self, session: Session, prefix_tokens: int, timeout_s: float) -> None:
        self._session, self._timeout_s = session, timeout_s
        self._system = f"{filler(prefix_tokens)}You are a helpful assistant. Answer in a few words."

    async def whole(self, prompt: str, *later: dict[str, Any]) -> Reply:
        """A call as `builtin` and the judges make it. `later` are the messages after the prompt."""
        return await self._in_time(self._session.complete(self._chat(prompt, *later)))

    async def streamed(self, protocol: Protocol, prompt: str) -> Reply:
        """A call as an agent CLI makes it."""
        path, body = self._request(protocol, prompt)
        endpoint = endpoint_at(path)
        assert endpoint
        common = {} if protocol == "gemini" else {"model": self._session.model_name, "stream": True}
        reply, _ = await self._in_time(self._session.send(endpoint, body | common))
        return reply

    def _chat(self, prompt: str, *later: dict[str, Any]) -> dict[str, Any]:
        opening = [{"role": "system", "content": self._system}, {"role": "user", "content": prompt}]
        return {"messages": [*opening, *later], "tools": [{"type": "function", "function": TOOL}]}

    def _request(self, protocol: Protocol, prompt: str) -> tuple[str, dict[str, Any]]:
        if protocol == "chat":
            return "/chat/completions", self._chat(prompt)
        if protocol == "responses":
            return "/responses", responses_request(self._chat(prompt))
        if protocol == "messages":
            tool = {
                "name": TOOL["name"],
                "description": TOOL["description"],
                "input_schema": TOOL["parameters"],
            }
            return "/messages", {
                "system": [{"type": "text", "text": self._system, "cache_control": {"type": "ephemeral"}}],
                "messages": [{"role": "user", "content": prompt}],
                "tools": [tool],
                "max_tokens": _MAX_OUTPUT_TOKENS,
            }
        return f"/models/{self._session.model_name}:streamGenerateContent", {
            "systemInstruction": {"parts": [{"text": self._system}]},
            "contents": [{"role": "user", "parts": [{"text": prompt}]}],
            "tools": [{"functionDeclarations": [TOOL]}],
        }

    async def _in_time(self, call: Coroutine[Any, Any, Value]) -> Value:
        try:
            return await within_time(self._timeout_s, self._session, call)
        except TimeoutError:
            raise too_slow(self._timeout_s) from None
