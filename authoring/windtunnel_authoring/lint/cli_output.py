"""Lint what a CLI printed: its help, its JSON and its errors."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from windtunnel_authoring.lint.documents import MISSING, value_at
from windtunnel_authoring.lint.findings import SurfaceLog
from windtunnel_core.suite.lint import CommandCheck

MAX_OUTPUT_BYTES = 4 << 20

_STACK_TRACE = re.compile(r"(?m)^(Traceback \(most recent call|goroutine \d+ \[|[ \t]+at \S.*:\d+\)?$)")
_REASON_KEYS = {"error", "errors", "message", "msg", "detail", "title", "reason"}
_MISSING_PROGRAM = "install it in `lint.setup`, or name its `bin` in `lint.extensions`"


@dataclass(frozen=True)
class CommandOutput:
    """What a command printed, and how it ended."""

    exit_code: int | None
    """None when the command ran out of time."""
    stdout: str
    stderr: str
    is_cut: bool = False

    @property
    def tail(self) -> str:
        return (self.stderr.strip() or self.stdout.strip())[-300:] or "it printed nothing"


def lint_command(
    check: CommandCheck, output: CommandOutput, schema: Path | None, line: int, log: SurfaceLog
) -> None:
    label = f"`{log.name}`"
    if output.is_cut:
        log.skip(line, label, f"it printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
        return
    if output.exit_code is None:
        fix = "never wait for input when there is no terminal, or raise `lint.timeout_s`"
        log.add(line, "cli-run", f"{label} did not finish: {output.tail}", fix)
        return
    if output.exit_code in (126, 127):
        log.add(line, "cli-run", f"{label} cannot be run: {output.tail}", _MISSING_PROGRAM)
        return
    if check.error is not None and output.exit_code == 0:
        what = f"{label} exits with 0, so an agent takes it for a success"
        log.add(line, "cli-exit", what, "exit with another code on an error")
    elif check.error is None and output.exit_code:
        log.add(line, "cli-exit", f"{label} exits with {output.exit_code}: {output.tail}", "exit with 0")
    if "\x1b[" in output.stdout + output.stderr:
        what = f"{label} prints escape codes though there is no terminal"
        log.add(line, "cli-colour", what, "use colour only on a terminal")
    if _STACK_TRACE.search(output.stderr):
        what = f"{label} prints a stack trace, which fills an agent's context"
        log.add(line, "cli-stack-trace", what, "catch the error, and say what to do about it")
    if check.help is not None:
        _lint_help(check, output, label, line, log)
    elif (value := _parse_output(check, output, label, line, log)) is not MISSING:
        _lint_shape(check, value, schema, label, line, log)


def _lint_help(check: CommandCheck, output: CommandOutput, label: str, line: int, log: SurfaceLog) -> None:
    text = re.sub(r"\x1b\[[\d;]*m", "", output.stdout + output.stderr)
    if not text.strip():
        log.add(line, "cli-help", f"{label} prints nothing", "print its usage, commands and flags")
        return
    if not output.stdout.strip() and output.exit_code == 0:
        what = f"{label} prints only on stderr, which a pipe to grep or head loses"
        log.add(line, "cli-help-stream", what, "print help that was asked for on stdout")
    for word in check.mentions:
        if not re.search(rf"(?<!\w){re.escape(word)}(?![\w-])", text):
            log.add(line, "cli-help", f"{label} does not mention {word}", "describe it in the help")


def _parse_output(check: CommandCheck, output: CommandOutput, label: str, line: int, log: SurfaceLog) -> Any:
    """Return the JSON that a command printed, or report its absence and return `MISSING`."""
    # An error may follow a log on stderr.
    last_line = output.stderr.strip().rpartition("\n")[2]
    for text in [output.stdout] if check.error is None else [output.stdout, output.stderr, last_line]:
        try:
            value = json.loads(text, parse_constant=_reject_constant)
            if check.error is None or isinstance(value, dict):
                return value
        except (ValueError, RecursionError) as error:
            why = f"{error}, in {text[:120]!r}" if text.strip() else "it is empty"
    if check.error is None:
        what = f"the stdout of {label} is not one JSON document: {why}"
        log.add(line, "cli-json", what, "print only the JSON there, and all else on stderr")
    else:
        what = f"{label} gives no JSON object on stdout or stderr: {output.tail}"
        log.add(line, "cli-error", what, 'print errors as {"error": {"code": …, "message": …}}')
    return MISSING


def _reject_constant(constant: str) -> NoReturn:
    raise ValueError(f"JSON has no {constant}")


def _lint_shape(
    check: CommandCheck, value: Any, schema: Path | None, label: str, line: int, log: SurfaceLog
) -> None:
    rule = "cli-json" if check.error is None else "cli-error"
    for path in check.fields:
        if value_at(value, path.split(".")) is MISSING:
            log.add(line, rule, f"the JSON of {label} has no `{path}`", "print it, or correct `fields`")
    if check.error is not None and not (check.fields or schema):
        reasons = (item for key, item in value.items() if key.lower() in _REASON_KEYS)
        if not any(item and item is not True for item in reasons):
            what = f"the JSON of {label} does not say what went wrong"
            log.add(line, rule, what, "add an `error` or a `message`, or name your own in `fields`")
    if schema:
        from windtunnel_authoring.lint.schemas import schema_violation

        try:
            problem = schema_violation(value, schema)
        except Exception as error:  # a schema that is wrong raises whatever the validator trips over
            log.skip(line, f"the JSON of {label}", f"{schema.name} cannot be applied: {error}")
            return
        if problem:
            what = f"the JSON of {label} does not fit {schema.name}: {problem}"
            log.add(line, rule, what, "correct the output, or the schema")
