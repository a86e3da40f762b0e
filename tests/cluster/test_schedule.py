import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.schedule_simulation import simulate
from tests.support.suites import plan_of, scenario, trials_of
from windtunnel_cluster.scheduling.placement import MAX_PER_WORKER, RayNode, worker_nodes
from windtunnel_cluster.scheduling.schedule import MAX_ATTEMPTS
from windtunnel_core.history import Attempt, History
from windtunnel_core.outcomes import Cause, Outcome
from windtunnel_core.results import results_of
from windtunnel_core.suite.decision import Budget
from windtunnel_core.usage import Spend

SCENARIOS = [scenario(name) for name in "abcde"]
CONCURRENCY = st.integers(1, 20)
SEEDS = st.integers(0, 1000)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    return plan_of(tmp_path_factory.mktemp("suite"), scenarios=SCENARIOS, repeats=8)


def with_budget(plan, **budget):
    return plan.model_copy(update={"suite": plan.suite.model_copy(update={"budget": Budget(**budget)})})


def outcomes(plan, history):
    return Counter(result.outcome for result in results_of(plan, history))


def test_the_arms_of_a_block_start_together_and_neither_is_always_first(plan):
    trials = [job.trial for job in simulate(plan)[2]]
    pairs = list(zip(trials[::2], trials[1::2], strict=True))
    assert all((first.scenario, first.repeat) == (second.scenario, second.repeat) for first, second in pairs)
    assert 10 <= sum(first.profile == "baseline" for first, _ in pairs) <= 30
    assert [trial.repeat for trial in trials] == sorted(trial.repeat for trial in trials)
    assert (
        len({tuple(trial.scenario for trial in trials[start : start + 10]) for start in range(0, 80, 10)}) > 4
    )


@settings(max_examples=30)
@given(CONCURRENCY, SEEDS, st.floats(0, 1))
def test_attempts_are_bounded_and_a_settled_trial_is_never_tried_again(plan, concurrency, seed, error_rate):
    chance = random.Random(seed)

    def cause(job, index):
        return (
            Cause.SANDBOX_FAILED
            if chance.random() < error_rate
            else chance.choice([Cause.FINISHED, Cause.TIMEOUT])
        )

    schedule, history, started = simulate(plan, cause=cause, concurrency=concurrency, seed=seed)
    assert len({(job.trial.id, job.number) for job in started}) == len(started)
    for trial in trials_of(plan):
        causes = [attempt.record.cause for attempt in history.attempts(trial.id)]
        assert len(causes) <= MAX_ATTEMPTS
        assert set(causes[:-1]) <= {Cause.SANDBOX_FAILED}
    assert schedule.stopped or not outcomes(plan, history)[Outcome.PENDING]


@settings(max_examples=30)
@given(CONCURRENCY, SEEDS, st.integers(200, 7999))
def test_a_budget_admits_whole_blocks_uses_what_it_can_and_survives_a_resume(plan, concurrency, seed, tokens):
    limited = with_budget(plan, tokens=tokens)
    schedule, history, started = simulate(limited, concurrency=concurrency, seed=seed)
    assert set(Counter((job.trial.scenario, job.trial.repeat) for job in started).values()) == {2}
    assert history.spend.tokens == tokens // 200 * 200
    assert "budget.tokens" in schedule.stopped
    assert simulate(limited, history=history)[2] == []


def test_a_lost_attempt_counts_against_the_budget(plan):
    history = History({trials_of(plan)[0].id: [Attempt(1, spend_so_far=Spend(usd=6))]})
    assert len(simulate(with_budget(plan, usd=10), history=history)[2]) == 4


def test_a_budget_is_not_run_through_when_usage_is_unknown(plan):
    schedule, _, started = simulate(
        with_budget(plan, tokens=10**9), spend=Spend(unmetered_calls=3), concurrency=8
    )
    assert len(started) == 2
    assert "reports no usage" in schedule.stopped


@pytest.mark.parametrize("cause", [Cause.NO_ACTIVITY, Cause.IMAGE_UNAVAILABLE, Cause.PROVIDER_FAILED])
def test_a_run_of_infrastructure_errors_stops_early_and_a_resume_makes_them_good(plan, cause):
    schedule, history, started = simulate(plan, cause=lambda job, index: cause, concurrency=4)
    assert len(started) < 40
    assert outcomes(plan, history).keys() == {Outcome.INFRA_ERROR, Outcome.PENDING}
    assert "the detail" in schedule.stopped
    assert outcomes(plan, simulate(plan, history=history)[1]) == {Outcome.PASSED: 80}


def test_a_spent_quota_starts_nothing_more_and_a_resume_makes_it_good(plan):
    schedule, history, started = simulate(
        plan, cause=lambda job, index: Cause.QUOTA_SPENT if index >= 10 else Cause.FINISHED, concurrency=4
    )
    assert len(started) <= 14 and {job.number for job in started} == {1}
    assert schedule.stopped == "Stopped, because a quota is spent: the detail"
    assert Outcome.FAILED not in outcomes(plan, history)
    assert outcomes(plan, simulate(plan, history=history)[1]) == {Outcome.PASSED: 80}


def test_a_refused_key_stops_its_whole_target_with_no_second_attempt(plan):
    schedule, history, started = simulate(plan, cause=lambda job, index: Cause.KEY_REFUSED, concurrency=4)
    assert [job.number for job in started] == [1] * 4
    assert schedule.stopped == "Stopped builtin, because the model provider refused the key: the detail"
    assert outcomes(plan, simulate(plan, history=history)[1]) == {Outcome.PASSED: 80}


def test_one_broken_scenario_stops_only_itself(plan):
    schedule, history, started = simulate(
        plan, cause=lambda job, index: Cause.SETUP_FAILED if job.trial.scenario == "c" else Cause.FINISHED
    )
    assert outcomes(plan, history)[Outcome.PASSED] == 64
    assert sum(job.trial.scenario == "c" for job in started) == 2 * MAX_ATTEMPTS
    assert schedule.stopped.startswith("Stopped c on builtin")


def test_one_burst_of_errors_stops_nothing(plan):
    schedule, history, _ = simulate(
        plan, cause=lambda job, index: Cause.WORKER_LOST if index < 30 else Cause.FINISHED, concurrency=30
    )
    assert (schedule.stopped, outcomes(plan, history)) == (None, {Outcome.PASSED: 80})


def test_an_edited_criterion_regrades_and_runs_no_agent(plan, tmp_path):
    history = simulate(plan)[1]
    edited = [scenario("a", criteria=[{"id": "word", "run": "true"}]), *SCENARIOS[1:]]
    started = simulate(plan_of(tmp_path, scenarios=edited, repeats=8), history=history)[2]
    assert [(job.trial.scenario, job.number, len(job.digests)) for job in started] == [("a", 1, 1)] * 16


@given(st.lists(st.integers(0, 64), min_size=1, max_size=8), st.integers(1, 5000))
def test_workers_spread_over_the_nodes_and_none_is_overloaded(cpus, concurrency):
    workers = worker_nodes([RayNode(str(index), count, 0) for index, count in enumerate(cpus)], concurrency)
    assert len(set(workers)) == min(len(cpus), concurrency)
    assert len(workers) <= concurrency <= len(workers) * MAX_PER_WORKER
