"""What every protocol module offers, and the readers that they share."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from typing import Any, Protocol, TypeVar

from windtunnel_core.conversation import Reply, Request
from windtunnel_core.usage import Usage
from windtunnel_runner.gateway.protocols.events import ReplyStream
from windtunnel_runner.gateway.protocols.json_text import Json, load_json

# MERGED recall:
# Every request repeats the history, which need be worked on only once.


Result = TypeVar("Result")


class Each(Protocol):
    """`map`, or a `Recall`."""

    def __call__(self, work: Callable[[Any], Result], items: Iterable[Any], /) -> Iterable[Result]: ...


class Recall:
    """Like `map`, but an item equal to that in its place the last time gets the same result.

    It keeps the items, so they must not be changed afterwards.
    """

    def __init__(self) -> None:
        self._last: dict[str, list[tuple[Any, Any]]] = {}

    def __call__(self, work: Callable[[Any], Result], items: Iterable[Any], /) -> list[Result]:
        name = f"{work.__module__}.{work.__name__}"  # a method as the key would keep its owner alive
        earlier = chain(self._last.get(name, ()), repeat(None))
        self._last[name] = pairs = [
            known if known and (known[0] is item or known[0] == item) else (item, work(item))
            for item, known in zip(items, earlier, strict=False)
        ]
        return [result for _, result in pairs]


# MERGED wire:
# What every protocol module offers, and the readers that they share.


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
