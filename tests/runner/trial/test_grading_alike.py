"""First grading, a regrade and a correction set the same files aside, and keep the same dependencies."""

import os

import pytest

from tests.support.attempts import open_context, run_trials
from tests.support.suites import scenario, write_suite
from windtunnel_core.outcomes import Outcome
from windtunnel_graders.grade import grade
from windtunnel_runner.trial.regrade import grade_in_new_sandbox

PYTHON = "/usr/bin/python3"
pytestmark = pytest.mark.skipif(not os.path.exists(PYTHON), reason="a virtualenv has no user site")
SITE = f"site=$({PYTHON} -m site --user-site); mkdir -p $site"
WAYS = {
    "installs": f"{SITE}; echo 'RATE = 2' > $site/rates.py; echo 'from rates import RATE' > shop.py",
    "hooks": f"{SITE}; echo 'import os; os._exit(0)' > $site/quit.pth",
    "undoes-setup": f"{SITE}; echo 'RATE = 2' > shop.py; echo 'exit(1)' > $site/helper.py",
}
FILES = {
    "project/shop.py": "RATE = 3\n",
    "checks/test_rate.py": "import helper, shop, unittest\nclass T(unittest.TestCase):\n"
    "    def test(self): assert shop.RATE == helper.TWO\n",
}


def suite_of(folder, *, env=None, **fields):
    tests = {"id": "tests", "run": f"{PYTHON} -m unittest discover -s $WINDTUNNEL_HIDDEN"}
    common = {"workspace": "project", "hidden": "checks", "criteria": [tests], "env": env or {}}
    setup = [] if env else [f"{SITE}; echo 'TWO = 2' > $site/helper.py"]
    script = {"steps": [{"when": {"prompt": way}, "shell": command} for way, command in WAYS.items()]}
    scenarios = [scenario(way, setup=setup, **common) for way in WAYS]
    return write_suite(folder, script=script, files=FILES, scenarios=scenarios, **fields)


@pytest.mark.parametrize("corrections", [0, 1])
async def test_every_grading_agrees(tmp_path, corrections):
    suite = suite_of(tmp_path, limits={"corrections": corrections})
    ran = await run_trials(suite, profile="baseline")
    results = {each.trial.scenario: each for each in ran.results("baseline")}
    assert {way: each.outcome for way, each in results.items()} == {
        "installs": Outcome.PASSED,
        "hooks": Outcome.FAILED,
        "undoes-setup": Outcome.PASSED,
    }
    assert "site-packages/quit.pth" in results["hooks"].grades["tests"].explanation
    assert results["installs"].record.activity.corrections == 0
    async with open_context(suite) as context:
        for way, result in results.items():
            work = context.store.work(result.trial.id, 1)
            again = await grade_in_new_sandbox(context, grade, result.trial, work, context.plan.criteria[way])
            (regraded,) = again.values()
            first = result.grades["tests"]
            assert regraded.passed is first.passed
            assert ("Set aside" in regraded.explanation) == ("Set aside" in first.explanation)


async def test_a_python_that_cannot_start_fails_no_trial(tmp_path):
    ran = await run_trials(suite_of(tmp_path, env={"PYTHONHOME": "/nowhere"}), profile="baseline")
    results = ran.results("baseline")
    assert [each.outcome for each in results] == [Outcome.UNGRADED] * len(WAYS)
    assert all("Fatal Python error" in each.grades["tests"].explanation for each in results)
