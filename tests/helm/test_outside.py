"""A driver outside the cluster, with only a kubeconfig."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

import pytest

from tests.provider import MockProvider
from tests.support.attempts import run_trials
from tests.support.command_process import as_json, records, windtunnel
from tests.support.helm_release import namespace
from tests.support.programs import kubectl_get, run
from tests.support.suites import SCRIPT, scenario, write_suite
from tests.support.waiting import free_ports, wait_until
from windtunnel_core.results import results_of
from windtunnel_core.store.run import RunStore

pytestmark = [pytest.mark.cluster, pytest.mark.soak, pytest.mark.timeout(1200)]

BUSYBOX = {"harness": "builtin", "model": "scripted/model.yaml", "image": "localhost/busybox:1"}


@pytest.fixture
def env():
    with namespace() as name:
        yield {"WINDTUNNEL_KUBERNETES_NAMESPACE": name, "WINDTUNNEL_KUBERNETES_IMAGE_PULL_POLICY": "Never"}
        wait_until(lambda: not kubectl_get(name, "pods")["items"], "the trial pods to go")


@contextmanager
def ray_head(env):
    """Yields the variables that `ray job submit` needs."""
    (gcs, dashboard), folder = free_ports(2), tempfile.mkdtemp(prefix="ray", dir="/tmp")
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
    command = [
        "ray",
        "start",
        "--head",
        "--block",
        "--num-cpus=1",
        f"--port={gcs}",
        f"--dashboard-port={dashboard}",
    ]
    command += [f"--node-ip-address={os.environ['TESTCLUSTER_HOST_IP']}", f"--temp-dir={folder}"]
    client = os.environ | token | {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}"}
    with subprocess.Popen(command, env=os.environ | env | token) as head:
        try:
            wait_until(
                lambda: run("ray", "job", "list", env=client, check=False).returncode == 0, "Ray's head"
            )
            yield client
        finally:
            head.terminate()
    shutil.rmtree(folder, ignore_errors=True)


async def test_a_ray_head_outside_gives_a_shell_only_suite_the_outcomes_of_a_local_run(env, tmp_path):
    hidden = scenario(
        "hidden",
        hidden="checks",
        setup=["echo a > made"],
        criteria=[{"id": "c", "run": "sh $WINDTUNNEL_HIDDEN/c"}],
    )
    missing = scenario("missing", workspace="project", criteria=[{"id": "c", "run": "no-such-program"}])
    files = {
        "checks/c": "test -f made && grep plugh answer.txt",
        "project/a": "a",
        "runner.py": "raise SystemExit(9)",
    }
    suite = write_suite(
        tmp_path / "suite", targets=[BUSYBOX], scenarios=[scenario(), hidden, missing], files=files
    )
    command = ["windtunnel", "run", ".", "--sandbox", "kubernetes", "--out", tmp_path / "out"]
    with ray_head(env) as client:
        run("ray", "job", "submit", "--working-dir", ".", "--", *command, cwd=suite, env=client)
    store = RunStore.open(str(tmp_path / "out"))
    in_pods = results_of(store.plan(store.current().suite), store.history())
    here = (await run_trials(suite)).results()
    assert [(item.trial, item.outcome) for item in in_pods] == [(item.trial, item.outcome) for item in here]
    assert {item.outcome for item in in_pods} == {"passed", "failed", "ungraded"}
    assert {item.record.environment.sandbox for item in in_pods} == {"kubernetes"}


def test_claude_code_and_codex_run_in_pods_from_an_embedded_ray_on_loopback(env, tmp_path):
    image = {"image": "localhost/windtunnel-trial:dev"}
    targets = [
        {"harness": "claude-code", "model": "anthropic/claude-sonnet-4-6", **image},
        {"harness": "codex", "model": "openai/gpt-5.5", **image},
    ]
    script = {
        "steps": [
            *SCRIPT["steps"],
            {"shell": "cat /proc/[0-9]*/environ; grep -rs sk-mock ~ /tmp /windtunnel"},
        ]
    }
    suite = write_suite(tmp_path, targets=targets)
    env |= {"WINDTUNNEL_KUBERNETES_HARNESS_IMAGE": "localhost/windtunnel-harnesses:dev"}
    with MockProvider(json.dumps(script)) as provider:
        report = as_json(
            "run", suite, "--sandbox", "kubernetes", "--out", tmp_path / "out", env=env | provider.environ
        )
    assert [(item["baseline_rate"], item["profile_rate"]) for item in report["comparisons"]] == [(0, 1)] * 2
    assert all(record["environment"]["node"] for record in records(tmp_path / "out"))
    assert any(b"PATH=" in call.raw for call in provider.calls)
    assert not any(provider.key.encode() in call.raw for call in provider.calls)


def test_a_wrong_image_or_namespace_is_named_before_any_trial(env, tmp_path):
    command = (
        "run",
        write_suite(tmp_path, targets=[BUSYBOX | {"image": "localhost/absent:1"}]),
        "--sandbox",
        "kubernetes",
    )
    assert "localhost/absent:1" in windtunnel(*command, cwd=tmp_path, env=env, code=2).stderr
    elsewhere = {"WINDTUNNEL_KUBERNETES_NAMESPACE": "no-such-place"}
    assert "no-such-place" in windtunnel(*command, cwd=tmp_path, env=elsewhere, code=2).stderr
    assert not list(tmp_path.glob("windtunnel-runs/*/trials"))
