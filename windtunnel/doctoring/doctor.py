"""Run every check of `doctor`."""

import os
from pathlib import Path

from windtunnel.doctoring.cluster import check_cluster
from windtunnel.doctoring.keys import suite_keys, usual_keys
from windtunnel.doctoring.lines import DoctorReport, Line
from windtunnel.doctoring.live import check_models, check_usual_models
from windtunnel.doctoring.sandboxes import check_sandboxes
from windtunnel.doctoring.store import check_store
from windtunnel.preparing import prepare
from windtunnel.running import default_out
from windtunnel.sandbox_choice import choose_sandbox
from windtunnel_cluster.connection import is_embedded
from windtunnel_core.store.base import local_folder
from windtunnel_core.suite.load import load_suite
from windtunnel_core.suite.suite import Suite


def examine(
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
        lines += suite_keys(file, gathered.plan, os.environ, are_here=are_here)
    else:
        lines += usual_keys(os.environ)
    if live and suite:
        # The model lines say more than that a key was not tried.
        lines = [line for line in lines if not (line.area == "key" and line.detail.endswith("not tried"))]
    if live:
        lines += _live_lines(gathered.plan.suite if gathered else None, timeout_s, are_here=are_here)
    lines += [check_store(location, timeout_s), check_cluster(timeout_s)]
    lines = list({line.model_dump_json(): line for line in lines}.values())
    return DoctorReport(ready=all(line.status != "failed" for line in lines), checks=lines)


def _live_lines(suite: Suite | None, timeout_s: float, *, are_here: bool) -> list[Line]:
    if suite is None:
        return check_usual_models(os.environ, timeout_s)
    return check_models(suite.targets, suite.judge, os.environ, timeout_s, are_here=are_here)
