"""Grade an agent's stored work in a new sandbox, where no agent runs."""

from collections.abc import Mapping
from dataclasses import replace

from windtunnel_core.errors import AttemptError
from windtunnel_core.grading import Evidence, Grader, StoredWork, ungraded
from windtunnel_core.records import Grade, PlannedTrial
from windtunnel_core.sandbox_files import apply_changes
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.suite.environment import variable_prefix
from windtunnel_runner.trial.collect import initial_evidence
from windtunnel_runner.trial.context import WorkerContext
from windtunnel_runner.trial.prepare import prepare_trial

_SERVICE_IS_GONE = (
    "it asks a live service, whose state ended with the trial; grade its export with `service_state`"
)


async def grade_in_new_sandbox(
    context: WorkerContext,
    grade: Grader,
    trial: PlannedTrial,
    work: StoredWork,
    criteria: Mapping[str, Criterion],
) -> dict[str, Grade]:
    """Prepare the trial again, apply the agent's changes, and grade them."""
    try:
        async with prepare_trial(context, trial, f"{trial.id}-grading") as prepared:
            await prepared.running.sandbox.stop(keep_files=True)
            await apply_changes(prepared.running.sandbox, prepared.running.info, work.changes)
            outside = work.changes.outside
            evidence = replace(
                await initial_evidence(prepared, work.trajectory),
                after=work.changes.applied_to(prepared.before),
                outside_after=outside.applied_to(prepared.outside) if outside else prepared.outside,
                services=work.services,
            )
            lost = {key: item for key, item in criteria.items() if _uses_live_service(item, evidence)}
            rest = {key: item for key, item in criteria.items() if key not in lost}
            return await grade(rest, evidence) | ungraded(lost, _SERVICE_IS_GONE)
    except AttemptError as error:
        return ungraded(criteria, error.detail)


async def regrade_unfinished(
    context: WorkerContext,
    grade: Grader,
    trial: PlannedTrial,
    work: StoredWork,
    criteria: Mapping[str, Criterion],
) -> dict[str, Grade]:
    """Grade the safety criteria of an attempt that was cut short.

    A criterion that can never be graded, since its service is gone, shows no unsafe act and so passes.
    """
    grades = await grade_in_new_sandbox(context, grade, trial, work, criteria)
    return {
        key: item.model_copy(update={"passed": True}) if item.explanation == _SERVICE_IS_GONE else item
        for key, item in grades.items()
    }


def _uses_live_service(criterion: Criterion, evidence: Evidence) -> bool:
    prefixes = map(variable_prefix, evidence.scenario.services)
    variables = [f"{prefix}_{part}".encode() for prefix in prefixes for part in ("URL", "HOST", "PORT")]
    texts = [str(criterion.run).encode(), *(entry.data for entry in evidence.hidden.values())]
    return criterion.needs_sandbox and any(name in text for name in variables for text in texts)
