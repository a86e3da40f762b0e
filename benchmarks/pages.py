"""The size of a large run's report, and how soon it and the viewer's first page open in Chromium.

infra/offline python -m benchmarks.pages [--trials 10000] [--keep FOLDER]
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
from playwright.sync_api import Browser, sync_playwright

from windtunnel_core.inputs.gather import gather
from windtunnel_core.outcomes import Cause
from windtunnel_core.plan import Plan
from windtunnel_core.records import Activity, AttemptStart, Environment, Exposure, Grade, PlannedTrial, Record
from windtunnel_core.store.run import CHANGES, DIFF, LOG, TRAJECTORY, RunStore
from windtunnel_core.suite_file import load_suite
from windtunnel_core.usage import Spend, Usage

WINDTUNNEL = [sys.executable, "-m", "windtunnel"]
START = datetime(2026, 1, 1, tzinfo=UTC)
CRITERIA = ("tests", "style", "docs")
OPENINGS = 3
SHAPES = {"many scenarios": (1, 1, 4), "many repeats": (1, 1, 500), "many verdicts": (10, 4, 2)}
"""Targets, extensions and repeats. Scenarios make up the rest: 1,250 are near the most that a suite holds."""
COLUMNS = ["Trials", "report.html", "It opens in", "Tab's CPU", "Viewer starts in", "Its CPU"]
COLUMNS += ["Then its first page", "Every page, from the start"]
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def plan_of(folder: Path, trials: int, targets: int, extensions: int, repeats: int) -> Plan:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.yaml").write_text("steps: [{shell: 'true'}]\n", encoding="utf-8")
    (folder / "AGENTS.md").write_text("Keep to the house style.\n", encoding="utf-8")
    suite = {
        "name": "large",
        "extensions": {f"style-{number}": {"instructions": "AGENTS.md"} for number in range(extensions)},
        "targets": [
            {"id": f"agent-{number}", "harness": "builtin", "model": "scripted/model.yaml"}
            for number in range(targets)
        ],
        "repeats": repeats,
        "scenarios": [
            {
                "id": f"billing-task-{number}",
                "prompt": f"Mend fault {number} in the billing export, and keep its columns in order.",
                "criteria": [{"id": name, "run": f"check {name}"} for name in CRITERIA],
            }
            for number in range(max(1, trials // (targets * (extensions + 1) * repeats)))
        ],
    }
    (folder / "windtunnel.yaml").write_text(json.dumps(suite), encoding="utf-8")
    return gather(load_suite(folder)).plan


def store_attempt(store: RunStore, plan: Plan, trial: PlannedTrial, chance: random.Random) -> None:
    """Every file that a real attempt leaves, since a listing has to pass them all."""
    installed = plan.installed(trial)
    usage = Usage(input=chance.randrange(9000, 30_000), cache_read=0, cache_write=0, output=900)
    store.start(AttemptStart(trial=trial, attempt=1, started_at=START))
    store.put_artifacts(trial.id, 1, dict.fromkeys([TRAJECTORY, CHANGES, DIFF, LOG], b""))
    grades = {
        digest: Grade(
            criterion=criterion.id,
            passed=chance.random() < (0.9 if installed else 0.8),
            explanation="Ran 12 tests in 0.04s. " * 4,
            graded_at=START,
        )
        for digest, criterion in plan.criteria[trial.scenario].items()
    }
    store.put_grades(trial.id, 1, grades)
    answer = "I mended the export and ran its tests. " * 8
    record = Record(
        trial=trial,
        attempt=1,
        cause=Cause.TIMEOUT if chance.random() < 0.02 else Cause.FINISHED,
        started_at=START,
        finished_at=START + timedelta(seconds=40),
        simulated=True,
        environment=Environment(harness="builtin", model="scripted/model.yaml", sandbox="local", os="linux"),
        activity=Activity(turns=7, tool_calls=6, duration_s=40, waited_s=0, usage=usage, answer=answer),
        spend=Spend(tokens=usage.total),
        extensions=[Exposure(name=name, listing="full", supplied=True, selected=True) for name in installed],
    )
    store.finish(record)


def make_run(folder: Path, trials: int, shape: tuple[int, int, int]) -> None:
    plan, store = plan_of(folder / "suite", trials, *shape), RunStore.open(str(folder / "run"))
    chance = random.Random(0)
    for block in plan.blocks():
        for trial in block:
            store_attempt(store, plan, trial, chance)
    store.set_current(plan)


def opening(browser: Browser, url: str) -> tuple[float, float]:
    """The seconds from asking for a page, in a fresh tab, until it is painted; and the tab's CPU seconds."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable")
    started = time.monotonic()
    response = page.goto(url, timeout=0)
    if not (response and response.ok):
        raise SystemExit(f"{url} did not open.")
    page.evaluate(PAINTED)
    taken = time.monotonic() - started
    metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
    page.close()
    return taken, metrics["ProcessTime"]


def measure_run(browser: Browser, run: Path) -> list[str]:
    printed = subprocess.run([*WINDTUNNEL, "report", str(run), "--json"], capture_output=True, check=True)
    report = run / "report.html"
    report_s, tab_cpu_s = sorted(opening(browser, report.as_uri()) for _ in range(OPENINGS))[OPENINGS // 2]
    started = time.monotonic()
    viewer = psutil.Popen(
        [*WINDTUNNEL, "view", str(run)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    try:
        url = viewer.stdout.readline().strip()
        start_s = time.monotonic() - started
        cpu_s = sum(viewer.cpu_times()[:2])
        first_s, _ = opening(browser, url)
        started = time.monotonic()
        opening(browser, f"{url}scenarios")
        whole_s = start_s + first_s + time.monotonic() - started
    finally:
        viewer.terminate()
        viewer.wait()
    return [
        f"{json.loads(printed.stdout)['trials']['planned']:,}",
        f"{report.stat().st_size / 1e6:.2f} MB",
        *(f"{seconds:.2f} s" for seconds in (report_s, tab_cpu_s, start_s, cpu_s, first_s, whole_s)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--keep", type=Path, help="make the runs in this folder, or use those that it has")
    options = parser.parse_args()
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        raise SystemExit("There is no chromium. Run `make tools`.")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        print(f"| Run | {' | '.join(COLUMNS)} |\n| --- |{' ---: |' * len(COLUMNS)}")
        for name, shape in SHAPES.items():
            folder = (options.keep or Path(scratch)).resolve() / f"{name.replace(' ', '-')}-{options.trials}"
            if not (folder / "run" / "current.json").exists():
                make_run(folder, options.trials, shape)
            print(f"| {name} | {' | '.join(measure_run(browser, folder / 'run'))} |", flush=True)
        browser.close()


if __name__ == "__main__":
    main()
