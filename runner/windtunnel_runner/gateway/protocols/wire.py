"""What every protocol module offers, and the readers that they share."""

import json
from collections.abc import Iterator
from typing import Any, Protocol

from windtunnel_core.conversation import Reply, Request
from windtunnel_core.usage import Usage
from windtunnel_runner.gateway.protocols.events import ReplyStream
from windtunnel_runner.gateway.protocols.json_text import Json, load_json
from windtunnel_runner.gateway.protocols.recall import Each

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
"""What a parser raises on JSON of the wrong shape."""


class Wire(Protocol):
    NAME: str

    def parse_request(self, body: Json, each: Each = map) -> Request: ...

    def parse_reply(self, body: Json) -> Reply: ...

    def read_stream(self) -> ReplyStream: ...

    def render_reply(self, reply: Reply, request: Request) -> Json: ...

    def render_stream(self, body: Json) -> Iterator[bytes]:
        """A whole reply, as the events that would have streamed it."""

    def render_error(self, status: int, message: str) -> Json: ...


def text_of(content: Any) -> str:
    """The text of a string or a list of parts. Any other part is named in brackets."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, dict):
        text = content.get("text", content.get("refusal", content.get("tool_name")))
        return text if isinstance(text, str) else f"[{content.get('type', 'attachment')}]"
    return "\n".join(map(text_of, content))


def arguments_of(arguments: Any) -> Json:
    if isinstance(arguments, dict):
        return arguments
    if not arguments:
        return {}
    try:
        return load_json(arguments.encode(errors="replace"))
    except MALFORMED:
        return {"unparsed": arguments if isinstance(arguments, str) else json.dumps(arguments)}


def usage_of(
    *, prompt: Any, output: Any, cache_read: Any, cache_write: Any = None, lifetimes: Json | None = None
) -> Usage | None:
    """Disjoint buckets from a prompt count that includes the cached tokens.

    No call has an empty prompt, so a zero there is a server's way of saying that it did not count.
    `lifetimes` is Anthropic's account of how long the written tokens are kept.
    """
    counts = [prompt, output, cache_read or 0, cache_write or 0]
    counts.append((lifetimes or {}).get("ephemeral_1h_input_tokens") or 0)
    if not prompt or not all(isinstance(count, int | float) and 0 <= count < 1e12 for count in counts):
        return None
    prompt, output, read, write, for_an_hour = map(int, counts)
    return Usage(
        input=max(0, prompt - read - write),
        cache_read=read,
        cache_write=write,
        output=output,
        cache_write_1h=min(for_an_hour, write),
    )
