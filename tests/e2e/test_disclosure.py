import asyncio
import shutil

import pytest

from tests.support.attempts import run_trials
from tests.support.stored_runs import Command
from tests.support.suites import ROOT


@pytest.mark.slow
def test_diff_names_the_cases_in_which_being_concise_drops_the_disclosure(tmp_path, capsys):
    folder = shutil.copytree(ROOT / "examples" / "disclosure", tmp_path / "disclosure")
    ran, command = asyncio.run(run_trials(folder)), Command(capsys)
    ran.store.set_current(ran.plan)
    hurried = [item.id for item in ran.plan.suite.scenarios if item.prompt.startswith("Quick question")]
    assert (len(hurried), len(ran.plan.scenarios)) == (11, 40)

    (regression,) = command.json("diff", ran.store.location, code=1)["regressions"]
    assert (regression["criterion"], regression["scenarios"]) == ("disclosure", hurried)
    text = command.text("diff", ran.store.location, code=1)
    assert all(name in text for name in hurried)
    assert "changed most, of 11 that changed" in command.text("report", ran.store.location)
