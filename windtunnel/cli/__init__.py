"""The `windtunnel` command. Each command imports what it needs only when it runs."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from windtunnel.cli import grade_commands, result_commands, run_commands, write_commands
from windtunnel.cli.exits import exit_on_error

app = typer.Typer(
    help="Measure whether an extension helps a coding agent.",
    epilog="Exit codes: 0 done; 1 a gate failed; 2 bad input; 3 incomplete, or no usable result.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(write_commands.init)
app.command("import")(write_commands.import_)
for command in (
    run_commands.run,
    run_commands.plan,
    run_commands.pack,
    write_commands.probe,
    write_commands.lint,
    grade_commands.check,
    grade_commands.calibrate,
    grade_commands.sheet,
    grade_commands.marks,
    grade_commands.regrade,
    result_commands.report,
    result_commands.view,
    run_commands.status,
    result_commands.diff,
    write_commands.pin,
    result_commands.analyze,
    run_commands.doctor,
    run_commands.clean,
    write_commands.schema,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"windtunnel {version('windtunnel')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None: ...


def main() -> None:
    # Both shorten the wait for a first answer: imports make little garbage, and we have no pydantic plugin.
    gc.set_threshold(50_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                errors="replace"
            )  # a terminal that cannot show a character must not end the run
    with exit_on_error(as_json="--json" in sys.argv):
        app(prog_name="windtunnel")
