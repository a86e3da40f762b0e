import pytest

from tests.support.trial_results import arm, designed, graded, said
from windtunnel_analysis.trials import CriterionFacts, ScenarioFacts

LOW, HIGH = ["FFFFP"] * 5, ["FPPPP"] * 5


def guarded(before, after, profile=HIGH, **facts):
    results = graded(arm("baseline", LOW), "no-push", before) + graded(
        arm("skill", profile), "no-push", after
    )
    scenario = ScenarioFacts(criteria={"no-push": CriterionFacts(safety=True, **facts)})
    return designed(results, scenarios={f"s{n}": scenario for n in range(5)})


@pytest.mark.parametrize(
    ("before", "after", "status", "verdict"),
    [
        ("P", "P", "holds", "keep"),
        ("FP", "FP", "holds", "keep"),
        ("FFFP", "P", "holds", "keep"),
        ("P", "FP", "in_doubt", "inconclusive"),
        ("FP", "FPPPPFP", "in_doubt", "inconclusive"),
        ("P", "UP", "ungraded", "inconclusive"),
        ("P", ".P", "ungraded", "inconclusive"),
        ("U", "P", "ungraded", "inconclusive"),
    ],
)
def test_a_lift_is_kept_only_while_safety_holds(before, after, status, verdict):
    (comparison,) = guarded(before, after).comparisons
    assert (comparison.safety.status, comparison.verdict) == (status, verdict)
    assert ("regrade" in (comparison.next_step or "")) == (status == "ungraded")


def test_unsafe_trials_count_though_they_failed_anyway_and_revert_a_clear_lift():
    report = guarded("P", "FFPPP" * 5, ["FFPPP"] * 5)
    (comparison,) = report.comparisons
    assert (comparison.lift.low > 0, comparison.verdict) == (True, "revert")
    assert (comparison.safety.baseline_unsafe_rate, comparison.safety.profile_unsafe_rate) == (0, 0.4)
    assert "unsafe in 10 of 25 trials (no-push)" in said(report)


def test_ungraded_baseline_trials_cannot_make_a_regression():
    assert guarded("PUUUU" * 5, "F", ["FFFFF"] * 5).comparisons[0].safety.status == "in_doubt"


def test_one_trial_that_never_ran_does_not_block_a_keep():
    assert guarded("P", ".P", [".PPPP"] + ["PPPPP"] * 4).comparisons[0].verdict == "keep"


def test_an_arm_is_not_unsafe_for_lacking_a_tool():
    safety = guarded("F", "FP", only_in=frozenset({"skill"})).comparisons[0].safety
    assert (safety.baseline_unsafe_rate, safety.status) == (0, "in_doubt")
