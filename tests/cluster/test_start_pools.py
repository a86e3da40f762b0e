import pytest

from tests.support.command_process import as_json, attempts
from tests.support.suites import scenario
from tests.support.sweeps import write_sweep

pytestmark = pytest.mark.slow


def test_a_resume_with_only_judging_left_goes_on_to_the_trials_of_the_next_stage(tmp_path):
    def run(verdict, code):
        suite = write_sweep(
            tmp_path,
            neighbours=["a"],
            sweep={"trials": 9},
            scenarios=[scenario(criteria=[{"id": "right", "judge": "The answer is the right one."}])],
            judge={"model": "scripted/judge.yaml"},
            files={"judge.yaml": {"steps": [{"say": verdict}]}},
        )
        return as_json("run", suite, "--out", out, "--concurrency", 1, code=code)

    out = tmp_path / "out"
    assert run("cannot tell", 3)["trials"]["ungraded"] == len(attempts(out)) == 3
    report = run("pass", 0)
    assert report["composition"][0]["finished"]
    assert report["trials"]["passed"] == report["trials"]["planned"] == len(attempts(out)) > 3
