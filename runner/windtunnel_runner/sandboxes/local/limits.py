"""The resource limits of a `local` trial, and the kernel's caps, which hold between the watchdog's checks."""

import contextlib
import functools
import os
import platform
import re
import resource
import tempfile
from dataclasses import dataclass
from pathlib import Path

from windtunnel_core.suite.environment import Resources
from windtunnel_runner.sandboxes.local.folders import lock_folder

# A cap lies a little past its limit, so that a trial that has run into it is seen to have passed the limit.
_SPARE_PROCESSES = 16
_SPARE_MB = 1
_MAX_PROCESS_CAP = 4_000_000  # the kernel takes no higher cap
_GROUP_PREFIX = "windtunnel-trial."


@dataclass(frozen=True)
class LocalLimits:
    """The memory, disk and processes that a `local` trial may use."""

    memory_mb: int = 4096
    disk_mb: int = 10240
    processes: int = 2048

    @classmethod
    def of(cls, resources: Resources) -> "LocalLimits":
        return cls(
            resources.memory_mb or cls.memory_mb,
            resources.disk_mb or cls.disk_mb,
            resources.processes or cls.processes,
        )

    @property
    def process_cap(self) -> int:
        return min(self.processes + _SPARE_PROCESSES, _MAX_PROCESS_CAP)

    @property
    def memory_files_cap_mb(self) -> int:
        return self.memory_mb + _SPARE_MB

    def for_each_process(self) -> dict[int, int]:
        """The rlimits to set on each process."""
        limits = {resource.RLIMIT_FSIZE: min((self.disk_mb + _SPARE_MB) << 20, 1 << 62)}
        if _rlimit_caps_processes():
            limits[resource.RLIMIT_NPROC] = self.process_cap
        return limits

    def as_enforced(self) -> dict[str, str]:
        as_enforced = {name: str(value) for name, value in vars(self).items()}
        if _cgroup_parent() or _rlimit_caps_processes():
            as_enforced["process_cap"] = str(self.process_cap)
        return as_enforced


class ProcessCap:
    """A cgroup that caps one sandbox's processes, if the worker may make cgroups.

    A lock on the cgroup shows that its worker is alive.
    """

    def __init__(self, limits: LocalLimits) -> None:
        # Should the machine run out of memory, the kernel picks a trial's largest process and not the worker.
        self.settings = {b"/proc/self/oom_score_adj": b"1000"}
        """The files that a process writes, in order, to come under the cap."""
        self._group: str | None = None
        if parent := _cgroup_parent():
            self._group, self._lock = _new_group(parent)
            members = "cgroup.procs" if os.path.exists(f"{parent}/cgroup.controllers") else "tasks"
            self.settings[os.fsencode(f"{self._group}/pids.max")] = b"%d" % limits.process_cap
            self.settings[os.fsencode(f"{self._group}/{members}")] = b"0"

    def remove(self) -> None:
        if self._group:
            with contextlib.suppress(OSError):  # a later worker will
                os.rmdir(self._group)
            os.close(self._lock)
            self._group = None


def remove_abandoned_caps() -> None:
    parent = _cgroup_parent()
    for group in Path(parent).glob(f"{_GROUP_PREFIX}*") if parent else ():
        if (lock := lock_folder(str(group))) is not None:
            with contextlib.suppress(OSError):  # one with processes in it cannot be removed
                group.rmdir()
            os.close(lock)


def _new_group(parent: str) -> tuple[str, int]:
    while True:  # a cleaner can take it in the moment before it is locked
        group = tempfile.mkdtemp(prefix=_GROUP_PREFIX, dir=parent)
        if (lock := lock_folder(group)) is not None:
            return group, lock


@functools.cache
def _rlimit_caps_processes() -> bool:
    """Whether RLIMIT_NPROC can cap a trial's processes.

    Root is exempt, and before Linux 5.14 all of the account's processes would count.
    """
    version = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    return version >= (5, 14) and os.getuid() != os.stat("/proc/version").st_uid


@functools.cache
def _cgroup_parent() -> str | None:
    """The worker's own cgroup, if new ones in it can cap processes."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text(encoding="utf-8").splitlines():
            _, controllers, path = line.split(":", 2)
            parent = f"/sys/fs/cgroup/{controllers}/{path}"
            if controllers in ("pids", "") and _can_cap_in(parent):
                return parent
    return None


def _can_cap_in(parent: str) -> bool:
    if not os.access(f"{parent}/cgroup.procs", os.W_OK):
        return False
    try:
        group, lock = _new_group(parent)
    except OSError:
        return False
    try:
        return os.path.exists(f"{group}/pids.max")
    finally:
        os.rmdir(group)
        os.close(lock)
