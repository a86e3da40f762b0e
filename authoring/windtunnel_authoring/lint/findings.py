"""The rules of `lint`, and its report of what broke them and what could not be checked."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from windtunnel_core.errors import InputError

Severity = Literal["error", "warning"]

_ERRORS = """
    unreadable extension setup front-matter front-matter-yaml skill-name skill-description skill-duplicate
    plugin-manifest mcp-start tool-list tool-duplicate tool-schema schema-invalid schema-ref
    openapi-structure openapi-parameter openapi-duplicate-id openapi-security llms-size llms-title link-broken
    redirect-missing redirect-target cli-run cli-exit cli-help cli-json cli-error example-syntax example-run
"""
_WARNINGS = """
    skill-folder skill-body front-matter-value mcp-config tool-name tool-description tool-portability
    json-strict openapi-operation-id openapi-description llms-summary llms-links redirect-temporary
    cli-help-stream cli-colour cli-stack-trace
"""
RULES: dict[str, Severity] = {}
RULES.update(dict.fromkeys(_ERRORS.split(), "error"))
RULES.update(dict.fromkeys(_WARNINGS.split(), "warning"))

_MAX_TEXT = 600
_PAST_A_LIMIT = ("it is larger than", "it holds more than", "it nests")


class LintFinding(BaseModel):
    """One place that breaks a rule, and the fix."""

    file: str
    """Relative to the working folder if it is inside it, or a URL."""
    line: int
    rule: str
    severity: Severity
    what: str
    fix: str


class NotChecked(BaseModel):
    """Something that `lint` could not check, and why."""

    file: str
    line: int
    what: str
    why: str


class NotCheckable(Exception):
    """Something could not be checked, which is neither a pass nor a finding. The argument says why."""


class LintSurface(BaseModel):
    """The status of one thing that agents read, such as a skill, a schema or a command."""

    kind: str
    name: str
    file: str
    status: Literal["ok", "warning", "not_checked", "failed"]
    """The worst result in the surface. It is `ok` only if the whole surface was checked."""


class LintReport(BaseModel):
    """What `lint` found on every surface of a suite."""

    format: int = 1
    complete: bool
    """Whether everything could be checked."""
    surfaces: list[LintSurface]
    findings: list[LintFinding]
    not_checked: list[NotChecked]
    warnings: list[str]

    def fails(self, *, strict: bool) -> bool:
        if strict:
            return bool(self.findings or self.not_checked)
        return any(item.severity == "error" for item in self.findings)


@dataclass
class SurfaceLog:
    """Collects the findings of one surface, and the parts of it that were not checked."""

    kind: str
    file: str
    name: str = ""
    findings: list[LintFinding] = field(default_factory=list)
    not_checked: list[NotChecked] = field(default_factory=list)

    def add(self, line: int, rule: str, what: str, fix: str, *, file: str | None = None) -> None:
        path = _display_path(file or self.file)
        self.findings.append(
            LintFinding(
                file=path,
                line=line,
                rule=rule,
                severity=RULES[rule],
                what=_one_line(what),
                fix=_one_line(fix),
            )
        )

    def skip(self, line: int, what: str, why: str) -> None:
        self.not_checked.append(
            NotChecked(file=_display_path(self.file), line=line, what=_one_line(what), why=_one_line(why))
        )

    def refuse(self, error: InputError, rule: str = "unreadable") -> None:
        """Record a file that could not be read. One that is only past our limits is skipped, not failed."""
        for problem in error.problems:
            if problem.what.startswith(_PAST_A_LIMIT):
                self.skip(problem.line or 1, "the file", problem.what)
            else:
                self.add(problem.line or 1, rule, problem.what, problem.fix, file=problem.file)


def build_report(logs: Iterable[SurfaceLog], ignore: Collection[str], warnings: list[str]) -> LintReport:
    surfaces, findings, not_checked = [], [], []
    for log in logs:
        kept = [item for item in log.findings if item.rule not in ignore]
        status: Literal["ok", "warning", "not_checked", "failed"] = "warning" if kept else "ok"
        if any(item.severity == "error" for item in kept):
            status = "failed"
        elif log.not_checked or any(map(_stops_checking, log.findings)):
            status = "not_checked"
        file = _display_path(log.file)
        surfaces.append(
            LintSurface(kind=log.kind, name=_one_line(log.name) or file, file=file, status=status)
        )
        findings += sorted(kept, key=lambda item: (item.file, item.line))
        not_checked += sorted(log.not_checked, key=lambda item: item.line)
    return LintReport(
        complete=not any(item.status == "not_checked" for item in surfaces) and not not_checked,
        surfaces=surfaces,
        findings=list({item.model_dump_json(): item for item in findings}.values()),
        not_checked=not_checked,
        warnings=warnings,
    )


def _stops_checking(finding: LintFinding) -> bool:
    """Whether a finding leaves the rest of its surface unchecked, so that ignoring it is no pass."""
    return finding.rule in ("unreadable", "extension", "mcp-start", "cli-run")


def _display_path(file: str) -> str:
    path, here = Path(file), Path.cwd()
    name = path.relative_to(here).as_posix() if path.is_relative_to(here) else file
    return name.encode(errors="replace").decode()


def _one_line(text: str) -> str:
    """Shorten text to one line, so that nothing in a file or an output can pass for a finding."""
    text = " ".join(text.encode(errors="replace").decode().split())
    return text if len(text) <= _MAX_TEXT else f"{text[: _MAX_TEXT // 2]} … {text[-_MAX_TEXT // 2 :]}"
