"""Read and write OpenAI's Responses API."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from windtunnel_core.conversation import Message, Reply, Request, ToolCall, ToolDefinition
from windtunnel_runner.gateway.protocols import chat
from windtunnel_runner.gateway.protocols.base import (
    Json,
    MapFunction,
    ReplyStream,
    arguments_of,
    sse_event,
    text_of,
    usage_of,
)

NAME = "responses"

_ROLES: dict[str, Any] = {"developer": "system", "system": "system", "assistant": "assistant"}
_AS_ADDED: dict[str, Json] = {"message": {"content": []}, "function_call": {"arguments": ""}}
_CLIENT_TOOLS = ("function", "custom", "local_shell", "shell", "apply_patch", "computer")


def parse_request(body: Json, each: MapFunction = map) -> Request:
    messages = [Message("system", text_of(body["instructions"]))] if body.get("instructions") else []
    tools = list(_tools(body.get("tools")))
    calls: dict[int, list[ToolCall]] = {}
    items = body["input"]
    written = [{"role": "user", "content": items}] if isinstance(items, str) else items
    for part in itertools.chain.from_iterable(each(_parts, written)):
        if isinstance(part, Message):
            messages.append(part)
        elif isinstance(part, ToolDefinition):
            tools.append(part)
        else:
            # A turn's text and calls are separate items here, and one message everywhere else.
            if not messages or messages[-1].role != "assistant":
                messages.append(Message("assistant", ""))
            calls.setdefault(len(messages) - 1, []).append(part)
    for index, turn_calls in calls.items():
        messages[index] = Message("assistant", messages[index].text, tuple(turn_calls))
    return Request(text_of(body.get("model")), messages, tools, bool(body.get("stream")))


def _parts(item: Json) -> Sequence[Message | ToolDefinition | ToolCall]:
    kind = item.get("type") or "message"
    if kind == "message":
        return [Message(_ROLES.get(item["role"], "user"), text_of(item.get("content")))]
    if kind == "additional_tools":
        return list(_tools(item["tools"]))
    if kind == "tool_search_output":
        found = [replace(tool, deferred=False) for tool in _tools(item["tools"])]
        return [*found, Message("tool", "\n".join(tool.name for tool in found), (), item.get("call_id"))]
    if kind.endswith("_output"):
        return [Message("tool", text_of(item.get("output")), (), item.get("call_id"))]
    return [_call(item)] if kind.endswith("_call") else []


def _tools(tools: Any, group: Json | None = None) -> Iterator[ToolDefinition]:
    for tool in tools or ():
        kind = tool["type"]
        if kind == "namespace":
            yield from _tools(tool.get("tools"), tool)
            continue
        yield ToolDefinition(
            text_of(tool.get("name") or kind),
            text_of(tool.get("description")),
            tool.get("parameters"),
            namespace=text_of(group["name"]) if group else None,
            deferred=bool(tool.get("defer_loading")),
            hosted=kind not in _CLIENT_TOOLS and tool.get("execution") != "client",
            free_form=kind == "custom",
            namespace_description=text_of(group.get("description")) if group else "",
        )


def _call(item: Json) -> ToolCall:
    if item["type"] == "custom_tool_call":
        arguments = {"input": item.get("input", "")}
    else:
        arguments = arguments_of(item.get("arguments") or item.get("action") or item.get("operation"))
    name = text_of(item.get("name") or item["type"].removesuffix("_call"))
    return ToolCall(text_of(item.get("call_id") or item.get("id")), name, arguments, item.get("namespace"))


def parse_reply(body: Json) -> Reply:
    items, usage = body["output"], body.get("usage") or {}
    details = usage.get("input_tokens_details") or {}
    thoughts = (item.get("summary") or item.get("content") for item in items if item["type"] == "reasoning")
    return Reply(
        "".join(text_of(item.get("content")) for item in items if item["type"] == "message"),
        tuple(_call(item) for item in items if item["type"].endswith("_call")),
        usage_of(
            prompt=usage.get("input_tokens"),
            output=usage.get("output_tokens"),
            cache_read=details.get("cached_tokens"),
            cache_write=details.get("cache_write_tokens"),
        ),
        "".join(map(text_of, thoughts)),
        (body.get("incomplete_details") or {}).get("reason") or body.get("status"),
        body.get("model"),
        body.get("id"),
        refused=any(_is_refusal(item) for item in items),
    )


def _is_refusal(item: Json) -> bool:
    parts = item.get("content") if item["type"] == "message" else None
    return isinstance(parts, list) and any(part.get("type") == "refusal" for part in parts)


class _Stream(ReplyStream):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._response: Json = {}

    def take(self, data: Json) -> None:
        self.has_output |= str(data.get("type")).endswith((".delta", ".done"))
        match data.get("type"):
            case "response.output_item.done":
                self._items.append(data["item"])
            case "response.completed" | "response.incomplete":
                self._response = data["response"]
                self.complete = self.ended = True

    def reply(self) -> Reply:
        return parse_reply({**self._response, "output": self._response.get("output") or self._items})


def read_stream() -> ReplyStream:
    return _Stream()


def render_reply(reply: Reply, request: Request) -> Json:
    items = [_render_call(call, request) for call in reply.tool_calls]
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        message = {"type": "message", "id": f"msg_{reply.id}", "role": "assistant", "content": [part]}
        items.insert(0, {**message, "status": "completed"})
    body: Json = {"id": reply.id, "object": "response", "created_at": 0, "model": request.model}
    if usage := reply.usage:
        body["usage"] = {
            "input_tokens": usage.prompt,
            "input_tokens_details": {
                "cached_tokens": usage.cache_read,
                "cache_write_tokens": usage.cache_write,
            },
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.total,
        }
    return {**body, "status": "completed", "output": items}


def _render_call(call: ToolCall, request: Request) -> Json:
    item: Json = {"id": f"fc_{call.id}", "call_id": call.id, "status": "completed"}
    if call.name == "tool_search":
        return {**item, "type": "tool_search_call", "execution": "client", "arguments": call.arguments}
    item |= {"name": call.name} | ({"namespace": call.namespace} if call.namespace else {})
    if any(tool.free_form and tool.name == call.name for tool in request.tools):
        return {**item, "type": "custom_tool_call", "input": call.arguments.get("input", "")}
    return {**item, "type": "function_call", "arguments": json.dumps(call.arguments)}


def render_stream(body: Json) -> Iterator[bytes]:
    numbers = itertools.count()

    def named(kind: str, **fields: Any) -> bytes:
        return sse_event({"type": f"response.{kind}", "sequence_number": next(numbers), **fields}, named=True)

    yield named("created", response={**body, "status": "in_progress", "output": [], "usage": None})
    for index, item in enumerate(body["output"]):
        position = {"output_index": index, "item_id": item.get("id")}
        yield named("output_item.added", output_index=index, item=item | _AS_ADDED.get(item["type"], {}))
        if item["type"] == "function_call":
            yield named("function_call_arguments.delta", **position, delta=item["arguments"])
            yield named("function_call_arguments.done", **position, arguments=item["arguments"])
        for number, part in enumerate(item["content"] if item["type"] == "message" else ()):
            within = {**position, "content_index": number}
            yield named("content_part.added", **within, part={**part, "text": ""})
            yield named("output_text.delta", **within, delta=part.get("text") or "")
            yield named("output_text.done", **within, text=part.get("text") or "")
            yield named("content_part.done", **within, part=part)
        yield named("output_item.done", output_index=index, item=item)
    yield named("incomplete" if body.get("status") == "incomplete" else "completed", response=body)


def render_error(status: int, message: str) -> Json:
    return chat.render_error(status, message)
