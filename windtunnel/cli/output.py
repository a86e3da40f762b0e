"""Print a report, write what CI asked for, and end with the exit code that it calls for."""

import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, TypeVar

import typer

from windtunnel.cli.ci_files import CiFiles
from windtunnel.cli.exits import BAD_INPUT, GATE_FAILED, INCOMPLETE, printable
from windtunnel.cli.options import FailOnChoice

if TYPE_CHECKING:
    from pydantic import BaseModel

    from windtunnel_analysis.report.model import Report, Verdict

Result = TypeVar("Result", bound="BaseModel")


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_result(result: Result, print_text: Callable[[Result], None], *, as_json: bool) -> None:
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        print_text(result)


def print_notice(text: str) -> None:
    """Print a line for the person at the terminal, on stderr."""
    print(printable(text), file=sys.stderr)


def print_report_and_exit(
    report: "Report",
    files: CiFiles,
    trials_csv: Callable[[], bytes],
    footer: str | None,
    fail_on: FailOnChoice | None,
    *,
    as_json: bool,
) -> NoReturn:
    from windtunnel_analysis.report.gate import fails_gate

    gate: Verdict = "inconclusive" if fail_on is FailOnChoice.INCONCLUSIVE else "revert"
    # The files come first, since printing fails if whatever reads stdout has gone away.
    unwritten = files.write(report, gate, trials_csv)
    if as_json:
        print_json(report.model_dump(mode="json"))
        if report.stopped:
            print_notice(report.stopped)
    else:
        from rich.console import Console

        from windtunnel_analysis.report.terminal import render_terminal

        Console().print(render_terminal(report))
    if footer:
        print_notice(f"\n{footer}")
    for problem in unwritten:
        print_notice(f"Error: {problem}")
    if not (report.complete and report.usable):
        raise typer.Exit(INCOMPLETE)
    if fail_on and fails_gate(report, gate):
        raise typer.Exit(GATE_FAILED)
    raise typer.Exit(BAD_INPUT if unwritten else 0)
