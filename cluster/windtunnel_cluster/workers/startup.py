"""Start the workers that a schedule needs, and see that they can do it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from windtunnel_cluster.run import RunOptions
from windtunnel_cluster.scheduling.placement import (
    JUDGES_AT_ONCE,
    PODS_AT_ONCE,
    RayNode,
    default_concurrency,
    worker_nodes,
)
from windtunnel_cluster.scheduling.schedule import PoolName, Schedule
from windtunnel_cluster.workers.base import WorkerConfig
from windtunnel_cluster.workers.judge_worker import JudgeWorker
from windtunnel_cluster.workers.pool import WorkerLost, WorkerPool, usable_nodes
from windtunnel_cluster.workers.trial_worker import TrialWorker
from windtunnel_core.errors import InputError
from windtunnel_core.history import History
from windtunnel_core.plan import Plan
from windtunnel_core.records import Environment
from windtunnel_core.store.base import local_folder

# MERGED startup:
# Start the workers that a schedule needs, and see that they can do it.


@asynccontextmanager
async def start_pools(
    plan: Plan, schedule: Schedule, config: WorkerConfig, means: RunOptions, *, embedded: bool
) -> AsyncIterator[dict[PoolName, WorkerPool]]:
    nodes = usable_nodes(embedded=embedded, shared_store=local_folder(config.location) is None)
    pools: dict[PoolName, WorkerPool] = {}
    # A resume may begin with only judging left of its round, and need trials for the next.
    has_rounds = plan.suite.composition is not None or plan.suite.decision.stop_early
    if waiting := schedule.waiting("trials") or int(means.agents and has_rounds):
        room = means.concurrency or _trials_at_once(plan, nodes, config.sandbox)
        pools["trials"] = WorkerPool(TrialWorker, config, worker_nodes(nodes, min(room, waiting)), room)
    if plan.needs_judge:
        room = means.judge_concurrency or JUDGES_AT_ONCE * len(nodes)
        # Beside trials, which need the CPUs more, judges mostly wait.
        busy = room // 4 + 1 if pools else min(room, schedule.waiting("judges"))
        pools["judges"] = WorkerPool(JudgeWorker, config, worker_nodes(nodes, max(busy, 1)), room)
    try:
        yield pools
    finally:
        await asyncio.gather(*(pool.close() for pool in pools.values()))


def _trials_at_once(plan: Plan, nodes: list[RayNode], sandbox: str) -> int:
    if sandbox == "kubernetes":
        return PODS_AT_ONCE * len(nodes)
    return default_concurrency(nodes, [target.harness for target in plan.suite.targets])


# MERGED readiness:
# Checks before the first trial: every target can start, and is what the run's earlier trials had.


Environments = dict[tuple[str, str | None], Environment]
"""By target, and by the image that a scenario puts in place of the target's."""


async def check_workers(pools: Mapping[PoolName, WorkerPool], plan: Plan, *, agents: bool) -> Environments:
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


async def offers_of_extensions(trials: WorkerPool, plan: Plan) -> dict[str, list[str]]:
    """What each extension offers, if a criterion depends on it.

    It is needed before the first trial ends, to tell which criteria are in that trial's outcome.
    """
    if any(criterion.requires for scenario in plan.chosen for criterion in scenario.criteria):
        with suppress(WorkerLost):
            offered: dict[str, list[str]] = await trials.call("offers")
            return offered
    return {}


def refuse_changed_environment(
    plan: Plan, history: History, environments: Environments, location: str
) -> None:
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
