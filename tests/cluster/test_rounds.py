import random
from collections import Counter
from statistics import fmean

import pytest

from tests.support.schedule_simulation import made_up_attempt
from tests.support.suites import SKILL, plan_of, scenario
from windtunnel_analysis.from_run.report import report_of
from windtunnel_analysis.power import share_spared
from windtunnel_cluster.scheduling.rounds import Rounds
from windtunnel_core.history import History
from windtunnel_core.plan import ScenarioSelection
from windtunnel_core.store.looks import note_finished, with_looks
from windtunnel_core.store.run import RunStore

SCENARIOS = [scenario(f"s{number}") for number in range(8)]
EARLY = {"scenarios": SCENARIOS, "repeats": 20, "decision": {"stop_early": True}}


def run(plan, passes, history=None, at_most=10_000):
    history, ran = history or History(), []
    rounds = Rounds(plan, history, agents=True)
    while len(ran) < at_most and ((job := rounds.schedule.next("trials")) or rounds.advance()):
        if job:
            ran.append(job.trial)
            rounds.schedule.finish(
                job, made_up_attempt(plan, job.trial, job.number, passed=passes(job.trial))
            )
    return history, ran


def test_a_clear_lift_stops_at_the_first_look_and_the_report_says_so(tmp_path):
    plan = plan_of(tmp_path, **EARLY)
    history, ran = run(plan, lambda trial: trial.profile == "word")
    report = report_of(plan, history, None)
    assert len(ran) == report.trials.planned == 32
    assert (report.complete, report.comparisons[0].verdict) == (True, "keep")
    assert "stopped" in " ".join(report.comparisons[0].reasons).lower()
    assert run(plan, lambda trial: True, history)[1] == []


def test_the_forecast_saving_is_near_that_of_scheduled_runs_that_stop_early(tmp_path):
    rates = {f"s{step}": 0.2 + step / 18 for step in range(10)}
    plan = plan_of(tmp_path, **EARLY | {"scenarios": list(map(scenario, rates))})

    def share_not_run(seed):
        def passes(trial):
            draw = random.Random(f"{seed} {trial.scenario} {trial.profile} {trial.repeat}").random()
            return draw < rates[trial.scenario] + (0.25 if trial.profile == "word" else 0)

        return 1 - len(run(plan, passes)[1]) / (2 * 10 * 20)

    spared = fmean(map(share_not_run, range(40)))
    assert share_spared(10, 20, 0.25, baseline_rates=list(rates.values())) == pytest.approx(spared, abs=0.05)


def test_each_comparison_stops_by_itself_and_a_resume_ends_the_same(tmp_path):
    def passes(trial):
        threshold = {"baseline": 6, "word": 16, "slight": 9}[trial.profile]
        return (trial.repeat * 7 + int(trial.scenario[1:]) * 2) % 16 < threshold

    extensions = {"word": {"skill": "skill"}, "slight": {"skill": "other"}}
    plan = plan_of(tmp_path, **EARLY, extensions=extensions, files={"other/SKILL.md": SKILL + "More."})
    whole, ran = run(plan, passes)
    counts = Counter(trial.profile for trial in ran)
    assert counts["word"] < counts["slight"] == counts["baseline"]
    resumed, _ = run(plan, passes, run(plan, passes, at_most=61)[0])
    assert report_of(plan, resumed, None) == report_of(plan, whole, None)


def test_going_on_with_more_repeats_is_counted_as_a_look_until_the_skill_changes(tmp_path):
    store = RunStore.open(str(tmp_path / "out"))
    for repeats in (2, 4):
        note_finished(store, plan_of(tmp_path, repeats=repeats))
    assert [with_looks(store, plan_of(tmp_path, repeats=n)).earlier_looks for n in (2, 4, 8)] == [0, 1, 2]
    assert (
        with_looks(store, plan_of(tmp_path, repeats=4, scenarios=[scenario(), scenario("new")])).earlier_looks
        == 2
    )
    assert (
        with_looks(store, plan_of(tmp_path, repeats=8, files={"skill/SKILL.md": SKILL + "!"})).earlier_looks
        == 0
    )


def test_several_models_are_several_targets(tmp_path):
    plan = plan_of(tmp_path, targets=[{"harness": "builtin", "model": ["openai/a:1", "anthropic/b"]}])
    history, _ = run(plan, lambda trial: trial.target == "builtin-b")
    rates = {item.target: item.profile_rate for item in report_of(plan, history, None).comparisons}
    assert rates == {"builtin-a-1": 0, "builtin-b": 1}


def test_a_part_asked_for_by_name_is_a_look_for_later_parts_and_a_rehearsal_for_the_whole(tmp_path):
    def part(repeats, *names):
        plan = plan_of(tmp_path, scenarios=SCENARIOS, repeats=repeats)
        return plan.model_copy(update={"selection": ScenarioSelection(scenarios=list(names) or None)})

    store = RunStore.open(str(tmp_path / "out"))
    note_finished(store, part(2, "s0"))
    later = [part(2, "s0"), part(4, "s0"), part(2, "s0", "s1"), part(4, "s1"), part(4)]
    assert [with_looks(store, plan).earlier_looks for plan in later] == [0, 1, 1, 0, 0]
