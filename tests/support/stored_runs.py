"""Store made-up runs, and call commands in this process."""

import json
import sys
from dataclasses import dataclass
from datetime import timedelta

import pytest

from tests.support.schedule_simulation import COST, NOW, made_up_attempt
from tests.support.suites import trials_of, write_suite
from windtunnel.cli import main
from windtunnel_core.inputs.gather import gather
from windtunnel_core.outcomes import Cause
from windtunnel_core.store.run import RunStore
from windtunnel_core.suite_file import load_suite


def stored_run(
    folder, result=lambda trial, criterion: True, *, out=None, spend=COST, environment=None, **fields
):
    """`result` gives a grade, or the cause that ended the trial. Each trial takes a minute."""
    gathered = gather(load_suite(write_suite(folder, **fields)))
    plan, store = gathered.plan, RunStore.open(out or str(folder / "out"))
    store.put_inputs(gathered.inputs)
    store.set_current(plan)
    for trial in trials_of(plan):
        given = {key: result(trial, item.id) for key, item in plan.criteria[trial.scenario].items()}
        cause = next((item for item in given.values() if isinstance(item, Cause)), Cause.FINISHED)
        attempt = made_up_attempt(plan, trial, 1, cause, spend)
        seen = attempt.record.environment.model_copy(update=environment or {})
        ended = NOW + timedelta(minutes=1)
        store.finish(attempt.record.model_copy(update={"environment": seen, "finished_at": ended}))
        grades = {
            key: attempt.grades[key][0].model_copy(update={"passed": passed and bool(passed)})
            for key, passed in given.items()
        }
        store.put_grades(trial.id, 1, grades)
    return store.location


@dataclass
class Command:
    capsys: pytest.CaptureFixture

    def text(self, *arguments, code=0):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setenv("COLUMNS", "80")
            patch.setattr(sys, "argv", ["windtunnel", *map(str, arguments)])
            main()
        out, err = self.capsys.readouterr()
        assert ended.value.code == code, err + out
        return out

    def json(self, *arguments, code=0):
        return json.loads(self.text(*arguments, "--json", code=code))

    def error(self, *arguments):
        return self.json(*arguments, code=2)["errors"][0]["what"]
