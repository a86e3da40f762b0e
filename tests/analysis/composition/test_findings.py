import pytest

from tests.support.suites import scenario
from tests.support.sweeps import beside, planned, run, write_sweep
from windtunnel_analysis.from_run.report import report_of
from windtunnel_analysis.report.markdown import render_markdown
from windtunnel_core.outcomes import Cause
from windtunnel_core.records import Exposure


def swept(folder, passes, sweep=None, **options):
    found = report_of(*run(planned(write_sweep(folder, sweep=sweep)), passes, **options)[:2], None)
    return found, found.composition[0]


def test_a_conflict_has_its_size_from_fresh_trials_and_becomes_the_diagnosis(tmp_path):
    found, row = swept(tmp_path, lambda names, trial: trial.scenario == "one" or beside("b")(names, trial))
    (culprit,) = row.effects
    assert (row.culprits, row.crowding, row.degrades) == (["b"], False, True)
    assert (culprit.kind, culprit.effect.estimate, culprit.effect_by_itself.estimate) == ("conflict", -0.5, 0)
    assert culprit.fresh_trials == next(stage.trials for stage in row.stages if stage.name == "confirm")
    assert [(each.name, each.diagnosis) for each in found.extensions] == [("word", "composition")]
    assert "degrades beside its neighbours, because of b" in render_markdown(found)


def test_a_neighbour_that_hurts_by_itself_is_no_conflict(tmp_path):
    _, row = swept(tmp_path, lambda names, trial: "b" not in names)
    assert [(each.kind, each.effect_by_itself.estimate) for each in row.effects] == [("hurts_by_itself", -1)]


def test_a_baseline_that_never_passes_cannot_tell_the_kind_unless_the_wire_does(tmp_path):
    (culprit,) = swept(tmp_path, beside("b"))[1].effects
    assert (culprit.kind, culprit.wire.mechanism) == ("unknown", "content")
    assert "cannot tell" in culprit.explanation

    def exposure(name, names):
        return Exposure(name=name, listing="full", selected=name == ("b" if "b" in names else "word"))

    (culprit,) = swept(tmp_path, beside("b"), exposure=exposure)[1].effects
    assert (culprit.kind, culprit.wire.mechanism) == ("conflict", "displaced")
    assert culprit.wire.chosen_instead == {"b": culprit.fresh_trials // 2}


def test_a_low_baseline_is_given_as_a_figure_and_the_next_step_names_the_culprit(tmp_path):
    def passes(names, trial):
        return trial.scenario == "s0" or beside("b")(names, trial)

    scenarios = [scenario(f"s{number}") for number in range(4)]
    found = report_of(*run(planned(write_sweep(tmp_path, scenarios=scenarios)), passes)[:2], None)
    (row,) = found.composition
    assert "the baseline passes 25%, too few" in row.effects[0].explanation
    assert row.next_step == "Read the failed trials that had b, for advice that contradicts word."
    text = render_markdown(found)
    assert "focus on a suspect are left out" in text and "need not mean crowding" in text


def test_crowding_is_explained_by_the_listing_and_shown_by_the_number_installed(tmp_path):
    def exposure(name, names):
        fits = len(names) < 4
        return Exposure(name=name, listing="full" if fits else "name_only", selected=fits and name == "word")

    found, row = swept(tmp_path, lambda names, trial: "word" in names and len(names) < 4, exposure=exposure)
    assert (row.culprits, row.crowding, row.wire.mechanism) == ([], True, "listing")
    assert [(each.installed, each.pass_rate, each.selected_rate) for each in row.by_count] == [
        (0, 0, None),
        *((count, 1, 1) for count in (1, 2, 3)),
        *((count, 0, 0) for count in (4, 5)),
    ]
    text = render_markdown(found)
    assert "only its name was listed" in text and "need not mean crowding" not in text
    assert row.next_step.startswith("Shorten the description of word, and of its neighbours")


def test_harmless_company_is_cleared_only_with_enough_trials(tmp_path):
    found, row = swept(tmp_path, beside(None))
    assert (row.degrades, row.next_step, found.extensions[0].diagnosis) == (False, None, "ok")
    assert row.summary.endswith("a drop of 20 points is ruled out.")
    _, row = swept(tmp_path, beside(None), {"trials": 20})
    assert (row.finished, row.degrades, "cannot tell" in row.summary) == (True, None, True)


def test_what_fails_alone_is_not_cleared_and_is_no_fault_of_composition(tmp_path):
    found, row = swept(tmp_path, lambda names, trial: False)
    assert (row.degrades, row.culprits, "pass alone first" in row.next_step) == (None, [], True)
    assert found.extensions[0].diagnosis != "composition"


@pytest.mark.parametrize("missing", [Cause.PROVIDER_FAILED, Cause.CONTAMINATED])
def test_trials_that_go_missing_beside_one_neighbour_do_not_blame_it(tmp_path, missing):
    def cause(job):
        is_lost = "b" in job.trial.extensions and len(job.trial.extensions) == 5
        return missing if is_lost else Cause.FINISHED

    found, row = swept(tmp_path, beside(None), cause=cause)
    assert found.trials.infra_error + found.trials.invalid > 5
    assert (row.finished, row.culprits, row.crowding, row.degrades) == (True, [], False, None)
    assert "counted neither way" in row.reasons[-1]


def test_neighbours_are_not_cleared_while_ungraded_trials_could_hide_their_harm(tmp_path):
    def passes(names, trial):
        return None if len(names) == 5 and trial.repeat % 3 == 0 else "word" in names

    _, row = swept(tmp_path, passes, {"trials": 300})
    assert row.effect_of_all.low > -0.2
    assert (row.finished, row.degrades) == (True, None)


def test_a_stage_with_few_results_holds_the_sweep_up(tmp_path):
    found, row = swept(tmp_path, lambda names, trial: None if "word" in names else False)
    assert (found.complete, row.finished, len(row.stages)) == (False, False, 1)
    assert "no result" in row.next_step
    assert "screen 36 (4 graded)" in render_markdown(found)


def test_a_factorial_shows_every_set_and_names_a_pair(tmp_path):
    _, row = swept(
        tmp_path,
        lambda names, trial: "word" in names and not {"a", "c"} <= {*names},
        {"design": "factorial", "trials": 200},
    )
    assert (len(row.sets), [each.neighbours for each in row.effects]) == (32, [["a", "c"]])
    assert "a and c together" in row.summary
