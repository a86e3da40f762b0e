"""The worker's client of `launcher_program`, which starts its commands."""

import asyncio
import itertools
import marshal
import os
import resource
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from windtunnel_runner.sandboxes.local import launcher_program
from windtunnel_runner.sandboxes.local.launcher_program import (
    DONE,
    EXITED,
    FAILED,
    REPLY,
    REQUEST,
    STARTED,
    UNRUNNABLE,
)

_WANTED_DESCRIPTORS = 65_536
_CANNOT_RUN = 126
_ENDED = "the launcher has ended"


@dataclass(frozen=True)
class SpawnRequest:
    """A command as the kernel takes it. Being bytes, it does not depend on the worker's locale."""

    argv: list[bytes]
    env: dict[bytes, bytes]
    cwd: bytes = b"/"


class LauncherJob:
    """The progress of one request. Its futures hold no exceptions, since nobody may be left to await them."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.answered: asyncio.Future[None] = loop.create_future()
        self.exit_code: asyncio.Future[int | None] = loop.create_future()
        """None if it never started, or if the launcher was lost."""
        self.pid: int | None = None
        self.listener: socket.socket | None = None
        self.error: OSError | None = None

    async def started(self) -> None:
        await asyncio.shield(self.answered)
        if self.error:
            raise self.error

    def fail(self, error: OSError) -> None:
        if not self.answered.done():
            self.error = error
            self.answered.set_result(None)
        self.exit_code.set_result(None)


class Launcher:
    """Runs the launcher program: starts it when it is first needed, and again if it was lost."""

    def __init__(self) -> None:
        self._connection: LauncherConnection | None = None
        self._program: subprocess.Popen[bytes] | None = None

    def run(self, request: SpawnRequest, descriptors: Sequence[int]) -> LauncherJob:
        return self._connected().run(request, descriptors)

    def branch(self) -> tuple["LauncherConnection", LauncherJob]:
        """Fork a copy of the program that may enter a sandbox. It exits when its connection is closed."""
        launcher = self._connected()
        ours, theirs = socket.socketpair()
        with theirs:
            return LauncherConnection(ours), launcher.request(("branch",), [theirs.fileno()])

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection and self._program:
            connection.close()
            await asyncio.to_thread(self._program.wait)

    def _connected(self) -> "LauncherConnection":
        if self._connection and self._connection.loop is not asyncio.get_running_loop():
            self._connection.close()
        if self._connection is None or self._connection.closed:
            _allow_many_descriptors()
            ours, theirs = socket.socketpair()
            with theirs:
                self._program = subprocess.Popen(
                    [sys.executable, "-I", "-S", launcher_program.__file__],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                    cwd="/",
                    start_new_session=True,  # Ctrl-C is for the driver to handle
                )
            self._connection = LauncherConnection(ours)
        return self._connection


class LauncherConnection:
    """A socket to the launcher program or to a copy of it, which does jobs in the order requested."""

    def __init__(self, ours: socket.socket) -> None:
        self.loop = asyncio.get_running_loop()
        self.closed = False
        self._socket = ours
        self._socket.setblocking(False)
        self._numbers = itertools.count(1)
        self._unsent: deque[tuple[memoryview, list[int]]] = deque()
        self._unanswered: dict[int, LauncherJob] = {}
        self._running: dict[int, LauncherJob] = {}
        self.loop.add_reader(self._socket, self._receive)

    @property
    def has_requests(self) -> bool:
        return bool(self._unanswered) and not self.closed

    def run(self, request: SpawnRequest, descriptors: Sequence[int]) -> LauncherJob:
        """Start a command in a new session, with copies of `descriptors` as its 0, 1, 2 and so on."""
        return self.request(("run", request.argv, request.env, request.cwd), descriptors)

    def request(self, job: tuple[object, ...], descriptors: Sequence[int] = ()) -> LauncherJob:
        if self.closed:
            raise ConnectionError(_ENDED)
        number, payload = next(self._numbers), marshal.dumps(job)  # type: ignore[arg-type]
        message = memoryview(REQUEST.pack(number, len(payload)) + payload)
        self._unsent.append((message, [os.dup(fd) for fd in descriptors]))
        child = self._unanswered[number] = LauncherJob()
        if len(self._unsent) == 1:  # otherwise it is waiting for room
            self._send()
        return child

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if not self.loop.is_closed():
            self.loop.remove_reader(self._socket)
            if self._unsent:
                self.loop.remove_writer(self._socket)
            for child in (*self._unanswered.values(), *self._running.values()):
                child.fail(ConnectionError(_ENDED))
        self._socket.close()
        for _, descriptors in self._unsent:
            for fd in descriptors:
                os.close(fd)

    def _send(self) -> None:
        while self._unsent:
            message, descriptors = self._unsent[0]
            try:
                if descriptors:
                    sent = socket.send_fds(self._socket, [message], descriptors)
                else:
                    sent = self._socket.send(message)
            except BlockingIOError:
                self.loop.add_writer(self._socket, self._send_more)
                return
            except OSError:
                self.close()
                return
            for fd in descriptors:
                os.close(fd)
            self._unsent.popleft()
            if sent < len(message):
                self._unsent.appendleft((message[sent:], []))

    def _send_more(self) -> None:
        self.loop.remove_writer(self._socket)
        self._send()

    def _receive(self) -> None:
        while not self.closed:
            try:
                reply, descriptors, _, _ = socket.recv_fds(self._socket, REPLY.size, 1)
            except BlockingIOError:
                return
            except OSError:
                reply = b""
            if len(reply) == REPLY.size:
                self._handle(descriptors, *REPLY.unpack(reply))
            else:
                self.close()

    def _handle(self, descriptors: list[int], event: int, number: int, pid: int, code: int) -> None:
        if event == EXITED and pid in self._running:
            self._running.pop(pid).exit_code.set_result(code)
        child = self._unanswered.pop(number, None)
        if child is None:
            return
        if event == STARTED:
            child.pid, self._running[pid] = pid, child
            child.answered.set_result(None)
        elif event == UNRUNNABLE:
            child.answered.set_result(None)
            child.exit_code.set_result(_CANNOT_RUN)
        elif event == DONE:
            for fd in descriptors:
                child.listener = socket.socket(fileno=fd)
                child.listener.set_inheritable(False)
            child.answered.set_result(None)
        elif event == FAILED:
            child.fail(OSError(code, os.strerror(code)))
        else:
            child.fail(OSError("the launcher gave no usable answer"))


def _allow_many_descriptors() -> None:
    """Each sandbox needs about twelve, and the usual limit is 1,024 on Linux and 256 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if sys.platform == "darwin" else _WANTED_DESCRIPTORS
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
