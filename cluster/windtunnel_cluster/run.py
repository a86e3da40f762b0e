"""Start or resume a run."""

import asyncio
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from windtunnel_cluster.connection import connected, is_embedded
from windtunnel_cluster.forwarding import forwarded_variables
from windtunnel_cluster.interrupts import Interrupts
from windtunnel_cluster.progress import Watcher
from windtunnel_cluster.rounds import Rounds
from windtunnel_core.history import History
from windtunnel_core.plan import Plan
from windtunnel_core.store.run import RunStore

if TYPE_CHECKING:
    from windtunnel_cluster.shared_spend import SharedSpend


@dataclass(frozen=True)
class Means:
    """How a run is carried out. None of it changes what a trial is."""

    sandbox: str
    private: Sequence[Path]
    """Paths that trials must not see."""
    concurrency: int | None = None
    judge_concurrency: int | None = None
    agents: bool = True
    """When false, stored attempts are graded and no new one is made."""


def run_plan(
    plan: Plan,
    store: RunStore,
    history: History,
    means: Means,
    lease_lost: threading.Event,
    interrupts: Interrupts,
    watcher: Watcher,
) -> tuple[Plan, str | None]:
    """Called under the lease. Returns the plan as it ended, and why it stopped short if it did."""
    rounds = Rounds(plan, history, agents=means.agents, store=store)
    if rounds.schedule.done and means.agents:
        watcher.notice(f"Resuming: {rounds.schedule.done} of {rounds.planned} trials are done.")
    if not rounds.has_work:
        return rounds.plan, None
    embedded = is_embedded()
    variables = forwarded_variables(plan, embedded=embedded)

    async def drive(spend: "SharedSpend | None") -> str | None:
        # These import Ray, which must wait until its settings are in place.
        from windtunnel_cluster.actor import WorkerConfig
        from windtunnel_cluster.crews import crews
        from windtunnel_cluster.dispatch import Dispatcher
        from windtunnel_cluster.driver import Driver
        from windtunnel_cluster.readiness import check_workers, offers_of_extensions, refuse_drift

        private = list(map(str, means.private))
        config = WorkerConfig(store.location, store.put_plan(plan), means.sandbox, private, variables, spend)
        async with crews(plan, rounds.schedule, config, means, embedded=embedded) as pools:
            environments = await check_workers(pools, plan, agents=means.agents)
            refuse_drift(rounds.plan, history, environments, store.location)
            if environments and (offered := await offers_of_extensions(pools["trials"], plan)):
                rounds.plan = rounds.plan.model_copy(update={"offered": offered})
            store.set_current(rounds.plan)
            dispatcher = Dispatcher(pools, store, plan, history, environments, spend)
            with store.changing(history):
                stopped = await Driver(rounds, dispatcher, lease_lost, interrupts, watcher).drive()
        dispatcher.catch_up()
        return stopped

    with connected():
        from windtunnel_cluster.shared_spend import shared_spend

        with shared_spend(plan.suite.budget, history.spend) as spend:
            stopped = asyncio.run(drive(spend))
    return rounds.plan, stopped
