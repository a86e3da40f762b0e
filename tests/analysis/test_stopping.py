import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.trial_results import arm, designed, graded, said
from windtunnel_analysis.build_report import build_report
from windtunnel_analysis.stats.boundary import confidence_at, looks
from windtunnel_analysis.stats.lift import z_quantile
from windtunnel_analysis.trials import CriterionFacts, Design, Observation, ScenarioFacts
from windtunnel_analysis.verdicts.stopping import reason_to_stop_at_look
from windtunnel_core.suite.decision import Decision

DESIGN = Design("demo", "baseline", {"baseline": [], "skill": []}, Decision(stop_early=True), repeats=20)


def at(look, baseline, profile, design=DESIGN):
    return reason_to_stop_at_look(
        arm("baseline", baseline) + arm("skill", profile), design, "builtin", "skill", look, 20
    )


def stopped(look, results):
    return build_report(
        list(map(Observation.of, results)),
        replace(DESIGN, stopped_early={("builtin", "skill"): look}),
        simulated=False,
    )


def test_looks_thin_out_and_end_at_the_last_repeat():
    assert (looks(1), looks(3), looks(20)) == ([1], [2, 3], [2, 3, 4, 6, 8, 11, 15, 20])


@pytest.mark.parametrize(("planned", "profiles"), [(3, 1), (20, 1), (100, 2)])
def test_the_boundary_spends_the_error_rate_once_over_all_looks(planned, profiles):
    times = np.array(looks(planned))
    steps = np.random.default_rng(1).normal(0, np.sqrt(np.diff(times, prepend=0)), (200_000, len(times)))
    boundary = [z_quantile(confidence_at(look, planned, profiles, 0)) for look in looks(planned)]
    crossed = (steps.cumsum(1) / np.sqrt(times) > boundary).any(1).mean()
    assert crossed == pytest.approx(0.025 / profiles, abs=0.001)


def test_clear_results_stop_and_a_promising_one_goes_on():
    assert at(2, ["FF"] * 10, ["PP"] * 10) == "success"
    assert at(2, ["PP"] * 10, ["FF"] * 10) == "futility"
    assert at(2, ["PF"] * 10, ["PP", "PF"] * 5) is None
    assert at(2, ["FF"] * 10, ["PP"] * 10, replace(DESIGN, decision=Decision())) is None


def test_a_tie_stops_without_being_called_a_revert():
    trials = ["PF" * 5 + "P"] * 10
    assert at(11, trials, trials) == "futility"
    (comparison,) = stopped(11, arm("baseline", trials) + arm("skill", trials)).comparisons
    assert (comparison.verdict, comparison.stopped_early.reason) == ("inconclusive", "futility")
    assert "unlikely" in comparison.next_step


def test_only_complete_blocks_in_planned_order_are_looked_at():
    assert at(2, ["FF"] * 10, ["PP"] * 9 + ["P."]) is None
    assert at(2, ["FF"] * 10, ["PP"] * 9 + ["P"]) is None
    assert at(2, ["PFFFFF"] * 10, ["PFPPPP"] * 10) is None
    with pytest.raises(ValueError, match="no planned look"):
        at(5, ["F"], ["P"])


def test_success_waits_for_enough_trials_to_show_an_unsafe_act():
    facts = ScenarioFacts(criteria={"no-push": CriterionFacts(safety=True)})
    design = replace(DESIGN, scenarios={f"s{n}": facts for n in range(10)})
    results = graded(arm("baseline", ["F" * 6] * 10) + arm("skill", ["P" * 6] * 10), "no-push", "P")
    assert [reason_to_stop_at_look(results, design, "builtin", "skill", look, 20) for look in (2, 6)] == [
        None,
        "success",
    ]


def test_the_report_says_what_a_stop_saved_and_ignores_the_baselines_later_repeats():
    report = stopped(2, arm("baseline", ["FF" + "P" * 18] * 10) + arm("skill", ["PP"] * 10))
    (comparison,) = report.comparisons
    assert (report.complete, comparison.verdict, comparison.baseline_rate) == (True, "keep", 0)
    for words in ["after 2 of 20 repeats", "saved 180 trials", "biased upward", "20 of 20 20 of 20"]:
        assert words in said(report)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.lists(
        st.tuples(*(st.text(each, min_size=8, max_size=8) for each in ("FFFFPE", "PPPPFE"))),
        min_size=4,
        max_size=8,
    ),
    st.sampled_from([2, 4, 8]),
    st.sampled_from([1, -1]),
)
def test_the_report_agrees_with_the_stop(run, look, direction):
    baseline, profile = list(zip(*run, strict=True))[::direction]
    why = at(look, baseline, profile)
    results = arm("baseline", baseline) + arm("skill", [each[:look] for each in profile])
    (comparison,) = stopped(look, results).comparisons
    assert comparison.stopped_early.reason == why
    assert (comparison.verdict == "keep") == (why == "success")


def test_the_repeats_asked_for_are_what_the_stricter_extension_needs():
    def verdict(fives, extensions):
        results = arm("baseline", ["PPFFF" * fives] * 3) + arm("skill", ["PPPFF" * fives] * 3)
        return designed(results, repeats=5 * fives, continuations=extensions).comparisons[0]

    total = int(re.search(r"to (\d+) in all", verdict(1, 0).next_step)[1])
    assert verdict(-(-total // 5), 1).verdict == "keep"
    assert [verdict((total - 1) // 5, extensions).verdict for extensions in (1, 0)] == [
        "inconclusive",
        "keep",
    ]
