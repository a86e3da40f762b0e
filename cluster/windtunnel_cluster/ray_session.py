"""Join the Ray cluster at hand, or start one on loopback that contacts no other host."""

import logging
import os
import secrets
import shutil
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path

from filelock import FileLock

from windtunnel_core.errors import AttemptError, InputError
from windtunnel_core.outcomes import Cause

_PREFIX = "wt-ray-"
_LOCK = "driver.lock"
_LOCKED = "driver.locked"
"""Made once the lock is held, so that a new folder is never taken for an abandoned one."""


_OBJECT_STORE_BYTES = 80 << 20
"""Ray's smallest. Artifacts go to the run's store, never through Ray."""

_TOKEN = secrets.token_hex(32)
"""One for the process, because Ray remembers the first that it reads."""

# Ray reads some of these when it is imported.
_PRIVATE_CLUSTER_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it finds its address by a socket toward public DNS
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    # On a busy machine the defaults are not enough.
    "RAY_agent_register_timeout_ms": "180000",
    "RAY_worker_register_timeout_seconds": "180",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_memory_monitor_refresh_ms": "0",  # it would kill our workers for the memory of other programs
}


def is_embedded() -> bool:
    """Whether a run would start a private Ray.

    It would not under `ray job submit`, with RAY_ADDRESS, or in a program that has connected to Ray itself.
    """
    ray = sys.modules.get("ray")
    return os.environ.get("RAY_ADDRESS", "local") in ("", "local") and not (ray and ray.is_initialized())


@contextmanager
def ray_session() -> Iterator[bool]:
    """Connect to Ray. Yields whether the cluster is a private one, started here."""
    embedded = is_embedded()
    # Ray prints a worker's death on stdout, where `--json` promises one document and nothing else.
    with redirect_stdout(sys.stderr), _private_cluster() if embedded else _existing_cluster():
        yield embedded


@contextmanager
def _existing_cluster() -> Iterator[None]:
    import ray

    if ray.is_initialized():
        yield
        return
    address = os.environ["RAY_ADDRESS"]
    fix = "set it to the head's HOST:PORT, use `ray job submit`, or unset it to run on this machine"
    if address.startswith(("http://", "https://", "ray://")):
        raise InputError(f"RAY_ADDRESS is {address}, which a driver cannot join", fix)
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join the Ray cluster at RAY_ADDRESS={address}: {error}", fix) from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private_cluster() -> Iterator[None]:
    with ExitStack() as stack:
        folder = stack.enter_context(ray_folder())
        stack.enter_context(_environment(_PRIVATE_CLUSTER_SETTINGS | {"RAY_AUTH_TOKEN": _TOKEN}))
        import ray

        stack.callback(ray.shutdown)
        # Without this file in its home, Ray asks the clouds' metadata services which of them it is on.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
        with _environment({"HOME": folder, "PYTHONUSERBASE": site.getuserbase()}), _without_idle_services():
            _start_ray(folder)
        yield


def _start_ray(folder: str, tries: int = 3) -> None:
    """Ray gives its node a fixed 30 seconds to come up, which a busy machine can miss."""
    import ray

    try:
        ray.init(
            address="local",
            num_cpus=0,  # each one would start an idle process
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
    except Exception as error:  # Ray raises plain exceptions here
        ray.shutdown()
        if tries > 1:
            return _start_ray(folder, tries - 1)
        detail = f"Ray did not start, which usually means an overloaded machine: {str(error)[:500]}"
        raise AttemptError(Cause.WORKER_LOST, detail) from error


@contextmanager
def _without_idle_services() -> Iterator[None]:
    """Keep Ray from starting its autoscaler, log monitor, usage reporter and dashboard modules.

    They are unused here and take most of a start's CPU, and `ray.init` has no switch for them. A test lists
    the processes that do start.
    """
    from ray._private import utils
    from ray._private.node import Node

    stubs: list[tuple[object, str, object]] = [
        *((Node, name, None) for name in ("start_monitor", "start_log_monitor", "start_api_server")),
        (utils, "get_dashboard_dependency_error", ImportError("the dashboard is not wanted")),
    ]
    with ExitStack() as stack:
        for owner, name, result in stubs:
            if original := getattr(owner, name, None):
                stack.callback(setattr, owner, name, original)
                setattr(owner, name, lambda *_, result=result, **__: result)
        yield


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def ray_folder(parent: str | None = None) -> Iterator[str]:
    """A temporary folder for a private Ray. Those that killed drivers left are removed."""
    # Ray keeps Unix sockets here, whose paths must be short.
    parent = parent or ("/tmp" if os.access("/tmp", os.W_OK) else None)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        with FileLock(folder / _LOCK):
            (folder / _LOCKED).touch()
            _remove_abandoned(beside=folder)
            yield str(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(beside: Path) -> None:
    for folder in set(beside.parent.glob(f"{_PREFIX}*")) - {beside}:
        with suppress(OSError):  # which a lock that is held raises too
            if folder.lstat().st_uid == beside.stat().st_uid and (folder / _LOCKED).exists():
                with FileLock(folder / _LOCK, timeout=0):
                    shutil.rmtree(folder)
