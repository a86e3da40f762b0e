"""Find and read a suite file."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from windtunnel_core.errors import InputError, Problem
from windtunnel_core.formats.text import fold_key
from windtunnel_core.formats.validation import fields_of, item_types, union_members, validate
from windtunnel_core.formats.yaml_file import MAX_VALUES, Document, KeyPath, count_values, read_yaml
from windtunnel_core.importers.references import ReferenceResolver
from windtunnel_core.suite.suite import Suite

# MERGED several_models:
# A target that lists several models is one target for each, so that their results are never pooled.


MAX_TARGETS = 2000


def expand_model_lists(file: Document) -> None:
    """Each new target keeps the lines of the one that was written."""
    written = file.data.get("targets")
    if not isinstance(written, list):
        return
    _refuse_too_many(file, written)
    spread = [(index, target) for index, listed in enumerate(written) for target in _each_model(listed)]
    lines = file.take_item_lines("targets")
    for own in lines.values():
        for place in [place for place in own if place[:1] == ("model",) and place[1:]]:
            del own[place]  # every target would get a copy of the whole list's
    for position, (index, _) in enumerate(spread):
        file.put_item_lines("targets", position, lines.get(index, {}))
    file.data["targets"] = [target for _, target in spread]


def _refuse_too_many(file: Document, written: list[object]) -> None:
    targets = values = 0
    for index, target in enumerate(written):
        models = _models(target)
        targets += len(models) or 1
        values += len(models) * (count_values(target) - count_values(models) + 2)
        if targets > MAX_TARGETS:
            what = f"there are more than {MAX_TARGETS:,} targets, counting one for each model"
        elif values > MAX_VALUES:
            what = f"once for each of their models, the targets hold more than {MAX_VALUES:,} values"
        else:
            continue
        raise InputError.of([file.problem(("targets", index), what, "list fewer, or split the suite")])


def _models(target: object) -> list[object]:
    models = target.get("model") if isinstance(target, dict) else None
    return models if isinstance(models, list) else []


def _each_model(target: object) -> list[object]:
    if not isinstance(target, dict) or not (models := _models(target)):
        return [target]
    stem = target.get("id") or target.get("harness")
    names = (re.sub(r"[^\w.+-]+", "-", str(model).partition("/")[2] or str(model)) for model in models)
    return [
        target | {"model": model, "id": f"{stem}-{name}"[:80]}
        for model, name in zip(models, names, strict=True)
    ]


# MERGED spelling:
# Read a field's name in any letter case and with any separators. The user's own names stay as they are.


_OF_REFERENCES = {"from": ("from", str), "prefix": ("prefix", str)}


def normalise_keys(file: Document, model: type[BaseModel]) -> None:
    renamed: dict[KeyPath, str] = {}

    def visit(data: Any, annotations: list[Any], place: KeyPath) -> Any:
        if not isinstance(data, dict | list):
            return data
        kinds = list(union_members(annotations))
        items = item_types(kinds, list)
        if isinstance(data, list):
            return [visit(item, items, (*place, index)) for index, item in enumerate(data)]
        kinds += union_members(items)  # one mapping may stand for a list of them
        if values := item_types(kinds, dict):
            return {key: visit(value, values, (*place, key)) for key, value in data.items()}
        if not (own := _by_folded_name(tuple(kind for kind in kinds if isinstance(kind, type)))):
            return data
        fields = _OF_REFERENCES | own
        clean = {}
        for key, value in data.items():
            name, annotation = fields.get(fold_key(key), (key, None))
            if name in clean:
                raise InputError.of([file.problem((*place, key), f"`{name}` is given twice", "remove one")])
            if name != key:
                renamed[*place, key] = name
            clean[name] = visit(value, [annotation], (*place, key))
        return clean

    file.data = visit(file.data, [model], ())
    if renamed:
        file.lines = {
            tuple(renamed.get(place[:end], part) for end, part in enumerate(place, 1)): line
            for place, line in file.lines.items()
        }


@cache
def _by_folded_name(kinds: tuple[Any, ...]) -> dict[str, tuple[str, Any]]:
    return {fold_key(name): (name, annotation) for name, annotation in fields_of(kinds)}


# MERGED load:
# Find and read a suite file.


FILE_NAMES = ("windtunnel.yaml", "windtunnel.yml")
_GIVE_A_SUITE = "give the path of a suite file or of its folder, or write one with `windtunnel init`"


class ProgramDocument(Document):
    """Fields that a program gave. A problem names the field alone, since no file has it."""

    def problem(self, place: Sequence[str | int], what: str, fix: str) -> Problem:
        return replace(super().problem(place, what, fix), file=None, line=None)


@dataclass(frozen=True)
class SuiteFile:
    suite: Suite
    path: Path
    source: Document
    imported: tuple[Path, ...] = ()
    """The eval files and trigger sets that it refers to."""
    notes: tuple[str, ...] = ()
    """What could not be carried over from them."""

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def name(self) -> str:
        return self.suite.name or self.folder.name

    @property
    def label(self) -> str | None:
        """The file to name in a message."""
        return None if isinstance(self.source, ProgramDocument) else self.source.name

    def locate(self, written: str) -> Path:
        return _locate(self.folder, written)

    def error(self, place: KeyPath, what: str, fix: str) -> InputError:
        return InputError.of([self.source.problem(place, what, fix)])


def _locate(folder: Path, written: str) -> Path:
    """Where a path in the suite points. Backslashes count as separators, as Windows users type them."""
    native = os.fsdecode(written.replace("\\", "/").encode(errors="replace"))  # whatever the locale
    return (folder / Path(native).expanduser()).resolve()


def load_suite(path: Path) -> SuiteFile:
    """Read the suite at a path, which is its file or its folder."""
    path = find_suite(path)
    return parse_suite(read_yaml(path), path)


def find_suite(path: Path) -> Path:
    if path.is_dir():
        path = next((path / name for name in FILE_NAMES if (path / name).exists()), path / FILE_NAMES[0])
    if not path.exists():
        raise InputError("there is no such file", _GIVE_A_SUITE, path)
    if path.suffix.lower() == ".md" or path.name.lower() == "evals.json":
        raise InputError("it is not a suite", _GIVE_A_SUITE, path)
    return path


def parse_suite(source: Document, path: Path) -> SuiteFile:
    if not isinstance(source.data, dict):
        what = "it is empty" if source.data is None else "it is not a mapping of fields"
        raise InputError(what, "a suite needs `extensions:`, `targets:` and `scenarios:`", path, 1)
    normalise_keys(source, Suite)
    expand_model_lists(source)
    folder = path.parent.resolve()
    whole = ReferenceResolver(source, folder, partial(_locate, folder))
    suite = validate(Suite, whole.source)
    return SuiteFile(suite, folder / path.name, whole.source, tuple(whole.files), tuple(whole.notes))
