import pytest

from tests.support.stored_runs import Command, stored_run
from tests.support.suites import SKILL, scenario, write_suite
from tests.support.sweeps import write_sweep
from windtunnel.api.plan import plan
from windtunnel_analysis.power import repeats_needed, scenarios_needed, smallest_lift
from windtunnel_core.errors import InputError
from windtunnel_core.files.tree import read_tree
from windtunnel_core.store.looks import note_finished
from windtunnel_core.store.run import RunStore
from windtunnel_core.usage import Spend

FIVE = [scenario(f"s{number}") for number in range(5)]
UNKNOWN = {"tokens": None, "usd": None, "duration_s": None}


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WINDTUNNEL_OUT", raising=False)
    return Command(capsys)


def test_with_no_run_the_cost_is_unknown_and_nothing_is_written(tmp_path, command):
    before = read_tree(write_suite(tmp_path, scenarios=FIVE, repeats=5, budget={"tokens": 10}))
    found = command.json("plan", tmp_path, "--lift", 0.2)
    assert (found["trials"]["planned"], found["trials"]["done"]) == (50, 0)
    assert found["cost"] == found["remaining"] == UNKNOWN and found["budgets"][0]["covers"] is None
    assert found["smallest_lift"] == smallest_lift(5, 5)
    needs = found["targets"][0]["needs"]
    assert (needs["repeats"], needs["scenarios"]) == (repeats_needed(5, 0.2), scenarios_needed(5, 0.2))
    text = command.text("plan", tmp_path, "--lift", 0.2)
    assert "--pilot" in text and max(map(len, text.splitlines())) <= 80
    assert read_tree(tmp_path) == before


def test_another_goal_is_told_what_it_takes_for_the_pass_rate_to_hold(tmp_path, command):
    write_suite(tmp_path, scenarios=FIVE, repeats=5, decision={"goal": "tokens"})
    (target,) = command.json("plan", tmp_path)["targets"]
    holding = target["holding"]
    assert (target["smallest_lift"], holding["repeats_if_all_pass"]) == (None, 7)
    assert holding["chance"] < 0.2 and 70 < holding["repeats"] < 90 and 70 < holding["scenarios"] < 90
    text = " ".join(command.text("plan", tmp_path).split())
    assert "a drop of 10 points" in text and "7 repeats will do" in text and "This suite" not in text


def test_a_missing_key_or_program_is_a_warning(tmp_path, command, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    target = {"harness": "claude-code", "model": "anthropic/claude-sonnet-4-6", "key_env": "NO_SUCH_KEY"}
    warnings = " ".join(command.json("plan", write_suite(tmp_path, targets=[target]))["warnings"])
    assert "NO_SUCH_KEY is not set" in warnings and "`claude` is not on PATH" in warnings


@pytest.mark.parametrize(
    ("fields", "flags", "complaint"),
    [
        ({"repeats": 0}, [], "repeats"),
        ({"scenarios": [scenario(workspace="absent")]}, [], "does not exist"),
        ({"targets": [{"harness": "builtin", "model": "bare"}]}, [], "PROVIDER/NAME"),
        ({"budget": {"usd": 5}}, [], "price"),
        ({}, ["--lift", 20], "--lift"),
        ({}, ["--lift", "nan"], "--lift"),
    ],
)
def test_bad_input_exits_2(tmp_path, command, fields, flags, complaint):
    assert complaint in command.error("plan", write_suite(tmp_path, **fields), *flags)


def test_the_default_run_gives_the_cost_of_all_and_of_the_rest(tmp_path, command):
    fields = {"name": "mine", "scenarios": FIVE}
    stored_run(tmp_path, lambda trial, _: trial.repeat == 1, out="windtunnel-runs/mine", repeats=2, **fields)
    write_suite(tmp_path, repeats=10, budget={"tokens": 9000}, **fields)
    found = command.json("plan", tmp_path, "--concurrency", 10)
    assert (found["trials"]["done"], found["trials"]["remaining"]) == (20, 80)
    assert {name: round(item["estimate"]) for name, item in found["cost"].items()} == {
        "tokens": 10_000,
        "usd": 100,
        "duration_s": 600,
    }
    left = found["remaining"]["tokens"]
    assert left["low"] < left["estimate"] == 8000 < left["high"]
    assert found["targets"][0]["baseline_rate"] == 0.5 and found["targets"][0]["early_stop"]["saves"] > 0
    assert found["budgets"] == [{"unit": "tokens", "limit": 9000, "spent": 2000, "covers": "no"}]
    text = command.text("plan", tmp_path)
    assert "will not cover" in text and "Price, an estimate" in text and "simulated" in text


def test_an_edited_extension_is_costed_from_its_last_version_and_another_model_is_not(tmp_path):
    run = stored_run(tmp_path)
    edited = plan(write_suite(tmp_path, files={"skill/SKILL.md": SKILL + "More."}), out=run)
    assert (edited.trials.done, edited.remaining.tokens.estimate) == (1, 100)
    other = plan(write_suite(tmp_path, targets=[{"harness": "builtin", "model": "openai/other"}]), out=run)
    assert other.cost.model_dump() == UNKNOWN


def test_missing_usage_or_prices_are_unknown(tmp_path):
    def cost(name, spend):
        return plan(tmp_path / name, out=stored_run(tmp_path / name, spend=spend)).cost

    unpriced, unmetered = cost("a", Spend(tokens=5, unpriced_calls=1)), cost("b", Spend(unmetered_calls=1))
    assert (unpriced.tokens.estimate, unpriced.usd) == (10, None)
    assert (unmetered.tokens, unmetered.usd) == (None, None) and unmetered.duration_s


def test_a_baseline_at_the_ceiling_leaves_no_room(tmp_path):
    (target,) = plan(tmp_path, out=stored_run(tmp_path, scenarios=FIVE, repeats=3), lift=0.2).targets
    assert target.smallest_lift is None and "no room" in target.needs.obstacle


def test_extending_a_finished_run_is_held_to_a_stricter_level(tmp_path):
    run = stored_run(tmp_path, lambda trial, _: trial.repeat == 1, scenarios=FIVE, repeats=2)
    write_suite(tmp_path, scenarios=FIVE, repeats=20)
    fresh, store = plan(tmp_path, out=run), RunStore.open(run)
    note_finished(store, store.plan(store.current().suite))
    assert plan(tmp_path, out=run).smallest_lift > fresh.smallest_lift


def test_trials_that_an_early_stop_saved_are_accounted_for(tmp_path, command):
    fields = {"scenarios": FIVE, "decision": {"stop_early": True}}
    run = stored_run(tmp_path, lambda trial, _: trial.profile == "word", repeats=4, **fields)
    assert "4 repeats, less 20 that stopping early saved" in " ".join(
        command.text("plan", tmp_path, "--out", run).split()
    )


def test_triggers_and_a_sweep_are_counted(tmp_path, command):
    fields = {
        "extensions": {"word": {"skill": "skill"}, "note": {"instructions": "note.md"}},
        "composition": {"extension": "word", "neighbours": ["note"], "trials": 60},
        "triggers": {"extension": "word", "should": ["A"], "should_not": ["B"]},
        "files": {"note.md": "A note."},
    }
    found = command.json("plan", write_suite(tmp_path, **fields))
    assert [found["trials"][name] for name in ("planned", "main", "trigger", "composition")] == [62, 0, 2, 60]
    assert found["smallest_lift"] is None and "up to 62 trials" in command.text("plan", tmp_path)


def test_held_out_scenarios_are_counted_on_request_and_that_is_no_look(tmp_path, command):
    run = stored_run(tmp_path, scenarios=[*FIVE, scenario("held", holdout=True)], repeats=2)
    before = read_tree(tmp_path)
    without, held = (command.json("plan", tmp_path, "--out", run, *flags) for flags in ([], ["--holdout"]))
    assert [found["trials"]["remaining"] for found in (without, held)] == [0, 4]
    assert ["--holdout" in " ".join(found["warnings"]) for found in (without, held)] == [True, False]
    assert read_tree(tmp_path) == before


def test_a_suite_that_holds_everything_out_says_so(tmp_path, command):
    write_suite(tmp_path, scenarios=[scenario(holdout=True)], repeats=2)
    with pytest.raises(InputError, match="every scenario is held out"):
        plan(tmp_path)
    assert plan(tmp_path, holdout=True).trials.planned == 4


def test_settings_that_a_sweep_ignores_are_named(tmp_path, command):
    def ignored(lift=None, **fields):
        return [
            each for each in plan(write_sweep(tmp_path, **fields), lift=lift).warnings if "ignores" in each
        ]

    settings = {"repeats": 9, "decision": {"stop_early": True}}
    (warning,) = ignored(0.2, **settings)
    assert "--lift and `repeats` and `decision.stop_early`" in warning and "composition.trials" in warning
    assert "not worked out for a sweep" in command.text("plan", tmp_path)
    assert ignored(profiles={"baseline": [], "word": ["word"]}, **settings) == []


@pytest.mark.slow
def test_a_pilot_measures_the_cost_once_and_its_trials_count(tmp_path, command):
    from tests.support.command_process import as_json, attempts

    target = {"harness": "builtin", "model": "scripted/model.yaml", "price": {"input": 3, "output": 15}}
    write_suite(tmp_path, scenarios=FIVE, targets=[target], name="mine")
    found = as_json("plan", tmp_path, "--pilot")
    assert (found["pilot"], found["trials"]["done"], found["trials"]["remaining"]) == ("complete", 2, 8)
    assert all(0 < item["low"] < item["estimate"] < item["high"] for item in found["cost"].values())
    assert command.json("plan", tmp_path, "--pilot") == found
    assert len(attempts("windtunnel-runs/mine")) == 2
