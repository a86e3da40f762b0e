"""The interface of a protocol module, and the parsing that all four protocols share.

Every protocol sends JSON, which is read here within limits, and streams it as server-sent events.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from typing import Any, Protocol, TypeVar

from pydantic_core import from_json, to_json

from windtunnel_core.conversation import Reply, Request, StopReason, stop_reason_of
from windtunnel_core.formats.text import decode_text
from windtunnel_core.usage import Usage

MAX_VALUES = 1_000_000
"""Counted as commas and opening brackets, also in text, since a tool's arguments are JSON inside text."""
MAX_DEPTH = 100
"""A trajectory that held anything much deeper could not be read again."""

Json = dict[str, Any]

_NOT_MARKS = bytes(set(range(256)) - set(b"[{,"))
_SURROGATE = re.compile(r"(?i)(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f][0-9a-f]{2}")
"""Half of a surrogate pair or, in the group, what only looks so: an escaped backslash or a whole pair."""
_TOO_DEEP = f"it nests more than {MAX_DEPTH} levels deep"

_Result = TypeVar("_Result")

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
"""What a parser raises on JSON of the wrong shape."""


class MapFunction(Protocol):
    """`map`, or a `ParseCache`."""

    def __call__(self, work: Callable[[Any], _Result], items: Iterable[Any], /) -> Iterable[_Result]: ...


class ReplyStream(ABC):
    """Builds a reply from a stream of server-sent events, however the bytes are split."""

    def __init__(self) -> None:
        self.complete = False
        """The model has finished its answer."""
        self.ended = False
        """The protocol's last event has come, so nothing more can change the reply."""
        self.error: Json | None = None
        self.has_output = False
        """The model has begun to write. The events before that only open the reply."""
        self._line: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        self._line.append(chunk)
        if b"\n" not in chunk:
            return
        *lines, rest = b"".join(self._line).split(b"\n")
        self._line = [rest]
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif line.startswith(b"error:"):  # as older llama.cpp servers send one
                self.error = {"error": load_json(line[6:])}
            elif self._data and not line.strip():
                data, self._data = b"\n".join(self._data), []
                self._dispatch(data)

    def finish(self) -> None:
        """Take a last event that lacks its blank line."""
        self.feed(b"\n\n")

    def _dispatch(self, data: bytes) -> None:
        if self.ended or not data:
            return
        if data == b"[DONE]":
            self.ended = True
            return
        value = load_json(data)
        if error := error_in(value):
            self.error = error
        else:
            self.take(value)

    @abstractmethod
    def take(self, data: Json) -> None:
        """Add one event's data to the reply."""

    @abstractmethod
    def reply(self) -> Reply: ...


class ApiFormat(Protocol):
    """How one model API writes requests, replies and errors. Each protocol's module implements it."""

    NAME: str

    def parse_request(self, body: Json, each: MapFunction = map) -> Request: ...

    def parse_reply(self, body: Json) -> Reply: ...

    def read_stream(self) -> ReplyStream: ...

    def render_reply(self, reply: Reply, request: Request) -> Json: ...

    def render_stream(self, body: Json) -> Iterator[bytes]:
        """Turn a whole reply into the events that would have streamed it."""

    def render_error(self, status: int, message: str) -> Json: ...


class ParseCache:
    """A `map` that reuses its last results, since every request repeats the history before it.

    An item gets the earlier result if it equals the item at its position in the last call. The items are
    kept, so they must not be changed afterwards.
    """

    def __init__(self) -> None:
        self._last: dict[str, list[tuple[Any, Any]]] = {}

    def __call__(self, work: Callable[[Any], _Result], items: Iterable[Any], /) -> list[_Result]:
        name = f"{work.__module__}.{work.__name__}"  # a method as the key would keep its owner alive
        earlier = chain(self._last.get(name, ()), repeat(None))
        self._last[name] = pairs = [
            known if known and (known[0] is item or known[0] == item) else (item, work(item))
            for item, known in zip(items, earlier, strict=False)
        ]
        return [result for _, result in pairs]


class JsonTooLarge(ValueError):
    """A JSON document is past `MAX_VALUES` or `MAX_DEPTH`."""


def load_json(raw: bytes) -> Json:
    """Parse a JSON object within the limits. Raises `ValueError` for anything else."""
    marks = raw.translate(None, _NOT_MARKS)
    if len(marks) > MAX_VALUES:  # parsed, `[{},{},…]` takes 25 times its size in memory
        raise JsonTooLarge(f"it holds more than {MAX_VALUES:,} commas and opening brackets")
    text = _without_lone_surrogates(decode_text(raw, "replace", keep_line_ends=True))
    try:
        value = from_json(text, cache_strings="keys")  # several times as quick as the standard library
    except ValueError as error:
        if "recursion limit" in str(error):
            raise JsonTooLarge(_TOO_DEEP) from None
        raise
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    if len(marks) > MAX_DEPTH and _is_too_deep(value):
        raise JsonTooLarge(_TOO_DEEP)
    return value


def dump_json(value: Json) -> bytes:
    try:
        return to_json(value)
    except ValueError:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _without_lone_surrogates(text: str) -> str:
    """Replace half an emoji, which JavaScript clients send when they cut text, and no record could store."""
    return _SURROGATE.sub(lambda match: match[1] or "?", text) if re.search(r"\\u[dD]", text) else text


def _is_too_deep(value: Json) -> bool:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for item in level
            for child in (item.values() if type(item) is dict else item)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True


def sse_event(data: Json, *, named: bool = False) -> bytes:
    name = f"event: {data['type']}\n".encode() if named else b""
    return name + b"data: " + dump_json(data) + b"\n\n"


def error_in(data: Json) -> Json | None:
    """The error that an event or a whole reply carries despite its status of 200, in any protocol."""
    if data.get("error") or "error" in (data.get("type"), data.get("object")):
        return data
    # Responses puts it in the response, and routers of Chat Completions in a choice.
    for part in (data.get("response") or data, *(data.get("choices") or ())):
        if part.get("error"):
            return {"error": part["error"]}
        reason = part.get("finish_reason") or part.get("status")
        if reason and stop_reason_of(reason) == StopReason.ERROR:
            return {"error": {"message": f"its reply ended with the reason {reason!r}"}}
    if data.get("type") == "response.failed":
        return {"error": {"message": "the response failed"}}
    return None


def text_of(content: Any) -> str:
    """The text of a string or a list of parts. Any other part is named in brackets."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, dict):
        text = content.get("text", content.get("refusal", content.get("tool_name")))
        return text if isinstance(text, str) else f"[{content.get('type', 'attachment')}]"
    return "\n".join(map(text_of, content))


def arguments_of(arguments: Any) -> Json:
    """A tool call's arguments as an object. Arguments that are no JSON object go under "unparsed"."""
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
