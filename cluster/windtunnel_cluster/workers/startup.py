"""Start the workers that a schedule needs, and see that they can do it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from windtunnel_cluster.run import Means
from windtunnel_cluster.scheduling.jobs import Crew
from windtunnel_cluster.scheduling.placement import (
    JUDGES_AT_ONCE,
    PODS_AT_ONCE,
    Node,
    default_concurrency,
    worker_nodes,
)
from windtunnel_cluster.scheduling.schedule import Schedule
from windtunnel_cluster.workers.actor import WorkerConfig
from windtunnel_cluster.workers.judge_worker import JudgeWorker
from windtunnel_cluster.workers.pool import Pool, usable_nodes
from windtunnel_cluster.workers.trial_worker import TrialWorker
from windtunnel_core.plan import Plan
from windtunnel_core.store.base import local_folder


@asynccontextmanager
async def crews(
    plan: Plan, schedule: Schedule, config: WorkerConfig, means: Means, *, embedded: bool
) -> AsyncIterator[dict[Crew, Pool]]:
    nodes = usable_nodes(embedded=embedded, shared_store=local_folder(config.location) is None)
    pools: dict[Crew, Pool] = {}
    # A resume may begin with only judging left of its round, and need trials for the next.
    has_rounds = plan.suite.composition is not None or plan.suite.decision.stop_early
    if waiting := schedule.waiting("trials") or int(means.agents and has_rounds):
        room = means.concurrency or _trials_at_once(plan, nodes, config.sandbox)
        pools["trials"] = Pool(TrialWorker, config, worker_nodes(nodes, min(room, waiting)), room)
    if plan.needs_judge:
        room = means.judge_concurrency or JUDGES_AT_ONCE * len(nodes)
        # Beside trials, which need the CPUs more, judges mostly wait.
        busy = room // 4 + 1 if pools else min(room, schedule.waiting("judges"))
        pools["judges"] = Pool(JudgeWorker, config, worker_nodes(nodes, max(busy, 1)), room)
    try:
        yield pools
    finally:
        await asyncio.gather(*(pool.close() for pool in pools.values()))


def _trials_at_once(plan: Plan, nodes: list[Node], sandbox: str) -> int:
    if sandbox == "kubernetes":
        return PODS_AT_ONCE * len(nodes)
    return default_concurrency(nodes, [target.harness for target in plan.suite.targets])
