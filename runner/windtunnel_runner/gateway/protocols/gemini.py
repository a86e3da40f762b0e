"""Read and write Google's generateContent API, whose URL names the model and whether to stream."""

import json
from collections.abc import Iterator
from itertools import chain

from windtunnel_core.conversation import Message, Reply, Request, ToolCall, ToolDefinition
from windtunnel_core.usage import Usage
from windtunnel_runner.gateway.protocols.base import (
    Json,
    MapFunction,
    ReplyStream,
    arguments_of,
    sse_event,
    text_of,
    usage_of,
)

NAME = "gemini"

_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


def parse_request(body: Json, each: MapFunction = map) -> Request:
    body = _camel_case(body)
    system = body.get("systemInstruction")
    messages = [Message("system", text_of(system["parts"]))] if system else []
    messages += chain.from_iterable(each(_messages, body["contents"]))
    return Request("", messages, [tool for group in body.get("tools") or () for tool in _tools(group)])


def _messages(content: Json) -> list[Message]:
    parts = [_camel_case(part) for part in content.get("parts") or ()]
    if content.get("role") == "model":
        return [Message("assistant", _joined(parts, thought=False), _calls(parts))]
    results = [_result(part["functionResponse"]) for part in parts if "functionResponse" in part]
    rest = [part for part in parts if "functionResponse" not in part]
    return [*results, Message("user", text_of(rest))] if rest else results


def _camel_case(fields: Json) -> Json:
    """The protocol takes each field's name in either case."""
    return {key[:1] + key.title().replace("_", "")[1:] if "_" in key else key: v for key, v in fields.items()}


def _tools(group: Json) -> Iterator[ToolDefinition]:
    for kind, declared in _camel_case(group).items():
        if kind != "functionDeclarations":
            yield ToolDefinition(kind, hosted=True)
            continue
        for tool in map(_camel_case, declared):
            schema = tool.get("parametersJsonSchema") or tool.get("parameters")
            yield ToolDefinition(text_of(tool["name"]), text_of(tool.get("description")), schema)


def _result(result: Json) -> Message:
    response = result.get("response") or {}
    value = next(iter(response.values())) if len(response) == 1 else response
    text = value if isinstance(value, str) else json.dumps(response, ensure_ascii=False)
    return Message("tool", text, call_id=result.get("id") or result.get("name"), is_error="error" in response)


def _joined(parts: list[Json], *, thought: bool) -> str:
    return "".join(part.get("text") or "" for part in parts if bool(part.get("thought")) == thought)


def _calls(parts: list[Json]) -> tuple[ToolCall, ...]:
    calls = (part["functionCall"] for part in parts if part.get("functionCall"))
    return tuple(
        ToolCall(
            text_of(call.get("id") or call["name"]), text_of(call["name"]), arguments_of(call.get("args"))
        )
        for call in calls
    )


def parse_reply(body: Json) -> Reply:
    blocked = (body.get("promptFeedback") or {}).get("blockReason")
    candidate = {"finishReason": blocked} if blocked else body["candidates"][0]
    parts = (candidate.get("content") or {}).get("parts") or []
    return Reply(
        _joined(parts, thought=False),
        _calls(parts),
        _usage(body.get("usageMetadata") or {}),
        _joined(parts, thought=True),
        candidate.get("finishReason"),
        body.get("modelVersion"),
        body.get("responseId"),
        refused=bool(blocked),
    )


def _usage(usage: Json) -> Usage | None:
    def count(*kinds: str) -> int:
        return sum(usage.get(f"{kind}TokenCount") or 0 for kind in kinds)

    prompt, output = count("prompt", "toolUsePrompt"), count("candidates", "thoughts")
    return usage_of(prompt=prompt, output=output, cache_read=count("cachedContent"))


class _Stream(ReplyStream):
    def __init__(self) -> None:
        super().__init__()
        self._head: Json = {}
        self._parts: list[Json] = []
        self._finish_reason: str | None = None

    def take(self, data: Json) -> None:
        self._head |= {key: value for key, value in data.items() if value}
        for candidate in (data.get("candidates") or [])[:1]:
            self._parts.extend((candidate.get("content") or {}).get("parts") or ())
            self._finish_reason = candidate.get("finishReason") or self._finish_reason
        self.has_output = bool(self._parts)
        self.complete = bool(self._finish_reason or self._head.get("promptFeedback", {}).get("blockReason"))

    def reply(self) -> Reply:
        candidate = {"content": {"parts": self._parts}, "finishReason": self._finish_reason}
        return parse_reply({**self._head, "candidates": [candidate]})


def read_stream() -> ReplyStream:
    return _Stream()


def render_reply(reply: Reply, request: Request) -> Json:
    parts: list[Json] = [{"text": reply.text}] if reply.text else []
    for call in reply.tool_calls:
        parts.append({"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}})
    candidate = {"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    body: Json = {"candidates": [candidate], "modelVersion": request.model, "responseId": reply.id}
    if usage := reply.usage:
        body["usageMetadata"] = {
            "promptTokenCount": usage.prompt,
            "cachedContentTokenCount": usage.cache_read,
            "candidatesTokenCount": usage.output,
            "totalTokenCount": usage.total,
        }
    return body


def render_stream(body: Json) -> Iterator[bytes]:
    yield sse_event(body)


def render_error(status: int, message: str) -> Json:
    name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": name}}
