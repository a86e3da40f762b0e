"""Runs on the chart that meet what a cluster can do to them."""

import os
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.collector import collector
from tests.support.command_process import records
from tests.support.helm_release import NAME, installed, wait_for
from tests.support.programs import kubectl, run
from tests.support.suites import PASSES, scenario, write_suite
from windtunnel_core.outcomes import HANDLING, Cause

pytestmark = [pytest.mark.cluster, pytest.mark.soak, pytest.mark.timeout(3000)]

BUSYBOX = [{"harness": "builtin", "model": "scripted/model.yaml", "image": "localhost/busybox:1"}]


@pytest.fixture(scope="module")
def release():
    with installed({"ray": {"workers": {"replicas": 2}}}) as release:
        yield release


def recorded(release, name):
    return sum(
        item.key.endswith("/record.json") for item in release.bucket().objects.filter(Prefix=f"{name}/")
    )


def kill_in_ray_pods(release, pattern):
    """These are this test's own pods, so whatever matches is its own process."""
    kill = f"grep -qa '{pattern}' $p/cmdline && kill -9 ${{p#/proc/}} && echo killed"
    script = f"for p in /proc/[0-9]*; do {kill}; done; true"
    names = [pod["metadata"]["name"] for pod in release.pods() if "-ray-" in pod["metadata"]["name"]]
    return "".join(
        kubectl("--namespace", release.namespace, "exec", name, "--", "sh", "-c", script) for name in names
    )


def test_200_trials_outlive_deleted_pods_a_dead_node_an_s3_outage_and_a_killed_driver(release, tmp_path):
    fields = {"targets": BUSYBOX, "scenarios": [scenario(name) for name in "abcde"], "repeats": 20}
    command = ("windtunnel", "run", ".", "--out", "s3://windtunnel/chaos", "--concurrency", "8")
    here, trials = ("--namespace", release.namespace), ("--namespace", release.trial_namespace)

    def reach(count):
        wait_for(lambda: job.done() or recorded(release, "chaos") >= count, f"{count} records", timeout_s=900)
        assert not job.done(), job.result().stdout[-3000:]

    with ThreadPoolExecutor(1) as background:
        job = background.submit(
            release.submit, write_suite(tmp_path / "first", **fields), *command, check=False
        )
        reach(15)
        kubectl(*trials, "delete", "pods", "--all", "--grace-period=0", "--force", "--wait=false")
        reach(45)
        kubectl(*here, "delete", "pod", release.pods("ray-worker")[0]["metadata"]["name"], "--force")
        reach(80)
        kubectl(*here, "scale", "statefulset", f"{NAME}-s3", "--replicas=0")
        wait_for(lambda: not any("-s3-" in pod["metadata"]["name"] for pod in release.pods()), "S3 to stop")
        time.sleep(30)
        kubectl(*here, "scale", "statefulset", f"{NAME}-s3", "--replicas=1")
        release.wait_until_ready()
        reach(140)
        assert "killed" in kill_in_ray_pods(release, "bin/windtunne[l]")
        assert job.result().returncode != 0

    env = (
        os.environ
        | release.store_environment()
        | {"WINDTUNNEL_KUBERNETES_NAMESPACE": release.trial_namespace}
    )
    run(*command, "--sandbox", "kubernetes", cwd=write_suite(tmp_path / "second", **fields), env=env)

    report = release.pull("s3://windtunnel/chaos", tmp_path / "pulled")
    found = records(tmp_path / "pulled")
    print("causes:", Counter(record["cause"] for record in found))
    settled = [record for record in found if HANDLING[Cause(record["cause"])].settles]
    assert len(settled) == len({record["trial"]["id"] for record in settled}) == 200
    assert {record["cause"] for record in settled} == {"finished"}
    assert {"evicted", "worker_lost"} <= {record["cause"] for record in found}
    (comparison,) = report["comparisons"]
    assert (report["trials"]["passed"], comparison["baseline_rate"], comparison["profile_rate"]) == (
        100,
        0,
        1,
    )
    wait_for(lambda: not release.trial_pods(), "the trial pods to go", timeout_s=120)


def test_traces_leave_the_cluster_and_judges_grade_from_s3_after_the_pods_are_gone(release, tmp_path):
    out = "s3://windtunnel/judged"
    write_suite(tmp_path / "suite", targets=BUSYBOX, repeats=2)
    with collector(host=os.environ["TESTCLUSTER_HOST_IP"]) as seen:
        variables = [f"{name}={value}" for name, value in seen.environ.items()]
        release.submit(tmp_path / "suite", "env", *variables, "windtunnel", "run", ".", "--out", out)
    assert len(seen.named("trial")) == 4
    wait_for(lambda: not release.trial_pods(), "the trial pods to go", timeout_s=120)

    judge = {"steps": [{"when": {"sees": "+guess"}, "say": "fail"}, {"say": "pass"}]}
    task = scenario(criteria=[PASSES, {"id": "right", "judge": "The answer is right."}])
    fields = {"scenarios": [task], "judge": {"model": "scripted/judge.yaml"}, "files": {"judge.yaml": judge}}
    write_suite(tmp_path / "suite", targets=BUSYBOX, repeats=2, **fields)
    watch = ["kubectl", "--namespace", release.trial_namespace, "get", "pods", "--watch", "--output=name"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE) as pods:
        release.submit(tmp_path / "suite", "windtunnel", "regrade", out, "--suite", ".")
        pods.kill()
        assert pods.stdout.read() == b""
    criteria = release.pull(out, tmp_path / "pulled")["comparisons"][0]["criteria"]
    assert [(row["baseline"], row["profile"]) for row in criteria if row["criterion"] == "right"] == [
        ({"passed": 0, "graded": 2}, {"passed": 2, "graded": 2})
    ]
