import json
import socket

import pytest

from tests.support.collector import attributes, collector
from tests.support.command_process import as_json, finish, records, start
from tests.support.suites import PASSES, SCRIPT, scenario, write_suite
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def test_each_attempt_is_one_trace_whose_tokens_are_the_reports_and_whose_content_is_withheld(tmp_path):
    task = scenario(criteria=[PASSES, {"id": "tone", "judge": "It is polite."}])
    files = {"judge.yaml": {"steps": [{"say": "pass"}]}}
    suite = write_suite(
        tmp_path, scenarios=[task], repeats=2, judge={"model": "scripted/judge.yaml"}, files=files
    )
    with collector() as seen:
        report = as_json("run", suite, "--out", tmp_path / "out", env=seen.environ)
    for record in records(tmp_path / "out"):
        spans = [span for span in seen.spans if span.trace_id.hex() == record["trace_id"]]
        kinds, activity = [span.name.split()[0] for span in spans], record["activity"]
        counts = [kinds.count(kind) for kind in ("trial", "invoke_agent", "chat", "execute_tool", "grade")]
        assert counts == [1, 1, activity["turns"], activity["tool_calls"], 2]
        assert {span.parent_span_id for span in spans} <= {b"", *(span.span_id for span in spans)}
        tags = {
            tuple(attributes(span)[f"windtunnel.{key}"] for key in ("run", "scenario", "profile", "target"))
            for span in spans
        }
        assert tags == {(str(tmp_path / "out"), "one", record["trial"]["profile"], "builtin")}
    tokens = sum(
        attributes(span).get(f"gen_ai.usage.{side}_tokens", 0)
        for span in seen.spans
        for side in ("input", "output")
    )
    assert tokens == sum(arm["tokens"]["mean"] * arm["tokens"]["trials"] for arm in report["arms"])
    assert "plugh" not in str(seen.spans)
    metrics = {metric.name: metric for metric in seen.metrics}
    assert sum(point.as_int for point in metrics["windtunnel.tokens"].sum.data_points) == tokens
    assert sum(point.as_int for point in metrics["windtunnel.trials"].sum.data_points) == 4
    assert "windtunnel.queue.depth" in metrics


def test_spans_leave_over_grpc_while_the_trial_runs_with_content_on_request(tmp_path):
    go = tmp_path / "go"
    script = {"steps": [*SCRIPT["steps"], {"shell": f"until [ -e {go} ]; do sleep 0.1; done"}]}
    with collector("grpc") as seen:
        env = seen.environ | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
        driver = start(
            "run", write_suite(tmp_path, script=script), "--sandbox", "process", cwd=tmp_path, env=env
        )
        wait_until(lambda: seen.named("execute_tool skill"), "a span of a running trial")
        assert not seen.named("trial")
        go.touch()
        finish(driver)
    assert "always plugh" in attributes(seen.named("execute_tool skill")[0])["gen_ai.tool.call.result"]
    assert json.loads(attributes(seen.named("chat")[0])["gen_ai.input.messages"])[1]["role"] == "user"


def test_a_collector_that_never_answers_fails_no_trial(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_TIMEOUT": "9999"}
        trials = as_json("run", write_suite(tmp_path, repeats=3), cwd=tmp_path, env=env)["trials"]
    assert (trials["passed"], trials["failed"]) == (3, 3)
