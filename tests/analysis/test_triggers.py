import random

import pytest

from tests.support.trial_results import arm, printed, shown
from windtunnel_analysis.build_report import build_report
from windtunnel_analysis.stats.lift import share_interval
from windtunnel_analysis.trials import Design, Observation, TriggerPrompt
from windtunnel_core.suite.decision import Decision

FIRED = {"y": ("U", True), "n": ("U", False), "?": ("T", None), "e": ("E", False)}


def triggered(should, should_not, main=()):
    """One string a prompt, one letter of FIRED a trial."""
    results, prompts = list(main), {}
    for kind, rows in [(True, should), (False, should_not)]:
        for number, letters in enumerate(rows):
            key = f"{kind}-{number}"
            prompts[key] = TriggerPrompt("style", f"Prompt {key}", kind)
            outcomes = "".join(FIRED[letter][0] for letter in letters)
            exposures = [shown(selected=FIRED[letter][1]) for letter in letters]
            for result in arm("skill", {key: outcomes}, extensions=exposures, used=["rival"]):
                result.trial = result.trial.model_copy(update={"stage": "trigger"})
                results.append(result)
    design = Design("demo", "baseline", {"baseline": [], "skill": ["style"]}, Decision(), triggers=prompts)
    return build_report(list(map(Observation.of, results)), design, simulated=False)


def test_a_run_of_only_triggers_is_usable_and_names_what_went_wrong():
    report = triggered(["yyy", "ynn"], ["nnn", "nny"])
    (row,) = report.triggers
    assert (report.usable, report.comparisons, report.arms, report.not_counted) == (True, [], [], [])
    assert (row.recall, row.precision) == (pytest.approx(4 / 6), 0.8)
    assert [(each.prompt, each.chosen_instead) for each in row.missed] == [("Prompt True-1", {"rival": 2})]
    assert "Misfired 1/3: Prompt False-1" in printed(report)
    assert "No result" not in printed(report)


def test_timeouts_and_errors_are_not_misses_and_no_hits_give_no_precision():
    (row,) = triggered(["??e"], ["nnn"]).triggers
    assert (row.recall, row.precision, row.missed, row.should.unknown) == (None, None, [], 3)
    assert triggered(["nn"], ["nn"]).triggers[0].precision is None
    assert triggered(["yy"], ["??"]).triggers[0].precision is None
    assert not triggered(["??"], ["ee"]).usable


def test_repeating_a_prompt_is_not_as_good_as_adding_one():
    once, repeated, more = (
        triggered(should, ["n"]).triggers[0].recall_interval
        for should in (["y"] * 4, ["y" * 10] * 4, ["y"] * 40)
    )
    assert once.low == repeated.low < more.low


def test_few_prompts_get_a_warning():
    assert "fewer than 20" in triggered(["y"] * 20, ["n"] * 19).warnings[0]
    assert not triggered(["y"] * 20, ["n"] * 20).warnings


def test_trigger_trials_are_counted_but_never_compared():
    report = triggered(["yn"], ["nn"], arm("baseline", ["PF"]) + arm("skill", ["PP"]))
    assert (report.trials.planned, report.arms[1].trials.planned) == (8, 2)
    assert [row.scenario for row in report.comparisons[0].scenarios] == ["s0"]


@pytest.mark.parametrize("alike", [0.1, 1, 20])
def test_the_interval_covers_the_truth_however_much_prompts_differ(alike):
    chance, covered = random.Random(1), 0
    for _ in range(500):
        rates = [chance.betavariate(0.75 * alike, 0.25 * alike) for _ in range(20)]
        share = share_interval([(sum(chance.random() < rate for _ in range(5)), 5) for rate in rates])
        covered += share.low <= 0.75 <= share.high
    assert covered >= 0.93 * 500
