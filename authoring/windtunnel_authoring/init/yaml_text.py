"""Write suite fields as YAML that reads back as the same values, whatever text they hold."""

import json
import re
from typing import Any

_PLAIN = re.compile(r"[^\W\d][\w ./+-]*(?<! )|\.\.?(?:/[\w./+-]*)?")
_CONSTANTS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}
_WIDTH = 110


def inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.fullmatch(value) and value.lower() not in _CONSTANTS:
        return value
    if value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    # Escaped, a control character cannot act on a terminal either.
    return '"' + "".join(map(_escaped, value)) + '"'


def block(value: Any, indent: int = 0) -> list[str]:
    """Each part is on one line if it fits."""
    lines = []
    margin = " " * indent
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        lead = f"{margin}{inline(key)}:" if isinstance(value, dict) else f"{margin}-"
        line = f"{lead} {inline(item)}"
        if not isinstance(item, dict | list) or not item or (indent and len(line) <= _WIDTH):
            lines.append(line)
        elif isinstance(value, dict):
            lines += [lead, *block(item, indent + 2)]
        else:
            first, *rest = block(item, indent + 2)
            lines += [f"{lead} {first.lstrip()}", *rest]
    return lines


def _escaped(char: str) -> str:
    if char in '"\\\n\t':
        return json.dumps(char)[1:-1]
    if char.isprintable():
        return char
    return f"\\u{ord(char):04x}" if ord(char) < 0x10000 else f"\\U{ord(char):08x}"
