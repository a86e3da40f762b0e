"""Read JSON as editors save it, with comments and trailing commas, and find the line of each value."""

import json
import math
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from windtunnel_core.errors import InputError
from windtunnel_core.formats.yaml_file import KeyPath

MAX_LENIENT_CHARACTERS = 64_000
"""Longer text must be strict JSON, because the JSON5 parser is hundreds of times slower."""

_MAX_TOKENS_PER_VALUE = 10
_TOKEN = re.compile(
    r"""
      (?P<blank> //[^\n]* | /\*.*?(?:\*/|\Z) | [^\S\ \t] )
    | "(?:[^"\\]++|\\.)*+"? | '(?:[^'\\]++|\\.)*+'?
    | [\[\]{},]
    | [^\s\[\]{},:"'/]++
    """,
    re.VERBOSE | re.DOTALL,
)
_STRICT_TOKEN = re.compile(
    r'[\[\]{},]|true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|"([^"\\\0-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
)


class JsonValueOutline(NamedTuple):
    """Where one top-level value of JSON text is."""

    start: int
    """The offset of its first character."""
    lines: dict[KeyPath, int]
    """The line of every value in it."""


class _RepeatedKey(Exception):
    pass


def parse_json(text: str, name: str, *, lenient: bool = True, parse_float: Callable[[str], Any] = str) -> Any:
    """Parse JSON or JSON5. By default a fraction stays text, so that the version 1.10 does not become 1.1."""
    fix = "use straight quotes, close brackets, and put a comma between items"
    loads: Callable[..., Any] = json.loads
    if not lenient or len(text) > MAX_LENIENT_CHARACTERS:
        fix = f"past {MAX_LENIENT_CHARACTERS:,} characters, remove comments and trailing commas too"
    elif _uses_json5(text):
        from json5 import loads
    try:
        return loads(text, object_pairs_hook=_mapping, parse_float=parse_float)
    except _RepeatedKey as error:
        raise InputError(f"the key {error} appears twice", "remove or rename one of them", name) from None
    except RecursionError:
        raise InputError("it nests too deeply", "flatten it", name) from None
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg}", fix, name, error.lineno) from None
    except ValueError as error:
        located = re.match(r"<string>:(\d+) (.*)", str(error))
        what, line = (located[2], int(located[1])) if located else (str(error)[:200], None)
        raise InputError(f"not valid JSON: {what}", fix, name, line) from None


def outline_json(
    text: str, name: str, *, max_depth: float = math.inf, max_values: float = math.inf
) -> list[JsonValueOutline]:
    """Locate the values of JSON text and enforce limits, which the parsers cannot do.

    The list is never empty. This only follows brackets, and leaves mistakes to `parse_json`.
    """
    outlines = [JsonValueOutline(0, {})]
    lines, key_path = outlines[0].lines, list[str | int]()
    line, values, wants_key = 1, 0, False
    for count, match in enumerate(_TOKEN.finditer(text)):
        token = match[0]
        if match.lastgroup:
            line += token.count("\n")
        elif token in "]}":
            key_path, wants_key = key_path[:-1], False
        elif token == ",":
            values += 1
            if key_path and isinstance(key_path[-1], int):
                key_path[-1] += 1
            else:
                wants_key = bool(key_path)
        elif wants_key:
            key_path[-1], wants_key = _key(token), False
            lines[tuple(key_path)] = line
        elif token in "[{":
            if lines and not key_path:
                outlines.append(JsonValueOutline(match.start(), lines := {}))
            lines.setdefault(tuple(key_path), line)
            values, wants_key = values + 1, token == "{"
            key_path.append("" if wants_key else 0)
            if len(key_path) > max_depth:
                raise InputError(f"it nests more than {max_depth} levels deep", "flatten it", name, line)
        else:
            lines.setdefault(tuple(key_path), line)
        if values > max_values or count > max_values * _MAX_TOKENS_PER_VALUE:
            raise InputError(f"it holds more than {max_values:,} values", "split it", name, line)
    return outlines


def nested_values(data: Any) -> Iterator[Any]:
    """Yield parsed JSON data, and then every value in it, at any depth."""
    yield data
    for child in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from nested_values(child)


def without_comments(text: str) -> str:
    """Remove the comments from JSON text, keeping every value on its line."""
    return _TOKEN.sub(lambda match: "\n" * match[0].count("\n") if match[0][0] == "/" else match[0], text)


def _uses_json5(text: str) -> bool:
    """Whether the text has a trailing comma, or a token that strict JSON lacks, such as a comment."""
    tokens = [match[0] for match in _TOKEN.finditer(text) if match[0] not in "\r\n"]
    has_trailing_comma = any(one == "," and other in "]}" for one, other in pairwise(tokens))
    return has_trailing_comma or not all(map(_STRICT_TOKEN.fullmatch, tokens))


def _key(token: str) -> str:
    is_escaped = "\\" in token and _STRICT_TOKEN.fullmatch(token)
    return str(json.loads(token)) if is_escaped else token.strip("\"'")


def _mapping(pairs: Any) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise _RepeatedKey(repr(key[:80]))
        mapping[key] = value
    return mapping
