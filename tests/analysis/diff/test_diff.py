import pytest

from tests.support.stored_runs import Command, stored_run
from tests.support.suites import PASSES, SKILL, scenario
from windtunnel.api.results import diff
from windtunnel_core.outcomes import Cause

POLITE = {"id": "polite", "answer": {"contains": "please"}}
TARGET = {"harness": "builtin", "model": "scripted/model.yaml"}


def eight(**fields):
    return [scenario(f"s{number}", **{"criteria": [PASSES, POLITE], **fields}) for number in range(8)]


def rude(trial, criterion):
    return not (criterion == "polite" and trial.profile != "baseline" and trial.scenario < "s6")


@pytest.fixture
def command(capsys):
    return Command(capsys)


@pytest.fixture
def before(tmp_path):
    return stored_run(tmp_path / "before", scenarios=eight())


def test_a_regression_is_named_with_its_cases_and_failed_trials(tmp_path, before, command):
    after = stored_run(tmp_path / "after", rude, scenarios=eight())
    found = command.json("diff", before, after, code=1)
    (regression,) = found["regressions"]
    assert (regression["criterion"], regression["after"]["profile"]) == ("polite", "word")
    assert regression["scenarios"] == ["s0", "s1", "s2", "s3", "s4", "s5"]
    assert found["changes"] == []
    text = command.text("diff", before, after, code=1)
    failed = {trial for row in found["comparisons"][1]["cases"] for trial in row["failed_trials"]}
    assert len(failed) == 6 and all(trial[:10] in text for trial in failed)
    assert "simulated" in text and max(map(len, text.splitlines())) <= 80
    assert command.json("diff", after, before)["improvements"][0]["criterion"] == "polite"
    assert "No regression" in command.text("diff", after, after)


@pytest.mark.parametrize("cause", [Cause.PROVIDER_FAILED, Cause.INTERRUPTED, Cause.CONTAMINATED, None])
def test_a_missing_or_ungraded_trial_is_no_failure(tmp_path, before, command, cause):
    after = stored_run(tmp_path / "after", lambda *at: rude(*at) or cause, scenarios=eight())
    found = command.json("diff", before, after, code=3)
    assert not found["regressed"] and "not a failure: 6 " in found["warnings"][0]
    assert "could be hiding a regression" in found["warnings"][1]


@pytest.mark.parametrize("cause", [Cause.CONTAMINATED, None])
def test_too_few_trials_with_no_result_to_hide_a_regression_leave_the_diff_complete(tmp_path, before, cause):
    def grade(trial, criterion):
        return trial.scenario != "s0" or rude(trial, criterion) or cause

    found = diff(before, stored_run(tmp_path / "after", grade, scenarios=eight()))
    assert (found.complete, found.regressed, len(found.warnings)) == (True, False, 1)


def test_a_fall_among_flaky_scenarios_is_not_pinned_on_each_that_fell(tmp_path, command):
    fields = {"scenarios": [scenario(f"s{number}") for number in range(14)]}
    before = stored_run(tmp_path / "before", lambda trial, _: trial.scenario != "s0", **fields)
    after = stored_run(tmp_path / "after", lambda trial, _: trial.scenario == "s0", **fields)
    assert "fell beyond noise over all scenarios." in " ".join(
        command.text("diff", before, after, code=1).split()
    )


def test_a_grader_that_is_down_does_not_leave_only_the_failures_to_count(tmp_path):
    def grades(down):
        return lambda trial, name: trial.repeat % 2 == 0 if name == "word" else None if down(trial) else True

    downs = {"before": lambda trial: False, "after": lambda trial: trial.repeat > 2}
    runs = [stored_run(tmp_path / name, grades(downs[name]), scenarios=eight(), repeats=6) for name in downs]
    assert {row.after_rate for each in diff(*runs).comparisons for row in each.criteria} == {0.5, 1}


@pytest.mark.parametrize("cause", [Cause.TIMEOUT, Cause.RESOURCE_LIMIT])
def test_hitting_a_limit_is_a_regression_of_the_whole_trial(tmp_path, before, cause):
    after = stored_run(tmp_path / "after", lambda *at: rude(*at) or cause, scenarios=eight())
    assert [(item.criterion, len(item.scenarios)) for item in diff(before, after).regressions] == [(None, 6)]


def test_scores_from_different_criteria_are_not_compared(tmp_path, before, command):
    stricter = POLITE | {"answer": {"contains": "pretty please"}}
    after = stored_run(tmp_path / "after", rude, scenarios=eight(criteria=[PASSES, stricter]))
    found = command.json("diff", before, after)
    assert {(row["criterion"], row["reason"]) for row in found["not_comparable"]} == {
        ("polite", "its definition changed")
    }
    assert "Not comparable" in command.text("diff", before, after)
    alone = stored_run(tmp_path / "alone", rude, scenarios=eight(criteria=[stricter]))
    assert "not comparable" in command.error("diff", before, alone)


def test_changed_hidden_files_make_another_criterion(tmp_path, command):
    runs = [
        stored_run(tmp_path / name, scenarios=[scenario(hidden="h")], files={"h/test": name}) for name in "ab"
    ]
    assert "hidden files changed" in command.error("diff", *runs)


def test_everything_else_that_changed_is_shown_as_text(tmp_path, command):
    before = stored_run(
        tmp_path / "a", scenarios=eight(), environment={"harness_version": "1", "models_served": ["m1"]}
    )
    after = stored_run(
        tmp_path / "b",
        scenarios=[scenario("s0", prompt="[red]\x1b[2J", workspace="w"), scenario("new")],
        targets=[{"id": "renamed", "harness": "builtin", "model": "openai/other"}],
        limits={"turns": 9},
        files={"w/file": "x", "skill/SKILL.md": SKILL + "More."},
        environment={"harness_version": "2", "models_served": ["m2"], "sandbox": "docker"},
    )
    changes = {item.what: (item.before, item.after) for item in diff(before, after).changes}
    assert changes["target"] == ("builtin", "renamed")
    assert changes["model"] == ("scripted/model.yaml", "openai/other")
    assert changes["harness version"] == ("1", "2") and changes["model served"] == ("m1", "m2")
    assert changes["limits.turns"] == ("50", "9") and changes["sandbox"] == ("local", "docker")
    assert changes.keys() >= {
        "extension's content",
        "workspace",
        "criteria",
        "scenario added",
        "scenario removed",
    }
    text = command.text("diff", before, after)
    assert "[red]" in text and "\x1b" not in text


def test_renamed_targets_and_profiles_are_matched_by_what_they_are(tmp_path):
    def run(name, first, second, profile):
        targets = [TARGET | {"id": first}, TARGET | {"id": second, "params": {"temperature": 1}}]
        profiles = {"baseline": [], profile: ["word"]}
        return stored_run(tmp_path / name, targets=targets[:: 1 if name == "a" else -1], profiles=profiles)

    found = diff(run("a", "cold", "hot", "old"), run("b", "x", "y", "new"))
    assert {(each.before.target, each.after.target) for each in found.comparisons} == {
        ("cold", "x"),
        ("hot", "y"),
    }
    assert {each.after.profile for each in found.comparisons if each.before.profile == "old"} == {"new"}


def test_two_profiles_of_one_run_are_compared(tmp_path, command):
    run = stored_run(tmp_path, rude, scenarios=eight())
    assert command.json("diff", run, code=1)["changes"] == [
        {"what": "extensions", "subject": "word", "before": None, "after": "word"}
    ]
    assert command.json("diff", run, "--profile", "word:baseline")["improvements"]
    assert "no profile 'wrod'" in command.error("diff", run, "--profile", "baseline:wrod")
    assert "no run here" in command.error("diff", run, tmp_path / "nowhere")


@pytest.mark.slow
def test_a_run_on_s3_is_compared_with_one_in_a_folder(tmp_path, before, bucket):
    assert diff(before, stored_run(tmp_path / "after", rude, out=bucket, scenarios=eight())).regressed
