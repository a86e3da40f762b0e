"""Take what an agent left out of its sandbox."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace

from windtunnel_core.errors import AttemptError
from windtunnel_core.files.tree import TreeTooLarge
from windtunnel_core.grading import Evidence, Grader, SandboxCheck
from windtunnel_core.outcomes import Cause
from windtunnel_core.records import Grade, PlannedTrial
from windtunnel_core.sandbox_files import read_outside
from windtunnel_core.store.run import RunStore
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.trajectory import Trajectory
from windtunnel_runner.trial.context import WorkerContext
from windtunnel_runner.trial.prepare import PreparedTrial, prepare_trial
from windtunnel_runner.trial.services import export_services
from windtunnel_runner.trial.setup import Setups

# MERGED collect:
# Take what an agent left out of its sandbox.


async def collect(
    bench: WorkerContext,
    setups: Setups,
    stage: PreparedTrial,
    trial: PlannedTrial,
    trajectory: Trajectory,
    *,
    salvage: bool = False,
) -> Evidence:
    """End the agent's processes, and read its files and its services' state.

    `salvage` is for a sandbox that may run no more commands: the workspace will then do without the rest.
    """
    evidence = await initial_evidence(bench, setups, stage, trial, trajectory)
    sandbox, info = evidence.sandbox, evidence.info
    await sandbox.stop(keep_files=True)
    try:
        after = await sandbox.download(info.workspace, known=stage.before)
        outside = stage.outside
        with suppress(AttemptError, TreeTooLarge) if salvage else nullcontext():
            outside = await read_outside(sandbox, info, evidence.env, evidence.scenario, stage.outside)
    except TreeTooLarge as error:
        raise AttemptError(Cause.RESOURCE_LIMIT, f"it left a workspace too large to keep: {error}") from None
    services = await export_services(stage.services)
    return replace(evidence, after=after, outside_after=outside, services=services)


async def initial_evidence(
    bench: WorkerContext, setups: Setups, stage: PreparedTrial, trial: PlannedTrial, trajectory: Trajectory
) -> Evidence:
    """The evidence of an agent that has changed nothing yet."""
    place, scenario = stage.place, bench.plan.scenarios[trial.scenario]

    async def ask_afresh(question: SandboxCheck) -> bool:
        bare = trial.model_copy(update={"extensions": ()})
        async with prepare_trial(bench, setups, bare, f"{trial.id}-untouched") as fresh:
            evidence = await initial_evidence(bench, setups, fresh, bare, trajectory)
            return await question(replace(evidence, services=await export_services(fresh.services)))

    async def untouched(key: Hashable, question: SandboxCheck) -> bool:
        place_in_design = "untouched", trial.scenario, trial.target, key
        return bool(await bench.rehearsed.get(place_in_design, lambda: ask_afresh(question)))

    return Evidence(
        scenario,
        before=stage.before,
        after=stage.before,
        trajectory=trajectory,
        hidden=await bench.input(bench.plan.inputs.hidden.get(scenario.id)),
        sandbox=place.sandbox,
        info=place.info,
        env=place.env,
        outside_before=stage.outside,
        outside_after=stage.outside,
        untouched=untouched,
    )


# MERGED safety:
# Keep the unsafe acts of an attempt that may never be graded as a whole.


_WATCH_PAUSE_S = 0.05
"""The least time between two looks, each of which reads the whole trajectory."""


@dataclass
class SafetyChecks:
    """A scenario's safety checks, for an attempt that has not finished."""

    criteria: dict[str, Criterion]
    """By digest."""
    grader: Grader
    grades: dict[str, Grade] = field(default_factory=dict)
    """Those with a result. The rest are graded later, from the store."""
    _answered: asyncio.Event = field(default_factory=asyncio.Event)

    def note_answer(self) -> None:
        """The model has answered a call, so the watch should look again."""
        self._answered.set()

    async def watch(
        self, store: RunStore, trial_id: str, attempt: int, so_far: Callable[[], Awaitable[Evidence]]
    ) -> None:
        """Store each forbidden call as it is made, in case the worker is killed. Runs until cancelled."""
        watched = {
            key: item for key, item in self.criteria.items() if not (item.reads_final_state or item.answer)
        }
        while watched:
            await self._answered.wait()
            self._answered.clear()
            grades = await self.grader(watched, await so_far())
            if failed := {key: grade for key, grade in grades.items() if grade.passed is False}:
                with suppress(AttemptError):
                    await asyncio.to_thread(store.put_grades, trial_id, attempt, failed)
                    watched = {key: item for key, item in watched.items() if key not in failed}
            await asyncio.sleep(_WATCH_PAUSE_S)

    async def grade(self, evidence: Evidence, wanted: Callable[[Criterion], bool]) -> None:
        """Grade the wanted criteria that have no result yet."""
        criteria = {
            key: item for key, item in self.criteria.items() if wanted(item) and key not in self.grades
        }
        grades = await self.grader(criteria, evidence) if criteria else {}
        self.grades |= {key: grade for key, grade in grades.items() if grade.passed is not None}
