"""Keep providers' keys and extensions' secrets out of everything that is stored or traced."""

import base64
import dataclasses
import json
import re
from collections.abc import Mapping
from enum import Enum
from typing import Any, TypeVar, cast
from urllib.parse import quote, quote_plus

from pydantic import BaseModel

from windtunnel_core.files.tree import Tree

MIN_SECRET_CHARACTERS = 6
"""Replacing a shorter value would garble the records."""

_TRUNCATION_MARK = re.compile(r"(\n\[[\d,]+ bytes left out\]\n)")
_MIN_FRAGMENT_CHARACTERS = 8

Value = TypeVar("Value")


class Redactor:
    """Replaces secrets with labels, also where they are encoded as JSON, a URL or base64."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = {
            name: value for name, value in secrets.items() if len(value.strip()) >= MIN_SECRET_CHARACTERS
        }
        self._labels = {
            form: _label(name) for name, value in self._secrets.items() for form in _encodings(value)
        }
        self._pattern = re.compile("|".join(map(re.escape, sorted(self._labels, key=len, reverse=True))))
        ends = (
            end
            for value in self._secrets.values()
            for end in (value[:_MIN_FRAGMENT_CHARACTERS], value[-_MIN_FRAGMENT_CHARACTERS:])
        )
        self._forms = [form.encode(errors="surrogateescape") for form in self._labels]
        self._fragments = [end.encode(errors="surrogateescape") for end in ends]

    def __bool__(self) -> bool:
        return bool(self._labels)

    def is_in(self, data: bytes) -> bool:
        """Whether some bytes hold a whole secret. This is many times quicker than redacting them."""
        return any(form in data for form in self._forms)

    def may_be_in(self, data: bytes) -> bool:
        """Whether some bytes hold a secret, or what may be one that was cut short."""
        return self.is_in(data) or any(fragment in data for fragment in self._fragments)

    def tree(self, tree: Tree) -> Tree:
        """A copy in which no file or name holds a secret."""
        if not self:
            return tree
        return {
            self.text(path) if self.is_in(path.encode(errors="surrogateescape")) else path: (
                entry._replace(data=self.data(entry.data)) if self.is_in(entry.data) else entry
            )
            for path, entry in tree.items()
        }

    def text(self, text: str) -> str:
        if not self:
            return text
        pieces = _TRUNCATION_MARK.split(self._pattern.sub(lambda match: self._labels[match[0]], text))
        return "".join(
            self._without_fragments(piece, after_cut=index > 0) for index, piece in enumerate(pieces)
        )

    def data(self, data: bytes) -> bytes:
        return self.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def value(self, value: Value) -> Value:
        """Return a redacted copy of any nesting of models, dataclasses and containers."""
        return cast(Value, self._copy(value)) if self else value

    def _copy(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self._copy(key): self._copy(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._copy, value))
        if isinstance(value, BaseModel):
            return value.model_copy(update={name: self._copy(item) for name, item in value})
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = (field.name for field in dataclasses.fields(value))
            return dataclasses.replace(value, **{name: self._copy(getattr(value, name)) for name in names})
        return value

    def _without_fragments(self, text: str, *, after_cut: bool) -> str:
        """Redact the part of a secret that is left where text was truncated."""
        for name, value in self._secrets.items():
            start = text.find(value[:_MIN_FRAGMENT_CHARACTERS], max(len(text) - len(value), 0))
            if start >= 0 and value.startswith(text[start:]):
                text = text[:start] + _label(name)
            end = text.rfind(value[-_MIN_FRAGMENT_CHARACTERS:], 0, len(value)) if after_cut else -1
            if end >= 0 and value.endswith(text[: end + _MIN_FRAGMENT_CHARACTERS]):
                text = _label(name) + text[end + _MIN_FRAGMENT_CHARACTERS :]
        return text


def _label(name: str) -> str:
    return f"[redacted {name}]"


def _encodings(value: str) -> set[str]:
    raw = value.encode(errors="surrogateescape")
    forms = {value, value.strip(), quote(raw, safe=""), quote(raw), quote_plus(raw)}
    forms |= {json.dumps(value, ensure_ascii=escape)[1:-1] for escape in (True, False)}
    forms |= {json.dumps(form)[1:-1] for form in forms}  # JSON inside JSON, as in a harness's events
    # In base64 it reads three ways, by what precedes it. The ends depend on its neighbours.
    for shift in range(3):
        encoded = base64.b64encode(bytes(shift) + raw).decode()
        forms.add(encoded[(shift * 8 + 5) // 6 : (shift + len(raw)) * 8 // 6])
    return forms
