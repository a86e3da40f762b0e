"""Check that a driver could join the Ray cluster that RAY_ADDRESS names.

The check joins in a subprocess that runs this module, because Ray's waits cannot be interrupted.
"""

import json
import os
import re
import socket
import subprocess
import sys
from importlib.metadata import version

from windtunnel_authoring.doctor.results import DoctorCheck, from_error, not_ok, ok, timeout_error
from windtunnel_cluster.ray_session import is_embedded, ray_session
from windtunnel_core.errors import InputError

_CLUSTER_FIX = (
    "start the cluster, set RAY_ADDRESS to its head's HOST:PORT, or unset it to run on this machine"
)
_REFUSED_EXIT_CODE = 2


def check_cluster(timeout_s: float) -> DoctorCheck:
    if is_embedded():
        return ok("cluster", "ray", f"none is named, so a run starts Ray {version('ray')} on loopback")
    address = os.environ.get("RAY_ADDRESS", "")
    try:
        # Ray would go on trying a closed port for minutes.
        if parts := re.fullmatch(r"\[?([^/\s]+?)\]?:(\d{1,5})", address):
            socket.create_connection((parts[1], int(parts[2])), timeout_s).close()
    except (OSError, UnicodeError, OverflowError) as error:
        return not_ok("cluster", "ray", f"nothing answers at RAY_ADDRESS={address}: {error}", _CLUSTER_FIX)
    command = [sys.executable, "-P", "-m", __name__]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        return from_error("cluster", "ray", timeout_error(timeout_s), _CLUSTER_FIX)
    if done.returncode == 0:
        return ok("cluster", "ray", f"joined {address}; its workers' keys and sandboxes were not checked")
    if done.returncode == _REFUSED_EXIT_CODE and done.stdout:
        what, fix = json.loads(done.stdout.splitlines()[-1])
        return not_ok("cluster", "ray", what, fix)
    said = done.stderr.decode(errors="replace").strip()[-400:]
    return not_ok("cluster", "ray", f"cannot join RAY_ADDRESS={address}: {said}", _CLUSTER_FIX)


def _join() -> None:
    try:
        with ray_session():
            return
    except InputError as error:
        print(json.dumps([error.problems[0].what, error.problems[0].fix]))
        sys.exit(_REFUSED_EXIT_CODE)


if __name__ == "__main__":
    _join()
