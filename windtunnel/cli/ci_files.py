"""The files that `--summary`, `--junit` and `--csv` ask for."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from windtunnel.cli.exits import INCOMPLETE
from windtunnel_core.errors import AttemptError, InputError, Problem

if TYPE_CHECKING:
    from windtunnel_analysis.report.model import Report, Verdict

MAX_NAME_BYTES = 255


class CiFiles:
    """The paths of the files that a command must write for CI."""

    def __init__(
        self, summary: str | None, junit: str | None, csv: str | None, *, run: str | None, source: Path | None
    ) -> None:
        """Refuse a bad path now, before anything is spent. `source` is the suite or table being read."""
        asked = {"--summary": summary, "--junit": junit, "--csv": csv}
        self._paths: dict[str, Path] = {}
        for flag, given in asked.items():
            if given is None:
                continue
            path = Path(os.path.expanduser(given))
            if what := _misnamed(given) or _unwritable(path) or self._taken(path, run, source):
                raise InputError(f"{flag}: {what}", "name another file", given or None)
            self._paths[flag] = path

    def write(self, report: "Report", fail_on: "Verdict", trials_csv: Callable[[], bytes]) -> list[Problem]:
        """Write each file that can be written, and return the problems with the others."""
        if not self._paths:
            return []
        from windtunnel_analysis.report.junit import render_junit
        from windtunnel_analysis.report.summary import render_summary

        return self._write(
            {
                "--summary": lambda: render_summary(report).encode(),
                "--junit": lambda: render_junit(report, fail_on).encode(),
                "--csv": trials_csv,
            }
        )

    @contextmanager
    def written_if_cut_short(self) -> Iterator[None]:
        """If the command ends with no report, write "no result" files, in place of an earlier run's."""
        try:
            yield
        except AttemptError as error:
            self._write_no_result(error.detail)
            raise
        except SystemExit as ending:
            if ending.code == INCOMPLETE:
                self._write_no_result("the command was interrupted.")
            raise

    def _write_no_result(self, why: str) -> None:
        from windtunnel_analysis.report.junit import render_no_junit
        from windtunnel_analysis.report.summary import render_no_summary
        from windtunnel_analysis.tables.exported import render_no_csv

        self._write(
            {
                "--summary": lambda: render_no_summary(why).encode(),
                "--junit": lambda: render_no_junit(why).encode(),
                "--csv": render_no_csv,
            }
        )

    def _write(self, contents: Mapping[str, Callable[[], bytes]]) -> list[Problem]:
        problems = []
        for flag, path in self._paths.items():
            try:
                data = contents[flag]()
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            except (OSError, AttemptError) as error:
                why = error.strerror if isinstance(error, OSError) else error.detail
                fix = f"the results are kept: write it with `windtunnel report RUN {flag} FILE`"
                problems.append(Problem(f"{flag}: cannot write it: {why}", fix, str(path)))
        return problems

    def _taken(self, path: Path, run: str | None, source: Path | None) -> str | None:
        real = _real(path)
        for flag, other in self._paths.items():
            if real.is_relative_to(_real(other)) or _real(other).is_relative_to(real):
                return f"it clashes with the file of {flag}"
        if source and real in (_real(source), _real(source) / "windtunnel.yaml"):
            return "it is the file that this command reads"
        if run and "://" not in run:
            folder = _real(run)
            if folder.is_relative_to(real):
                return "it is where the run is kept"
            from windtunnel_core.inputs.withheld_content import RUN_FILES, RUN_FOLDERS

            if real.is_relative_to(folder) and real.relative_to(folder).parts[0] in RUN_FILES + RUN_FOLDERS:
                return "it is a part of the run"
        return None


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _misnamed(given: str) -> str | None:
    if not given.strip():
        return "the file's name is empty"
    if given.startswith("-"):
        return "it needs a file's name, and this starts with a dash"
    if "://" in given:
        return "it must be a file on this machine"
    if given.endswith(("/", os.sep)):
        return "it is a folder"
    if any(len(os.fsencode(part)) > MAX_NAME_BYTES for part in Path(given).parts):
        return "its name is too long"
    return None


def _unwritable(path: Path) -> str | None:
    """Why a file cannot be written, found by trying it without changing it. Missing folders are no reason."""
    try:
        if path.is_dir():
            return "it is a folder"
        if path.is_file():
            path.open("ab").close()
        elif not path.exists():
            if path.is_symlink():
                return "it is a link that leads nowhere"
            nearest = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
            tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        return f"cannot write it: {error.strerror}"
    return None
