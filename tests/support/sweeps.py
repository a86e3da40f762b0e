"""Run a sweep through the real schedule, with made-up attempts."""

import shutil

from tests.support.schedule_simulation import made_up_attempt
from tests.support.suites import ROOT, scenario, write_suite
from windtunnel_cluster.scheduling.rounds import Rounds
from windtunnel_core.history import History
from windtunnel_core.outcomes import Cause
from windtunnel_core.records import Exposure
from windtunnel_core.suite_file import load_suite
from windtunnel_runner.prepare_suite import prepare

EXAMPLE = ROOT / "examples" / "composition"
NEIGHBOURS = ["a", "b", "c", "d"]


def skill(name, description=None):
    return f"---\nname: {name}\ndescription: {description or f'All about {name}.'}\n---\nAdvice on {name}.\n"


def write_sweep(folder, *, neighbours=NEIGHBOURS, sweep=None, files=None, **fields):
    defaults = {
        "extensions": {"word": {"skill": "skill"}} | {name: {"skill": name} for name in neighbours},
        "scenarios": [scenario("one"), scenario("two")],
        "composition": {"extension": "word", "neighbours": neighbours, "trials": 120, **(sweep or {})},
    }
    skills = {f"{name}/SKILL.md": skill(name) for name in neighbours}
    return write_suite(folder, files=skills | (files or {}), **defaults | fields)


def planned(folder, **selection):
    return prepare(load_suite(folder), None, **selection).plan


def beside(culprit):
    """The extension makes a trial pass, unless the culprit is there too."""
    return lambda names, trial: "word" in names and culprit not in names


def all_used(name, names):
    return Exposure(name=name, listing="full", selected=True)


def run(plan, passes, *, history=None, store=None, exposure=all_used, cause=None, until=lambda rounds: False):
    """Returns the plan as it ended, the history, and the trials that were attempted."""
    history, ran = history or History(), []
    rounds = Rounds(plan, history, agents=True, store=store)
    schedule = rounds.schedule
    while not until(rounds):
        if (job := schedule.next("trials")) is None:
            if schedule.is_out_of_budget or not rounds.advance():
                break
            continue
        trial, names = job.trial, plan.installed(job.trial)
        ending = cause(job) if cause else Cause.FINISHED
        attempt = made_up_attempt(plan, trial, job.number, ending, passed=passes(names, trial))
        attempt.record.extensions = [exposure(name, names) for name in names]
        if store:
            store.put_grades(trial.id, job.number, {key: each[-1] for key, each in attempt.grades.items()})
            store.finish(attempt.record)
        schedule.finish(job, attempt)
        ran.append(trial)
    return rounds.plan, history, ran


def partway_through(name):
    def until(rounds):
        (target,) = rounds.plan.targets
        return rounds.plan.stages_of(target)[-1].name == name and rounds.schedule.waiting("trials") <= 5

    return until


def on_busybox(folder, trials=120):
    """A copy of the example for the test cluster."""
    suite = shutil.copytree(EXAMPLE, folder) / "windtunnel.yaml"
    text = suite.read_text(encoding="utf-8").replace("trials: 120", f"trials: {trials}")
    suite.write_text(text.replace("model.yaml}", "model.yaml, image: localhost/busybox:1}"), encoding="utf-8")
    return folder
