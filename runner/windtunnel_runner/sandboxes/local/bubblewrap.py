"""How bubblewrap is asked to isolate, and whether it can do so on this machine."""

import shutil
import subprocess
import sys

AGENT_ID = 1000
"""The user and group that commands run as. Some agent CLIs refuse to run as root."""

ISOLATION_OPTIONS = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
    *("--uid", str(AGENT_ID), "--gid", str(AGENT_ID), "--hostname", "sandbox"),
    *("--new-session", "--die-with-parent", "--as-pid-1"),
    # Only process 1 gets this capability, which does nothing in a user namespace. Commands, having
    # fewer than it, cannot trace it or open its descriptors.
    *("--cap-drop", "ALL", "--cap-add", "CAP_WAKE_ALARM"),
)

BUBBLEWRAP_TRIES = 5
"""Binding a folder fails if a mount below it goes away meanwhile, as when any container on the host ends."""

_KERNEL_FOLDERS = ("--proc", "/proc", "--dev", "/dev")


def bubblewrap_problem() -> str | None:
    """Why bubblewrap cannot be used here, or None if it can."""
    if sys.platform != "linux":
        return "bubblewrap runs only on Linux"
    program = shutil.which("bwrap")
    if program is None:
        return "bubblewrap (bwrap) is not installed"
    command = [program, *ISOLATION_OPTIONS, "--ro-bind", "/", "/", *_KERNEL_FOLDERS, "/bin/sh", "-c", ":"]
    for _ in range(BUBBLEWRAP_TRIES):
        try:
            tried = subprocess.run(command, env={}, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"bubblewrap is installed but does not run ({error})"
        if tried.returncode == 0:
            return None
    said = tried.stderr.decode(errors="replace").strip() or f"exit code {tried.returncode}"
    return f"bubblewrap is installed but cannot make a sandbox here ({said})"
