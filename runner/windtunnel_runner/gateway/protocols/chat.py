"""Read and write OpenAI's Chat Completions API."""

from collections.abc import Iterator
from typing import Any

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

NAME = "chat"

_ROLES: dict[str, Any] = {"developer": "system", "system": "system", "assistant": "assistant", "tool": "tool"}
_HEAD_FIELDS = ("id", "model", "usage", "system_fingerprint")


def parse_request(body: Json, each: MapFunction = map) -> Request:
    messages = list(each(_message, body["messages"]))
    tools = [_tool(tool) for tool in body.get("tools") or ()]
    if body.get("web_search_options") is not None:
        tools.append(ToolDefinition("web_search", hosted=True))
    return Request(text_of(body.get("model")), messages, tools, bool(body.get("stream")))


def _message(message: Json) -> Message:
    role = _ROLES.get(message["role"], "user")
    return Message(role, text_of(message.get("content")), _calls(message), message.get("tool_call_id"))


def _tool(tool: Json) -> ToolDefinition:
    spec = tool.get("function") or tool.get("custom")
    if spec is None:
        return ToolDefinition(text_of(tool["type"]), hosted=True)
    name, description = text_of(spec["name"]), text_of(spec.get("description"))
    return ToolDefinition(name, description, spec.get("parameters"), free_form="custom" in tool)


def _calls(message: Json) -> tuple[ToolCall, ...]:
    return tuple(_call(call) for call in message.get("tool_calls") or ())


def _call(call: Json) -> ToolCall:
    if custom := call.get("custom"):
        return ToolCall(text_of(call.get("id")), text_of(custom["name"]), {"input": custom.get("input", "")})
    function = call["function"]
    name, arguments = text_of(function.get("name")), arguments_of(function.get("arguments"))
    return ToolCall(text_of(call.get("id")), name, arguments)


def parse_reply(body: Json) -> Reply:
    choice = body["choices"][0]
    message = choice["message"]
    return Reply(
        text_of(message.get("content") or message.get("refusal")),
        _calls(message),
        _usage(body.get("usage") or {}),
        text_of(message.get("reasoning_content") or message.get("reasoning")),
        choice.get("finish_reason"),
        body.get("model"),
        body.get("id"),
        fingerprint=body.get("system_fingerprint"),
        refused=bool(message.get("refusal")),
        billed_usd=_billed_usd(body.get("usage") or {}),
    )


def _billed_usd(usage: Json) -> float | None:
    """OpenRouter's charge. With the user's own key for the host, the host's charge comes on top."""
    if "cost_details" not in usage:  # other servers have a `cost` in other units
        return None
    charges = [usage.get("cost")]
    if usage.get("is_byok"):
        charges.append((usage["cost_details"] or {}).get("upstream_inference_cost"))
    known = [charge for charge in charges if isinstance(charge, int | float) and 0 <= charge < 1e6]
    return sum(known) if known == charges else None


def _usage(usage: Json) -> Usage | None:
    details = usage.get("prompt_tokens_details") or {}
    return usage_of(
        prompt=usage.get("prompt_tokens"),
        output=usage.get("completion_tokens"),
        cache_read=details.get("cached_tokens") or usage.get("cache_read_input_tokens"),
        cache_write=details.get("cache_write_tokens")
        or details.get("cache_creation_tokens")
        or usage.get("cache_creation_input_tokens"),
        lifetimes=details.get("cache_creation_token_details") or usage.get("cache_creation"),
    )


class _Stream(ReplyStream):
    def __init__(self) -> None:
        super().__init__()
        self._head: Json = {}
        self._texts: dict[str, list[str]] = {
            field: [] for field in ("content", "refusal", "reasoning_content", "reasoning")
        }
        self._calls: list[Json] = []
        self._open_calls: dict[int, Json] = {}
        self._finish_reason: str | None = None

    def take(self, data: Json) -> None:
        self._head.update({key: data[key] for key in _HEAD_FIELDS if data.get(key)})
        for choice in data.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {}
            self.has_output |= any(value for field, value in delta.items() if field != "role")
            for field, pieces in self._texts.items():
                if delta.get(field):
                    pieces.append(text_of(delta[field]))
            for piece in delta.get("tool_calls") or ():
                self._take_call(piece)
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
        self.complete = self._finish_reason is not None

    def _take_call(self, piece: Json) -> None:
        index = piece.get("index", 0)
        call = self._open_calls.get(index)
        kind = "custom" if piece.get("custom") else "function"
        fields = piece.get(kind) or {}
        # Some servers give every call the index 0, and tell them apart by id alone.
        if call is None or (fields.get("name") and piece.get("id") and piece["id"] != call["id"]):
            call = self._open_calls[index] = {"id": piece.get("id")}
            self._calls.append(call)
        gathered = call.setdefault(kind, {})
        for field, value in fields.items():
            if isinstance(value, str) and value:
                if field == "name":
                    gathered.pop(field, None)
                gathered.setdefault(field, []).append(value)

    def reply(self) -> Reply:
        texts = {field: "".join(pieces) for field, pieces in self._texts.items()}
        calls = [_joined_call(call) for call in self._calls]
        choice = {"message": {**texts, "tool_calls": calls}, "finish_reason": self._finish_reason}
        return parse_reply({**self._head, "choices": [choice]})


def _joined_call(call: Json) -> Json:
    kinds = call.keys() - {"id"}
    return call | {kind: {field: "".join(pieces) for field, pieces in call[kind].items()} for kind in kinds}


def read_stream() -> ReplyStream:
    return _Stream()


def render_reply(reply: Reply, request: Request) -> Json:
    reason = "tool_calls" if reply.tool_calls else "stop"
    choice = {"index": 0, "message": reply.as_message(), "finish_reason": reason}
    body: Json = {"id": reply.id, "object": "chat.completion", "created": 0, "model": request.model}
    if usage := reply.usage:
        body["usage"] = {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.output,
            "total_tokens": usage.total,
            "prompt_tokens_details": {
                "cached_tokens": usage.cache_read,
                "cache_write_tokens": usage.cache_write,
            },
        }
    return {**body, "choices": [choice]}


def render_stream(body: Json) -> Iterator[bytes]:
    head = {key: body.get(key) for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    for index, choice in enumerate(body["choices"]):
        delta = {field: value for field, value in choice["message"].items() if value is not None}
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{**call, "index": number} for number, call in enumerate(calls)]
        for piece, reason in ((delta, None), ({}, choice.get("finish_reason") or "stop")):
            yield sse_event({**head, "choices": [{"index": index, "delta": piece, "finish_reason": reason}]})
    if body.get("usage"):
        yield sse_event({**head, "choices": [], "usage": body["usage"]})
    yield b"data: [DONE]\n\n"


def render_error(status: int, message: str) -> Json:
    kind = (
        "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    )
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}
