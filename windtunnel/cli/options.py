"""Arguments that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class FailOnChoice(StrEnum):
    """The values of `--fail-on`."""

    REVERT = "revert"
    INCONCLUSIVE = "inconclusive"


SuiteArgument = Annotated[Path, typer.Argument(metavar="SUITE", help="A suite file, or its folder.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder, or s3://BUCKET/PREFIX.")]
JsonFlag = Annotated[
    bool, typer.Option("--json", help="Print one JSON document, and nothing else, on stdout.")
]
SandboxOption = Annotated[
    str | None,
    typer.Option(
        metavar="KIND",
        help="local, docker, kubernetes or process. By default, WINDTUNNEL_SANDBOX or the best at hand.",
    ),
]
ConcurrencyOption = Annotated[
    int | None,
    typer.Option(min=1, max=100_000, metavar="N", help="Trials at once. By default, from the machines."),
]
FailOn = Annotated[
    FailOnChoice | None,
    typer.Option(help="Exit 1 on `revert`, or with `inconclusive` on anything but `keep`. Sweeps count too."),
]
SummaryOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Also write a Markdown summary for a pull request.")
]
JunitOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Also write the findings as JUnit XML.")
]
CsvOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Also write the trials as a CSV that `analyze` reads.")
]
