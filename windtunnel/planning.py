"""`plan`: what a suite would cost and could show. Only a pilot needs a key or Ray, or writes."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from windtunnel import running
from windtunnel.preparing import check_models, prepare
from windtunnel.run_location import find_run
from windtunnel_cluster.machine import this_machine
from windtunnel_cluster.placement import default_concurrency
from windtunnel_cluster.progress import Watcher
from windtunnel_core.errors import InputError
from windtunnel_core.inputs.gather import account_lines
from windtunnel_core.plan import Plan
from windtunnel_core.store.base import local_folder
from windtunnel_core.suite.load import SuiteFile, load_suite
from windtunnel_core.suite.suite import Suite
from windtunnel_runner.extensions.secrets import secret_problems
from windtunnel_runner.gateway.providers import check_access
from windtunnel_runner.harnesses import harness_for

if TYPE_CHECKING:
    from windtunnel_analysis.forecast.document import Forecast


def plan(
    suite: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    lift: float | None = None,
    pilot: bool = False,
    holdout: bool = False,
    sandbox: str | None = None,
    concurrency: int | None = None,
    watcher: Watcher | None = None,
) -> "Forecast":
    """The arguments are those of `windtunnel plan`."""
    if lift is not None and not 0 < lift <= 1:
        raise InputError(f"--lift: {lift:g} is not above 0 and at most 1", "write 20 points as 0.2")
    file = load_suite(Path(suite))
    location = os.fspath(out) if out else running.default_out(file.name)
    gathered = prepare(file, local_folder(location), holdout=holdout)
    planned = gathered.plan
    check_models(file, planned, keys_are_here=False)
    warnings = [*_missing_keys(file), *_missing_programs(planned), *planned.warnings]
    warnings += _unused(file.suite, lift)

    # A suite with a mistake has been answered by now, without waiting for these.
    from windtunnel.earlier_run import continued
    from windtunnel_analysis.forecast.build import build_forecast

    store, planned = find_run(gathered, location, is_default=not out)
    ahead, trials, earlier = continued(planned, store)
    state: Literal["complete", "incomplete"] | None = "complete" if pilot else None
    # A pilot replaces the run's report with its own, so it is not run for nothing.
    if pilot and planned.targets.keys() - {series.target for series in earlier.done}:
        report = running.run(
            suite, out=store.location, sandbox=sandbox, concurrency=concurrency, smoke=True, watcher=watcher
        )
        ahead, trials, earlier = continued(planned, store)
        if not report.complete:
            state = "incomplete"
            causes = [row.sample_detail or row.meaning for row in report.not_counted]
            warnings.insert(0, f"The pilot did not finish: {report.stopped or '; '.join(causes)}")
    if out and earlier.location is None:
        warnings.append(f"There is no run at {store.location} yet.")
    at_once = concurrency or default_concurrency(
        [this_machine("")], [t.harness for t in planned.suite.targets]
    )
    forecast = build_forecast(
        ahead, trials, earlier, lift=lift, concurrency=at_once, pilot=state, warnings=warnings
    )
    return forecast.model_copy(update={"left_out": account_lines(gathered)})


def _unused(suite: Suite, lift: float | None) -> Iterator[str]:
    """Settings that act only on comparisons of profiles, in a suite that has none."""
    if suite.scenarios and not suite.only_sweeps:
        return
    given = {
        "--lift": lift is not None,
        "`repeats`": "repeats" in suite.model_fields_set and not suite.trigger_sets,
        "`decision.stop_early`": suite.decision.stop_early,
    }
    if unused := [name for name, is_given in given.items() if is_given]:
        fix = "Size the sweep with `composition.trials`, or add `profiles`"
        yield (
            f"This suite compares no profiles, so it ignores {' and '.join(unused)}. "
            f"{fix if suite.only_sweeps else 'Add `scenarios`'}."
        )


def _missing_keys(file: SuiteFile) -> Iterator[str]:
    """Raises `InputError` for a model that no key would put right."""
    for _, what, fix in secret_problems(file.suite, os.environ):
        yield f"A run would not start: {what}. Fix: {fix}."
    for place, model in file.suite.models.items():
        try:
            check_access(model, os.environ)
        except InputError as error:
            problem = error.problems[0]
            variable = model.key_env or f"{model.model.partition('/')[0].upper()}_API_KEY"
            try:
                check_access(model, {**os.environ, variable: "placeholder"})
            except InputError as lasting:
                raise file.error(
                    (*place, "model"), lasting.problems[0].what, lasting.problems[0].fix
                ) from None
            yield f"A run would not start: {problem.what}. Fix: {problem.fix}."


def _missing_programs(planned: Plan) -> Iterator[str]:
    programs = (harness_for(target).program for target in planned.suite.targets if not target.image)
    for name, hint in {item.program: item.install_hint for item in programs if item}.items():
        if not shutil.which(name):
            yield f"`{name}` is not on PATH, which a run outside containers needs. Install it: {hint}"
