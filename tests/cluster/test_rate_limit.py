import asyncio
import json
import os
import subprocess
import sys

import pytest

from tests.provider import Fault, MockProvider
from tests.support.command_process import as_json, records
from tests.support.suites import SCRIPT, write_suite
from windtunnel_cluster.workers.shared_limiter import TICKET_S, SharedLimits
from windtunnel_runner.gateway.rate_limit import CALM_AFTER_S, MIN_REFUSALS

HEAD = """
import json, os, sys
from windtunnel_cluster.ray_session import ray_session
with ray_session():
    import ray
    joining = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
    joining["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
    print(json.dumps(joining), file=sys.__stdout__, flush=True)
    sys.stdin.read()
"""
JOB = """
import asyncio, sys
from windtunnel_cluster.ray_session import ray_session
from windtunnel_cluster.workers.shared_limiter import ClusterRateLimiter

DAILY = 1 / (24 * 60)

async def first(limiter):
    await limiter.acquire("capped", DAILY)
    await limiter.throttled("refused", 9999)
    while "refused" not in await limiter._actor.handle.throttled_keys.remote([]):
        await asyncio.sleep(0.05)

async def second(limiter):
    capped = asyncio.create_task(limiter.acquire("capped", DAILY))
    await limiter.acquire("another", DAILY)
    while "refused" not in limiter._throttled_keys:
        await asyncio.sleep(0.05)
    refused = asyncio.create_task(limiter.acquire("refused", None))
    await limiter.acquire("a third", DAILY)
    print(capped.done(), refused.done(), file=sys.__stdout__)

with ray_session():
    asyncio.run(asyncio.wait_for(globals()[sys.argv[1]](ClusterRateLimiter()), 240))
"""


@pytest.fixture(scope="module")
def cluster():
    """The variables that join it."""
    with subprocess.Popen(
        [sys.executable, "-c", HEAD], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as head:
        yield json.loads(head.stdout.readline())


@pytest.mark.slow
def test_two_jobs_on_one_cluster_share_one_limiter_for_each_key(cluster):
    for job in ("first", "second"):
        printed = subprocess.check_output([sys.executable, "-c", JOB, job], env=os.environ | cluster)
    assert printed.split() == [b"False", b"False"]


@pytest.mark.slow
def test_a_provider_that_takes_one_call_at_once_gives_a_complete_run_with_few_refusals(cluster, tmp_path):
    def fault(number):
        if sum(call.usage is None for call in provider.calls) - len(refused) == 1:
            return Fault(stall_s=0.02)
        refused.append(number)
        return Fault(429, retry_after=0.01)

    refused, out = [], tmp_path / "out"
    suite = write_suite(tmp_path, targets=[{"harness": "builtin", "model": "openai/some-model"}], repeats=30)
    with MockProvider(json.dumps(SCRIPT), faults=fault) as provider:
        report = as_json("run", suite, "--out", out, "--concurrency", 16, env=provider.environ | cluster)
    print(f"{len(refused)} of {len(provider.calls)} calls were refused")
    assert (report["trials"]["passed"], report["trials"]["failed"], len(records(out))) == (30, 30, 60)
    assert len(refused) < len(provider.calls) / 3


async def test_a_silent_workers_seat_is_freed_and_a_calm_key_forgotten():
    now = 0
    shared = SharedLimits(lambda: now)
    for _ in range(MIN_REFUSALS):
        await shared.enter("key", "refused")
        await shared.leave("refused", "refused")
    await shared.enter("key", "silent")
    waiting = asyncio.create_task(shared.enter("key", "live"))
    await asyncio.sleep(0)
    now += TICKET_S + 1
    await shared.throttled_keys(["silent", "live"])
    await asyncio.sleep(0)
    assert not waiting.done()
    now += TICKET_S + 1
    assert await shared.throttled_keys(["live"]) == {"key": 0}
    await waiting
    now += CALM_AFTER_S + 1
    assert await shared.throttled_keys(["live"]) == {}
