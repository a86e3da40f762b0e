"""Make tool call ids unique in replies that are translated to Anthropic's Messages API.

Some OpenAI-compatible servers number their tool calls afresh in each reply. Messages promises unique ids, and
Claude Code relies on that: it runs a call whose id it has seen before, but never shows the model the result.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import chain, count

from windtunnel_runner.gateway.protocols.base import MALFORMED, Json, dump_json, load_json


class ToolCallIds:
    """The ids that one session's harness has been given. A server's own id is kept unless it is a repeat."""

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
