"""Run the workload against S3 at two sizes, then resume and report on the larger, and plan a huge one.

infra/offline python -m benchmarks.scale [--small 1000 --large 10000]
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measure
from benchmarks.throughput import provider, write_suite
from tests.support.s3_server import s3_server
from windtunnel_core.store.index import INDEX_KEY
from windtunnel_core.store.run import RunStore

WINDTUNNEL = [sys.executable, "-m", "windtunnel"]
PLANNED = 100_000
UNINDEXED = "Report with no index, as after a kill"


def working_s(location: str) -> float:
    """From the first attempt's start to the last one's end, since start-up would flatter the larger run."""
    history = RunStore.open(location).history()
    records = [item.record for trial in history.trial_ids for item in history.attempts(trial) if item.record]
    return (max(r.finished_at for r in records) - min(r.started_at for r in records)).total_seconds()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=1000)
    parser.add_argument("--large", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, s3_server(Path(scratch)) as s3, provider(0) as env:
        os.environ.update(s3.environ)
        env |= s3.environ
        print("| Trials | ms per trial | Without start and end | CPU ms | Driver's | Its peak MiB |")
        print("|---|---|---|---|---|---|")
        for trials in (options.small, options.large):
            suite, out = str(write_suite(Path(scratch, "suite"), trials)), s3.prefix()
            run = [*WINDTUNNEL, "run", suite, "--out", out, "--sandbox", "local", "--concurrency", "16"]
            done = measure([*run, "--json"], env)
            if done.output["trials"]["passed"] != trials:
                raise SystemExit(f"Not every trial passed: {done.output['trials']}")
            spans = (done.wall_s, working_s(out), done.cpu_s, done.own_cpu_s)
            times = (f"{1000 * seconds / trials:.1f}" for seconds in spans)
            print(f"| {trials:,} | {' | '.join(times)} | {done.own_peak_mib:.0f} |", flush=True)
        report = [*WINDTUNNEL, "report", out]
        for name, command in {"Resume": run, "Report": report, UNINDEXED: report}.items():
            if name == UNINDEXED:
                RunStore.open(out).store.replace(INDEX_KEY, b"")
            again = measure([*command, "--json"], env)
            if again.output["trials"] != done.output["trials"]:
                raise SystemExit(f"{name} counted other trials: {again.output['trials']}")
            print(f"{name}: {again.wall_s:.1f} s", flush=True)
        write_suite(Path(suite), PLANNED)
        print(f"Plan for {PLANNED:,}: {measure([*WINDTUNNEL, 'plan', suite, '--json'], env).wall_s:.1f} s")


if __name__ == "__main__":
    main()
