"""Lint every surface of a suite."""

import asyncio
import glob
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from windtunnel_authoring.lint import examples
from windtunnel_authoring.lint.documents import read_document
from windtunnel_authoring.lint.extensions import lint_extensions, lint_prompt
from windtunnel_authoring.lint.findings import RULES, LintReport, SurfaceLog, build_report
from windtunnel_authoring.lint.mcp_tools import lint_tool_list
from windtunnel_authoring.lint.sandbox_checks import LintStep, SandboxChecks
from windtunnel_core.errors import InputError
from windtunnel_core.files.credentials import is_credential_file
from windtunnel_core.files.tree import text_file
from windtunnel_core.formats.text import fold_key, read_text
from windtunnel_core.formats.validation import suggest, validate
from windtunnel_core.formats.yaml_file import Document, KeyPath, read_yaml
from windtunnel_core.importers.case_files import skill_file_in
from windtunnel_core.inputs.selection import CACHES
from windtunnel_core.inputs.sources import MAX_TEXT_BYTES, InputSource
from windtunnel_core.store.base import RUNS_FOLDER
from windtunnel_core.suite.extension import Extension
from windtunnel_core.suite.fields import Name, Section, Word, command_for
from windtunnel_core.suite.lint import Docs, Lint, LlmsTxt, is_url
from windtunnel_core.suite.suite import Suite
from windtunnel_core.suite_file import SuiteFile, find_suite, load_suite, normalise_keys
from windtunnel_runner.sandboxes.select import choose_sandbox

# MERGED listing:
# Read a suite for linting, and find the files that it lists.


MAX_FILES = 2000
"""For one pattern."""
_NOT_SEARCHED = {".git", "node_modules", RUNS_FOLDER, *CACHES}


class _LintOnlySuite(Section):
    name: Word | None = None
    extensions: dict[Name, Extension] = {}
    lint: Lint | None = None


def load_for_lint(path: Path) -> tuple[SuiteFile, Lint]:
    file = _load_lint_only(path) or load_suite(path)
    suite, lint = file.suite, file.suite.lint or Lint()
    named: list[tuple[KeyPath, str, str, list[str]]] = [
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


def _load_lint_only(path: Path) -> SuiteFile | None:
    """A suite with no field that only a run needs. It has no targets, so no other command takes it."""
    found = find_suite(path)
    source = read_yaml(found)
    if not isinstance(source.data, dict):
        raise InputError("it is not a mapping of fields", "write `lint:` or `extensions:`", found, 1)
    for_runs = {fold_key(name) for name in Suite.model_fields.keys() - _LintOnlySuite.model_fields.keys()}
    if not for_runs.isdisjoint(map(fold_key, source.data)):
        return None
    normalise_keys(source, _LintOnlySuite)
    own = validate(_LintOnlySuite, source)
    suite = Suite.model_construct(name=own.name, extensions=own.extensions, targets=[], lint=own.lint)
    return SuiteFile(suite, found.parent.resolve() / found.name, source)


def _expand_pattern(file: SuiteFile, place: KeyPath, written: str, *, folders: bool = False) -> list[Path]:
    """What a path or a pattern names. One that names nothing is a mistake, never a pass."""
    if os.path.exists(file.locate(written)) or not glob.has_magic(written):
        path = InputSource(file, place).existing(written)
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


# MERGED lint:
# Lint every surface of a suite.


def lint_suite(
    suite: str | os.PathLike[str], *, sandbox: str | None = None, offline: bool = False, run: bool = True
) -> LintReport:
    file, lint = load_for_lint(Path(suite))
    if sandbox:
        choose_sandbox(sandbox, all_scripted=True)  # a misspelt kind is refused even if none is needed
    extensions = lint_extensions(file, offline=offline)
    notes = [*extensions.notes, *_lint_skills(file, lint), *_lint_documents(file, lint)]
    sequences = []
    for page, steps in _lint_docs(file, lint):
        notes.append(page)
        sequences.append(steps)
    commands = list(_command_steps(file, lint))
    notes += [step.notes for step in commands]
    if not (notes or lint.llms_txt or lint.redirects):
        raise file.error(
            ("lint",), "there is nothing to lint", "list surfaces under `lint:`, or add `extensions:`"
        )
    notes += asyncio.run(_lint_pages(file, lint, offline)) if lint.llms_txt or lint.redirects else []
    runs = SandboxChecks(file, lint, extensions, list(filter(None, [commands, *sequences])), offline)
    notices = asyncio.run(runs.carry_out(sandbox, allowed=run))
    return build_report(notes, lint.ignore, notices)


def _paths(file: SuiteFile, field: str, written: Sequence[str]) -> list[Path]:
    found = (
        path for n, item in enumerate(written) for path in _expand_pattern(file, ("lint", field, n), item)
    )
    return list(dict.fromkeys(found))


def _lint_skills(file: SuiteFile, lint: Lint) -> Iterator[SurfaceLog]:
    for index, written in enumerate(lint.skills):
        place = ("lint", "skills", index)
        found = _expand_pattern(file, place, written, folders=True)
        # A pattern such as skills/* also matches the README beside the skills.
        for path in [path for path in found if path.is_dir()] or found:
            main = skill_file_in(path) if path.is_dir() else path
            notes = SurfaceLog("skill", str(main or path))
            try:
                if main is None:
                    raise InputError("it has no SKILL.md", "add one, or list only skills' own folders")
                entry = text_file(read_text(main, max_bytes=MAX_TEXT_BYTES))
                notes = lint_prompt(notes.file, entry, "skill", main.parent.name)[0]
            except InputError as error:
                notes.refuse(error)
            yield notes


def _lint_documents(file: SuiteFile, lint: Lint) -> Iterator[SurfaceLog]:
    kinds: list[tuple[str, list[Path], Callable[[Document, SurfaceLog], None]]] = [
        ("tool list", _paths(file, "tools", lint.tools), lint_tool_list)
    ]
    if lint.openapi or lint.schemas:
        from windtunnel_authoring.lint.openapi import lint_openapi
        from windtunnel_authoring.lint.schemas import lint_schema

        kinds.append(("openapi", _paths(file, "openapi", lint.openapi), lint_openapi))
        kinds.append(("schema", _paths(file, "schemas", lint.schemas), lint_schema))
    for kind, paths, lint_document in kinds:
        for path in paths:
            notes = SurfaceLog(kind, str(path))
            try:
                lint_document(read_document(path, notes), notes)
            except InputError as error:
                notes.refuse(error)
            except RecursionError:
                notes.skip(1, "the file", "it nests too deeply")
            yield notes


def _lint_docs(file: SuiteFile, lint: Lint) -> Iterator[tuple[SurfaceLog, list[LintStep]]]:
    to_run: dict[Path, set[str]] = {}
    for index, item in enumerate(lint.docs):
        docs = Docs(path=item) if isinstance(item, str) else item
        paths = _expand_pattern(file, ("lint", "docs", index), docs.path)
        for path in paths:
            to_run.setdefault(path, set()).update(docs.run)
    for path, languages in to_run.items():
        notes, steps = SurfaceLog("docs", str(path)), []
        try:
            found = examples.examples_in(read_text(path, max_bytes=examples.MAX_BYTES))
        except InputError as error:
            notes.refuse(error)
            found = []
        for example in found:
            if examples.lint_syntax(example, notes) and example.may_run and example.language in languages:
                steps.append(LintStep(example, notes, example.line))
        yield notes, steps


def _command_steps(file: SuiteFile, lint: Lint) -> Iterator[LintStep]:
    for index, check in enumerate(lint.commands):
        place, written = ("lint", "commands", index), check.help or check.output or check.error or ""
        name = command_for(written, "linux") or command_for(written, "windows") or ""
        schemas = (
            _expand_pattern(file, (*place, "matches_schema"), check.matches_schema)
            if check.matches_schema
            else []
        )
        if schemas[1:]:
            raise file.error((*place, "matches_schema"), "it matches several files", "name one")
        yield LintStep(check, SurfaceLog("command", str(file.path), name), file.source.line(place), *schemas)


async def _lint_pages(file: SuiteFile, lint: Lint, offline: bool) -> list[SurfaceLog]:
    from windtunnel_authoring.lint.fetch import PageFetcher
    from windtunnel_authoring.lint.pages import lint_llms_txt, lint_redirect

    indexes = []
    for index, written in enumerate(lint.llms_txt):
        item = LlmsTxt(path=written) if isinstance(written, str) else written
        places = (
            [item.path]
            if is_url(item.path)
            else _expand_pattern(file, ("lint", "llms_txt", index), item.path)
        )
        indexes += [(SurfaceLog("llms.txt", str(place)), item.max_characters) for place in places]
    redirects = [
        (
            item,
            file.source.line(("lint", "redirects", index)),
            SurfaceLog("redirect", str(file.path), item.url),
        )
        for index, item in enumerate(lint.redirects)
    ]
    named = [notes.file for notes, _ in indexes if is_url(notes.file)]
    named += [url for item in lint.redirects for url in (item.url, item.to) if url]
    web = PageFetcher(named, lint.hosts, offline=offline)
    await asyncio.gather(
        *(lint_redirect(*redirect, web) for redirect in redirects),
        *(lint_llms_txt(*item, web) for item in indexes),
    )
    return [*(notes for notes, _ in indexes), *(notes for _, _, notes in redirects)]
