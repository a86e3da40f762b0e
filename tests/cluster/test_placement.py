import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.suites import write_files
from windtunnel_cluster.scheduling import placement
from windtunnel_cluster.scheduling.placement import MAX_PER_NODE, RayNode, default_concurrency

GIB = 1 << 30
HARNESSES = st.sets(st.sampled_from(["builtin", "claude-code", "gemini", "opencode", "command"]), min_size=1)


def at_once(cpus, memory_gib, harnesses):
    node = RayNode("", cpus, memory_gib * GIB)
    return default_concurrency([node], harnesses)


def test_the_default_follows_the_cpus_the_memory_and_the_harness():
    names = ("builtin", "claude-code", "gemini", "opencode")
    assert [at_once(2, 64, [name]) for name in names] == [16, 8, 4, 4]
    assert [at_once(32, 4, [name]) for name in names] == [12, 6, 3, 2]


@given(st.integers(0, 128), st.integers(0, 512), HARNESSES, HARNESSES)
def test_a_larger_machine_never_gets_fewer_trials_nor_another_harness_more(cpus, memory_gib, some, more):
    room = at_once(cpus, memory_gib, some)
    assert 1 <= at_once(cpus, memory_gib, some | more) <= room <= MAX_PER_NODE
    assert room <= min(at_once(cpus + 1, memory_gib, some), at_once(cpus, memory_gib + 1, some))


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000", "a/memory.max": "4096"}, 3),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "4096"}, 64),
        (
            "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "4096",
            },
            1,
        ),
    ],
)
def test_a_cgroups_limits_hold_wherever_they_are_set(tmp_path, monkeypatch, membership, files, cpus):
    monkeypatch.setattr(placement.os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert placement.this_machine("", tmp_path).memory_bytes > 4096
    write_files(tmp_path, {"proc/self/cgroup": membership})
    write_files(tmp_path / "sys/fs/cgroup", files)
    assert placement.this_machine("", tmp_path) == RayNode("", cpus, 4096)
