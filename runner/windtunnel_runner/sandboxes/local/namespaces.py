"""The Linux namespaces of a `local` trial, which bubblewrap makes and a copy of the launcher enters."""

import asyncio
import contextlib
import functools
import json
import os
import shutil
import signal
import socket
from collections.abc import Mapping, Sequence

from windtunnel_runner.sandboxes.local.bubblewrap import BUBBLEWRAP_TRIES, ISOLATION_OPTIONS
from windtunnel_runner.sandboxes.local.command import HAS_BASH, SHELL
from windtunnel_runner.sandboxes.local.folders import HostFolders
from windtunnel_runner.sandboxes.local.host_view import HostView
from windtunnel_runner.sandboxes.local.launcher import Launcher, LauncherJob, SpawnRequest
from windtunnel_runner.sandboxes.local.limits import LocalLimits, ProcessCap

# Process 1 only keeps the namespaces open, until the worker's end of its input closes. With no
# handlers it is deaf to signals from inside, and with SIGCHLD ignored the kernel reaps its orphans.
_FIRST_PROCESS = b"trap '' CHLD; echo ready; exec cat"
_READY = b"ready\n"
# Without SHELL and HOME, bash would look the user up.
_VARIABLES = {b"PATH": b"/usr/bin:/bin", b"SHELL": SHELL, b"HOME": b"/"}

SHARED_ROOT = "/sys"
"""Where the shared mounts are built. Every Linux has this folder, and bubblewrap needs nothing from it."""


class RunningBubblewrap:
    """One running bubblewrap, and the copy of the launcher that started it."""

    def __init__(self, launcher: Launcher) -> None:
        self.launcher, self._copy = launcher.branch()
        self.first_process: int | None = None
        """The open /proc folder of process 1. Unlike a process id, it is never reused."""
        self._child: LauncherJob | None = None
        self._lifeline: socket.socket | None = None

    async def start(self, options: Sequence[str], files: Mapping[str, str], last: Sequence[str] = ()) -> int:
        """Start bubblewrap, and return `first_process`.

        `files` maps paths to the text to create there, after `options` and before `last`.
        """
        self._lifeline, theirs = socket.socketpair()
        self._lifeline.setblocking(False)
        with theirs, contextlib.ExitStack() as pipes:
            descriptors = [theirs.fileno()] * 4
            words = [_program(os.environ.get("PATH")), "--info-fd", "3", *options]
            for path, text in files.items():
                words += ["--file", str(len(descriptors)), path]
                descriptors.append(_pipe_holding(text, pipes))
            # With a socket for input, bash would take itself for a remote shell and read start-up files.
            shell = [SHELL, b"--norc"] if HAS_BASH else [SHELL]
            argv = [*map(os.fsencode, (*words, *last)), *shell, b"-c", _FIRST_PROCESS]
            self._child = self.launcher.run(SpawnRequest(argv, _VARIABLES), descriptors)
        await self._child.started()
        output = b""
        while not output.endswith(_READY):
            piece = await asyncio.get_running_loop().sock_recv(self._lifeline, 4096)
            if not piece:
                raise OSError(output.rpartition(b"}\n")[2].decode(errors="replace").strip() or "bwrap ended")
            output += piece
        facts = json.loads(output[output.index(b"{") : output.index(b"}") + 1])
        self.first_process = os.open(f"/proc/{facts['child-pid']}", os.O_RDONLY | os.O_DIRECTORY)
        return self.first_process

    def open_namespace(self, name: str) -> int:
        assert self.first_process is not None
        return os.open(f"ns/{name}", os.O_RDONLY, dir_fd=self.first_process)

    def kill(self) -> None:
        """Kill process 1. The kernel ends every other process before process 1, and so bubblewrap, exits."""
        if self.first_process is not None:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self.first_process, signal.SIGKILL)
            os.close(self.first_process)
            self.first_process = None

    async def end(self) -> None:
        self.kill()
        if self._lifeline:
            # Only half closed: a bubblewrap that is starting would die of the write and strand its child.
            with contextlib.suppress(OSError):
                self._lifeline.shutdown(socket.SHUT_WR)
        await asyncio.shield(self._release())

    async def _release(self) -> None:
        if self._child:
            await self._child.exit_code
        if self._lifeline:
            self._lifeline.close()
        self.launcher.close()
        await self._copy.exit_code


@functools.lru_cache(maxsize=1)
def _program(path: str | None) -> str:
    program = shutil.which("bwrap", path=path)
    if program is None:
        raise FileNotFoundError("bubblewrap (bwrap) is not installed")
    return os.path.abspath(program)


def _pipe_holding(text: str, cleanup: contextlib.ExitStack) -> int:
    reading, writing = os.pipe()
    cleanup.callback(os.close, reading)
    with open(writing, "wb", buffering=0) as pipe:
        pipe.write(text.encode())
    return reading


class SharedMounts:
    """The mounts that all trials with one `HostView` share. Copying them costs far less than making them.

    They are a mount namespace like the host's, but for the view at `SHARED_ROOT`, which becomes each trial's
    root.
    """

    def __init__(self, launcher: Launcher, view: HostView) -> None:
        self.launcher, self.view = launcher, view
        self._namespace: int | None = None
        self._building = asyncio.Lock()

    async def namespace(self) -> int:
        async with self._building:
            for _ in range(BUBBLEWRAP_TRIES - 1):
                if self._namespace is None:
                    with contextlib.suppress(OSError):
                        await self._build()
            if self._namespace is None:
                await self._build()
        assert self._namespace is not None
        return self._namespace

    def close(self) -> None:
        if self._namespace is not None:
            os.close(self._namespace)
            self._namespace = None

    async def _build(self) -> None:
        options = ["--unshare-user", "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", SHARED_ROOT]
        files = {SHARED_ROOT + path: text for path, text in self.view.generated_files.items()}
        bubblewrap = RunningBubblewrap(self.launcher)
        try:
            await bubblewrap.start(
                options + self.view.shared_mounts(SHARED_ROOT), files, ["--remount-ro", SHARED_ROOT]
            )
            self._namespace = bubblewrap.open_namespace("mnt")
            job = ("protect_devices", os.fsencode(f"{SHARED_ROOT}/dev"))
            await bubblewrap.launcher.request(job, [self._namespace]).started()
        except BaseException:
            self.close()
            raise
        finally:
            await bubblewrap.end()


class TrialNamespaces(RunningBubblewrap):
    """A trial's bubblewrap, in which its copy of the launcher starts commands."""

    _cap: ProcessCap | None = None

    async def open(
        self, mounts: SharedMounts, folders: HostFolders, limits: LocalLimits, network: int | None
    ) -> None:
        """Make the namespaces and enter them. `network` is an open namespace to join instead of a new one."""
        isolation, names = list(ISOLATION_OPTIONS), ["mnt", "pid", "ipc", "uts", "net"]
        shared = await mounts.namespace()
        self._cap = ProcessCap(limits)
        steps = [
            self.launcher.request(("restrict", self._cap.settings)),
            self.launcher.request(("join",), [shared]),
        ]
        if network is not None:
            isolation.remove("--unshare-net")
            names.remove("net")
            steps.append(self.launcher.request(("join",), [network]))
        for step in reversed(steps):  # the last answer comes after the others
            await step.started()
        first = await self.start(
            [*isolation, "--dev-bind", SHARED_ROOT, "/", *mounts.view.own_mounts(folders)], {}
        )
        job = ("enter", names, limits.memory_files_cap_mb, limits.for_each_process())
        await self.launcher.request(job, [first]).started()

    async def listen(self) -> socket.socket:
        """A socket that listens on the trial's loopback, at any free port."""
        child = self.launcher.request(("listen",))
        await child.started()
        if child.listener is None:
            raise OSError("the worker has too many open files")
        return child.listener

    def open_folder(self, path: str) -> int | None:
        """Open a folder that commands cannot replace, as they see it. None once the trial is ending."""
        if self.first_process is not None:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                return os.open(f"root{path}", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self.first_process)
        return None

    def processes(self) -> int:
        """The number of processes inside, counting process 1. Zero once the trial is ending."""
        listing = self.open_folder("/proc")
        if listing is None:
            return 0
        try:
            return sum(map(str.isdigit, os.listdir(listing)))
        finally:
            os.close(listing)

    def is_busy(self) -> bool:
        return self.launcher.has_requests or self.processes() > 1

    async def _release(self) -> None:
        await super()._release()
        if self._cap:
            self._cap.remove()
