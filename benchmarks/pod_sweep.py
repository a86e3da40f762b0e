"""Run the composition example in real pods, through `ray job submit` on the chart, and account for all of it.

infra/local-kubernetes run python -m benchmarks.pod_sweep --trials 1001
"""

import argparse
import os
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.measure import busy_s
from tests.support.collector import collector
from tests.support.command_process import records
from tests.support.helm_release import Release, installed, wait_for
from tests.support.programs import kubectl
from tests.support.sweeps import on_busybox

OUT = "s3://windtunnel/sweep"


def meters(release: Release) -> Counter[str]:
    """Running totals of what trials cost the cluster."""
    totals = Counter({"CPU ms, everything": 1000 * busy_s()})
    for component in ("ray-head", "ray-worker"):
        for pod in release.pods(component):
            inside = ("--namespace", release.namespace, "exec", pod["metadata"]["name"], "--")
            used_ns = kubectl(*inside, "cat", "/sys/fs/cgroup/cpuacct/cpuacct.usage")
            totals[f"CPU ms, {component}"] += int(used_ns) / 1e6
    metrics = kubectl("get", "--raw", "/metrics")
    for labels, count in re.findall(r"(?m)^apiserver_request_total\{(.*)\} (\S+)", metrics):
        kind = "execs" if 'subresource="exec"' in labels else "other"
        totals[f"API requests, {kind}"] += float(count)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1001, help="the sweep may leave a few unused")
    parser.add_argument("--at-once", type=int, default=12)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        installed() as release,
        collector(host=os.environ["TESTCLUSTER_HOST_IP"]) as seen,
    ):
        folder = on_busybox(Path(scratch, "suite"), options.trials)
        command = ["env", *(f"{name}={value}" for name, value in seen.environ.items())]
        command += ["windtunnel", "run", ".", "--out", OUT, "--concurrency", str(options.at_once)]
        before, started = meters(release), time.monotonic()
        release.submit(folder, *command)
        minutes = (time.monotonic() - started) / 60
        wait_for(lambda: not release.trial_pods(), "the last trial pod to go", timeout_s=60)
        costs = meters(release) - before
        report = release.pull(OUT, Path(scratch, "run"))
        attempts = records(Path(scratch, "run"))

    roots = {span.span_id.hex() for span in seen.named("trial")}
    calls = Counter(span.trace_id.hex() for span in seen.named("chat"))
    turns: Counter[str] = Counter()
    for record in attempts:
        turns[record["trace_id"]] += (record["activity"] or {}).get("turns", 0)
    traced = sum(record["span_id"] in roots for record in attempts)
    print(f"{report['trials']} in {minutes:.1f} minutes, with no pod left.")
    print(f"Attempts by cause: {dict(Counter(record['cause'] for record in attempts))}")
    print(f"Nodes: {dict(Counter(record['environment']['node'] for record in attempts))}")
    print(f"Traces: {traced} of {len(attempts)}. Model calls: {calls.total()} of {turns.total()}.")
    print(f"Per trial: { {name: round(total / len(attempts), 1) for name, total in costs.items()} }")
    print(f"Simulated finding: {report['composition'][0]['summary']}")
    if not report["complete"] or traced < len(attempts) or calls != turns:
        raise SystemExit("A trial or a span is missing.")


if __name__ == "__main__":
    main()
