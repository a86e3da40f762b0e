"""Checks before the first trial: every target can start, and is what the run's earlier trials had."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from windtunnel_cluster.scheduling.jobs import Crew
from windtunnel_cluster.workers.pool import Pool, WorkerLost
from windtunnel_core.errors import InputError
from windtunnel_core.history import History
from windtunnel_core.plan import Plan
from windtunnel_core.records import Environment

Environments = dict[tuple[str, str | None], Environment]
"""By target, and by the image that a scenario puts in place of the target's."""


async def check_workers(pools: Mapping[Crew, Pool], plan: Plan, *, agents: bool) -> Environments:
    samples: dict[tuple[str, str | None], str] = {}
    if "trials" in pools:
        await pools["trials"].call_all("sweep")
        scenarios = plan.chosen[::-1] if agents else []
        samples = {(target, item.image): item.id for target in plan.targets for item in scenarios}
    calls = [pools["trials"].call("preflight", target, scenario) for (target, _), scenario in samples.items()]
    calls += [pools["judges"].call("preflight")] if "judges" in pools else []
    answers = await asyncio.gather(*calls, return_exceptions=True)
    for answer in answers:
        if isinstance(answer, WorkerLost):
            raise InputError(
                f"a worker cannot start: {answer}", "install the same Windtunnel on every Ray node"
            )
        if isinstance(answer, BaseException):
            raise answer
    return dict(zip(samples, (item for item in answers if isinstance(item, Environment)), strict=True))


async def offers_of_extensions(trials: Pool, plan: Plan) -> dict[str, list[str]]:
    """What each extension offers, if a criterion depends on it.

    It is needed before the first trial ends, to tell which criteria are in that trial's outcome.
    """
    if any(criterion.requires for scenario in plan.chosen for criterion in scenario.criteria):
        with suppress(WorkerLost):
            offered: dict[str, list[str]] = await trials.call("offers")
            return offered
    return {}


def refuse_drift(plan: Plan, history: History, environments: Environments, location: str) -> None:
    for block in plan.blocks() if environments else ():
        for trial in block:
            attempt = history.counted(trial.id)
            if attempt is None or attempt.record is None:
                continue
            then = attempt.record.environment
            now = environments[trial.target, plan.scenarios[trial.scenario].image]
            for name, old, new in (
                (then.harness, then.harness_version, now.harness_version),
                (f"the image {then.image}", then.image_digest, now.image_digest),
            ):
                if old and new and old != new:
                    what = (
                        f"earlier trials of {trial.target} ran with {name} at {old}, and it is now at {new}"
                    )
                    raise InputError(
                        what, f"go back to {old}, or start a new run with another --out", location
                    )
