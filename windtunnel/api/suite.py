"""A suite as a Python value: loaded from a file or built in code, and checked as a file is."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from pydantic import BaseModel, Field

from windtunnel_core import suite_file
from windtunnel_core.errors import InputError
from windtunnel_core.formats.validation import Model, validate
from windtunnel_core.formats.yaml_file import MAX_DEPTH, KeyPath
from windtunnel_core.suite import suite
from windtunnel_core.suite.composition import Composition
from windtunnel_core.suite.decision import Budget, Decision, Limits
from windtunnel_core.suite.extension import Extension
from windtunnel_core.suite.lint import Lint
from windtunnel_core.suite.scenario import Scenario
from windtunnel_core.suite.target import Judge, Target
from windtunnel_core.suite.triggers import Triggers


class SuiteFields(TypedDict, total=False):
    """The fields of `Suite`, for a type checker."""

    folder: Path
    name: str | None
    extensions: dict[str, Extension]
    profiles: dict[str, list[str]] | None
    baseline: str
    targets: list[Target]
    scenarios: list[Scenario]
    triggers: Triggers | list[Triggers]
    composition: Composition | None
    judge: Judge | None
    repeats: int
    limits: Limits
    budget: Budget
    decision: Decision
    lint: Lint | None


class Suite(suite.Suite):
    """The fields of `windtunnel.yaml`, and a folder. A mistake in them raises `InputError`."""

    folder: Path = Field(exclude=True)
    """Where its paths start."""
    _loaded: suite_file.SuiteFile | None = None

    if not TYPE_CHECKING:  # a type checker goes by the fields

        def __init__(self, /, **fields):
            folder = _existing_folder(fields.pop("folder", None))
            super().__init__(folder=folder, **_fields_of(validated(suite.Suite, fields)))

    def replace(self, **changes: Unpack[SuiteFields]) -> Self:
        """A copy in which these fields differ."""
        changed = type(self)(**(_fields_of(self) | changes))
        changed._loaded = self._loaded
        return changed


def load_suite(path: str | os.PathLike[str]) -> Suite:
    """Read a suite from its file, or from the folder that holds its `windtunnel.yaml`."""
    file = suite_file.load_suite(Path(path))
    loaded = Suite(folder=file.folder, **_fields_of(file.suite))
    loaded._loaded = file
    return loaded


def suite_file_of(given: Suite | str | os.PathLike[str]) -> suite_file.SuiteFile:
    if isinstance(given, str | os.PathLike):
        return suite_file.load_suite(Path(given))
    if not isinstance(given, Suite):
        what = f"a {type(given).__name__} is not a suite"
        raise InputError(what, "give a `windtunnel.Suite`, or the path of a suite file")
    # Checked again, because `model_copy` checks nothing and a list can be changed in place.
    fields = _fields_of(given)
    folder = _existing_folder(fields.pop("folder"))
    now, loaded = validated(suite.Suite, fields), given._loaded
    if loaded and (loaded.folder, loaded.suite) == (folder, now):
        return replace(loaded, suite=now)
    path = loaded.path if loaded and loaded.folder == folder else folder / suite_file.FILE_NAMES[0]
    # The files that it came from still hold the answers, and so stay out of every trial.
    sources, notes = ((loaded.path, *loaded.imported), loaded.notes) if loaded else ((), ())
    return suite_file.SuiteFile(now, path, suite_file.ProgramDocument(str(path)), sources, notes)


def validated(model: type[Model], fields: Mapping[str, object]) -> Model:
    return validate(model, suite_file.ProgramDocument(model.__name__, _plain(fields, ())))


def _existing_folder(given: object) -> Path:
    fix = "give `folder=` the folder in which the suite's paths start"
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"folder: {'this field is required' if given is None else 'it is not a path'}", fix)
    if not os.path.isdir(folder := os.path.expanduser(given)):
        raise InputError(f"folder: there is no folder {folder}", fix)
    return Path(folder).resolve()


def _fields_of(model: BaseModel) -> dict[str, Any]:
    """The fields that were given, or have been changed since."""
    given, known = model.model_fields_set, type(model).model_fields
    return {name: value for name, value in model if name in given or value != known[name].default}


def _plain(value: object, place: KeyPath) -> object:
    """A value as plain data, as a file would hold it. Pydantic would not validate a model again."""
    if len(place) > MAX_DEPTH:
        what = f"it nests more than {MAX_DEPTH} levels deep"
        raise InputError.of([suite_file.ProgramDocument("").problem(place[:4], what, "flatten it")])
    if isinstance(value, BaseModel):
        value = _fields_of(value)
    if isinstance(value, Mapping):
        return {key: _plain(item, (*place, str(key))) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, (*place, index)) for index, item in enumerate(value)]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
