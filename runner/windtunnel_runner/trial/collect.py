"""Take what an agent left out of its sandbox."""

from collections.abc import Hashable
from contextlib import nullcontext, suppress
from dataclasses import replace

from windtunnel_core.errors import AttemptError
from windtunnel_core.grading import Evidence, Question
from windtunnel_core.outcomes import Cause
from windtunnel_core.outside import read_outside
from windtunnel_core.records import Trial
from windtunnel_core.trajectory import Trajectory
from windtunnel_core.tree import TreeTooLarge
from windtunnel_runner.trial.bench import Bench
from windtunnel_runner.trial.services import export_services
from windtunnel_runner.trial.setup import Setups
from windtunnel_runner.trial.stage import Stage, staged


async def collect(
    bench: Bench, setups: Setups, stage: Stage, trial: Trial, trajectory: Trajectory, *, salvage: bool = False
) -> Evidence:
    """End the agent's processes, and read its files and its services' state.

    `salvage` is for a sandbox that may run no more commands: the workspace will then do without the rest.
    """
    evidence = await evidence_of(bench, setups, stage, trial, trajectory)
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


async def evidence_of(
    bench: Bench, setups: Setups, stage: Stage, trial: Trial, trajectory: Trajectory
) -> Evidence:
    """The evidence of an agent that has changed nothing yet."""
    place, scenario = stage.place, bench.plan.scenarios[trial.scenario]

    async def ask_afresh(question: Question) -> bool:
        bare = trial.model_copy(update={"extensions": ()})
        async with staged(bench, setups, bare, f"{trial.id}-untouched") as fresh:
            evidence = await evidence_of(bench, setups, fresh, bare, trajectory)
            return await question(replace(evidence, services=await export_services(fresh.services)))

    async def untouched(key: Hashable, question: Question) -> bool:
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
