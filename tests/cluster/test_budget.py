"""A schedule under a budget, with made-up attempts whose calls all advance together."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.schedule_simulation import made_up_attempt
from tests.support.suites import plan_of, scenario
from windtunnel_analysis.from_run.report import report_of
from windtunnel_cluster.scheduling.schedule import Schedule
from windtunnel_core.history import History
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.decision import Budget
from windtunnel_core.usage import Spend

CALL = 100


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    return plan_of(
        tmp_path_factory.mktemp("suite"), scenarios=[scenario(name) for name in "abcdefgh"], repeats=5
    )


def run(plan, tokens, calls, concurrency, history=None):
    """`calls` gives what a trial needs. Returns the report, and the trials under way at each tick."""
    plan = plan.model_copy(update={"suite": plan.suite.model_copy(update={"budget": Budget(tokens=tokens)})})
    history = history or History()
    schedule, spent, running, widths = Schedule(plan, history), history.spend.tokens, {}, []
    schedule.add(plan.blocks())
    while True:
        while len(running) < concurrency and (job := schedule.next("trials")):
            running[job] = [0, calls(job.trial)]
        if not running:
            return report_of(plan, history, schedule.stopped), widths
        widths.append(len(running))
        is_exhausted = spent >= tokens
        for job, count in list(running.items()):
            count[0] += not is_exhausted
            spent += CALL * (not is_exhausted)
            if is_exhausted or count[0] == count[1]:
                cause = Cause.OVER_BUDGET if is_exhausted else Cause.FINISHED
                schedule.finish(
                    job, made_up_attempt(plan, job.trial, job.number, cause, Spend(tokens=CALL * count[0]))
                )
                del running[job]
        schedule.note_spend(Spend(tokens=spent))


@settings(max_examples=40, deadline=None)
@given(st.integers(1, 32), st.integers(0, 1000), st.integers(1, 300))
def test_what_a_budget_cuts_off_is_pending_and_a_larger_one_finishes_it(plan, concurrency, seed, calls):
    chance, history = random.Random(seed), History()
    report, _ = run(plan, calls * CALL, lambda trial: chance.choice([5, 5, 6, 40]), concurrency, history)
    assert report.spend.tokens < (calls + concurrency) * CALL
    assert "budget.tokens" in report.stopped and not report.complete
    assert report.trials.passed + report.trials.pending == 80
    assert run(plan, 10**9, lambda trial: 1, concurrency, history)[0].trials.passed == 80


@settings(max_examples=60)
@given(st.integers(1, 32), st.lists(st.integers(1, 4), min_size=8, max_size=8), st.integers(64, 150))
def test_once_costs_are_known_a_run_stops_in_whole_blocks_and_wastes_none(plan, concurrency, costs, calls):
    """The first repeat costs at most 64 calls, and measures every scenario."""
    cost, started, history = dict(zip("abcdefgh", costs, strict=True)), Counter(), History()

    def needs(trial):
        started[trial.scenario, trial.repeat] += 1
        return cost[trial.scenario]

    report, _ = run(plan, calls * CALL, needs, concurrency, history)
    assert set(started.values()) == {2} and report.trials.passed == started.total()
    assert report.spend.tokens <= calls * CALL
    assert report.complete or report.spend.tokens > (calls - 2 * max(costs)) * CALL


def test_dear_scenarios_after_a_cheap_one_still_stop_in_whole_blocks(plan):
    seen = []

    def calls(trial):
        seen.append(trial.scenario)
        return 1 if trial.scenario == seen[0] else 60

    report, _ = run(plan, 400 * CALL, calls, 32)
    assert [arm.discarded_attempts for arm in report.arms] == [{}, {}]
    assert report.trials.passed == 8 and set(Counter(seen).values()) == {2}


def test_an_ample_budget_holds_back_only_for_the_first_block(plan):
    assert run(plan, 10**9, lambda trial: 1, 32)[1] == [2, 32, 32, 14]
