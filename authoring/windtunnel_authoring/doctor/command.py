"""Run every check of `doctor`."""

import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

from windtunnel_authoring.doctor.live import check_default_models, check_live_models
from windtunnel_authoring.doctor.results import (
    DoctorCheck,
    DoctorReport,
    from_error,
    not_ok,
    ok,
    timeout_error,
)
from windtunnel_authoring.doctor.sandboxes import check_sandboxes
from windtunnel_authoring.doctor.store import check_store
from windtunnel_authoring.init.providers import VENDORS, providers_in
from windtunnel_cluster.ray_session import is_embedded, ray_session
from windtunnel_core.errors import InputError
from windtunnel_core.plan import Plan
from windtunnel_core.store.base import default_out, local_folder
from windtunnel_core.suite.suite import Suite
from windtunnel_core.suite.target import ModelAccess
from windtunnel_core.suite_file import SuiteFile, load_suite
from windtunnel_runner.extensions.secrets import secret_problems
from windtunnel_runner.gateway.providers import NO_KEY_ADVICE, check_access, route_to
from windtunnel_runner.prepare_suite import check_models, prepare
from windtunnel_runner.sandboxes.select import choose_sandbox

# MERGED cluster:
# Whether a driver could join the Ray cluster that RAY_ADDRESS names.
# It joins in a process of its own, run as this module, because Ray's waits cannot be cut short.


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

# MERGED keys:
# Whether models' keys and extensions' secrets are set. No value is shown, and nobody is contacted.


_ELSEWHERE = "; that is fine if the cluster's workers have it"


def check_default_keys(environ: Mapping[str, str]) -> Iterator[DoctorCheck]:
    """A line for each vendor, and for each cloud that the environment points to."""
    providers = list(providers_in(environ))
    instead = "" if any(signal for _, signal in providers) else f". {NO_KEY_ADVICE}"
    for provider, signal in providers:
        name = provider.model.partition("/")[0]
        if signal:
            yield _check_key(
                name, ModelAccess(model=provider.model, **provider.access), environ, needed=False
            )
        elif provider in VENDORS:
            detail, fix = f"{provider.keys[0]} is not set", f"export it to use {name}/ models{instead}"
            instead = ""
            yield not_ok("key", name, detail, fix, needed=False)


def check_suite_keys(
    file: SuiteFile, plan: Plan, environ: Mapping[str, str], *, are_here: bool
) -> Iterator[DoctorCheck]:
    """On a cluster they may be only on the workers."""
    suite, note = plan.suite, "" if are_here else _ELSEWHERE
    for model in suite.models.values():
        line = _check_key(model.model, model, environ, needed=are_here)
        yield line if line.status == "ok" else line.model_copy(update={"detail": line.detail + note})
    problems = list(secret_problems(suite, environ))
    for name, what, fix in problems:
        yield not_ok("key", name, what + note, fix, needed=are_here)
    for name in sorted({name for names in suite.installations.values() for name in names}):
        if (secrets := suite.extensions[name].secrets) and all(name != other for other, _, _ in problems):
            yield ok("key", name, f"{', '.join(secrets)} {'are' if secrets[1:] else 'is'} set")
    try:
        check_models(file, plan, keys_are_here=False)
    except InputError as error:
        yield from_error("key", "budget", error, "")


def _check_key(name: str, model: ModelAccess, environ: Mapping[str, str], *, needed: bool) -> DoctorCheck:
    try:
        check_access(model, environ)
    except InputError as error:
        return from_error("key", name, error, "", needed=needed)
    route = route_to(model, environ)
    if model.script_path is not None:
        return ok("key", name, "a scripted model needs no key")
    if route.key:
        own = route.base_url and not route.public and urlsplit(route.base_url).hostname
        return ok(
            "key", name, f"{route.key_variable} is set{f', for {own}' if own else ''}; it was not tried"
        )
    if route.base_url:
        return ok("key", name, "no key is set, which a server of your own may allow; it was not tried")
    if route.secrets:
        return ok("key", name, "its provider's variables are set; they were not tried")
    detail = "no key is set, so it depends on a role or a login, which was not tried"
    return not_ok("key", name, detail, "try it with `windtunnel doctor --live`", needed=False)


# MERGED doctor:
# Run every check of `doctor`.


def diagnose(
    suite: Path | None, *, out: str | None, sandbox: str | None, timeout_s: float, live: bool = False
) -> DoctorReport:
    if sandbox:
        choose_sandbox(sandbox, all_scripted=True)  # a misspelt kind is bad input, not a failed check
    file = load_suite(suite) if suite else None
    location = out or (default_out(file.name) if file else default_out("any").rpartition("/")[0])
    gathered = prepare(file, local_folder(location)) if file else None
    are_here = is_embedded()
    lines = check_sandboxes(sandbox, gathered, timeout_s, are_here=are_here)
    if file and gathered:
        lines += check_suite_keys(file, gathered.plan, os.environ, are_here=are_here)
    else:
        lines += check_default_keys(os.environ)
    if live and suite:
        # The model lines say more than that a key was not tried.
        lines = [line for line in lines if not (line.area == "key" and line.detail.endswith("not tried"))]
    if live:
        lines += _live_lines(gathered.plan.suite if gathered else None, timeout_s, are_here=are_here)
    lines += [check_store(location, timeout_s), check_cluster(timeout_s)]
    lines = list({line.model_dump_json(): line for line in lines}.values())
    return DoctorReport(ready=all(line.status != "failed" for line in lines), checks=lines)


def _live_lines(suite: Suite | None, timeout_s: float, *, are_here: bool) -> list[DoctorCheck]:
    if suite is None:
        return check_default_models(os.environ, timeout_s)
    return check_live_models(suite.targets, suite.judge, os.environ, timeout_s, are_here=are_here)
