"""Which protocol a URL belongs to, and where its clients put their key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from windtunnel_core.conversation import Request
from windtunnel_runner.gateway.protocols import chat, gemini, messages, responses
from windtunnel_runner.gateway.protocols.base import ApiFormat, Json, MapFunction, dump_json, sse_event

# MERGED endpoints:
# Which protocol a URL belongs to, and where its clients put their key.


_GEMINI_PATH = re.compile(r"/models/(.+):(generateContent|streamGenerateContent|countTokens)")


@dataclass(frozen=True)
class Endpoint:
    api: ApiFormat
    path: str
    """Below the API's version. Gemini's has a place for the `{model}`."""
    count_field: str | None = None
    """For an endpoint that only counts tokens, the field of its answer."""
    model: str | None = None
    """Where the URL names it."""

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
    path = re.sub(r"^/v1(beta|alpha)?(?=/)", "", path)
    if match := _GEMINI_PATH.fullmatch(path):
        model, action = match.groups()
        count_field = "totalTokens" if action == "countTokens" else None
        return Endpoint(gemini, "/models/{model}:" + action, count_field, model)
    return _FIXED_PATHS.get(path)


def keys_offered(headers: Mapping[str, str], query: Mapping[str, str]) -> list[str]:
    bearer = headers.get("authorization", "").partition(" ")[2].strip()
    keys = (bearer, headers.get("x-api-key"), headers.get("x-goog-api-key"), query.get("key"))
    return [key for key in keys if key]


# MERGED errors:
# Errors in the forms that agent CLIs and the providers' client libraries act on.


_CONTEXT_FULL_CODE = "context_length_exceeded"
_OPENAI_WORDS = "Your input exceeds the context window of this model"
_CONTEXT_FULL_WORDS = {"messages": "prompt is too long", "chat": _OPENAI_WORDS, "responses": _OPENAI_WORDS}


def context_full_error(api: ApiFormat, message: str) -> Json:
    """Another provider's "the context is full", in the form that makes a harness compact its history."""
    words = _CONTEXT_FULL_WORDS.get(api.NAME, "")
    body = api.render_error(400, message if words in message else f"{words}: {message}")
    if api.NAME in ("chat", "responses"):
        body["error"]["code"] = _CONTEXT_FULL_CODE
    return body


def stream_error(api: ApiFormat, error: Json) -> bytes:
    """The bytes that end a stream with `error`, the object that an error body holds under that name."""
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
