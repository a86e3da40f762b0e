"""Carry a Gemini call as Chat Completions.

LiteLLM's own bridge gives all calls of one tool the same id, and drops thoughts and cached-token counts.
"""

from collections import defaultdict, deque
from collections.abc import AsyncIterator
from dataclasses import replace

from windtunnel_core.conversation import Reply, Request
from windtunnel_runner.gateway.protocols import chat, gemini
from windtunnel_runner.gateway.protocols.base import Json, sse_event

_FINISH_REASONS = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}


def chat_request(fields: Json, request: Request, model: str) -> Json:
    """The Chat Completions form of a generateContent body, of which `request` is the parsed form."""
    from litellm.google_genai.adapters.transformation import GoogleGenAIAdapter

    contents = [
        content | {"parts": [part for part in content.get("parts") or () if not part.get("thought")]}
        for content in fields["contents"]
    ]
    body: Json = dict(
        GoogleGenAIAdapter().translate_generate_content_to_completion(
            model, contents, fields.get("generationConfig"), None, **_tool_fields(fields)
        )
    )
    system = [{"role": "system", "content": m.text} for m in request.messages[:1] if m.role == "system"]
    return body | {"messages": system + _with_call_ids(body["messages"], request)}


def _tool_fields(fields: Json) -> Json:
    return {name: fields.get(name) for name in ("tools", "toolConfig")}


def _with_call_ids(messages: list[Json], request: Request) -> list[Json]:
    """Give each call an id of its own, and put its result straight after it."""
    call_ids = (call.id for message in request.messages for call in message.tool_calls)
    result_ids = (message.call_id for message in request.messages if message.role == "tool")
    taken: set[str] = set()
    waiting: defaultdict[str, deque[str]] = defaultdict(deque)
    """By the id that LiteLLM made from the tool's name."""
    ordered: list[Json] = []
    for message in messages:
        if message["role"] == "tool":
            call_id, calls = next(result_ids), waiting[message["tool_call_id"]]
            if calls:
                message["tool_call_id"] = call_id if call_id in calls else calls[0]
                calls.remove(message["tool_call_id"])
            after = next((i for i in reversed(range(len(ordered))) if ordered[i]["role"] != "user"), -1)
            ordered.insert(after + 1, message)
            continue
        for call in message.get("tool_calls") or ():
            call_id = next(call_ids)
            call_id = (
                f"call_{len(taken)}" if call_id in taken or call_id == call["function"]["name"] else call_id
            )
            taken.add(call_id)
            waiting[call["id"]].append(call_id)
            call["id"] = call_id
        if message.get("content") or message.get("tool_calls"):
            ordered.append(message)
    return ordered


def gemini_reply(reply: Reply, request: Request) -> Json:
    """A Chat Completions reply, as generateContent's."""
    body = gemini.render_reply(reply, request)
    candidate = body["candidates"][0]
    parts = _parts(reply.reasoning, "") + candidate["content"]["parts"]
    candidate["content"]["parts"] = parts or [{"text": ""}]
    candidate["finishReason"] = _FINISH_REASONS.get(reply.finish_reason or "", "STOP")
    return body


async def gemini_events(chunks: AsyncIterator[Json], request: Request) -> AsyncIterator[bytes]:
    """Text and thoughts as they come. The last event has the tool calls, which Gemini never splits."""
    gathered = chat.read_stream()
    async for chunk in chunks:
        gathered.take(chunk)
        for choice in (chunk.get("choices") or [])[:1]:
            delta = choice.get("delta") or {}
            if parts := _parts(delta.get("reasoning_content"), delta.get("content")):
                candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
                yield sse_event({"candidates": [candidate], "modelVersion": request.model})
    if gathered.complete:
        yield sse_event(gemini_reply(replace(gathered.reply(), text="", reasoning=""), request))


def _parts(reasoning: str | None, text: str | None) -> list[Json]:
    parts: list[Json] = [{"text": reasoning, "thought": True}, {"text": text}]
    return [part for part in parts if part["text"]]
