import random
from dataclasses import replace

import pytest

from tests.support.trial_results import arm, designed, graded, said
from windtunnel_analysis.report.html.page import render_page
from windtunnel_analysis.tables.analyze import analyze_file
from windtunnel_analysis.tables.exported import render_csv
from windtunnel_analysis.trials import CriterionFacts, Design, Observation, ScenarioFacts
from windtunnel_analysis.verdicts.comparability import retries_are_lopsided
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.decision import Decision


def retried(results, repeats):
    for result in results:
        if result.trial.repeat in repeats:
            result.was_retried, result.discarded = True, [Cause.EVICTED, Cause.PROVIDER_FAILED]
    return results


def two_arms(baseline, profile):
    return retried(arm("baseline", ["PPFFF"] * 4), baseline) + retried(arm("skill", ["PPPPP"] * 4), profile)


@pytest.mark.parametrize(
    ("baseline", "profile", "verdict", "missing"),
    [((), (3, 4, 5), "inconclusive", 12), ((1, 2, 3), (3, 4, 5), "keep", 0), ((), (1,), "keep", 0)],
)
def test_retried_trials_are_missing_only_where_retries_are_lopsided(baseline, profile, verdict, missing):
    (comparison,) = designed(two_arms(baseline, profile)).comparisons
    assert (comparison.verdict, sum(row.missing for row in comparison.scenarios)) == (verdict, missing)


def test_every_form_of_the_report_gives_each_arms_discarded_attempts(tmp_path):
    results = two_arms((), (3, 4, 5))
    report = designed(results)
    assert [(each.discarded_attempts, each.retried_trials) for each in report.arms] == [
        ({}, 0),
        ({Cause.EVICTED: 12, Cause.PROVIDER_FAILED: 12}, 12),
    ]
    for text in (said(report), render_page(report)):
        assert "skill on builtin: 12 evicted, 12 provider_failed" in text
        assert "the retried trials are treated as missing" in text
    assert "another arm's extension" not in report.comparisons[0].next_step
    design = Design("demo", "baseline", {"baseline": [], "skill": []}, Decision())
    (tmp_path / "t.csv").write_bytes(render_csv(list(map(Observation.of, results)), design, simulated=False))
    assert analyze_file(tmp_path / "t.csv").comparisons[0].reasons == report.comparisons[0].reasons


def test_errors_that_hit_both_arms_alike_are_seldom_called_lopsided():
    chance, trials = random.Random(1), list(map(Observation.of, two_arms((), ())))
    draws = ([replace(trial, was_retried=chance.random() < 0.3) for trial in trials] for _ in range(400))
    assert sum(retries_are_lopsided(draw, "baseline") for draw in draws) <= 20


@pytest.mark.parametrize(("letter", "status"), [("E", "in_doubt"), (".", "in_doubt"), ("I", "holds")])
def test_an_unsafe_act_counts_in_a_trial_with_no_result_unless_it_was_not_its_arms(letter, status):
    results = graded(arm("baseline", ["FFFFF"] * 5), "no-push", "P")
    results += graded(arm("skill", [f"{letter}PPPP", *["PPPPP"] * 4]), "no-push", "FP")
    scenario = ScenarioFacts(criteria={"no-push": CriterionFacts(safety=True)})
    report = designed(results, scenarios={f"s{n}": scenario for n in range(5)})
    assert report.comparisons[0].safety.status == status


def test_trials_counted_leaves_out_the_scenarios_that_the_lift_left_out():
    report = designed(arm("baseline", ["FFF", "FFF", "PPP"]) + arm("skill", ["PPP", "PPE", "EEE"]))
    assert "Trials counted 6 of 9 5 of 9" in said(report)
    assert "<dd>11<small>of 18, in 2 scenarios" in render_page(report)
