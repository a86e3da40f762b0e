from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from windtunnel.cli.ci_files import CiFiles
from windtunnel.cli.options import (
    ConcurrencyOption,
    CsvOption,
    FailOn,
    JsonFlag,
    JunitOption,
    SandboxOption,
    SummaryOption,
)
from windtunnel.cli.output import conclude


def run(
    suite: Annotated[
        str,
        typer.Argument(metavar="SUITE|RUN", help="A suite file or its folder, or a stored or packed run."),
    ],
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR|s3://...", help="Where the run is kept. By default, windtunnel-runs/NAME."),
    ] = None,
    sandbox: SandboxOption = None,
    concurrency: ConcurrencyOption = None,
    judge_concurrency: Annotated[
        int | None, typer.Option(min=1, max=100_000, metavar="N", help="Attempts before the judge at once.")
    ] = None,
    scenario: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Run only this scenario. Repeat it, or use commas.")
    ] = None,
    smoke: Annotated[
        bool, typer.Option("--smoke", help="Try one block per target before spending more.")
    ] = False,
    holdout: Annotated[bool, typer.Option("--holdout", help="Also run the held-out scenarios.")] = False,
    fail_on: FailOn = None,
    summary: SummaryOption = None,
    junit: JunitOption = None,
    csv: CsvOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a suite, or resume it, and report the verdict."""
    from windtunnel import running
    from windtunnel.cli.progress_bar import ProgressBar

    scenarios = [name.strip() for names in scenario or () for name in names.split(",")]
    files = CiFiles(summary, junit, csv, run=out, source=Path(suite))
    with files.written_if_cut_short(), ProgressBar() as bar:
        report = running.run(
            suite,
            out=out,
            sandbox=sandbox,
            concurrency=concurrency,
            judge_concurrency=judge_concurrency,
            scenarios=scenarios,
            smoke=smoke,
            holdout=holdout,
            watcher=bar,
        )

    from windtunnel.exporting import csv_of_run

    trials_csv = partial(csv_of_run, bar.location or out or running.default_out(report.name or ""))
    conclude(report, as_json=as_json, fail_on=fail_on, files=files, trials_csv=trials_csv, footer=bar.footer)
