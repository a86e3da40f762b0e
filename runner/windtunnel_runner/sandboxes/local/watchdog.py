"""End a `local` sandbox that has passed a resource limit."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_runner.sandboxes.local.limits import LocalLimits
from windtunnel_runner.sandboxes.local.namespaces import TrialNamespaces

_INTERVAL_S = 0.25
_DISK_INTERVAL_S = 5
_REST_PER_WALK = 100
"""After a walk of the folders that took T, the next walk can wait this many times T."""
_INODE_BYTES = 256
_VMSTAT = Path("/proc/vmstat")
_NUMBERS = re.compile(rb"^(Threads|RssAnon|RssShmem|Pss_Anon|Pss_Shmem):\s+(\d+)", re.MULTILINE)

_THREADS = ThreadPoolExecutor(16, "watchdog")
"""A pool of its own, because an unreachable store can keep the event loop's threads busy for minutes."""


class Watchdog:
    """Polls a sandbox's memory, disk and processes while anything runs in it, and kills it past a limit."""

    def __init__(
        self, limits: LocalLimits, root: str, namespaces: Callable[[], TrialNamespaces | None]
    ) -> None:
        self._limits, self._namespaces = limits, namespaces
        self._disk = _DiskUsage(root, limits.disk_mb << 20)
        self._passed: str | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._round: asyncio.Task[None] | None = None
        self._checking = asyncio.Lock()
        self._oom_kills_at_start = _oom_kills()

    def start_polling(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_INTERVAL_S, self._on_time)

    def stop_polling(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def raise_if_passed(self) -> None:
        if self._passed:
            raise AttemptError(Cause.RESOURCE_LIMIT, self._passed)

    def raise_if_machine_ran_out(self) -> None:
        """For a command killed within its limits: raise if the kernel may have needed its memory."""
        if _oom_kills() > self._oom_kills_at_start:
            raise AttemptError(Cause.EVICTED, "the machine ran out of memory: lower --concurrency")

    async def check(self, *, measure_disk: bool = False) -> None:
        async with self._checking:
            namespaces = self._namespaces()
            if self._passed or namespaces is None:
                return
            with contextlib.suppress(OSError):  # as when the worker is out of descriptors for a moment
                self._passed = await self._limit_passed(namespaces, measure_disk)
            if self._passed:
                namespaces.kill()

    def _on_time(self) -> None:
        self._timer = None
        self._round = asyncio.create_task(self._poll())

    async def _poll(self) -> None:
        await self.check()
        namespaces = self._namespaces()
        if namespaces and namespaces.is_busy():
            self.start_polling()

    async def _limit_passed(self, namespaces: TrialNamespaces, measure_disk: bool) -> str | None:
        limits, threads, loop = self._limits, 0, asyncio.get_running_loop()
        memory_bytes = _bytes_held(namespaces.open_folder("/dev/shm"))
        if namespaces.processes() > 1 and (listing := namespaces.open_folder("/proc")) is not None:
            counting = loop.run_in_executor(_THREADS, _count_processes, listing, memory_bytes, limits)
            threads, memory_bytes = await asyncio.shield(counting)  # which closes the listing
        if threads > limits.processes:
            return f"it ran more than {limits.processes:,} processes and threads (`resources.processes`)"
        if memory_bytes > limits.memory_mb << 20:
            return f"it used more than {limits.memory_mb:,} MiB of memory (`resources.memory_mb`)"
        is_due = self._disk.may_be_full() or measure_disk
        if is_due and await loop.run_in_executor(_THREADS, self._disk.is_full):
            return f"it stored more than {limits.disk_mb:,} MiB (`resources.disk_mb`)"
        return None


class _DiskUsage:
    """A sandbox's use of the disk.

    Walking the folders is slow, so a walk waits until the file system has lost enough room or a timer runs
    out.
    """

    def __init__(self, root: str, limit_bytes: int) -> None:
        self._root, self._limit_bytes = root, limit_bytes
        self._at_most_bytes = 0
        self._free_bytes = self._free()
        self._due = time.monotonic() + _DISK_INTERVAL_S

    def may_be_full(self) -> bool:
        before, self._free_bytes = self._free_bytes, self._free()
        self._at_most_bytes += max(0, before - self._free_bytes)
        return self._at_most_bytes > self._limit_bytes or time.monotonic() > self._due

    def is_full(self) -> bool:
        began, used = time.thread_time(), 0
        folders, linked = [self._root], set()
        while folders and used <= self._limit_bytes:
            with contextlib.suppress(OSError), os.scandir(folders.pop()) as children:
                for child in children:
                    with contextlib.suppress(OSError):
                        status = child.stat(follow_symlinks=False)
                        if status.st_ino not in linked:
                            used += status.st_blocks * 512 + _INODE_BYTES
                        if child.is_dir(follow_symlinks=False):
                            folders.append(child.path)
                        elif status.st_nlink > 1:
                            linked.add(status.st_ino)
        self._at_most_bytes = used
        self._due = time.monotonic() + max(_DISK_INTERVAL_S, (time.thread_time() - began) * _REST_PER_WALK)
        return used > self._limit_bytes

    def _free(self) -> int:
        facts = os.statvfs(self._root)
        return facts.f_bfree * facts.f_frsize


def _oom_kills() -> int:
    """How many processes the kernel has killed for memory on the whole machine. Some containers hide it."""
    with contextlib.suppress(OSError):
        if found := re.search(rb"^oom_kill (\d+)", _VMSTAT.read_bytes(), re.MULTILINE):
            return int(found[1])
    return 0


def _bytes_held(folder: int | None) -> int:
    """The bytes in use on an in-memory file system. Closes `folder`."""
    if folder is None:
        return 0
    try:
        facts = os.statvfs(folder)
    finally:
        os.close(folder)
    return (facts.f_blocks - facts.f_bfree) * facts.f_frsize


def _count_processes(listing: int, files_bytes: int, limits: LocalLimits) -> tuple[int, int]:
    """The threads and the memory of a sandbox's processes. Closes `listing`.

    The memory includes the files in /dev/shm, once, though the processes may have mapped them.
    """

    def memory(tables: list[dict[bytes, int]], private: bytes, shared: bytes) -> int:
        private_kb, shared_kb = (sum(table.get(key, 0) for table in tables) for key in (private, shared))
        return (private_kb << 10) + max(shared_kb << 10, files_bytes)

    try:
        pids = [name for name in os.listdir(listing) if name.isdigit() and name != "1"]
        statuses = [_read_proc_numbers(listing, f"{pid}/status") for pid in pids]
        memory_bytes = memory(statuses, b"RssAnon", b"RssShmem")
        if memory_bytes > limits.memory_mb << 20:
            # That counted the pages that forked processes share once for each. This is exact, but slow.
            shares = [_read_proc_numbers(listing, f"{pid}/smaps_rollup") for pid in pids]
            memory_bytes = memory(shares, b"Pss_Anon", b"Pss_Shmem")
        return sum(status.get(b"Threads", 0) for status in statuses), memory_bytes
    finally:
        os.close(listing)


def _read_proc_numbers(listing: int, path: str) -> dict[bytes, int]:
    try:
        fd = os.open(path, os.O_RDONLY, dir_fd=listing)
        try:
            return {name: int(value) for name, value in _NUMBERS.findall(os.read(fd, 16384))}
        finally:
            os.close(fd)
    except OSError:
        return {}
