"""`lint`: find the surfaces that a suite lists, and lint each of them."""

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
from windtunnel_core.inputs.left_out import CACHES
from windtunnel_core.inputs.sources import MAX_TEXT_BYTES, InputSource
from windtunnel_core.store.base import RUNS_FOLDER
from windtunnel_core.suite.extension import Extension
from windtunnel_core.suite.fields import Name, Section, Word, command_for
from windtunnel_core.suite.lint import Docs, Lint, LlmsTxt, is_url
from windtunnel_core.suite.suite import Suite
from windtunnel_core.suite_file import SuiteFile, find_suite, load_suite, normalise_keys
from windtunnel_runner.sandboxes.select import choose_sandbox

MAX_FILES = 2000
"""The most files that one pattern may match."""

_NOT_SEARCHED = {".git", "node_modules", RUNS_FOLDER, *CACHES}


class _LintOnlySuite(Section):
    """The fields of a suite that only `lint` can use, since it has no targets."""

    name: Word | None = None
    extensions: dict[Name, Extension] = {}
    lint: Lint | None = None


def lint_suite(
    suite: str | os.PathLike[str], *, sandbox: str | None = None, offline: bool = False, run: bool = True
) -> LintReport:
    """Lint every surface of a suite. `offline` contacts no host, and without `run` nothing is started."""
    file, lint = load_for_lint(Path(suite))
    if sandbox:
        choose_sandbox(sandbox, all_scripted=True)  # a misspelt kind is refused even if none is needed
    extensions = lint_extensions(file, offline=offline)
    logs = [*extensions.logs, *_lint_skills(file, lint), *_lint_documents(file, lint)]
    sequences = []
    for page, steps in _lint_docs(file, lint):
        logs.append(page)
        sequences.append(steps)
    commands = list(_command_steps(file, lint))
    logs += [step.log for step in commands]
    if not (logs or lint.llms_txt or lint.redirects):
        raise file.error(
            ("lint",), "there is nothing to lint", "list surfaces under `lint:`, or add `extensions:`"
        )
    logs += asyncio.run(_lint_pages(file, lint, offline)) if lint.llms_txt or lint.redirects else []
    sandbox_checks = SandboxChecks(
        file, lint, extensions, list(filter(None, [commands, *sequences])), offline
    )
    notices = asyncio.run(sandbox_checks.run(sandbox, allowed=run))
    return build_report(logs, lint.ignore, notices)


def load_for_lint(path: Path) -> tuple[SuiteFile, Lint]:
    """Load a suite and its `lint` section, and check the names that the section refers to."""
    file = _load_lint_only(path) or load_suite(path)
    suite, lint = file.suite, file.suite.lint or Lint()

    def require(key_path: KeyPath, kind: str, name: str, known: list[str]) -> None:
        if name not in known:
            fix = suggest(name, known) if known else "remove it"
            raise file.error(("lint", *key_path), f"there is no {kind} {name!r}", fix)

    for index, name in enumerate(lint.ignore):
        require(("ignore", index), "rule", name, list(RULES))
    for index, name in enumerate(lint.extensions or ()):
        require(("extensions", index), "extension", name, list(suite.extensions))
    if lint.scenario:
        require(("scenario",), "scenario", lint.scenario, [item.id for item in suite.scenarios])
    return file, lint


def _load_lint_only(path: Path) -> SuiteFile | None:
    """Load a suite that has no field for runs. Return None if it has one."""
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


def _expand_pattern(file: SuiteFile, key_path: KeyPath, written: str, *, folders: bool = False) -> list[Path]:
    """Return the files that a path or pattern names. Matching nothing is an error, never a pass."""
    if os.path.exists(file.locate(written)) or not glob.has_magic(written):
        path = InputSource(file, key_path).existing(written)
        if path.is_dir() and not folders:
            raise file.error(
                key_path, f"{written} is a folder", f"name a file, or a pattern such as {written}/*"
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
        raise file.error(key_path, f"{written} matches more than {MAX_FILES:,} paths", "narrow the pattern")
    found = {path.resolve() for path in paths if path.is_file() or (folders and path.is_dir())}
    if not found:
        raise file.error(key_path, f"{written} matches nothing", f"paths start at {file.folder}")
    return sorted(found)


def _paths(file: SuiteFile, field: str, written: Sequence[str]) -> list[Path]:
    found = (
        path for n, item in enumerate(written) for path in _expand_pattern(file, ("lint", field, n), item)
    )
    return list(dict.fromkeys(found))


def _lint_skills(file: SuiteFile, lint: Lint) -> Iterator[SurfaceLog]:
    for index, written in enumerate(lint.skills):
        key_path = ("lint", "skills", index)
        found = _expand_pattern(file, key_path, written, folders=True)
        # A pattern such as skills/* also matches the README beside the skills.
        for path in [path for path in found if path.is_dir()] or found:
            main = skill_file_in(path) if path.is_dir() else path
            log = SurfaceLog("skill", str(main or path))
            try:
                if main is None:
                    raise InputError("it has no SKILL.md", "add one, or list only skills' own folders")
                entry = text_file(read_text(main, max_bytes=MAX_TEXT_BYTES))
                log = lint_prompt(log.file, entry, "skill", main.parent.name)[0]
            except InputError as error:
                log.refuse(error)
            yield log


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
            log = SurfaceLog(kind, str(path))
            try:
                lint_document(read_document(path, log), log)
            except InputError as error:
                log.refuse(error)
            except RecursionError:
                log.skip(1, "the file", "it nests too deeply")
            yield log


def _lint_docs(file: SuiteFile, lint: Lint) -> Iterator[tuple[SurfaceLog, list[LintStep]]]:
    to_run: dict[Path, set[str]] = {}
    for index, item in enumerate(lint.docs):
        docs = Docs(path=item) if isinstance(item, str) else item
        for path in _expand_pattern(file, ("lint", "docs", index), docs.path):
            to_run.setdefault(path, set()).update(docs.run)
    for path, languages in to_run.items():
        log, steps = SurfaceLog("docs", str(path)), []
        try:
            found = examples.examples_in(read_text(path, max_bytes=examples.MAX_BYTES))
        except InputError as error:
            log.refuse(error)
            found = []
        for example in found:
            if examples.lint_syntax(example, log) and example.may_run and example.language in languages:
                steps.append(LintStep(example, log, example.line))
        yield log, steps


def _command_steps(file: SuiteFile, lint: Lint) -> Iterator[LintStep]:
    for index, check in enumerate(lint.commands):
        key_path, written = ("lint", "commands", index), check.help or check.output or check.error or ""
        name = command_for(written, "linux") or command_for(written, "windows") or ""
        schemas = []
        if check.matches_schema:
            schemas = _expand_pattern(file, (*key_path, "matches_schema"), check.matches_schema)
        if schemas[1:]:
            raise file.error((*key_path, "matches_schema"), "it matches several files", "name one")
        yield LintStep(
            check, SurfaceLog("command", str(file.path), name), file.source.line(key_path), *schemas
        )


async def _lint_pages(file: SuiteFile, lint: Lint, offline: bool) -> list[SurfaceLog]:
    from windtunnel_authoring.lint.fetch import PageFetcher
    from windtunnel_authoring.lint.pages import lint_llms_txt, lint_redirect

    indexes = []
    for index, written in enumerate(lint.llms_txt):
        item = LlmsTxt(path=written) if isinstance(written, str) else written
        key_path = ("lint", "llms_txt", index)
        locations = [item.path] if is_url(item.path) else _expand_pattern(file, key_path, item.path)
        indexes += [(SurfaceLog("llms.txt", str(each)), item.max_characters) for each in locations]
    redirects = []
    for index, redirect in enumerate(lint.redirects):
        log = SurfaceLog("redirect", str(file.path), redirect.url)
        redirects.append((redirect, file.source.line(("lint", "redirects", index)), log))
    named = [log.file for log, _ in indexes if is_url(log.file)]
    named += [url for item in lint.redirects for url in (item.url, item.to) if url]
    fetcher = PageFetcher(named, lint.hosts, offline=offline)
    await asyncio.gather(
        *(lint_redirect(*redirect, fetcher) for redirect in redirects),
        *(lint_llms_txt(*item, fetcher) for item in indexes),
    )
    return [*(log for log, _ in indexes), *(log for _, _, log in redirects)]
