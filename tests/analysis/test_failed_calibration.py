import pytest

from tests.support.trial_results import arm, designed, graded
from windtunnel_analysis.tables.analyze import analyze_file
from windtunnel_analysis.tables.exported import render_csv
from windtunnel_analysis.trials import CriterionFacts, Design, Observation, ScenarioFacts
from windtunnel_core.suite.decision import Decision


def judged(baseline, profile):
    return graded(arm("baseline", [baseline * 5] * 4), "neat", baseline) + graded(
        arm("skill", [profile * 5] * 4), "neat", profile
    )


def marked(calibration):
    return {
        f"s{n}": ScenarioFacts(criteria={"neat": CriterionFacts(calibration=calibration)}) for n in range(4)
    }


@pytest.mark.parametrize(
    ("mark", "verdict"), [("calibrated", "keep"), ("never", "keep"), ("failed", "inconclusive")]
)
def test_no_keep_rests_on_a_judge_that_failed_calibration(mark, verdict):
    assert designed(judged("F", "P"), scenarios=marked(mark)).comparisons[0].verdict == verdict


def test_a_trial_that_failed_a_check_too_still_counts():
    (comparison,) = designed(judged("F", "P"), scenarios=marked("failed")).comparisons
    assert [(row.baseline.graded, row.profile.graded) for row in comparison.scenarios] == [(5, 0)] * 4


def test_the_report_and_its_table_say_why(tmp_path):
    results, scenarios = judged("F", "P"), marked("failed")
    (comparison,) = designed(results, scenarios=scenarios).comparisons
    assert "failed its calibration decided 20 trials" in " ".join(comparison.reasons)
    assert comparison.next_step.startswith("Reword the criterion")
    design = Design("demo", "baseline", {"baseline": [], "skill": []}, Decision(), scenarios=scenarios)
    (tmp_path / "t.csv").write_bytes(render_csv(list(map(Observation.of, results)), design, simulated=False))
    assert analyze_file(tmp_path / "t.csv").comparisons[0].reasons == comparison.reasons
