"""Judge what a CLI printed: its help, its JSON and its errors."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from windtunnel_authoring.lint.findings import SurfaceLog
from windtunnel_authoring.lint.schemas import MISSING, value_at
from windtunnel_core.suite.lint import CommandCheck

MAX_OUTPUT_BYTES = 4 << 20

_STACK_TRACE = re.compile(r"(?m)^(Traceback \(most recent call|goroutine \d+ \[|[ \t]+at \S.*:\d+\)?$)")
_REASON_KEYS = {"error", "errors", "message", "msg", "detail", "title", "reason"}
_MISSING_PROGRAM = "install it in `lint.setup`, or name its `bin` in `lint.extensions`"


@dataclass(frozen=True)
class CommandOutput:
    exit_code: int | None
    """None when it ran out of time."""
    stdout: str
    stderr: str
    is_cut: bool = False

    @property
    def last_words(self) -> str:
        return (self.stderr.strip() or self.stdout.strip())[-300:] or "it printed nothing"


def lint_command(
    check: CommandCheck, ran: CommandOutput, schema: Path | None, line: int, notes: SurfaceLog
) -> None:
    label = f"`{notes.name}`"
    if ran.is_cut:
        notes.skip(line, label, f"it printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
        return
    if ran.exit_code is None:
        fix = "never wait for input when there is no terminal, or raise `lint.timeout_s`"
        notes.add(line, "cli-run", f"{label} did not finish: {ran.last_words}", fix)
        return
    if ran.exit_code in (126, 127):
        notes.add(line, "cli-run", f"{label} cannot be run: {ran.last_words}", _MISSING_PROGRAM)
        return
    if check.error is not None and ran.exit_code == 0:
        what = f"{label} exits with 0, so an agent takes it for a success"
        notes.add(line, "cli-exit", what, "exit with another code on an error")
    elif check.error is None and ran.exit_code:
        notes.add(line, "cli-exit", f"{label} exits with {ran.exit_code}: {ran.last_words}", "exit with 0")
    if "\x1b[" in ran.stdout + ran.stderr:
        what = f"{label} prints escape codes though there is no terminal"
        notes.add(line, "cli-colour", what, "use colour only on a terminal")
    if _STACK_TRACE.search(ran.stderr):
        what = f"{label} prints a stack trace, which fills an agent's context"
        notes.add(line, "cli-stack-trace", what, "catch the error, and say what to do about it")
    if check.help is not None:
        _lint_help(check, ran, label, line, notes)
    elif (value := _parse_output(check, ran, label, line, notes)) is not MISSING:
        _lint_shape(check, value, schema, label, line, notes)


def _lint_help(check: CommandCheck, ran: CommandOutput, label: str, line: int, notes: SurfaceLog) -> None:
    text = re.sub(r"\x1b\[[\d;]*m", "", ran.stdout + ran.stderr)
    if not text.strip():
        notes.add(line, "cli-help", f"{label} prints nothing", "print its usage, commands and flags")
        return
    if not ran.stdout.strip() and ran.exit_code == 0:
        what = f"{label} prints only on stderr, which a pipe to grep or head loses"
        notes.add(line, "cli-help-stream", what, "print help that was asked for on stdout")
    for word in check.mentions:
        if not re.search(rf"(?<!\w){re.escape(word)}(?![\w-])", text):
            notes.add(line, "cli-help", f"{label} does not mention {word}", "describe it in the help")


def _parse_output(check: CommandCheck, ran: CommandOutput, label: str, line: int, notes: SurfaceLog) -> Any:
    # An error may follow a log on stderr.
    last_line = ran.stderr.strip().rpartition("\n")[2]
    for text in [ran.stdout] if check.error is None else [ran.stdout, ran.stderr, last_line]:
        try:
            value = json.loads(text, parse_constant=_reject_constant)
            if check.error is None or isinstance(value, dict):
                return value
        except (ValueError, RecursionError) as error:
            why = f"{error}, in {text[:120]!r}" if text.strip() else "it is empty"
    if check.error is None:
        what = f"the stdout of {label} is not one JSON document: {why}"
        notes.add(line, "cli-json", what, "print only the JSON there, and all else on stderr")
    else:
        what = f"{label} gives no JSON object on stdout or stderr: {ran.last_words}"
        notes.add(line, "cli-error", what, 'print errors as {"error": {"code": …, "message": …}}')
    return MISSING


def _reject_constant(constant: str) -> NoReturn:
    raise ValueError(f"JSON has no {constant}")


def _lint_shape(
    check: CommandCheck, value: Any, schema: Path | None, label: str, line: int, notes: SurfaceLog
) -> None:
    rule = "cli-json" if check.error is None else "cli-error"
    for path in check.fields:
        if value_at(value, path.split(".")) is MISSING:
            notes.add(line, rule, f"the JSON of {label} has no `{path}`", "print it, or correct `fields`")
    if check.error is not None and not (check.fields or schema):
        reasons = (item for key, item in value.items() if key.lower() in _REASON_KEYS)
        if not any(item and item is not True for item in reasons):
            what = f"the JSON of {label} does not say what went wrong"
            notes.add(line, rule, what, "add an `error` or a `message`, or name your own in `fields`")
    if schema:
        from windtunnel_authoring.lint.schemas import schema_violation

        try:
            problem = schema_violation(value, schema)
        except Exception as error:  # a schema that is wrong raises whatever the validator trips over
            notes.skip(line, f"the JSON of {label}", f"{schema.name} cannot be applied: {error}")
            return
        if problem:
            what = f"the JSON of {label} does not fit {schema.name}: {problem}"
            notes.add(line, rule, what, "correct the output, or the schema")
