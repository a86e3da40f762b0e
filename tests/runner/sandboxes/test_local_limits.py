"""Every misbehaving command here stops by itself, a little past the limit that it tests."""

import asyncio
import os
import shutil
import tempfile

import pytest

from tests.support.attempts import run_trials
from tests.support.host_contract import put_on_path
from tests.support.sandbox_contract import Sandboxes, output, run
from tests.support.suites import scenario, write_suite
from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause, Outcome
from windtunnel_core.suite.environment import Resources
from windtunnel_runner.sandboxes import open_kind
from windtunnel_runner.sandboxes.local import watchdog
from windtunnel_runner.sandboxes.local.bubblewrap import bubblewrap_problem

pytestmark = [
    pytest.mark.skipif(bubblewrap_problem() is not None, reason="needs a working bubblewrap"),
    pytest.mark.skipif(not shutil.which("perl", path="/usr/bin"), reason="needs perl"),
]

FORK_100 = (
    "perl -e '$|=1; for (1..100) { my $p = fork; last unless defined $p; if (!$p) { sleep 100; exit } "
    'print "." }\' > forked'
)


def hold(megabytes, then="sleep 100"):
    return f"perl -e 'my $n = shift; $kept = q(x); $kept x= $n << 20; {then}' {megabytes}"


@pytest.fixture
async def kind():
    kind = open_kind("local")
    yield kind
    await kind.close()


async def test_an_attempt_that_passes_a_limit_is_the_agents_failure(tmp_path):
    script = {"steps": [{"shell": "head -c 4000000 /dev/zero > big"}]}
    folder = write_suite(tmp_path, script=script, scenarios=[scenario(resources={"disk_mb": 1})])
    result = (await run_trials(folder, profile="baseline")).result()
    assert (result.outcome, result.record.cause) == (Outcome.FAILED, Cause.RESOURCE_LIMIT)


async def test_a_setup_that_passes_a_limit_is_not_the_agents_failure(tmp_path):
    greedy = scenario(resources={"disk_mb": 1}, setup=["head -c 4000000 /dev/zero > big"])
    result = (await run_trials(write_suite(tmp_path, scenarios=[greedy]), profile="baseline")).result()
    assert result.record.cause is Cause.SETUP_FAILED
    assert "resources.disk_mb" in result.record.detail


class TestLimits(Sandboxes):
    async def test_the_limits_are_reported_and_cpus_are_not(self, create, info):
        assert (
            info.resources.items() >= {"memory_mb": "4096", "disk_mb": "10240", "processes": "2048"}.items()
        )
        limited = await create(resources=Resources(memory_mb=64, disk_mb=8, processes=20, cpus=1)).start()
        reported = {name: value for name, value in limited.resources.items() if name != "process_cap"}
        assert reported == {"memory_mb": "64", "disk_mb": "8", "processes": "20"}

    @pytest.mark.parametrize(
        ("limit", "command"),
        [
            ({"processes": 20}, f"{FORK_100}; sleep 100"),
            ({"memory_mb": 40}, hold(80)),
            ({"memory_mb": 40}, f"{hold(25)} & {hold(25)} & wait"),
            ({"memory_mb": 10}, "head -c 20000000 /dev/zero > /dev/shm/big"),
            ({"disk_mb": 4}, "head -c 12000000 /dev/zero > big"),
            ({"disk_mb": 4}, "for f in a ~/b /tmp/c; do head -c 2000000 /dev/zero > $f; done; sleep 100"),
        ],
    )
    async def test_passing_a_limit_fails_that_trial_and_no_other(self, create, sandbox, limit, command):
        neighbour = await sandbox.exec("read code; exit $code", interactive=True)
        greedy = create(resources=Resources(**limit))
        info = await greedy.start()
        for text in (f"echo kept > file; {command}", "true"):
            with pytest.raises(AttemptError, match=f"resources.{next(iter(limit))}") as raised:
                await run(greedy, text)
            assert raised.value.cause is Cause.RESOURCE_LIMIT
        await greedy.stop(keep_files=True)
        assert (await greedy.download(info.workspace))["file"].data == b"kept\n"
        await neighbour.write(b"7\n")
        assert await neighbour.wait() == 7

    async def test_tmp_counts_when_a_toolchain_has_moved_the_temp_folder(self, create, monkeypatch):
        with tempfile.TemporaryDirectory(dir="/tmp") as programs:
            put_on_path(monkeypatch, programs)
            sandbox = create(resources=Resources(disk_mb=4))
            assert (await sandbox.start()).temp != "/tmp"
            with pytest.raises(AttemptError, match="disk_mb"):
                await run(sandbox, "for f in a b c; do head -c 2000000 /dev/zero > /tmp/$f; done; sleep 30")

    async def test_a_process_in_the_background_is_watched_too(self, create):
        sandbox = create(resources=Resources(memory_mb=40))
        await sandbox.start()
        with pytest.raises(AttemptError, match="memory"):
            await run(sandbox, f"(sleep 0.6; {hold(80)}) &")
            async with asyncio.timeout(100):
                while sandbox._namespaces.processes():
                    await asyncio.sleep(0.05)
            await run(sandbox, "true")

    async def test_the_kernel_stops_forks_at_the_cap(self, create):
        sandbox = create(resources=Resources(processes=20))
        info = await sandbox.start()
        if "process_cap" not in info.resources:
            pytest.skip("root needs a writable cgroup for this")
        with pytest.raises(AttemptError):
            await run(sandbox, FORK_100)
        forked = (await sandbox.download(info.workspace))["forked"].data
        assert 15 < len(forked) < int(info.resources["process_cap"])

    async def test_the_kernel_stops_one_file_just_past_the_limit(self, create):
        sandbox = create(resources=Resources(disk_mb=2))
        info = await sandbox.start()
        with pytest.raises(AttemptError):
            await run(sandbox, "head -c 12000000 /dev/zero > big")
        assert len((await sandbox.download(info.workspace))["big"].data) <= 3 << 20

    async def test_shared_pages_and_hard_links_count_once(self, create):
        sandbox = create(resources=Resources(memory_mb=60, disk_mb=3, processes=20))
        await sandbox.start()
        await output(sandbox, hold(30, then="fork; fork; sleep 1; wait"))
        await output(sandbox, "head -c 2000000 /dev/zero > a; ln a b; ln a c")
        assert (await run(sandbox, "kill -XFSZ $$")).exit_code == 153  # which has the folders measured

    async def test_the_machine_would_lose_a_trial_before_its_worker(self, sandbox):
        assert await output(sandbox, "cat /proc/self/oom_score_adj") == "1000\n"

    async def test_a_kill_for_the_machines_memory_is_not_the_agents(self, create, monkeypatch, tmp_path):
        counters = tmp_path / "vmstat"
        counters.write_text("pgfault 9\noom_kill 4\n", encoding="utf-8")
        monkeypatch.setattr(watchdog, "_VMSTAT", counters)
        sandbox = create()
        await sandbox.start()
        assert (await run(sandbox, "kill -KILL $$")).exit_code == 137
        counters.write_text("pgfault 9\noom_kill 5\n", encoding="utf-8")
        assert (await run(sandbox, "exit 1")).exit_code == 1
        with pytest.raises(AttemptError, match="machine ran out") as caught:
            await run(sandbox, "kill -KILL $$")
        assert caught.value.cause == Cause.EVICTED

    async def test_no_cgroup_is_left(self, sandbox):
        lines = (await output(sandbox, "cat /proc/self/cgroup")).splitlines()
        groups = ["/sys/fs/cgroup/{1}{2}".format(*line.split(":")) for line in lines if "windtunnel" in line]
        if not groups:
            pytest.skip("needs a writable cgroup")
        assert os.path.isdir(groups[0])
        await sandbox.stop()
        assert not os.path.exists(groups[0])
