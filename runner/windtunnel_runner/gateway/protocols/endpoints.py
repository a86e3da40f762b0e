"""Which protocol a URL belongs to, and where its clients put their key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from windtunnel_core.conversation import Request
from windtunnel_runner.gateway.protocols import chat, gemini, messages, responses
from windtunnel_runner.gateway.protocols.json_text import Json
from windtunnel_runner.gateway.protocols.recall import Each
from windtunnel_runner.gateway.protocols.wire import Wire

_GEMINI = re.compile(r"/models/(.+):(generateContent|streamGenerateContent|countTokens)")


@dataclass(frozen=True)
class Endpoint:
    wire: Wire
    path: str
    """Below the API's version. Gemini's has a place for the `{model}`."""
    count_field: str | None = None
    """For an endpoint that only counts tokens, the field of its answer."""
    model: str | None = None
    """Where the URL names it."""

    def parse_request(self, body: Json, each: Each = map) -> Request:
        if self.model is None:
            return self.wire.parse_request(body, each)
        request = self.wire.parse_request(body.get("generateContentRequest", body), each)
        return replace(request, model=self.model, stream=":stream" in self.path)


CHAT = Endpoint(chat, "/chat/completions")
RESPONSES = Endpoint(responses, "/responses")

_FIXED = {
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
    if match := _GEMINI.fullmatch(path):
        model, action = match.groups()
        count_field = "totalTokens" if action == "countTokens" else None
        return Endpoint(gemini, "/models/{model}:" + action, count_field, model)
    return _FIXED.get(path)


def keys_offered(headers: Mapping[str, str], query: Mapping[str, str]) -> list[str]:
    bearer = headers.get("authorization", "").partition(" ")[2].strip()
    keys = (bearer, headers.get("x-api-key"), headers.get("x-goog-api-key"), query.get("key"))
    return [key for key in keys if key]
