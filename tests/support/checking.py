"""Run commands and trials in this process."""

import asyncio
import json

from typer.testing import CliRunner

from tests.support.attempts import run_trials
from windtunnel.cli import app
from windtunnel_cluster.workers.judging import JudgeRunner
from windtunnel_core.suite_file import load_suite
from windtunnel_runner.gateway.session import Gateway
from windtunnel_runner.prepare_suite import prepare
from windtunnel_runner.trial.context import InputCache


def command(*arguments, code=0):
    """What it printed. Bad input is raised."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.stdout


def as_json(*arguments, code=0):
    return json.loads(command(*arguments, "--json", code=code))


def prepared(folder):
    return prepare(load_suite(folder), folder / "out").plan


def stored_run(folder):
    """One attempt at every trial, in `folder / "out"`, with the plan that `run` would store."""
    ran = asyncio.run(run_trials(folder))
    ran.store.set_current(prepared(folder))
    return ran


async def judge_all(ran):
    gateway = Gateway()
    judging = JudgeRunner(InputCache(ran.plan, ran.store), gateway)
    for result in ran.results():
        criteria = ran.plan.criteria[result.trial.scenario]
        judged = {key: item for key, item in criteria.items() if item.graded_by == "judge"}
        ran.store.put_grades(result.trial.id, 1, await judging.stored(result.record, judged))
    await gateway.close()
