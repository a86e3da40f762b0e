"""`run`: from a suite to its report."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from windtunnel.api.suite import Suite, suite_file_of
from windtunnel_cluster.progress import ProgressListener
from windtunnel_core.errors import InputError
from windtunnel_core.store.base import default_out, local_folder
from windtunnel_core.suite_file import FILE_NAMES

# MERGED calling:
# What a run needs when a program calls it, and not the command line.


_ONE_RUN = threading.RLock()
"""A process has one connection to Ray, which the first run to end would close."""


def check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, int) and count >= 1):
            raise InputError(f"{name}: {count!r} is not allowed", "make it a whole number from 1, or None")


@contextmanager
def own_turn() -> Iterator[None]:
    """Wait for this process's other runs, and set aside any event loop that is running, as a notebook's is.

    The driver's loop then runs on the caller's thread. On another it would never hear Ctrl-C.
    """
    import asyncio

    with _ONE_RUN, ExitStack() as stack:
        if loop := asyncio._get_running_loop():
            if task := asyncio.current_task():
                asyncio._leave_task(loop, task)
                stack.callback(asyncio._enter_task, loop, task)
            stack.callback(asyncio.set_event_loop, loop)
            stack.callback(asyncio._set_running_loop, loop)
            asyncio._set_running_loop(None)
        yield


# MERGED running:
# `run`: from a suite to its report.


if TYPE_CHECKING:
    from windtunnel_analysis.report.model import Report


def run(
    suite: Suite | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    sandbox: str | None = None,
    concurrency: int | None = None,
    judge_concurrency: int | None = None,
    scenarios: Sequence[str] = (),
    smoke: bool = False,
    holdout: bool = False,
    watcher: ProgressListener | None = None,
) -> "Report":
    """Run a suite or a stored run, or resume it, and write its report.

    The arguments are those of `windtunnel run`.
    """
    watcher = watcher or ProgressListener()
    check_counts(concurrency=concurrency, judge_concurrency=judge_concurrency)
    stored = _stored_run(suite)
    file = None if stored else suite_file_of(suite)

    from windtunnel_cluster.ray_session import is_embedded
    from windtunnel_core.inputs.find_run import find_run
    from windtunnel_core.inputs.ray_upload import is_upload, refuse_run_in_upload
    from windtunnel_core.store.run import RunStore
    from windtunnel_runner.prepare_suite import check_models, check_programs, prepare, prepare_stored
    from windtunnel_runner.sandboxes.select import choose_sandbox

    location = os.fspath(out) if out else None
    scenarios = [scenarios] if isinstance(scenarios, str) else scenarios
    source = None
    if file is None:
        source = RunStore.open(str(stored))
        source.store.check()
        file, gathered = prepare_stored(source, scenarios=scenarios, smoke=smoke, holdout=holdout)
        if not ((folder := local_folder(source.location)) and is_upload(folder)):
            location = location or source.location
    else:
        folder = local_folder(location or default_out(file.name))
        gathered = prepare(file, folder, scenarios=scenarios, smoke=smoke, holdout=holdout)
        if is_upload(file.path):
            watcher.notice(gathered.plan.warnings[0])
    plan = gathered.plan
    is_default, location = location is None, location or default_out(plan.name)
    refuse_run_in_upload(local_folder(location))
    check_models(file, plan, keys_are_here=is_embedded())
    all_scripted = all(item.script_path for item in plan.suite.targets)
    kind, notice = choose_sandbox(sandbox, all_scripted=all_scripted, suite=plan.suite)
    if notice:
        watcher.notice(notice)

    # A suite with a mistake has been answered by now, without waiting for these.
    from windtunnel_cluster.run import RunOptions, execute_plan
    from windtunnel_core.store.run import copy_run

    store, plan = find_run(gathered, location, is_default=is_default)
    if store.current() is None:
        # A resumed run may have no trial left, and then needs no agent. If it has, its workers check.
        if is_embedded():
            check_programs(file, kind)
        store, plan = find_run(gathered, location, is_default=is_default, claim=True)
        if source:
            copy_run(source.store, store.store)
    if store.location != RunStore.open(location).location:
        watcher.notice(f"Another suite has the name {plan.name}, so this one's run is {store.location}.")
    private = [*gathered.private, *filter(None, [local_folder(store.location)])]
    with own_turn():
        return execute_plan(
            plan, gathered.inputs, store, RunOptions(kind, private, concurrency, judge_concurrency), watcher
        )


def _stored_run(given: object) -> str | None:
    """The location, if what was given is a stored run and not a suite."""
    if not isinstance(given, str | os.PathLike):
        return None
    location = os.fspath(given)
    if (folder := local_folder(location)) is None:
        return location
    is_suite = any(os.path.exists(folder / name) for name in FILE_NAMES)
    return location if os.path.exists(folder / "current.json") and not is_suite else None
