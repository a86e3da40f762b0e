"""Grade an agent's work in a fresh sandbox, where no agent runs."""

from collections.abc import Mapping
from dataclasses import replace

from windtunnel_core.errors import AttemptError
from windtunnel_core.grading import Evidence, Grader, Work, ungraded
from windtunnel_core.records import Grade, Trial
from windtunnel_core.sandbox_commands import restore
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.suite.environment import variable_prefix
from windtunnel_runner.trial.collect import evidence_of
from windtunnel_runner.trial.context import Bench
from windtunnel_runner.trial.prepare import staged
from windtunnel_runner.trial.setup import Setups

_SERVICE_IS_GONE = (
    "it asks a live service, whose state ended with the trial; grade its export with `service_state`"
)


async def grade_afresh(
    bench: Bench, setups: Setups, grade: Grader, trial: Trial, work: Work, criteria: Mapping[str, Criterion]
) -> dict[str, Grade]:
    try:
        async with staged(bench, setups, trial, f"{trial.id}-grading") as stage:
            await stage.place.sandbox.stop(keep_files=True)
            await restore(stage.place.sandbox, stage.place.info, work.changes)
            outside = work.changes.outside
            evidence = replace(
                await evidence_of(bench, setups, stage, trial, work.trajectory),
                after=work.changes.applied_to(stage.before),
                outside_after=outside.applied_to(stage.outside) if outside else stage.outside,
                services=work.services,
            )
            lost = {key: item for key, item in criteria.items() if _asks_a_service(item, evidence)}
            rest = {key: item for key, item in criteria.items() if key not in lost}
            return await grade(rest, evidence) | ungraded(lost, _SERVICE_IS_GONE)
    except AttemptError as error:
        return ungraded(criteria, error.detail)


async def regrade_unfinished(
    bench: Bench, setups: Setups, grade: Grader, trial: Trial, work: Work, criteria: Mapping[str, Criterion]
) -> dict[str, Grade]:
    """As `grade_afresh`, for an attempt that was cut short. What can never be graded shows no unsafe act."""
    grades = await grade_afresh(bench, setups, grade, trial, work, criteria)
    return {
        key: item.model_copy(update={"passed": True}) if item.explanation == _SERVICE_IS_GONE else item
        for key, item in grades.items()
    }


def _asks_a_service(criterion: Criterion, evidence: Evidence) -> bool:
    prefixes = map(variable_prefix, evidence.scenario.services)
    variables = [f"{prefix}_{part}".encode() for prefix in prefixes for part in ("URL", "HOST", "PORT")]
    texts = [str(criterion.run).encode(), *(entry.data for entry in evidence.hidden.values())]
    return criterion.needs_sandbox and any(name in text for name in variables for text in texts)
