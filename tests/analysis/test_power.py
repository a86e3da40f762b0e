from itertools import product
from math import comb, prod

import numpy as np
import pytest

from windtunnel_analysis.power import chance_to_hold, power, repeats_needed, scenarios_needed, smallest_lift
from windtunnel_analysis.stats.lift import CONFIDENCE, Cell, Pair
from windtunnel_analysis.verdicts.rules import decide
from windtunnel_core.suite.decision import Decision


@pytest.mark.parametrize(("rates", "repeats", "lift"), [([0.3], 20, 0.3), ([0.1, 0.4], 5, 0.5)])
def test_power_is_the_chance_that_the_verdict_is_keep(rates, repeats, lift):
    truth = [each for rate in rates for each in (rate, rate + lift)]
    exact = 0
    for passes in product(range(repeats + 1), repeat=len(truth)):
        cells = [Cell(passed, repeats) for passed in passes]
        if decide(list(map(Pair, cells[::2], cells[1::2])), [], Decision(), CONFIDENCE).verdict == "keep":
            exact += prod(
                comb(repeats, x) * p**x * (1 - p) ** (repeats - x) for x, p in zip(passes, truth, strict=True)
            )
    assert power(len(rates), repeats, lift, baseline_rates=rates) == pytest.approx(exact, abs=0.025)


@pytest.mark.parametrize(("rates", "repeats"), [([1.0], 31), ([1.0], 32), ([0.95] * 6, 10), ([0.5] * 30, 5)])
def test_the_chance_to_hold_is_how_often_the_rules_say_so(rates, repeats):
    holds = []
    for run in np.random.default_rng(2).binomial(repeats, rates, (500, 2, len(rates))).tolist():
        pairs = [Pair(Cell(one, repeats), Cell(other, repeats)) for one, other in zip(*run, strict=True)]
        reading = decide(pairs, [], Decision(goal="tokens"), CONFIDENCE).observed
        holds.append(reading.holds and not reading.regressed)
    assert chance_to_hold(len(rates), repeats, baseline_rates=rates) == pytest.approx(
        np.mean(holds), abs=0.05
    )


def test_a_chance_collapse_costs_a_large_suite_no_power():
    assert power(1000, 5, 0.1) == 1


def test_each_answer_is_the_least_that_reaches_eighty_percent():
    lift, repeats, scenarios = smallest_lift(8, 8), repeats_needed(8, 0.2), scenarios_needed(5, 0.2)
    assert power(8, 8, round(lift - 0.01, 2)) < 0.8 <= power(8, 8, lift)
    assert power(8, repeats - 1, 0.2) < 0.8 <= power(8, repeats, 0.2)
    assert power(scenarios - 1, 5, 0.2) < 0.8 <= power(scenarios, 5, 0.2)


@pytest.mark.parametrize(
    "harder",
    [{"profiles": 4}, {"decision": Decision(stop_early=True)}, {"decision": Decision(scope="general")}],
)
def test_more_questions_cost_power(harder):
    assert power(8, 8, 0.2, **harder) < power(8, 8, 0.2)


def test_what_cannot_be_detected_has_no_answer():
    assert smallest_lift(1, 1) is None
    assert smallest_lift(5, 5, baseline_rates=[1.0]) is None
    assert repeats_needed(5, 0.3, baseline_rates=[0.9, 0.8]) is None
    assert scenarios_needed(5, 0.04) is None
    with pytest.raises(ValueError, match="lift from 0 to 1"):
        power(5, 5, 20)
