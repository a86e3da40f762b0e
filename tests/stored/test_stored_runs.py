"""Runs that earlier releases stored. Never regenerate one: when a test here fails, write a migration.

Trial ids and criterion digests are worked out by whoever reads a run, so they are part of the format.
"""

import json
import shutil
from pathlib import Path

import pytest

import windtunnel
from windtunnel_analysis.from_run.trial_set import design_of
from windtunnel_core.store.run import RunStore
from windtunnel_core.suite_file import load_suite
from windtunnel_runner.prepare_suite import prepare

FORMATS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=FORMATS, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_its_report_comes_out_as_it_did(stored):
    then, now = json.loads((stored / "run" / "report.json").read_bytes()), windtunnel.report(stored / "run")
    assert now.complete
    assert now.trials.model_dump() == then["trials"]
    assert now.spend.tokens == then["spend"]["tokens"]
    assert [item.lift.model_dump() for item in now.comparisons] == [
        item["lift"] for item in then["comparisons"]
    ]
    assert [item.verdict for item in now.comparisons] == [item["verdict"] for item in then["comparisons"]]
    assert [item.recall for item in now.triggers] == [item["recall"] for item in then["triggers"]]


def test_its_suite_resumes_with_nothing_to_do(stored):
    before = set(stored.glob("run/trials/**/*.*")) | set(stored.glob("run/preferences/*/*"))
    assert windtunnel.run(stored / "suite", out=stored / "run", sandbox="process").complete
    assert set(stored.glob("run/trials/**/*.*")) | set(stored.glob("run/preferences/*/*")) == before


def test_every_attempt_can_be_graded_again(stored):
    store = RunStore.open(str(stored / "run"))
    attempts = list(stored.glob("run/trials/*/1"))
    assert attempts
    for folder in attempts:
        work = store.work(folder.parent.name, 1)
        assert "answer.txt" in work.changes.written or work.trajectory.steps[-1].tool_calls


def test_a_later_format_is_refused_by_name(stored):
    record = next(stored.glob("run/trials/*/1/record.json"))
    record.write_text(json.dumps(json.loads(record.read_bytes()) | {"format": 99}), encoding="utf-8")
    with pytest.raises(windtunnel.InputError, match="newer Windtunnel"):
        windtunnel.report(stored / "run")


def test_a_record_cut_short_by_a_power_failure_leaves_its_trial_pending(stored):
    next(stored.glob("run/trials/*/1/record.json")).write_bytes(b"")
    assert windtunnel.report(stored / "run").trials.pending == 1


def test_a_saved_calibration_still_marks_its_criteria():
    plan = prepare(load_suite(Path(__file__).parent / "calibration-1"), None).plan
    marks = [
        item.calibration
        for facts in design_of(plan, {}).scenarios.values()
        for item in facts.criteria.values()
    ]
    assert marks == ["failed", "failed"]
