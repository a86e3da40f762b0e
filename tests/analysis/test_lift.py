from math import sqrt

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from windtunnel_analysis.stats.lift import (
    Cell,
    Pair,
    fisher_p_of_drop,
    lift_in_general,
    lift_on_tested,
    regressed_scenarios,
)
from windtunnel_analysis.stats.token_ratio import TokenCell, TokenPair, token_ratio

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)
cells = st.integers(1, 20).flatmap(lambda n: st.integers(0, n).map(lambda passed: Cell(passed, n)))
pairs = st.builds(Pair, cells, cells)
designs = st.lists(pairs, min_size=2, max_size=12)


def test_the_tested_interval_follows_its_formula():
    # Two scenarios give c = 1/2, so the cells' p are 1.5/5, 4.5/5, 0.5/2 and 2.5/3.
    half = (
        1.959964 * sqrt(0.3 * 0.7 / 4 + 0.9 * 0.1 / 4 + 0.25 + 5 / 36 / 2) / 2 + (0.25 + 0.25 + 1 + 0.5) / 32
    )
    interval = lift_on_tested([Pair(Cell(1, 4), Cell(4, 4)), Pair(Cell(0, 1), Cell(2, 2))], 0.95)
    assert interval == pytest.approx((0.875, (0.6 + 5 / 6 - 0.25) / 2 - half, 1), abs=1e-6)


def test_the_general_interval_is_a_t_interval_with_two_made_up_scenarios():
    design = [Pair(Cell(5, 20), Cell(passed, 20)) for passed in (5, 20, 10, 15, 0, 12)]
    expected = stats.ttest_1samp([0, 0.75, 0.25, 0.5, -0.25, 0.35, 1, -1], 0).confidence_interval()
    assert lift_in_general(design, 0.95)[1:] == pytest.approx(tuple(expected))
    assert lift_in_general(design[:1], 0.95) is None


@seeded
@given(designs)
def test_intervals_nest_around_the_estimate(design):
    tested, general = lift_on_tested(design, 0.95), lift_in_general(design, 0.95)
    surer = lift_on_tested(design, 0.99)
    assert -1 <= general.low <= tested.low <= tested.estimate <= tested.high <= general.high <= 1
    assert surer.low <= tested.low < tested.high <= surer.high


@seeded
@given(designs)
def test_swapping_the_arms_mirrors_the_lift(design):
    for interval in (lift_on_tested, lift_in_general):
        estimate, low, high = interval(design, 0.95)
        assert interval([Pair(*reversed(pair)) for pair in reversed(design)], 0.95) == (
            -estimate,
            -high,
            -low,
        )


@seeded
@given(pairs)
def test_fishers_p_agrees_with_scipy(pair):
    table = [[cell.passed, cell.graded - cell.passed] for cell in pair]
    assert fisher_p_of_drop(pair) == pytest.approx(stats.fisher_exact(table, alternative="greater").pvalue)


def counts(repeats, *passes):
    return [Pair(Cell(before, repeats), Cell(after, repeats)) for before, after in passes]


@pytest.mark.parametrize(
    ("repeats", "first", "others", "regressed"),
    [
        (3, (3, 0), [], True),
        (3, (3, 0), [(3, 3)], False),
        (10, (10, 2), [(5, 5)] * 39, True),
        (5, (5, 0), [(2, 3)] * 11, True),
        (5, (5, 0), [(2, 3)] * 12, False),
        (6, (6, 0), [(3, 3)] * 45, True),
        (6, (6, 0), [(3, 3)] * 300, False),
        (5, (5, 0), [(5, 5), (0, 0), (0, 5)] * 200, True),
    ],
)
def test_a_regression_needs_more_evidence_among_more_scenarios_that_vary(repeats, first, others, regressed):
    assert regressed_scenarios(counts(repeats, first, *others)) == ({0} if regressed else set())


def test_a_scenario_with_no_result_in_one_arm_is_not_counted_and_keeps_its_position():
    assert regressed_scenarios([Pair(Cell(3, 3), Cell(0, 0, 3)), *counts(3, (3, 0))]) == {1}


@pytest.mark.parametrize(("scenarios", "repeats"), [(12, 5), (45, 5), (300, 5), (400, 6)])
def test_chance_rarely_makes_any_scenario_regress(scenarios, repeats):
    runs = np.random.default_rng(1).binomial(repeats, 0.5, (200, scenarios, 2)).tolist()
    assert sum(bool(regressed_scenarios(counts(repeats, *run))) for run in runs) <= 10


def test_losing_trials_of_a_cheap_scenario_does_not_move_the_token_ratio():
    cheap = TokenPair(TokenCell([100] * 5), TokenCell([100], unknown=4))
    dear = TokenPair(TokenCell([9000] * 5), TokenCell([9000] * 5))
    assert token_ratio([cheap, dear], 0.95).estimate == 1


def test_one_trial_an_arm_gives_a_ratio_but_no_interval():
    ratio = token_ratio([TokenPair(TokenCell([100]), TokenCell([300]))], 0.95)
    assert (ratio.estimate, ratio.low, ratio.high) == (3, None, None)


token_cells = st.builds(TokenCell, st.lists(st.integers(1, 10**7), min_size=1, max_size=5))


@seeded
@given(st.lists(st.builds(TokenPair, token_cells, token_cells), min_size=2, max_size=6))
def test_the_token_interval_holds_its_estimate_in_any_order(design):
    ratio = token_ratio(design, 0.95)
    assert 0 <= ratio.low <= ratio.estimate <= ratio.high < float("inf")
    assert token_ratio(design[::-1], 0.95) == ratio
