"""The model calls of `doctor --live`, in each harness's protocol, and the fixes for their errors."""

import math
import re
from collections.abc import Coroutine
from typing import Any
from urllib.parse import urlsplit

from windtunnel_authoring.doctor.results import Value, timeout_error
from windtunnel_core.conversation import Reply
from windtunnel_core.errors import AttemptError
from windtunnel_graders.judges.judge_loop import within_time
from windtunnel_runner.gateway.model_client import responses_request
from windtunnel_runner.gateway.protocols.endpoints import endpoint_at
from windtunnel_runner.gateway.providers import Route
from windtunnel_runner.gateway.session import Session
from windtunnel_runner.harnesses.cli_config import ProtocolName

TOOL: dict[str, Any] = {
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
ENABLE_TOOLS_FIX = (
    "use a model that is trained to call tools. On a server of your own, turn tool calls on: `--jinja` and a "
    "chat template with tools for llama-server, `--enable-auto-tool-choice --tool-call-parser NAME` for vLLM"
)

_FILLER = "This line is only here to make the text long and means nothing"
_MAX_OUTPUT_TOKENS = 4096
_FIXES = {
    r"enable-auto-tool-choice": "restart vLLM with `--enable-auto-tool-choice --tool-call-parser NAME`",
    r"requires --jinja": "restart llama-server with `--jinja`",
    r"does not support tools": "use a model for which `ollama show` lists `tools`",
    r"No endpoints found that support tool": "use a model that OpenRouter lists with tool calling",
    r"model \S+ not found(, try pulling)?\W*$": "check the model's name; with Ollama, `ollama pull {name}`",
    r"on-demand throughput": "name an inference profile, such as bedrock/global.{name} or bedrock/us.{name}",
    r"use case details|have access to the model": "request access to the model in the Bedrock console",
    r"Unable to locate credentials|security token": (
        "log in to AWS, or export AWS_PROFILE or AWS_BEARER_TOKEN_BEDROCK"
    ),
    r"default credentials were not found": "run `gcloud auth application-default login`",
    r"Publisher Model": "enable the model in Vertex's Model Garden, and check `vertex_location` in `params`",
    r"DeploymentNotFound|deployment for this resource": "after the slash, write the name of your deployment",
    r"must be verified": "verify your organisation in OpenAI's settings, or use another model",
    r"only supported in v1/responses": "name the model as its provider does, so that it gets Responses",
    r"context[ _](size|length|window)": "serve the model with a context of at least 64,000 tokens",
}


def filler(tokens: int) -> str:
    """Return text of at least `tokens` tokens, and not many more."""
    return f"{_FILLER}.\n" * math.ceil(tokens / len(_FILLER.split()))


class LiveCalls:
    """Calls that share one system prompt and one tool, and so one cacheable prefix.

    Each raises `AttemptError` if the provider fails, and `InputError` if it is too slow.
    """

    def __init__(self, session: Session, prefix_tokens: int, timeout_s: float) -> None:
        self._session, self._timeout_s = session, timeout_s
        self._system = f"{filler(prefix_tokens)}You are a helpful assistant. Answer in a few words."

    async def complete(self, prompt: str, *later: dict[str, Any]) -> Reply:
        """Call the model as `builtin` and the judges do. `later` are the messages after the prompt."""
        return await self._in_time(self._session.complete(self._chat(prompt, *later)))

    async def stream(self, protocol: ProtocolName, prompt: str) -> Reply:
        """Call the model as an agent CLI does."""
        path, body = self._request(protocol, prompt)
        endpoint = endpoint_at(path)
        assert endpoint
        common = {} if protocol == "gemini" else {"model": self._session.model_name, "stream": True}
        reply, _ = await self._in_time(self._session.send(endpoint, body | common))
        return reply

    def _chat(self, prompt: str, *later: dict[str, Any]) -> dict[str, Any]:
        opening = [{"role": "system", "content": self._system}, {"role": "user", "content": prompt}]
        return {"messages": [*opening, *later], "tools": [{"type": "function", "function": TOOL}]}

    def _request(self, protocol: ProtocolName, prompt: str) -> tuple[str, dict[str, Any]]:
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
            raise timeout_error(self._timeout_s) from None


def explain_failure(error: AttemptError, route: Route) -> tuple[str, str]:
    """Return the failure in the provider's words, and the most exact fix that is known for it."""
    what, found, fix = error.detail.rpartition(" Fix: ")
    if not found:
        what, fix = error.detail, "try again, and check the provider's status"
    return what, _exact_fix(what, route) or fix.removesuffix(".")


def _exact_fix(what: str, route: Route) -> str | None:
    if fix := next((fix for pattern, fix in _FIXES.items() if re.search(pattern, what, re.I)), None):
        return fix.format(name=route.name)
    named = (name for name in route.access.params if re.search(rf"\b{re.escape(name)}\b", what))
    if re.search(r"answered 4(00|22)", what) and (name := next(named, None)):
        return f"remove `{name}` from `params`, or give it a value that the model takes"
    if route.base_url is None or route.public:
        return None
    url = urlsplit(route.base_url)
    if "no connection" in what or "Cannot connect" in what:
        return f"start the server at {url.netloc.rpartition('@')[2]}, or correct `base_url`"
    if "answered 404" in what and route.provider == "openai" and not url.path:
        return "add /v1 to the end of `base_url`, or of the provider's variable"
    return None
