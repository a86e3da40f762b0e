import shutil
from collections import Counter

import pytest

import windtunnel
from tests.support.suites import ROOT
from windtunnel_core.store.run import copy_run, open_store


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests" / "stored" / "format-1", tmp_path / "stored")


def with_skill(run):
    return next(trial for trial in run.trials if trial.stage == "main" and trial.extensions)


def test_a_run_has_its_report_and_the_trials_that_it_counts(stored):
    before = sorted(stored.rglob("*"))
    run = windtunnel.load_run(stored / "run")
    assert run.report == windtunnel.report(stored / "run")
    assert Counter(trial.outcome for trial in run.trials) == {"passed": 2, "failed": 1}
    trial = with_skill(run)
    assert (trial.scenario, trial.profile, trial.repeat, trial.cause) == ("one", "word", 1, "finished")
    assert {name: grade.passed for name, grade in trial.grades.items()} == {"word": True, "right": True}
    assert trial.usage.prompt == trial.trajectory().final_metrics.total_prompt_tokens
    assert trial.answer == trial.trajectory().answer
    assert "+++ b/answer.txt" in trial.diff()
    assert [trial.diff() for trial in run.trials if trial.stage == "trigger"] == [""]
    assert sorted(stored.rglob("*")) == before


def test_all_is_unknown_about_a_pending_trial(stored):
    shutil.rmtree(stored / "run" / "trials" / with_skill(windtunnel.load_run(stored / "run")).id)
    trial = with_skill(windtunnel.load_run(stored / "run"))
    assert (trial.outcome, trial.grades) == (windtunnel.Outcome.PENDING, {})
    assert {trial.cause, trial.usage, trial.duration_s, trial.answer, trial.trajectory(), trial.diff()} == {
        None
    }


def test_a_damaged_trajectory_and_a_missing_run_are_bad_input(stored):
    trial = with_skill(windtunnel.load_run(stored / "run"))
    (stored / "run" / "trials" / trial.id / "1" / "trajectory.json").write_bytes(b"{")
    with pytest.raises(windtunnel.InputError, match=r"trajectory\.json: it is damaged"):
        trial.trajectory()
    with pytest.raises(windtunnel.InputError, match="there is no run here"):
        windtunnel.load_run(stored)


def test_a_changed_suite_resumes_and_regrades_the_run_of_its_file(stored):
    suite = windtunnel.load_suite(stored / "suite").replace(name="renamed")
    before = set(stored.glob("run/trials/**/*.*"))
    assert windtunnel.run(suite, out=stored / "run", sandbox="process").name == "renamed"
    assert windtunnel.regrade(stored / "run", suite=suite, sandbox="process").complete
    assert set(stored.glob("run/trials/**/*.*")) == before


@pytest.mark.slow
def test_a_run_on_s3_reads_as_its_folder_does(stored, bucket):
    copy_run(open_store(str(stored / "run")), open_store(bucket))
    here, there = windtunnel.load_run(stored / "run"), windtunnel.load_run(bucket)
    assert (there.report, there.trials) == (here.report, here.trials)
    assert with_skill(there).diff() == with_skill(here).diff()
    assert with_skill(there).trajectory() == with_skill(here).trajectory()
