from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from windtunnel.cli.exits import GATE_FAILED, printable
from windtunnel.cli.options import JsonFlag, SandboxOption
from windtunnel.cli.output import print_json

if TYPE_CHECKING:
    from windtunnel.doctoring.lines import DoctorReport

_MAX_NAME_WIDTH = 28


def doctor(
    suite: Annotated[
        Path | None, typer.Argument(metavar="[SUITE]", help="Check only what this suite needs.")
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Also prove each model with real calls, for a few cents.")
    ] = False,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="STORE", help="A folder or s3://BUCKET/PREFIX. By default, the one that `run` takes."
        ),
    ] = None,
    sandbox: SandboxOption = None,
    timeout: Annotated[
        int, typer.Option(min=1, max=3600, metavar="SECONDS", help="The longest wait for each check.")
    ] = 120,
    as_json: JsonFlag = False,
) -> None:
    """Check the sandbox, agent CLIs, keys, store and cluster. Only --live calls a model."""
    if suite:
        from windtunnel_core.suite.load import load_suite

        load_suite(suite)  # a mistake in it is answered without waiting for the import below
    from windtunnel.doctoring.doctor import examine

    report = examine(suite, out=out, sandbox=sandbox, timeout_s=timeout, live=live)
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        _show(report)
    raise typer.Exit(0 if report.ready else GATE_FAILED)


def _show(report: "DoctorReport") -> None:
    width = min(max(len(item.name) for item in report.checks), _MAX_NAME_WIDTH)
    lines = []
    for item in report.checks:
        lines.append(f"{item.status:<7}  {item.area:<7}  {item.name:<{width}}  {item.detail}")
        lines += [f"{'':<{width + 20}}Fix: {item.fix}"] if item.fix else []
    counts = Counter(item.status for item in report.checks)
    lines.append(f"\n{counts['ok']} ok, {counts['warning']} with a warning, {counts['failed']} failed.")
    print(printable("\n".join(lines)))
