"""Read and write Anthropic's Messages API."""

import json
from collections.abc import Iterator
from itertools import chain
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

NAME = "messages"

_ROLES: dict[str, Any] = {"system": "system", "assistant": "assistant"}
_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")
_CLIENT_TOOLS = ("custom", "bash", "text_editor", "computer", "memory")
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def parse_request(body: Json, each: MapFunction = map) -> Request:
    messages = [Message("system", text_of(body["system"]))] if body.get("system") else []
    messages += chain.from_iterable(each(_messages, body["messages"]))
    tools = [_tool(tool) for tool in body.get("tools") or ()]
    return Request(text_of(body.get("model")), messages, tools, bool(body.get("stream")))


def _messages(message: Json) -> list[Message]:
    role, content = _ROLES.get(message["role"], "user"), message["content"]
    if isinstance(content, str):
        return [Message(role, content)]
    if role == "assistant":
        return [Message(role, _joined(content, "text"), _calls(content))]
    results = [_result(block) for block in content if block["type"] == "tool_result"]
    rest = [block for block in content if block["type"] != "tool_result"]
    return [*results, Message(role, text_of(rest))] if rest else results


def _result(block: Json) -> Message:
    text, failed = text_of(block.get("content")), bool(block.get("is_error"))
    return Message("tool", text, call_id=block.get("tool_use_id"), is_error=failed)


def _tool(tool: Json) -> ToolDefinition:
    return ToolDefinition(
        text_of(tool.get("name") or tool["type"]),
        text_of(tool.get("description")),
        tool.get("input_schema"),
        deferred=bool(tool.get("defer_loading")),
        hosted=not (tool.get("type") or "custom").startswith(_CLIENT_TOOLS),
    )


def _joined(blocks: list[Json], kind: str) -> str:
    return "".join(block.get(kind) or "" for block in blocks if block["type"] == kind)


def _calls(blocks: list[Json]) -> tuple[ToolCall, ...]:
    return tuple(
        ToolCall(text_of(block["id"]), text_of(block["name"]), arguments_of(block.get("input")))
        for block in blocks
        if block["type"] in _CALL_BLOCKS
    )


def parse_reply(body: Json) -> Reply:
    blocks = body["content"]
    return Reply(
        _joined(blocks, "text"),
        _calls(blocks),
        _usage(body.get("usage") or {}),
        _joined(blocks, "thinking"),
        body.get("stop_reason"),
        body.get("model"),
        body.get("id"),
    )


def _usage(usage: Json) -> Usage | None:
    fresh: Any = usage.get("input_tokens")
    read, write = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
    if not all(isinstance(count, int) for count in (fresh, read, write)):
        return None
    output = usage.get("output_tokens")
    return usage_of(
        prompt=read + write + fresh,
        output=output,
        cache_read=read,
        cache_write=write,
        lifetimes=usage.get("cache_creation"),
    )


class _Stream(ReplyStream):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def take(self, data: Json) -> None:
        match data.get("type"):
            case "message_start":
                self._message = data["message"]
                self._usage = self._message.get("usage") or {}
            case "content_block_start":
                self._blocks[data["index"]] = data["content_block"]
            case "content_block_delta":
                self.has_output = True
                for field in ("text", "thinking", "partial_json"):
                    if piece := data["delta"].get(field):
                        self._pieces.setdefault((data["index"], field), []).append(piece)
            case "message_delta":
                self._message["stop_reason"] = data["delta"].get("stop_reason")
                # These counts are running totals: they replace the earlier ones, and are never added.
                self._usage |= {key: count for key, count in (data.get("usage") or {}).items() if count}
            case "message_stop":
                self.complete = self.ended = True

    def reply(self) -> Reply:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, field), pieces in self._pieces.items():
            if field == "partial_json":
                blocks[index]["input"] = "".join(pieces)
            else:
                blocks[index][field] = (blocks[index].get(field) or "") + "".join(pieces)
        return parse_reply({**self._message, "content": list(blocks.values()), "usage": self._usage})


def read_stream() -> ReplyStream:
    return _Stream()


def render_reply(reply: Reply, request: Request) -> Json:
    blocks: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
    for call in reply.tool_calls:
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments})
    body: Json = {"id": reply.id, "type": "message", "role": "assistant", "model": request.model}
    if usage := reply.usage:
        body["usage"] = {
            "input_tokens": usage.input,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
            "output_tokens": usage.output,
        }
    reason = "tool_use" if reply.tool_calls else "end_turn"
    return {**body, "content": blocks, "stop_reason": reason, "stop_sequence": None}


def render_stream(body: Json) -> Iterator[bytes]:
    def named(kind: str, **fields: Any) -> bytes:
        return sse_event({"type": kind, **fields}, named=True)

    usage = body.get("usage") or {}
    opening = {**usage, "output_tokens": 0} if usage else {}
    yield named("message_start", message={**body, "content": [], "stop_reason": None, "usage": opening})
    for index, block in enumerate(body["content"]):
        start, deltas = _start_and_deltas(block)
        yield named("content_block_start", index=index, content_block=start)
        for delta in deltas:
            yield named("content_block_delta", index=index, delta=delta)
        yield named("content_block_stop", index=index)
    stop = {key: body.get(key) for key in ("stop_reason", "stop_sequence")}
    yield named("message_delta", delta=stop, usage=usage)
    yield named("message_stop")


def _start_and_deltas(block: Json) -> tuple[Json, list[Json]]:
    """A block as it starts, and the deltas that fill it."""
    if block["type"] in _CALL_BLOCKS:
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        return {**block, "input": {}}, [delta]
    fields = [field for field in ("text", "thinking", "signature") if block.get(field)]
    deltas = [{"type": f"{field}_delta", field: block[field]} for field in fields]
    return block | dict.fromkeys(fields, ""), deltas


def render_error(status: int, message: str) -> Json:
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}
