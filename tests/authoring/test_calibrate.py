import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.provider import Fault, MockProvider
from tests.support.checking import as_json, command, prepared
from tests.support.suites import scenario, write_files, write_suite
from windtunnel_analysis.from_run.trial_set import design_of
from windtunnel_authoring.calibrate.command import accuracy, consistency
from windtunnel_core.errors import InputError
from windtunnel_core.inputs.calibration import CalibrationCase
from windtunnel_core.plan import Plan
from windtunnel_runner.scripted.script import parse_script

FAIR = {"steps": [{"when": {"sees": "Sorry"}, "say": "pass"}, {"say": "fail"}]}
SAMPLES = {
    "good": [{"id": "a", "answer": "Sorry."}, {"id": "b", "answer": "Sorry, it is late."}],
    "flawed": [{"id": "c", "answer": "It is late."}, {"id": "d", "answer": "No."}],
}


def suite(folder, script=FAIR, *, words="It apologises.", samples=SAMPLES, **fields):
    scenarios = [scenario(criteria=[{"id": "tone", "judge": words}], samples=samples)]
    fields = {"judge": {"model": "scripted/judge.yaml"}} | fields
    return write_suite(folder, scenarios=scenarios, files={"judge.yaml": script}, **fields)


def hosted(provider):
    return {
        "model": "openai/judge",
        "base_url": f"{provider.url}/v1",
        "key_env": "JUDGE_KEY",
        "price": {"input": 1, "output": 1},
    }


@pytest.fixture(autouse=True)
def judge_key(monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "dummy")


def mark(folder):
    """As a report gets it, from the stored plan."""
    plan = Plan.model_validate_json(prepared(folder).model_dump_json(by_alias=True))
    return design_of(plan, {}).facts("one").criterion("tone").calibration


def test_a_fair_judge_is_calibrated_until_it_or_the_criterion_changes(tmp_path):
    assert mark(suite(tmp_path)) == "never"
    shown = command("calibrate", tmp_path, "--repeats", 3)
    assert "tone in one: calibrated (simulated)" in shown and "100% (51% to 100%)" in shown
    assert mark(tmp_path) == "calibrated"
    assert mark(suite(tmp_path, words="It is polite.")) == "stale"
    assert mark(suite(tmp_path, {"steps": [{"say": "pass"}]})) == "stale"
    assert mark(suite(tmp_path)) == "calibrated"


@pytest.mark.parametrize(
    ("reply", "reason"), [("pass", "it always passes"), ("Hm.", "it gave no verdict in 8 of 8 grades")]
)
def test_a_judge_that_always_passes_or_talks_nonsense_fails(tmp_path, reply, reason):
    report = as_json(
        "calibrate", suite(tmp_path, {"steps": [{"say": reply, "repeat": True}]}), "--repeats", 2, code=1
    )
    (result,) = report["criteria"]
    assert result["reasons"][0] == reason and result["on_fails"]["estimate"] == 0
    assert mark(tmp_path) == "failed"


def test_a_judge_that_flips_fails(tmp_path):
    def flip_each_round(number):
        provider.script = parse_script(f"steps: [say: {'pass' if (number - 1) // 4 % 2 else 'fail'}]", "flip")

    with MockProvider(key=None, faults=flip_each_round) as provider:
        suite(tmp_path, judge=hosted(provider))
        (result,) = as_json("calibrate", tmp_path, "--repeats", 4, "--concurrency", 1, code=1)["criteria"]
    assert result["reasons"][0] == "it flips between pass and fail on 4 of 4 cases"
    assert result["consistency"]["estimate"] == pytest.approx(1 / 3, abs=0.001)


def test_a_provider_that_refuses_is_not_the_judges_failure(tmp_path):
    with MockProvider(key=None, faults=lambda number: Fault(status=401)) as provider:
        report = as_json("calibrate", suite(tmp_path, judge=hosted(provider)), "--concurrency", 1, code=3)
    assert report["criteria"][0]["accuracy"] is None and "not heard" in report["stopped"]
    assert len(provider.calls) == 3 and mark(tmp_path) == "never"


def test_a_judge_that_fills_its_context_gave_no_verdict(tmp_path):
    full = Fault(status=400, message="This model's maximum context length is 8192 tokens.")
    script = "steps: [call: {name: list_files}]"
    with MockProvider(script, key=None, faults=lambda number: None if number % 2 else full) as provider:
        suite(tmp_path, judge=hosted(provider))
        report = as_json("calibrate", tmp_path, "--repeats", 2, "--concurrency", 1, code=1)
    assert report["criteria"][0]["reasons"][0] == "it gave no verdict in 8 of 8 grades"


def test_the_budget_stops_it_and_an_earlier_result_stays(tmp_path):
    budget = as_json("calibrate", suite(tmp_path), "--repeats", 2)["spend"]["tokens"] * 7 // 16
    report = as_json("calibrate", suite(tmp_path, budget={"tokens": budget}), code=3)
    assert 0 < report["spend"]["tokens"] <= budget and "budget" in report["stopped"]
    assert report["criteria"][0]["status"] == "unproven" and mark(tmp_path) == "calibrated"


def test_good_samples_alone_prove_nothing(tmp_path):
    suite(tmp_path, {"steps": [{"say": "pass"}]}, samples={"good": SAMPLES["good"]})
    assert "needs 2 known fails and has 0" in command("calibrate", tmp_path, code=3)
    assert mark(tmp_path) == "never"


@pytest.mark.parametrize("saved", ["<<<<<<< HEAD", {"format": 99, "criteria": []}])
def test_a_file_that_cannot_be_read_is_named(tmp_path, saved):
    write_files(suite(tmp_path), {"windtunnel.calibration.json": saved})
    with pytest.raises(InputError, match=r"windtunnel\.calibration\.json"):
        prepared(tmp_path)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.booleans(), min_size=1, max_size=20), st.integers(3, 30))
def test_repeating_the_same_verdicts_narrows_no_interval(verdicts, repeats):
    def cases(count):
        return [
            CalibrationCase(scenario="s", name="n", source="sample", expected=True, verdicts=[v] * count)
            for v in verdicts
        ]

    for figure in (accuracy, consistency):
        assert figure(cases(repeats)).model_dump() == pytest.approx(figure(cases(2)).model_dump(), abs=2e-4)
