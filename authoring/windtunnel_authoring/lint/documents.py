"""Read a JSON or YAML file with the line of every value."""

import json
import re
from pathlib import Path
from typing import Any

from windtunnel_authoring.lint.findings import SurfaceLog
from windtunnel_core.errors import InputError
from windtunnel_core.formats.json_file import parse_json
from windtunnel_core.formats.text import read_text
from windtunnel_core.formats.yaml_file import Document, KeyPath, parse_yaml

MAX_BYTES = 16 << 20
MAX_DEPTH = 64

_TOKEN = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|//.*|/\*(?s:.*?)(?:\*/|\Z)|[\[\]{},\n]|[^\s\[\]{},:"/]+')


def read_document(path: Path, notes: SurfaceLog | None = None) -> Document:
    text, name = read_text(path, max_bytes=MAX_BYTES), str(path)
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml") or (suffix != ".json" and not text.lstrip().startswith(("{", "["))):
        return parse_yaml(text, name)
    lines = json_lines(text, name)
    parse_json(text, name)  # it explains mistakes, but leaves fractions as text
    try:
        return Document(name, json.loads(text), lines)
    except json.JSONDecodeError as error:
        import json5

        if notes and suffix == ".json":
            what = f"strict JSON parsers refuse it: {error.msg}"
            notes.add(error.lineno, "json-strict", what, "remove comments and trailing commas")
        return Document(name, json5.loads(text), lines)


def json_lines(text: str, name: str) -> dict[KeyPath, int]:
    """No JSON parser at hand keeps places. This only follows brackets, and leaves mistakes to them."""
    lines: dict[KeyPath, int] = {}
    place: list[str | int] = []
    line, wants_key = 1, False
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token[0] in "\n/":
            line += token.count("\n")
        elif token in "]}":
            place, wants_key = place[:-1], False
        elif token == ",":
            if place and isinstance(place[-1], int):
                place[-1] += 1
            else:
                wants_key = bool(place)
        elif wants_key:
            place[-1], wants_key = _key(token), False
            lines[tuple(place)] = line
        else:
            lines.setdefault(tuple(place), line)
            if token in "[{":
                wants_key = token == "{"
                place.append("" if wants_key else 0)
            if len(place) > MAX_DEPTH:
                raise InputError(f"it nests more than {MAX_DEPTH} levels deep", "flatten it", name, line)
    return lines


def _key(token: str) -> str:
    try:
        return str(json.loads(token)) if "\\" in token else token.strip("\"'")
    except ValueError:
        return token


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
