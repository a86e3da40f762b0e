"""`doctor --live` against providers on loopback that work, and that fail as real ones do."""

import json
import os

import pytest

from tests.provider import KEY, Fault, MockProvider
from tests.support.checking import as_json
from tests.support.suites import write_suite
from windtunnel_authoring.doctor.live import check_default_models, check_live_models
from windtunnel_authoring.doctor.live_calls import TOOL
from windtunnel_core.suite.target import Judge, Target
from windtunnel_core.usage import Usage

WORKING = json.dumps(
    {
        "steps": [
            {"when": {"prompt": "the sum is 4"}, "say": '{"verdict": "pass"}'},
            {"when": {"prompt": "Paris"}, "call": {"name": TOOL["name"], "arguments": {"city": "Paris"}}},
            {"say": "Hello."},
        ]
    }
)
CHATTY = "steps: [{say: It is probably sunny.}]"
HIT = Fault(usage=Usage(input=9000, cache_read=1024, cache_write=0, output=5))
CLAUDE = "anthropic/claude-sonnet-4-6"


def caching(number):
    return HIT if number > 1 else None


def proved(model, script=WORKING, faults=caching, *, harness="builtin", timeout_s=60, **fields):
    """The lines for one target by check, and the provider's calls."""
    with MockProvider(script, faults=faults) as provider:
        target = Target(id="t", harness=harness, model=model, **fields)
        lines = check_live_models([target], None, provider.environ, timeout_s, is_local=True)
    assert all((line.status == "ok") == (line.fix is None) for line in lines)
    return {line.name.removeprefix("t: "): line for line in lines}, provider.calls


def problems(lines):
    return {name: line.status for name, line in lines.items() if line.status != "ok"}


@pytest.mark.parametrize(
    ("harness", "model", "received"),
    [
        ("builtin", "openai/gpt-5.5", "chat"),
        ("builtin", "openai/gpt-6-sol", "responses"),
        ("builtin", CLAUDE, "messages"),
        ("claude-code", CLAUDE, "messages"),
        ("claude-code", "openai/qwen3-coder", "chat"),
        ("codex", "openai/gpt-5.5", "responses"),
        ("codex", CLAUDE, "messages"),
        ("gemini", "gemini/gemini-3.8-flash", "gemini"),
        ("opencode", "openai/qwen3-coder", "chat"),
    ],
)
def test_a_working_model_is_proved_in_its_harnesss_protocol(harness, model, received):
    lines, calls = proved(model, harness=harness)
    assert problems(lines) == {}
    assert lines.keys() - {"context"} == {"tool call", "stream", "cache", "usage"}
    assert {call.protocol for call in calls} == {received}
    assert any(call.request.stream for call in calls) and len(calls) <= 3
    assert "1,024 tokens from the cache" in lines["cache"].detail
    if model == CLAUDE:
        assert all(b"cache_control" in call.raw for call in calls)
        assert len(calls[0].request.messages[0].text.split()) > 1024


def test_a_model_that_calls_no_tool_fails():
    lines, _ = proved("openai/local", CHATTY)
    assert problems(lines) == {"tool call": "failed"}
    assert "probably sunny" in lines["tool call"].detail and "--jinja" in lines["tool call"].fix


@pytest.mark.parametrize(("harness", "status"), [("builtin", "warning"), ("opencode", "failed")])
def test_a_model_that_needs_example_calls_is_enough_only_for_builtin(harness, status):
    call = {"name": TOOL["name"], "arguments": {"city": "Paris"}}
    steps = [{"when": {"sees": "Oslo"}, "call": call, "repeat": True}, {"say": "It is probably sunny."}]
    lines, _ = proved("openai/local", json.dumps({"steps": steps}), harness=harness)
    assert problems(lines) == {"tool call": status}
    assert ("after two examples" in lines["tool call"].detail) == (status == "warning")


@pytest.mark.parametrize(
    ("model", "expected"),
    [(CLAUDE, {"cache": "failed"}), ("openai/gpt-5.5", {"cache": "warning"}), ("openai/local", {})],
)
def test_a_cache_miss_counts_as_far_as_a_hit_is_certain(model, expected):
    lines, calls = proved(model, faults={})
    assert problems(lines) == expected and len(calls) <= 4


def test_a_stream_without_usage_fails():
    lines, _ = proved("openai/local", faults={3: Fault(no_usage=True)})
    assert problems(lines) == {"usage": "failed"} and "include_usage" in lines["usage"].fix


def test_a_stream_that_breaks_fails():
    lines, _ = proved("openai/local", faults=lambda number: Fault(cut=True) if number > 2 else None)
    assert problems(lines) == {"stream": "failed"}


def test_a_context_too_small_for_an_agent_fails():
    full = Fault(400, "request (8123 tokens) exceeds the available context size (4096 tokens)")
    lines, _ = proved("openai/local", faults={3: full}, harness="opencode")
    assert problems(lines) == {"context": "failed"} and "64,000" in lines["context"].fix


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        (Fault(401, f"Incorrect API key provided: {KEY}"), "OPENAI_API_KEY"),
        (Fault(429, "You exceeded your current quota: insufficient_quota"), "add credit"),
        (Fault(529, "Overloaded"), "recovered"),
        (Fault(429, "Rate limit reached", retry_after=300), "requests_per_minute"),
        (Fault(400, "Unsupported value: 'temperature' does not support 0 with this model."), "`temperature`"),
        (Fault(400, '"auto" tool choice requires --enable-auto-tool-choice to be set'), "restart vLLM"),
        (Fault(400, "registry.ollama.ai/library/local:latest does not support tools"), "ollama show"),
        (Fault(404, "model 'local' not found"), "ollama pull local"),
        (Fault(404, "No endpoints found that support tool use."), "OpenRouter"),
    ],
)
def test_a_refusal_is_reported_at_once_with_what_to_change(fault, fix):
    lines, calls = proved("openai/local", faults=lambda _: fault, params={"temperature": 0})
    assert list(lines) == ["tool call"] and lines["tool call"].status == "failed"
    assert fix in lines["tool call"].fix and "Fix:" not in lines["tool call"].detail
    assert KEY not in lines["tool call"].model_dump_json() and len(calls) <= 3


def test_a_silent_provider_is_not_waited_for():
    lines, _ = proved("openai/local", faults={1: Fault(stall_s=600)}, timeout_s=0.2)
    assert problems(lines) == {"tool call": "failed"} and "--timeout" in lines["tool call"].fix


def test_a_wrong_address_is_named():
    with MockProvider(protocols=()) as provider:
        target = Target(harness="builtin", model="openai/local", base_url=provider.url)
        [line] = check_live_models([target], None, {}, 60, is_local=True)
        assert "add /v1" in line.fix
    [line] = check_live_models([target], None, {}, 60, is_local=True)
    assert f"start the server at 127.0.0.1:{provider.port}" in line.fix


def test_a_helper_model_gets_one_call():
    faults = {3: Fault(404, "The model `gone` does not exist")}
    lines, calls = proved(
        CLAUDE, faults=lambda n: faults.get(n, HIT), harness="claude-code", helper_models=["gone"]
    )
    assert problems(lines) == {"t gone: stream": "failed"}
    assert calls[-1].request.model == "gone"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (WORKING, {}),
        (WORKING.replace("pass", "fail"), {"judge: verdict": "warning"}),
        ("""steps: [{say: '{"verdict": "pass"}'}]""", {"judge: tool call": "warning"}),
        (CHATTY, {"judge: tool call": "warning", "judge: verdict": "failed"}),
    ],
    ids=["works", "is-wrong", "only-writes", "never-answers"],
)
def test_a_judge_also_grades_a_right_answer(script, expected):
    with MockProvider(script) as provider:
        lines = check_live_models(
            [], Judge(model="openai/local", samples=25), provider.environ, 60, is_local=True
        )
    assert problems({line.name: line for line in lines}) == expected
    assert len(provider.calls) <= 7


def test_without_a_suite_it_proves_what_init_would_choose():
    [line] = check_default_models({}, 60)
    assert line.status == "failed" and "Subscription logins" in line.fix
    with MockProvider(WORKING, faults=caching) as provider:
        lines = check_default_models({k: v for k, v in provider.environ.items() if "OPENAI" in k}, 60)
    assert {line.status for line in lines} == {"ok"}
    assert {call.request.model for call in provider.calls} == {"gpt-5.5", "gpt-5.4-mini"}


def test_only_the_flag_spends_anything(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "WINDTUNNEL_", "RAY_ADDRESS"))]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    with MockProvider(CHATTY, key=None) as provider:
        target = {"harness": "builtin", "model": "openai/local", "base_url": f"{provider.url}/v1"}
        suite = write_suite(tmp_path / "suite", targets=[target])
        assert as_json("doctor", suite, "--sandbox", "process")["ready"] and not provider.calls
        report = as_json("doctor", suite, "--sandbox", "process", "--live", code=1)
    failed = [(item["area"], item["name"]) for item in report["checks"] if item["status"] == "failed"]
    assert failed == [("model", "builtin: tool call")]
    assert "not tried" not in json.dumps(report)


@pytest.mark.slow
def test_waiting_for_a_turn_is_not_the_providers_silence():
    lines, _ = proved("openai/local", requests_per_minute=20, timeout_s=2.5)
    assert problems(lines) == {}
