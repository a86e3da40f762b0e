"""Read the values of another tool's file in any spelling, and note those that are not carried over."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from windtunnel_core.errors import InputError
from windtunnel_core.formats.text import fold_key
from windtunnel_core.formats.yaml_file import Document, KeyPath

_FLAGS = dict.fromkeys(("true", "yes", "y", "t", "on", "1"), True)
_FLAGS |= dict.fromkeys(("false", "no", "n", "f", "off", "0"), False)


@dataclass
class ImportNotes:
    """What could not be carried over from a file as it was written."""

    fields: Counter[str] = field(default_factory=Counter)
    remarks: list[str] = field(default_factory=list)

    def lines(self, file: str) -> list[str]:
        counted = [f"`{key[:60]}`" + (f" (×{n})" if n > 1 else "") for key, n in self.fields.items()]
        unused = [f"{file}: not carried over: {', '.join(counted)}."] if counted else []
        if "expected_output" in self.fields:
            unused[0] += (
                " Beside assertions, `expected_output` is only a summary; to grade it, add it to them."
            )
        return unused + list(dict.fromkeys(self.remarks))


@dataclass(frozen=True)
class SourceValue:
    """One value of an imported file, which knows its line and can blame it."""

    data: Any
    key_path: KeyPath
    file: Document
    notes: ImportNotes

    @property
    def line(self) -> int:
        return self.file.line(self.key_path)

    @property
    def is_blank(self) -> bool:
        return not self.data.strip() if isinstance(self.data, str) else self.data in (None, [], {})

    def error(self, what: str, fix: str) -> InputError:
        return self.file.error(self.key_path, what, fix)

    def remark(self, text: str) -> None:
        self.notes.remarks.append(f"{self.file.name}:{self.line}: {text}.")

    def text(self) -> str:
        if isinstance(self.data, dict | list) or self.data is None:
            raise self.error(f"wrong type: found {repr(self.data)[:60]}", "write text")
        text = str(self.data).lower() if isinstance(self.data, bool) else str(self.data)
        if re.search("[\ud800-\udfff]", text):
            raise self.error("it holds half of a surrogate pair", "write the whole character, or remove it")
        return text.replace("\r\n", "\n")

    def flag(self) -> bool:
        if (flag := self.as_flag()) is None:
            raise self.error(f"{repr(self.data)[:60]} is neither true nor false", "write true or false")
        return flag

    def as_flag(self) -> bool | None:
        return None if isinstance(self.data, dict | list) else _FLAGS.get(str(self.data).strip().lower())

    def child(self, key: str | int) -> "SourceValue":
        return SourceValue(self.data[key], (*self.key_path, key), self.file, self.notes)

    def items(self) -> list["SourceValue"]:
        """Return a list's items without the blank ones. A single value counts as a list of one."""
        items = map(self.child, range(len(self.data))) if isinstance(self.data, list) else [self]
        return [item for item in items if not item.is_blank]


class SourceFields:
    """A mapping in an imported file. Keys match in any spelling, and unread keys are reported."""

    def __init__(self, value: SourceValue, defaults: "SourceFields | None" = None) -> None:
        if not isinstance(value.data, dict):
            raise value.error(f"wrong type: found {repr(value.data)[:60]}", "write a mapping of fields")
        self.value = value
        self._defaults = defaults
        self._taken: set[str] = set()
        self._keys: dict[str, str] = {}
        for key in value.data:
            if (first := self._keys.setdefault(fold_key(key) or key, key)) != key:
                raise value.child(key).error(f"it is the same field as `{first[:80]}`", "remove one of them")

    def peek(self, *names: str) -> SourceValue | None:
        """Return the first of these fields that is not blank, without marking it as read."""
        return next((found for _, _, found in self._find(names) if not found.is_blank), None)

    def is_null(self, name: str) -> bool:
        return any(found.data is None for _, _, found in self._find((name,)))

    def has(self, *names: str) -> bool:
        return any(self._find(names))

    def take(self, *names: str) -> SourceValue | None:
        """Return the first of these fields that is not blank, and mark it as read."""
        return next(self._take(names), None)

    def take_all(self, *names: str) -> list[SourceValue]:
        return list(self._take(names))

    def text(self, *names: str) -> str | None:
        return found.text().strip() if (found := self.take(*names)) else None

    def close(self, prefix: str = "") -> None:
        """Note every field that was never read as not carried over."""
        for name, key in self._keys.items():
            if name not in self._taken and not self.value.child(key).is_blank:
                self.value.notes.fields[prefix + key] += 1

    def _find(self, names: tuple[str, ...]) -> Iterator[tuple["SourceFields", str, SourceValue]]:
        for name in map(fold_key, names):
            if name in self._keys:
                yield self, name, self.value.child(self._keys[name])
            elif self._defaults:
                yield from self._defaults._find((name,))

    def _take(self, names: tuple[str, ...]) -> Iterator[SourceValue]:
        for owner, name, found in self._find(names):
            if not found.is_blank:
                owner._taken.add(name)
                yield found
