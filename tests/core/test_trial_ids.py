import pytest

from tests.support.suites import SKILL, plan_of, scenario, trials_of

TWO = [scenario("one", workspace="project"), scenario("two")]
FILES = {"project/a.txt": "a", "checks/test.sh": "true"}


def ids(folder, *, files=None, **fields):
    plan = plan_of(folder, files=FILES | (files or {}), **{"scenarios": TWO, **fields})
    return {(trial.scenario, trial.profile, trial.repeat): trial.id for trial in trials_of(plan)}


@pytest.mark.parametrize(
    "change",
    [
        {"scenarios": TWO[::-1]},
        {"repeats": 3},
        {"budget": {"tokens": 5}, "decision": {"min_lift": 0.2}, "name": "other"},
        {"scenarios": [TWO[0] | {"criteria": [{"id": "new", "run": "true"}], "hidden": "checks"}, TWO[1]]},
        {"scenarios": [TWO[0] | {"workspace": "moved"}, TWO[1]], "files": {"moved/a.txt": "a"}},
        {
            "files": {
                "project/__pycache__/a.pyc": "x",
                "project/.env": "KEY=1",
                "skill/evals/evals.json": "[]",
            }
        },
        {"limits": {"timeout_s": 600}},
    ],
)
def test_what_the_agent_does_not_get_keeps_every_trial(tmp_path, change):
    assert ids(tmp_path / "a").items() <= ids(tmp_path / "b", **change).items()


@pytest.mark.parametrize(
    ("change", "renewed"),
    [
        ({"scenarios": [TWO[0] | {"prompt": "Another task."}, TWO[1]]}, "one"),
        ({"scenarios": [TWO[0] | {"setup": ["true"]}, TWO[1]]}, "one"),
        ({"scenarios": [TWO[0], TWO[1] | {"network": "open"}]}, "two"),
        ({"files": {"project/a.txt": "b"}}, "one"),
        ({"files": {"skill/SKILL.md": SKILL + "More."}}, "word"),
        ({"limits": {"turns": 3}}, 1),
        ({"script": {"steps": []}}, 1),
    ],
)
def test_what_the_agent_gets_renews_just_the_trials_that_get_it(tmp_path, change, renewed):
    before, after = ids(tmp_path / "a"), ids(tmp_path / "b", **change)
    assert {key for key in before if before[key] != after[key]} == {key for key in before if renewed in key}


def test_editing_a_hidden_file_renews_the_grades(tmp_path):
    scenarios = [scenario(hidden="checks")]
    before = plan_of(tmp_path, scenarios=scenarios, files=FILES).criteria["one"]
    after = plan_of(tmp_path, scenarios=scenarios, files={"checks/test.sh": "false"}).criteria["one"]
    assert before.keys().isdisjoint(after)
