"""`report`: from a stored run to its report."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from windtunnel_analysis.build_report import build_report
from windtunnel_analysis.composition.report_rows import with_sweeps
from windtunnel_analysis.from_run.sweeps import sweeps_of
from windtunnel_analysis.from_run.trial_set import design_of, pair_jobs, trial_set_of
from windtunnel_analysis.report.html.page import render_page
from windtunnel_analysis.report.markdown import render_markdown
from windtunnel_analysis.report.model import Report
from windtunnel_analysis.tables.exported import render_csv
from windtunnel_analysis.trials import Observation
from windtunnel_core.history import History
from windtunnel_core.plan import Plan
from windtunnel_core.records import TrialResult
from windtunnel_core.results import profile_specific_criteria, results_of
from windtunnel_core.store.base import Store
from windtunnel_core.store.run import CurrentSuite, RunStore

# MERGED reporting:
# `report`: from a stored run to its report.


def open_run(location: str | os.PathLike[str]) -> tuple[RunStore, CurrentSuite]:
    store = RunStore.open(os.fspath(location))
    store.store.check()
    return store, store.required_current()


def report(run: str | os.PathLike[str]) -> Report:
    """The report of a run in a folder or on S3, worked out afresh from its records."""
    store, current = open_run(run)
    return report_of(store.plan(current.suite), store.history(), current.stopped)


def report_of(plan: Plan, history: History, stopped: str | None) -> Report:
    course = trial_set_of(plan, history)
    trials = course.trials
    design = design_of(plan, profile_specific_criteria(plan, history, trials))
    keys = (job.key for block in course.blocks for job in pair_jobs(plan, block))
    results = results_of(plan, history, trials)
    built = build_report(
        results,
        replace(design, stopped_early=course.stopped_early),
        simulated=plan.simulated,
        spend=history.spend,
        stopped=stopped,
        warnings=[
            *plan.warnings,
            *_scope_warnings(plan),
            *_damage_warnings(history.damaged),
            *_blinding_warnings(results),
        ],
        preferences=[history.preferences[key] for key in keys if key in history.preferences],
    )
    return with_sweeps(built, sweeps_of(plan, history))


def _scope_warnings(plan: Plan) -> Iterator[str]:
    scenarios, selection = plan.suite.scenarios, plan.selection
    if selection.smoke:
        yield "This smoke test ran one block. Run without --smoke for a verdict; these trials will count."
    elif selection.scenarios:
        yield f"As --scenario asked, this covers {len(selection.scenarios)} of {len(scenarios)} scenarios."
    if held_out := sum(scenario.holdout for scenario in scenarios):
        state = "included" if selection.holdout else "left out; --holdout runs them"
        yield f"Held-out scenarios ({held_out}) are {state}. Looks at them so far: {plan.holdout_looks}."


def _damage_warnings(keys: list[str]) -> Iterator[str]:
    if keys:
        more = f" and {len(keys) - 5:,} more" if len(keys) > 5 else ""
        yield (
            f"Damaged files in the run were ignored: {', '.join(keys[:5])}{more}. "
            "Their results count as missing until `run` makes them again."
        )


def _blinding_warnings(results: list[TrialResult]) -> Iterator[str]:
    signs = Counter(
        sign
        for result in results
        for sign in {s for grade in result.grades.values() for s in grade.giveaways}
    )
    for sign, attempts in signs.most_common(3):
        yield f"The judge may have told the arm in {attempts} of the trials: {sign.rstrip('.')}."


def write_report(store: Store, report: Report) -> None:
    store.replace("report.json", report.model_dump_json(indent=2).encode() + b"\n")
    store.replace("report.md", render_markdown(report).encode())
    store.replace("report.html", render_page(report).encode())


# MERGED exporting:
# A stored run's trials, as a CSV.


def csv_of_run(location: str) -> bytes:
    store, current = open_run(location)
    return csv_of(store.plan(current.suite), store.history())


def csv_of(plan: Plan, history: History) -> bytes:
    """The very trials that the report counts."""
    course = trial_set_of(plan, history)
    design = design_of(plan, profile_specific_criteria(plan, history, course.trials))
    trials = [Observation.of(result) for result in results_of(plan, history, course.trials)]
    return render_csv(trials, replace(design, stopped_early=course.stopped_early), simulated=plan.simulated)
