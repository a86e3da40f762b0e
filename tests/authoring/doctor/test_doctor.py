import json
import os
import socket
import threading

import pytest

from tests.support.checking import as_json, command
from tests.support.s3_server import BUCKET
from tests.support.suites import write_files, write_suite
from windtunnel_authoring.doctor.cluster import check_cluster
from windtunnel_authoring.doctor.keys import check_default_keys
from windtunnel_authoring.doctor.results import call_with_timeout
from windtunnel_authoring.doctor.sandboxes import check_sandboxes
from windtunnel_authoring.doctor.store import check_store, exercise_store
from windtunnel_core.errors import InputError
from windtunnel_core.store.base import FolderStore

KEY = "dummy-key-that-is-never-shown"
CODEX = {"harness": "codex", "model": "openai/gpt-5.5"}


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """It has a `codex`, a broken `claude`, no other agent, and no key."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "WINDTUNNEL_", "RAY_ADDRESS")):
            monkeypatch.delenv(name)
    scripts = {"codex": "echo codex-cli 1.2.3", "claude": "echo no such module; exit 1"}
    for name, script in scripts.items():
        write_files(tmp_path, {f"bin/{name}": f"#!/bin/sh\n{script}\n"})
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:/usr/bin:/bin")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def examined(*arguments, code=0):
    report = as_json("doctor", *arguments, "--sandbox", "process", code=code)
    assert all((item["status"] == "ok") == (not item["fix"]) for item in report["checks"])
    assert KEY not in json.dumps(report)
    return {(item["area"], item["name"]): item for item in report["checks"]}


def failed(checks):
    return {name for name, item in checks.items() if item["status"] == "failed"}


def test_without_a_suite_what_is_missing_is_only_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    checks = examined()
    assert checks["agent", "codex"]["detail"] == "codex 1.2.3"
    assert "no such module" in checks["agent", "claude-code"]["detail"]
    assert "isolates nothing" in checks["sandbox", "process"]["detail"]
    assert [checks["key", name]["status"] for name in ("openai", "anthropic")] == ["ok", "warning"]
    assert os.listdir(tmp_path) == ["bin"]


def test_with_a_suite_only_what_it_needs_fails(tmp_path, monkeypatch):
    extensions = {"word": {"skill": "skill", "secrets": ["SHOP_TOKEN"]}}
    targets = [CODEX, CODEX | {"id": "pinned", "version": "2.0.0"}]
    suite = write_suite(tmp_path / "suite", targets=targets, extensions=extensions)
    assert failed(examined(suite, code=1)) == {
        ("agent", "pinned"),
        ("key", "openai/gpt-5.5"),
        ("key", "word"),
    }
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    write_suite(suite, targets=[CODEX], extensions=extensions)
    assert [name for area, name in examined(suite) if area == "agent"] == ["codex"]
    assert "5 ok, 1 with a warning, 0 failed." in command("doctor", suite, "--sandbox", "process")


def test_on_a_cluster_a_key_may_be_only_on_the_workers(tmp_path, monkeypatch, closed_port):
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{closed_port}")
    checks = examined(write_suite(tmp_path / "suite", targets=[CODEX]), code=1)
    assert failed(checks) == {("cluster", "ray")}
    assert "workers" in checks["key", "openai/gpt-5.5"]["detail"]


def test_a_damaged_key_or_a_password_in_a_url_is_never_shown():
    lines = list(
        check_default_keys(
            {"OPENAI_API_KEY": f"{KEY}\n{KEY}", "GEMINI_API_BASE": f"http://me:{KEY}@models.invalid"}
        )
    )
    assert [line.status for line in lines] == ["warning", "warning", "ok"]
    assert "line break" in lines[1].detail and KEY not in str(lines)


def test_a_misspelt_sandbox_is_bad_input():
    with pytest.raises(InputError, match="did you mean `docker`"):
        command("doctor", "--sandbox", "dokcer")


def test_an_engine_is_never_asked_to_pull(tmp_path, monkeypatch):
    info = json.dumps({"OSType": "linux", "Architecture": "x86_64", "NCPU": 1})
    script = f"#!/bin/sh\necho $1 >> {tmp_path}/asked\ntest $1 = info && echo '{info}'\n"
    (tmp_path / "bin/codex").write_text(script, encoding="utf-8")
    monkeypatch.setenv("WINDTUNNEL_DOCKER_ENGINE", str(tmp_path / "bin/codex"))
    assert {line.status for line in check_sandboxes("docker", None, 120, is_local=True)} == {"warning"}
    assert (tmp_path / "asked").read_text(encoding="utf-8").split() == ["info", "image"]
    monkeypatch.setenv("WINDTUNNEL_DOCKER_ENGINE", str(tmp_path / "bin/claude"))
    assert check_sandboxes("docker", None, 120, is_local=True)[0].status == "failed"


def test_a_kubeconfig_is_read_only_when_kubernetes_is_asked_for(tmp_path, monkeypatch):
    write_files(tmp_path, {"kubeconfig": "not: [a, kubeconfig"})
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    assert not failed(examined())
    monkeypatch.setenv("WINDTUNNEL_SANDBOX", "kubernetes")
    line = check_sandboxes(None, None, 120, is_local=True)[0]
    assert line.status == "failed" and "KUBECONFIG" in line.fix


def test_a_folder_is_left_as_it_was(tmp_path):
    write_files(tmp_path, {"run/probe": "mine"})
    statuses = [
        check_store(place, 120).status for place in ("run", "run/a/b", "run/probe", "run/probe/a", "gs://a")
    ]
    assert statuses == ["ok", "ok", "failed", "failed", "failed"]
    assert [(path.name, path.read_bytes()) for path in (tmp_path / "run").iterdir()] == [("probe", b"mine")]


@pytest.mark.parametrize(("method", "said"), [("create", "overwrote"), ("swap", "had changed")])
def test_a_store_that_ignores_conditions_is_caught(tmp_path, method, said):
    store = FolderStore(tmp_path / "run")
    setattr(store, method, lambda key, data, *_: store.replace(key, data) or True)
    with pytest.raises(InputError, match=said):
        exercise_store(store)


@pytest.mark.slow
def test_a_bucket_is_left_with_no_object_or_version(bucket):
    import boto3

    client = boto3.session.Session().client("s3")
    assert check_store(bucket, 120).status == "ok"
    assert not client.list_objects_v2(Bucket=BUCKET, Prefix=bucket.rpartition("/")[2] + "/").get("Contents")
    assert "create it" in check_store("s3://no-such-bucket/a", 120).fix
    client.create_bucket(Bucket="versioned")
    client.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    assert check_store("s3://versioned/a", 120).status == "ok"
    assert not {"Versions", "DeleteMarkers"} & client.list_object_versions(Bucket="versioned").keys()


def test_a_call_that_never_returns_is_given_up():
    never = threading.Event()
    with pytest.raises(InputError, match="no answer"):
        call_with_timeout(never.wait, 0.01)
    never.set()


@pytest.mark.slow
def test_an_address_that_a_driver_cannot_join_fails_as_a_run_would(monkeypatch, closed_port):
    monkeypatch.setenv("RAY_ADDRESS", f"http://127.0.0.1:{closed_port}")
    line = check_cluster(300)
    assert line.status == "failed" and "ray job submit" in line.fix
