"""A sweep that an earlier release stored, cut down to what a report reads. Never regenerate it."""

import json
import shutil
from pathlib import Path

import pytest

import windtunnel


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "composition-1", tmp_path / "stored")


def test_it_opens_whole_with_the_answer_that_it_had(stored):
    then, now = json.loads((stored / "run" / "report.json").read_bytes()), windtunnel.report(stored / "run")
    assert now.complete and now.trials.model_dump() == then["trials"]
    (row,), (old,) = now.composition, then["composition"]
    assert (row.finished, row.culprits, row.crowding) == (True, ["loud"], False)
    summary = old["summary"].replace("in company", "beside its neighbours")
    assert (row.degrades, row.summary) == (old["degrades"], summary)
    assert [stage.model_dump() for stage in row.stages] == old["stages"]
    assert row.effects[0].effect.model_dump() == old["effects"][0]["effect"]


def test_its_suite_resumes_with_no_new_stage_or_trial(stored):
    def kept():
        return {*stored.glob("run/stages/*/*"), *stored.glob("run/trials/*/*")}

    before = kept()
    report = windtunnel.run(stored / "suite", out=stored / "run", sandbox="process")
    assert (report.complete, report.composition[0].culprits, kept()) == (True, ["loud"], before)
