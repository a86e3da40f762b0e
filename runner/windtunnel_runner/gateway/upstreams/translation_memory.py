"""What a session's translated calls remember: Claude's signed thinking, and the tool call ids in use."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

from windtunnel_runner.gateway.protocols.base import MALFORMED, Json, dump_json, load_json

# LiteLLM's name for signed thinking and OpenRouter's, each with the field that holds a block's text.
_THINKING_TEXT = {"thinking_blocks": "thinking", "reasoning_details": "text"}


class SignedThinking:
    """The thinking that came with each of a session's tool calls.

    Claude needs the thinking back with the calls' results, and most protocols have no field for it.
    """

    def __init__(self) -> None:
        self._by_call: dict[str, Json] = {}
        self._open_replies: list[Callable[[], list[Json]]] = []

    @contextmanager
    def watching(self, pieces_so_far: Callable[[], list[Json]]) -> Iterator[None]:
        """Keep the thinking of one Chat Completions reply, given as its message or as a stream's deltas.

        It is read on demand too, since a harness may call again before the reply's stream has been closed.
        """
        self._open_replies.append(pieces_so_far)
        try:
            yield
        finally:
            self._open_replies.remove(pieces_so_far)
            self._remember(pieces_so_far())

    def _remember(self, pieces: list[Json]) -> None:
        fields = [(piece.get("provider_specific_fields") or {}) | piece for piece in pieces]
        blocks = {name: [b for piece in fields for b in piece.get(name) or ()] for name in _THINKING_TEXT}
        thinking = {
            name: _join_blocks(blocks[name], text) for name, text in _THINKING_TEXT.items() if blocks[name]
        }
        calls = (call for piece in pieces for call in piece.get("tool_calls") or ())
        self._by_call |= {call["id"]: thinking for call in calls if thinking and call.get("id")}

    def restored(self, messages: list[Json]) -> list[Json]:
        """A Chat Completions history, with the thinking put back beside each tool call."""
        for pieces_so_far in self._open_replies:
            self._remember(pieces_so_far())
        return [message | self._thinking_of(message) for message in messages]

    def _thinking_of(self, message: Json) -> Json:
        calls: list[Any] = message.get("tool_calls") or []
        return next((self._by_call[c["id"]] for c in calls if c.get("id") in self._by_call), {})


def _join_blocks(pieces: list[Json], text_field: str) -> list[Json]:
    """Whole blocks from a stream's pieces. A signature ends a block, and a redacted one is never split."""
    blocks: list[Json] = []
    texts: list[str] = []
    for piece in pieces:
        text = piece.get(text_field) or ""
        if piece.get("data"):
            blocks.append(piece)
        elif piece.get("signature"):
            so_far, texts = "".join(texts), []
            # Some of LiteLLM's streams repeat the whole text beside the signature.
            blocks.append(piece | {text_field: text if text == so_far else so_far + text})
        else:
            texts.append(text)
    return blocks


class ToolCallIds:
    """The ids that one session's harness has been given. A server's own id is kept unless it is a repeat.

    Some OpenAI-compatible servers number their tool calls afresh in each reply. Anthropic's Messages API
    promises unique ids, and Claude Code relies on that: it runs a call whose id it has seen before, but never
    shows the model the result.
    """

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def rename_in_reply(self, body: Json) -> None:
        """Replace the repeated ids of a whole reply, in place."""
        for block in body.get("content") or ():
            self._rename(block)

    async def rename_in_stream(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Pass a stream on in whole lines, with its repeated ids replaced."""
        unfinished = bytearray()
        async for chunk in chunks:
            unfinished += chunk
            if b"\n" in chunk:
                *lines, unfinished = unfinished.split(b"\n")
                yield b"".join(self._renamed_line(bytes(line)) + b"\n" for line in lines)
        yield bytes(unfinished)

    def _renamed_line(self, line: bytes) -> bytes:
        if line.startswith(b"data:") and b'"tool_use"' in line:
            with suppress(*MALFORMED):  # `Delivery` reports a malformed event
                event = load_json(line.removeprefix(b"data:"))
                self._rename(event["content_block"])
                return b"data: " + dump_json(event)
        return line

    def _rename(self, block: Json) -> None:
        if block.get("type") == "tool_use":
            stem = block.get("id") or "call"
            names = chain([stem], (f"{stem}_{number}" for number in count(2)))
            block["id"] = next(name for name in names if name not in self._taken)
            self._taken.add(block["id"])


@dataclass(frozen=True)
class TranslationMemory:
    """What translation carries from one of a session's calls to the next."""

    thinking: SignedThinking = field(default_factory=SignedThinking)
    call_ids: ToolCallIds = field(default_factory=ToolCallIds)
