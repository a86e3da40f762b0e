"""Read a JSON or YAML file with the line of every value, and look into data of any shape."""

import json
from pathlib import Path
from typing import Any

from windtunnel_authoring.lint.findings import SurfaceLog
from windtunnel_core.formats.json_file import outline_json, parse_json
from windtunnel_core.formats.text import read_text
from windtunnel_core.formats.yaml_file import Document, KeyPath, parse_yaml

MAX_BYTES = 16 << 20
MAX_DEPTH = 64
MISSING = object()


def read_document(path: Path, log: SurfaceLog | None = None) -> Document:
    text, name = read_text(path, max_bytes=MAX_BYTES), str(path)
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml") or (suffix != ".json" and not text.lstrip().startswith(("{", "["))):
        return parse_yaml(text, name)
    lines = json_lines(text, name)
    data = parse_json(text, name, parse_float=float)
    if log and suffix == ".json":
        try:
            json.loads(text)
        except json.JSONDecodeError as error:
            what = f"strict JSON parsers refuse it: {error.msg}"
            log.add(error.lineno, "json-strict", what, "remove comments and trailing commas")
    return Document(name, data, lines)


def json_lines(text: str, name: str) -> dict[KeyPath, int]:
    """Return the line of every value in JSON text."""
    return outline_json(text, name, max_depth=MAX_DEPTH)[0].lines


def mapping(value: Any) -> dict[str, Any]:
    """Return the value if it is a mapping, or else an empty one."""
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    """Return the value if it is a list, or else an empty one."""
    return value if isinstance(value, list) else []


def value_at(value: Any, steps: list[str]) -> Any:
    """Return the value at a path of keys and indexes, or `MISSING`."""
    for step in steps:
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        value = mapping(value).get(step, MISSING)
    return value
