"""The small program that starts and reaps all of one worker's commands.

A copy of it can enter a bubblewrap's namespaces, which a process with threads cannot. The copy stays outside
the process namespace, so nothing in a sandbox can signal it or forge an exit code. Forking is its main cost,
so the program stays small, and it must import nothing once it has entered.
"""

import ctypes
import errno
import fcntl
import gc
import marshal
import os
import resource
import select
import signal
import socket
import struct
import sys

REQUEST = struct.Struct("qq")
"""A request's number and the length of its marshalled job. Descriptors travel with these bytes."""

REPLY = struct.Struct("qqqq")
"""What happened, the request's number (0 if unknown), a process id, and an exit code or errno."""

STARTED, UNRUNNABLE, DONE, FAILED, EXITED = range(5)

_MAX_DESCRIPTORS = 16
_DESCRIPTORS_SPACE = socket.CMSG_LEN(4 * _MAX_DESCRIPTORS)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_NS_GET_USERNS = 0xB701
_MS_REMOUNT, _MS_BIND = 32, 4096
_DEVICES = (b"null", b"zero", b"full", b"random", b"urandom", b"tty")
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_MACHINE_EXHAUSTED = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE, errno.EMFILE)

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _set_option(option: int, value: int = 1) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _mount(kind: bytes | None, path: bytes, flags: int, options: bytes | None) -> None:
    _checked(_libc.mount(kind, path, kind, ctypes.c_ulong(flags), options))


def _join(namespaces: list[int]) -> None:
    """Join namespaces, and before them the user namespace that owns the first."""
    owner = fcntl.ioctl(namespaces[0], _NS_GET_USERNS)
    try:
        for fd in (owner, *namespaces):
            _checked(_libc.setns(fd, 0))
    finally:
        os.close(owner)


class JobServer:
    """Does the jobs that come over one socket. Each is a method that takes the request's descriptors."""

    def __init__(self, worker: socket.socket) -> None:
        self._worker = worker
        self._children: dict[int, int] = {}
        self._number = 0
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)

    def serve(self) -> None:
        events = select.poll()
        events.register(self._woken, select.POLLIN)
        events.register(self._worker, select.POLLIN)
        try:
            while True:
                for fd, _ in events.poll():
                    if fd == self._woken:
                        self._reap()
                    else:
                        self._take_request()
        except ConnectionError:
            for pid in self._children:
                _libc.killpg(pid, signal.SIGKILL)

    def run(self, descriptors: list[int], argv: list[bytes], env: dict[bytes, bytes], cwd: bytes) -> None:
        moves = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(descriptors)]
        try:
            os.chdir(cwd)
            pid = os.posix_spawn(
                argv[0], argv, env, file_actions=moves, setsid=True, setsigdef=_IGNORED_BY_PYTHON
            )
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in _MACHINE_EXHAUSTED:
                raise
            reason = f"cannot start the command: {error}"[:400]  # short enough never to block
            os.write(descriptors[2], reason.encode(errors="replace") + b"\n")
            self._reply(UNRUNNABLE)
        else:
            self._announce(pid)

    def branch(self, descriptors: list[int]) -> None:
        """Fork a copy that serves another socket."""
        if pid := os.fork():
            self._announce(pid)
            return
        try:
            _set_option(_PR_SET_PDEATHSIG, signal.SIGKILL)
            copy = JobServer(socket.socket(fileno=descriptors[0]))
            for fd in (self._worker.detach(), self._woken, self._wake):
                os.close(fd)
            copy.serve()
        finally:
            os._exit(0)

    def join(self, descriptors: list[int]) -> None:
        _join(descriptors)
        self._reply(DONE)

    def restrict(self, descriptors: list[int], settings: dict[bytes, bytes]) -> None:
        """Write to the kernel's files that limit this process and its later children."""
        for path, value in settings.items():
            descriptors.append(os.open(path, os.O_WRONLY))
            os.write(descriptors[-1], value)
        self._reply(DONE)

    def protect_devices(self, descriptors: list[int], folder: bytes) -> None:
        """They are the host's own nodes, whose mode root's sandbox could otherwise change."""
        if os.geteuid() == os.stat(os.devnull).st_uid:
            _join(descriptors)
            for device in (folder + b"/" + name for name in _DEVICES):
                kept = os.statvfs(device).f_flag & (os.ST_NOSUID | os.ST_NOEXEC)
                _mount(None, device, _MS_REMOUNT | _MS_BIND | os.ST_RDONLY | kept, None)
        self._reply(DONE)

    def enter(self, descriptors: list[int], names: list[str], memory_mb: int, limits: dict[int, int]) -> None:
        """Finish the new sandbox whose /proc folder is open, and start every later command in it."""
        descriptors += [os.open(f"ns/{name}", os.O_RDONLY, dir_fd=descriptors[0]) for name in names]
        _join(descriptors[1:])
        _mount(b"devpts", b"/dev/pts", os.ST_NOSUID | os.ST_NOEXEC, b"newinstance,ptmxmode=0666,mode=620")
        _mount(b"tmpfs", b"/dev/shm", os.ST_NOSUID | os.ST_NODEV, b"size=%dm" % memory_mb)
        # A command is not root in there, so executing it drops every capability, and this keeps it so.
        _set_option(_PR_SET_NO_NEW_PRIVS)
        _set_option(_PR_SET_PDEATHSIG, signal.SIGKILL)  # a change of user may have cleared it
        for kind, most in limits.items():
            _, hard = resource.getrlimit(kind)
            resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard),) * 2)
        self._reply(DONE)

    def listen(self, descriptors: list[int]) -> None:
        """Hand back a socket that listens on this process's loopback."""
        listener = socket.socket()
        listener.bind((b"127.0.0.1", 0))  # as text, the address would import a codec
        listener.listen()
        descriptors.append(listener.detach())
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptors[-1]))
        self._worker.sendmsg([REPLY.pack(DONE, self._number, 0, 0)], [rights])

    def _announce(self, pid: int) -> None:
        self._children[pid] = self._number
        self._reply(STARTED, pid)

    def _reply(self, event: int, pid: int = 0, code: int = 0) -> None:
        self._worker.sendall(REPLY.pack(event, self._number, pid, code))

    def _receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            piece = self._worker.recv(size - len(data), socket.MSG_WAITALL)
            if not piece:
                raise ConnectionError
            data += piece
        return data

    def _take_request(self) -> None:
        start, rights, _, _ = self._worker.recvmsg(REQUEST.size, _DESCRIPTORS_SPACE)
        self._number, size = REQUEST.unpack(start + self._receive(REQUEST.size - len(start)))
        job, *arguments = marshal.loads(self._receive(size))
        descriptors = []
        for fd in memoryview(rights[0][2]).cast("i") if rights else ():
            # Moved out of the way of the low numbers that a command will get them under.
            descriptors.append(fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _MAX_DESCRIPTORS))
            os.close(fd)
        try:
            getattr(self, job)(descriptors, *arguments)
        except OSError as error:
            self._reply(FAILED, code=error.errno or 0)
        for fd in descriptors:
            os.close(fd)

    def _reap(self) -> None:
        os.read(self._woken, 256)
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if pid == 0:
                return
            code = os.waitstatus_to_exitcode(status)
            self._number = self._children.get(pid, 0)
            self._reply(EXITED, pid, code if code >= 0 else 128 - code)
            self._children.pop(pid, None)  # only now: if the worker has gone, its group is still to be killed


def _main() -> None:
    if sys.platform == "linux":
        _set_option(_PR_SET_CHILD_SUBREAPER)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would land in the workspace
    # Commands must not inherit what the worker ignores or blocks, as under nohup.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    gc.freeze()  # a collection would make each copy duplicate every page
    JobServer(socket.socket(fileno=0)).serve()


if __name__ == "__main__":
    _main()
