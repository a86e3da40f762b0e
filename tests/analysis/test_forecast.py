import random
from statistics import median

import pytest

from windtunnel_analysis.forecast.estimates import CostCell, baseline_rates, estimate_total
from windtunnel_analysis.power import share_spared

PLACES = [CostCell(str(scenario), profile) for scenario in range(6) for profile in "ab"]


@pytest.mark.parametrize(("places", "repeats", "widest"), [(2, 1, 20), (12, 1, 2.5), (12, 4, 2)])
def test_the_range_holds_the_real_total_in_nine_runs_of_ten(places, repeats, widest):
    chance, held, widths = random.Random(1), 0, []
    for _ in range(200):
        size = {place.scenario: chance.lognormvariate(0, 0.6) for place in PLACES}

        def draw(place, size=size):
            return (
                size[place.scenario] * (1.5 if place.profile == "b" else 1) * chance.lognormvariate(0, 0.45)
            )

        found = estimate_total(
            [(place, draw(place)) for place in PLACES[:places] * repeats], dict.fromkeys(PLACES, 5)
        )
        held += found.low <= sum(map(draw, PLACES * 5)) <= found.high
        widths.append(found.high / found.low)
    assert held >= 180 and median(widths) < widest


def test_a_pilot_s_one_trial_is_no_baseline_rate():
    assert baseline_rates(["a", "b"], {"a": [True]}) is None
    sure, unseen = baseline_rates(["a", "b"], {"a": [True] * 5})
    assert 0.5 < unseen < sure < 1


def test_two_repeats_leave_nothing_to_spare():
    assert share_spared(10, 2, 0.25) == 0
