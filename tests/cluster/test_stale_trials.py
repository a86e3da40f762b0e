"""Runs in which the provider changes the model behind a name, or mixes several."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from tests.support.schedule_simulation import NOW, made_up_attempt
from tests.support.suites import SKILL, plan_of, scenario
from windtunnel_analysis.from_run.report import csv_of, report_of
from windtunnel_analysis.tables.analyze import analyze_file
from windtunnel_cluster.scheduling.rounds import Rounds
from windtunnel_core.history import History
from windtunnel_core.outcomes import Cause

MAIN, HELPER = "scripted/x", "openai/small"


def version(folder, number, **fields):
    fields = {"scenarios": [scenario(name) for name in "abc"], "repeats": 4} | fields
    return plan_of(folder, files={"skill/SKILL.md": f"{SKILL}Version {number}."}, **fields)


class Provider:
    """Runs trials one after another. Only the model `new` passes, whatever the arm."""

    def __init__(self):
        self.history, self.ran, self.clock = History(), [], NOW

    def run(self, plan, served, *, at_most=10_000, released=False, cause=Cause.FINISHED):
        """`served` is a name, or gives one or a `Served` for a trial. Returns the report."""
        rounds, self.ran = Rounds(plan, self.history, agents=True), []
        while len(self.ran) < at_most and ((job := rounds.schedule.next("trials")) or rounds.advance()):
            if job:
                calls = served(job.trial) if callable(served) else served
                calls = {MAIN: {calls: 3}} if isinstance(calls, str) else calls
                attempt = made_up_attempt(plan, job.trial, job.number, cause, passed="new" in calls[MAIN])
                record = attempt.record
                record.started_at, record.finished_at = self.clock, self.clock + timedelta(seconds=9)
                record.replaces = job.replaces
                record.environment.models_served = sorted({n for names in calls.values() for n in names})
                record.environment.calls_served = None if released else calls
                self.clock += timedelta(seconds=10)
                self.ran.append(job.trial)
                rounds.schedule.finish(job, attempt)
        return report_of(rounds.plan, self.history, None)

    @property
    def profiles(self):
        return Counter(trial.profile for trial in self.ran)


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("stop_early", [False, True])
def test_a_baseline_from_an_older_model_is_run_again_once(tmp_path, released, stop_early):
    provider, decision = Provider(), {"stop_early": stop_early}
    provider.run(version(tmp_path, 1, decision=decision), "old", released=released)
    edited = version(tmp_path, 2, decision=decision)
    report = provider.run(edited, "new")
    assert provider.profiles["baseline"] == provider.profiles["word"] > 0
    assert (report.complete, report.comparisons[0].baseline_rate) == (True, 1)
    assert report.comparisons[0].holds_for.models_served == ["new"]
    assert provider.run(edited, "new") == report and not provider.ran


def test_there_is_no_verdict_until_then_however_often_the_run_is_cut_short(tmp_path):
    provider = Provider()
    provider.run(version(tmp_path, 1), "old")
    edited = version(tmp_path, 2)
    report = provider.run(edited, "new", at_most=12)
    assert (report.trials.pending, report.comparisons[0].lift) == (12, None)
    assert "different models served them" in report.comparisons[0].summary
    assert "the model has changed" in report.not_counted[0].meaning
    provider.run(edited, "new", at_most=2, cause=Cause.INTERRUPTED)
    for left in range(11, -1, -1):
        report = provider.run(edited, "new", at_most=1)
        assert report.trials.pending == left and report.comparisons[0].verdict != "keep"


def test_a_model_that_is_rolled_back_is_a_change_too(tmp_path):
    provider = Provider()
    for number, served in enumerate(["new", "old", "new"]):
        report = provider.run(version(tmp_path, number), served)
        assert provider.profiles == {"baseline": 12, "word": 12}
        assert report.comparisons[0].lift.estimate == 0


def test_a_change_between_blocks_leaves_the_earlier_blocks_alone(tmp_path):
    provider, plan = Provider(), version(tmp_path, 1)
    provider.run(plan, "old", at_most=12)
    assert provider.run(plan, "new").complete and len(provider.ran) == 12
    provider.run(version(tmp_path, 2), "new")
    assert provider.profiles == {"baseline": 6, "word": 12}


def test_a_router_that_mixes_models_alike_costs_next_to_no_trial_or_verdict(tmp_path):
    plans, extra, withheld = [version(tmp_path, 1), version(tmp_path, 2)], 0, 0
    for seed in range(100):
        provider, chance = Provider(), random.Random(seed)

        def mixed(trial, chance=chance, seed=seed):
            calls = 1 if seed % 2 else 2 if trial.profile == "baseline" else 20
            return {MAIN: Counter(chance.choices(["old", "new"], [3, 1], k=calls))}

        provider.run(plans[0], mixed)
        withheld += provider.run(plans[1], mixed).comparisons[0].lift is None
        extra += provider.profiles["baseline"]
    assert extra <= 12 and withheld <= 2


@pytest.mark.parametrize("released", [False, True])
def test_a_helper_model_that_only_one_arm_calls_is_no_change(tmp_path, released):
    target = {"harness": "builtin", "model": "openai/large", "helper_models": ["small"]}

    def served(trial):
        return {MAIN: {"new": 3}} | ({HELPER: {"tiny-0301": 9}} if trial.profile == "word" else {})

    provider = Provider()
    provider.run(version(tmp_path, 1, targets=[target]), served, released=released)
    report = provider.run(version(tmp_path, 2, targets=[target]), served)
    assert provider.profiles == {"word": 12} and report.comparisons[0].lift


def test_a_steady_helper_does_not_hide_a_change_of_the_main_model(tmp_path):
    provider = Provider()
    for number, name in enumerate(["old", "new"]):
        provider.run(version(tmp_path, number), {MAIN: {name: 3}, HELPER: {"tiny": 1}})
    assert provider.profiles == {"baseline": 12, "word": 12}


def test_a_provider_that_chooses_by_the_arm_gets_no_verdict_and_no_endless_reruns(tmp_path):
    def by_arm(trial):
        return "old" if trial.profile == "baseline" else "new"

    provider = Provider()
    for number in (1, 2):
        plan = version(tmp_path, number)
        (comparison,) = provider.run(plan, by_arm).comparisons
        assert (comparison.verdict, comparison.lift) == ("inconclusive", None)
        assert "baseline was served by old (36 calls)" in comparison.reasons[0]
        provider.run(plan, by_arm)
        assert not provider.ran
    (tmp_path / "trials.csv").write_bytes(csv_of(plan, provider.history))
    assert analyze_file(tmp_path / "trials.csv").comparisons[0].reasons == comparison.reasons


def test_a_stale_run_of_an_older_release_resumes_with_no_trial_and_no_verdict(tmp_path):
    provider = Provider()
    provider.run(version(tmp_path, 1), "old", released=True)
    provider.run(version(tmp_path, 2), "new", released=True)
    report = provider.run(version(tmp_path, 2), "new")
    assert not provider.ran and report.comparisons[0].verdict == "inconclusive"


def test_a_sweep_runs_again_what_came_before_a_change(tmp_path):
    names = ["word", "one", "two", "three"]
    plan = plan_of(
        tmp_path,
        scenarios=[scenario("a"), scenario("b")],
        extensions={name: {"system_prompt": f"{name}.md"} for name in names},
        files={f"{name}.md": f"Mind the rule called {name}." for name in names},
        composition={"extension": "word", "neighbours": names[1:], "trials": 120},
    )
    provider = Provider()
    report = provider.run(plan, lambda trial: "new" if len(provider.ran) < 30 else "old")
    assert report.complete and len(provider.ran) == report.trials.planned + 30
    assert report.trials.passed == 0
