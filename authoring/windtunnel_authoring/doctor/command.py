"""`doctor`: run every check, and collect the results."""

import os
from pathlib import Path

from windtunnel_authoring.doctor.cluster import check_cluster
from windtunnel_authoring.doctor.keys import check_default_keys, check_suite_keys
from windtunnel_authoring.doctor.live import check_default_models, check_live_models
from windtunnel_authoring.doctor.results import DoctorReport
from windtunnel_authoring.doctor.sandboxes import check_sandboxes
from windtunnel_authoring.doctor.store import check_store
from windtunnel_cluster.ray_session import is_embedded
from windtunnel_core.store.base import default_out, local_folder
from windtunnel_core.suite_file import load_suite
from windtunnel_runner.prepare_suite import prepare
from windtunnel_runner.sandboxes.select import choose_sandbox


def diagnose(
    suite: Path | None, *, out: str | None, sandbox: str | None, timeout_s: float, live: bool = False
) -> DoctorReport:
    """Check the sandbox, agents, keys, store and cluster that a run would use. `live` also calls models."""
    if sandbox:
        choose_sandbox(sandbox, all_scripted=True)  # a misspelt kind is bad input, not a failed check
    file = load_suite(suite) if suite else None
    location = out or (default_out(file.name) if file else default_out("any").rpartition("/")[0])
    gathered = prepare(file, local_folder(location)) if file else None
    is_local = is_embedded()
    results = check_sandboxes(sandbox, gathered, timeout_s, is_local=is_local)
    if file and gathered:
        results += check_suite_keys(file, gathered.plan, os.environ, is_local=is_local)
    else:
        results += check_default_keys(os.environ)
    if live and gathered:
        # The model checks say more than that a key was not tried.
        results = [
            result for result in results if not (result.area == "key" and result.detail.endswith("not tried"))
        ]
        targets, judge = gathered.plan.suite.targets, gathered.plan.suite.judge
        results += check_live_models(targets, judge, os.environ, timeout_s, is_local=is_local)
    elif live:
        results += check_default_models(os.environ, timeout_s)
    results += [check_store(location, timeout_s), check_cluster(timeout_s)]
    results = list({result.model_dump_json(): result for result in results}.values())
    return DoctorReport(ready=all(result.status != "failed" for result in results), checks=results)
