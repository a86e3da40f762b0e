"""How the store and the workers' memory grow from 4 to 40 scenarios on one 20 MB project.

infra/offline .venv/bin/python -m benchmarks.shared_inputs
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.measure import high_water_kib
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


def workers_peak_mb(command: list[str]) -> float:
    """Run a command, and add up its trial workers' high-water marks. Sampled sizes miss short peaks."""
    peaks_kib: dict[int, int] = {}
    driver = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while driver.poll() is None:
        with suppress(psutil.Error, OSError):
            for child in driver.children(recursive=True):
                if " ".join(child.cmdline()).startswith("ray::TrialWorker"):
                    peaks_kib[child.pid] = max(peaks_kib.get(child.pid, 0), high_water_kib(child.pid))
        time.sleep(0.1)
    if driver.returncode or not peaks_kib:
        raise SystemExit(f"The run exited with {driver.returncode}, and had {len(peaks_kib)} workers.")
    return sum(peaks_kib.values()) * 1024 / 1e6


def megabytes(count: int, form: str) -> tuple[float, float]:
    """Of the store, and of the run's workers at their peak."""
    with tempfile.TemporaryDirectory() as scratch:
        suite, out = suite_with(Path(scratch, "suite"), count, form), Path(scratch, "out")
        command = [sys.executable, "-m", "windtunnel", "run", suite, "--out", out, "--concurrency", 2]
        memory = workers_peak_mb([*map(str, command)])
        stored = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    return stored / 1e6, memory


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
