"""Identify a worker's process, so that another process on the same machine can tell that it is dead."""

import hashlib
import os
import socket
from pathlib import Path

import psutil


def this_process() -> str:
    return f"{_process_table()}/{os.getpid()}/{_start_since_boot_s(psutil.Process()):.0f}"


def is_alive(process: str) -> bool | None:
    """Whether a process that `this_process` named still runs. None if it is on another machine."""
    try:
        table, pid, started = process.split("/")
        if table != _process_table():
            return None
        found = psutil.Process(int(pid))
        return found.status() != psutil.STATUS_ZOMBIE and abs(_start_since_boot_s(found) - int(started)) < 3
    except psutil.NoSuchProcess:
        return False
    except (ValueError, psutil.AccessDenied):
        return None


def _start_since_boot_s(process: psutil.Process) -> float:
    """Counted from boot, so that setting the clock does not change it."""
    return process.create_time() - psutil.boot_time()


def _process_table() -> str:
    """An id that two processes share only if they see the same process ids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii")
        identity = f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        identity = f"{psutil.boot_time():.0f}"
    return hashlib.sha256(f"{socket.gethostname()} {identity}".encode()).hexdigest()[:16]
