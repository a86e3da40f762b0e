"""Read YAML within limits, and remember the line of every value."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from windtunnel_core.errors import InputError, Problem
from windtunnel_core.formats.text import read_text

MAX_BYTES = 2 << 20
MAX_DEPTH = 32
MAX_VALUES = 30_000
"""Counted with every alias expanded."""
_CHARACTERS_PER_VALUE = 256
"""Long text counts as several values, since a few aliases of it could otherwise fill the memory."""

KeyPath = tuple[str | int, ...]
"""The keys and list indexes that lead to a value, such as `("scenarios", 0, "prompt")`."""

_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
# The C parser is 25 times as quick as the Python one, but refuses `[Why?]` and `{url: http://host}`, which
# are valid. So wherever these two marks are not syntax, noncharacters stand in for them during the parse.
_STAND_INS = {
    "\ufdd0": re.compile(r"\?(?:(?<=[^\s\[{,]\?)|(?<=[^\s\[{,:-] \?)|(?=\S))"),
    "\ufdd1": re.compile(r""":(?<!["'\]}]:)(?<!["'] :)(?=\S)"""),
}
_TAG = re.compile(r"![!<]\S+")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,24})")
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d{1,2})?|\d{1,9}[eE][-+]?\d{1,2})")


class WrittenFloat(float):
    """A number that remembers its spelling, so that the version 1.10 does not become 1.1."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass
class Document:
    """The parsed data of a YAML, JSON or CSV file, with the line of each value."""

    name: str
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def line(self, key_path: Sequence[str | int]) -> int:
        """The line of a value, or of its nearest parent that is in the file."""
        key_path = tuple(key_path)
        while key_path and key_path not in self.lines:
            key_path = key_path[:-1]
        return self.lines.get(key_path, 1)

    def take_item_lines(self, field: str) -> dict[str | int, dict[KeyPath, int]]:
        """Remove and return the lines of a list's items, with key paths that start at each item."""
        items: dict[str | int, dict[KeyPath, int]] = {}
        for key_path in [key_path for key_path in self.lines if key_path[:1] == (field,) and key_path[1:]]:
            items.setdefault(key_path[1], {})[key_path[2:]] = self.lines.pop(key_path)
        return items

    def put_item_lines(self, field: str, index: int, lines: dict[KeyPath, int]) -> None:
        self.lines |= {(field, index, *rest): line for rest, line in lines.items()}

    def problem(self, key_path: Sequence[str | int], what: str, fix: str) -> Problem:
        """Make a problem that names a value's key path and line."""
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in key_path)
        return Problem(f"{name.lstrip('.')}: {what}" if name else what, fix, self.name, self.line(key_path))

    def error(self, key_path: Sequence[str | int], what: str, fix: str) -> InputError:
        return InputError.of([self.problem(key_path, what, fix)])


def read_yaml(path: Path) -> Document:
    return parse_yaml(read_text(path, max_bytes=MAX_BYTES), str(path))


def parse_yaml(text: str, name: str) -> Document:
    file = Document(name)
    for stand_in, mark in _STAND_INS.items():
        text = mark.sub(stand_in, text)
    text = _TAG.sub(lambda tag: _restored(tag[0]), text)
    try:
        _Builder(file, YAML(typ="safe").parse(text)).build()
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        fix = "indent with spaces, close brackets and quotes, and quote text that holds ': ', ' #' or braces"
        raise InputError(f"not valid YAML: {error.problem}", fix, name, mark.line + 1) from None
    except YAMLError as error:
        what = f"not valid YAML: {str(error).splitlines()[0]}"
        raise InputError(what, "remove control characters, and save it as UTF-8", name, 1) from None
    return file


class _Builder:
    """Builds values from the parser's events, so that a limit stops the parse where it is passed."""

    def __init__(self, file: Document, stream: Iterator[Any]) -> None:
        self._file = file
        self._stream = stream
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = 0
        self._deepest = 0

    def build(self) -> None:
        for event in self._stream:
            if isinstance(event, events.DocumentStartEvent):
                first = next(self._stream)
                self._file.lines.setdefault((), first.start_mark.line + 1)
                if self._file.data is None:
                    self._file.data = self._value(first, ())
                elif self._value(first, ()) is not None:
                    raise self._error(event, "it holds a second YAML document", "remove the '---'")

    def _error(self, event: Any, what: str, fix: str) -> InputError:
        return InputError(what, fix, self._file.name, event.start_mark.line + 1)

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._error(event, f"it nests more than {MAX_DEPTH} levels deep", "flatten it")
        if self._values > MAX_VALUES:
            what = f"it holds more than {MAX_VALUES:,} values, with aliases expanded"
            raise self._error(event, what, "split it, or use fewer aliases")

    def _value(self, event: Any, key_path: KeyPath) -> Any:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"the alias *{event.anchor} has no anchor", "define it, or quote it")
            value, values, height = self._anchors[event.anchor]
            self._count(event, values, len(key_path) + height)
            return value
        tag = event.tag
        if tag is not None and not str(tag).endswith(":str"):
            raise self._error(event, f"the tag {tag} means nothing here", "remove it, or quote it")
        values_before, deepest_before, self._deepest = self._values, self._deepest, 0
        if isinstance(event, events.ScalarEvent):
            text = _restored(event.value)
            self._count(event, 1 + len(text) // _CHARACTERS_PER_VALUE, len(key_path))
            value = text if event.style or tag else _plain_scalar(text)
        else:
            self._count(event, 1, len(key_path))
            is_list = isinstance(event, events.SequenceStartEvent)
            value = self._sequence(key_path) if is_list else self._mapping(key_path)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - values_before, self._deepest - len(key_path))
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _sequence(self, key_path: KeyPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._stream), events.SequenceEndEvent):
            inner = (*key_path, len(items))
            self._file.lines[inner] = event.start_mark.line + 1
            items.append(self._value(event, inner))
        return items

    def _mapping(self, key_path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(key := next(self._stream), events.MappingEndEvent):
            if not isinstance(key, events.ScalarEvent):
                raise self._error(key, "a key is not plain text", "quote text that starts with '{' or '['")
            name = _restored(key.value)
            inner = (*key_path, name)
            if name in own:
                what = f"the key {name[:80]!r} is already on line {self._file.line(inner)}"
                raise self._error(key, what, "remove or rename one of them")
            self._file.lines[inner] = key.start_mark.line + 1
            value = self._value(next(self._stream), inner)
            if name != "<<":
                own[name] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self._error(key, "only mappings can be merged", "give '<<' an alias of a mapping")
                merged = source | merged
        return merged | own if merged else own


def count_values(data: Any) -> int:
    """Count values as `MAX_VALUES` does."""
    if isinstance(data, dict | list):
        return 1 + sum(map(count_values, data.values() if isinstance(data, dict) else data))
    return 1 + len(data) // _CHARACTERS_PER_VALUE if isinstance(data, str) else 1


def _restored(text: str) -> str:
    """Put back the marks that `_STAND_INS` replaced."""
    return text if text.isascii() else text.replace("\ufdd0", "?").replace("\ufdd1", ":")


def _plain_scalar(text: str) -> object:
    if (lower := text.lower()) in _CONSTANTS:
        return _CONSTANTS[lower]
    if text[0].isalpha():
        return text
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if _FLOAT.fullmatch(text):
        number = WrittenFloat(text)
        number.text = text
        return number
    return text


Origins = dict[KeyPath, tuple[str, int]]
"""The file and line that each imported value came from."""


@dataclass
class MergedDocument(Document):
    """A document with values taken from other files. A problem names the file that its value came from."""

    origins: Origins = field(default_factory=dict)

    def problem(self, key_path: Sequence[str | int], what: str, fix: str) -> Problem:
        problem = super().problem(key_path, what, fix)
        for length in range(len(key_path), 0, -1):
            if origin := self.origins.get(tuple(key_path[:length])):
                return replace(problem, file=origin[0], line=origin[1])
        return problem
