"""Where the four protocols differ outside their messages: URLs, keys, names of settings and errors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from windtunnel_core.conversation import Request
from windtunnel_runner.gateway.protocols import chat, gemini, messages, responses
from windtunnel_runner.gateway.protocols.base import ApiFormat, Json, MapFunction, dump_json, sse_event

_GEMINI_PATH = re.compile(r"/models/(.+):(generateContent|streamGenerateContent|countTokens)")

_CONTEXT_FULL_CODE = "context_length_exceeded"
_OPENAI_WORDS = "Your input exceeds the context window of this model"
_CONTEXT_FULL_WORDS = {"messages": "prompt is too long", "chat": _OPENAI_WORDS, "responses": _OPENAI_WORDS}

# From the Chat Completions name to the field's path. An empty path is a setting that the protocol lacks.
_PARAM_PATHS: dict[str, dict[str, tuple[str, ...]]] = {
    "gemini": {
        "temperature": ("generationConfig", "temperature"),
        "seed": ("generationConfig", "seed"),
        "top_p": ("generationConfig", "topP"),
        "top_k": ("generationConfig", "topK"),
        "max_tokens": ("generationConfig", "maxOutputTokens"),
    },
    "responses": {
        "max_tokens": ("max_output_tokens",),
        "max_completion_tokens": ("max_output_tokens",),
        "reasoning_effort": ("reasoning", "effort"),
        "verbosity": ("text", "verbosity"),
        "seed": (),
    },
}
_OPENAI_REASONING_MODEL = re.compile(r"o\d|gpt-([5-9]|\d\d(?!-))")


@dataclass(frozen=True)
class Endpoint:
    """One URL of a model API."""

    api: ApiFormat
    path: str
    """The path after the API's version. Gemini's has the placeholder `{model}`."""
    count_field: str | None = None
    """For an endpoint that only counts tokens, the field of its answer."""
    model: str | None = None
    """The model, if the URL names it, as Gemini's does."""

    def parse_request(self, body: Json, each: MapFunction = map) -> Request:
        if self.model is None:
            return self.api.parse_request(body, each)
        request = self.api.parse_request(body.get("generateContentRequest", body), each)
        return replace(request, model=self.model, stream=":stream" in self.path)


CHAT = Endpoint(chat, "/chat/completions")
RESPONSES = Endpoint(responses, "/responses")

_FIXED_PATHS = {
    endpoint.path: endpoint
    for endpoint in (
        CHAT,
        RESPONSES,
        Endpoint(responses, "/responses/input_tokens", "input_tokens"),
        Endpoint(messages, "/messages"),
        Endpoint(messages, "/messages/count_tokens", "input_tokens"),
    )
}


def endpoint_at(path: str) -> Endpoint | None:
    """The endpoint that a URL's path names, or None if the gateway does not serve it."""
    path = re.sub(r"^/v1(beta|alpha)?(?=/)", "", path)
    if match := _GEMINI_PATH.fullmatch(path):
        model, action = match.groups()
        count_field = "totalTokens" if action == "countTokens" else None
        return Endpoint(gemini, "/models/{model}:" + action, count_field, model)
    return _FIXED_PATHS.get(path)


def keys_offered(headers: Mapping[str, str], query: Mapping[str, str]) -> list[str]:
    """The API keys in a request, from each place where a provider's clients put one."""
    bearer = headers.get("authorization", "").partition(" ")[2].strip()
    keys = (bearer, headers.get("x-api-key"), headers.get("x-goog-api-key"), query.get("key"))
    return [key for key in keys if key]


def protocol_params(protocol: str, model_name: str, given: Mapping[str, Any]) -> Json:
    """A model's `params`, under the names that `protocol` has for them."""
    params = dict(given)
    if protocol == "chat" and params.get("max_tokens") and _OPENAI_REASONING_MODEL.match(model_name):
        return {"max_completion_tokens": params["max_tokens"]} | params | {"max_tokens": None}
    for name, path in _PARAM_PATHS.get(protocol, {}).items():
        if name in params:
            value = params.pop(name)
            params = _with_field(params, path, value) if path else params
    return params


def _with_field(fields: Any, path: tuple[str, ...], value: Any) -> Json:
    known: Json = fields if isinstance(fields, dict) else {}
    return known | {path[0]: _with_field(known.get(path[0]), path[1:], value) if path[1:] else value}


def merge_fields(body: Any, changes: Json) -> Json:
    """`body` with `changes` applied. Mappings are merged, and a null removes its field."""
    merged = dict(body) if isinstance(body, dict) else {}
    for name, value in changes.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge_fields(merged.get(name), value) if isinstance(value, dict) else value
    return merged


def context_full_error(api: ApiFormat, message: str) -> Json:
    """Word another provider's full context in the form that makes a harness compact its history."""
    words = _CONTEXT_FULL_WORDS.get(api.NAME, "")
    body = api.render_error(400, message if words in message else f"{words}: {message}")
    if api.NAME in ("chat", "responses"):
        body["error"]["code"] = _CONTEXT_FULL_CODE
    return body


def stream_error(api: ApiFormat, error: Json) -> bytes:
    """The bytes that end a stream with an error. `error` is the object inside the error's body."""
    if api.NAME == "gemini":  # Google's clients look for an error outside any event
        return dump_json({"error": error})
    if api.NAME == "messages":
        return sse_event({"type": "error", "error": error}, named=True)
    if api.NAME == "chat":
        if error.get("code") == _CONTEXT_FULL_CODE:  # OpenCode reads the code only out of the message
            error = error | {"message": dump_json({"type": "error", "error": error}).decode()}
        return sse_event({"error": error})
    # OpenAI sends both events. Its own clients raise on the first, and Codex reads the second.
    flat = {name: error.get(name) for name in ("code", "message", "param")}
    response = {"id": "resp_failed", "object": "response", "status": "failed", "output": [], "error": error}
    events: list[Json] = [
        {"type": "error", "sequence_number": 0, "error": error, **flat},
        {"type": "response.failed", "sequence_number": 1, "response": response},
    ]
    return b"".join(sse_event(data, named=True) for data in events)
