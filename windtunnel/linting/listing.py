"""Read a suite for linting, and find the files that it lists."""

import glob
import os
from itertools import islice
from pathlib import Path

from windtunnel.linting.findings import RULES
from windtunnel_core.errors import InputError
from windtunnel_core.imports.vocabulary import folded
from windtunnel_core.inputs.answers import RUNS_FOLDER
from windtunnel_core.inputs.credentials import is_credential_file
from windtunnel_core.inputs.selection import CACHES
from windtunnel_core.inputs.sources import Source
from windtunnel_core.suite.extension import Extension
from windtunnel_core.suite.fields import Name, Section, Word
from windtunnel_core.suite.lint import Lint
from windtunnel_core.suite.load import SuiteFile, find_suite, load_suite
from windtunnel_core.suite.spelling import respell
from windtunnel_core.suite.suite import Suite
from windtunnel_core.validation import suggest, validate
from windtunnel_core.yaml_file import Place, read_yaml

MAX_FILES = 2000
"""For one pattern."""
_NOT_SEARCHED = {".git", "node_modules", RUNS_FOLDER, *CACHES}


class _OnlyToLint(Section):
    name: Word | None = None
    extensions: dict[Name, Extension] = {}
    lint: Lint | None = None


def load_for_lint(path: Path) -> tuple[SuiteFile, Lint]:
    file = _without_trials(path) or load_suite(path)
    suite, lint = file.suite, file.suite.lint or Lint()
    named: list[tuple[Place, str, str, list[str]]] = [
        *((("ignore", n), "rule", name, list(RULES)) for n, name in enumerate(lint.ignore)),
        *(
            (("extensions", n), "extension", name, list(suite.extensions))
            for n, name in enumerate(lint.extensions or ())
        ),
    ]
    if lint.scenario:
        named.append((("scenario",), "scenario", lint.scenario, [item.id for item in suite.scenarios]))
    for place, kind, name, known in named:
        if name not in known:
            fix = suggest(name, known) if known else "remove it"
            raise file.error(("lint", *place), f"there is no {kind} {name!r}", fix)
    return file, lint


def _without_trials(path: Path) -> SuiteFile | None:
    """A suite with no field that only a run needs. It has no targets, so no other command takes it."""
    found = find_suite(path)
    source = read_yaml(found)
    if not isinstance(source.data, dict):
        raise InputError("it is not a mapping of fields", "write `lint:` or `extensions:`", found, 1)
    for_runs = {folded(name) for name in Suite.model_fields.keys() - _OnlyToLint.model_fields.keys()}
    if not for_runs.isdisjoint(map(folded, source.data)):
        return None
    respell(source, _OnlyToLint)
    own = validate(_OnlyToLint, source)
    suite = Suite.model_construct(name=own.name, extensions=own.extensions, targets=[], lint=own.lint)
    return SuiteFile(suite, found.parent.resolve() / found.name, source)


def listed(file: SuiteFile, place: Place, written: str, *, folders: bool = False) -> list[Path]:
    """What a path or a pattern names. One that names nothing is a mistake, never a pass."""
    if os.path.exists(file.locate(written)) or not glob.has_magic(written):
        path = Source(file, place).existing(written)
        if path.is_dir() and not folders:
            raise file.error(
                place, f"{written} is a folder", f"name a file, or a pattern such as {written}/*"
            )
        return [path]
    pattern = os.path.expanduser(written.replace("\\", "/"))
    names = glob.iglob(pattern, root_dir=file.folder, recursive=True)
    own = (
        name
        for name in names
        if _NOT_SEARCHED.isdisjoint(Path(name).parts) and not is_credential_file(name, bytes)
    )
    paths = list(islice((file.folder / name for name in own), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise file.error(place, f"{written} matches more than {MAX_FILES:,} paths", "narrow the pattern")
    found = {path.resolve() for path in paths if path.is_file() or (folders and path.is_dir())}
    if not found:
        raise file.error(place, f"{written} matches nothing", f"paths start at {file.folder}")
    return sorted(found)
