"""How the store and memory grow from 4 to 40 scenarios on one 20 MB project.

infra/offline .venv/bin/python -m benchmarks.shared_inputs
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measure
from tests.core.test_git_inputs import commit
from tests.support.suites import scenario, write_suite

FILES, FILE_BYTES, GOAL_MB = 200, 100_000, 50


def suite_with(folder: Path, count: int, form: str) -> Path:
    commit(folder / "project", {f"src/{n}.bin": os.urandom(FILE_BYTES) for n in range(FILES)}, "start")
    scenarios = []
    for number in range(count):
        fields = {"workspace": "project", "files": {"task.txt": {"text": str(number)}}}
        if form == "revisions":
            commit(folder / "project", {"task.txt": str(number)}, f"v{number}")
            fields = {"workspace": {"git": "project", "rev": f"v{number}"}}
        scenarios.append(scenario(f"s{number}", **fields))
    return write_suite(folder, scenarios=scenarios, repeats=1)


def megabytes(count: int, form: str) -> tuple[float, float]:
    """Of the store, and of all the run's processes at their peak."""
    with tempfile.TemporaryDirectory() as scratch:
        suite, out = suite_with(Path(scratch, "suite"), count, form), Path(scratch, "out")
        command = [sys.executable, "-m", "windtunnel", "run", suite, "--out", out]
        measured = measure([*map(str, command), "--concurrency", "2", "--json"], os.environ)
        if not measured.output["complete"]:
            raise SystemExit(f"The run of {count} scenarios did not finish.")
        stored = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    return stored / 1e6, measured.peak_mib * 2**20 / 1e6


def main() -> None:
    growths = []
    for form in ("files", "revisions"):
        few, many = megabytes(4, form), megabytes(40, form)
        for what, before, after in zip(("store", "memory"), few, many, strict=True):
            print(
                f"Scenarios that differ in their {form}: {what} {before:.0f} MB, then {after:.0f} MB",
                flush=True,
            )
            growths.append(after - before)
    sys.exit(max(growths) >= GOAL_MB)


if __name__ == "__main__":
    main()
