"""Start or resume a run."""

import asyncio
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from windtunnel_analysis.from_run.report import report_of, write_report
from windtunnel_analysis.report.model import Report
from windtunnel_cluster.interrupts import InterruptCounter
from windtunnel_cluster.progress import ProgressListener
from windtunnel_cluster.ray_session import is_embedded, ray_session
from windtunnel_cluster.scheduling.rounds import Rounds
from windtunnel_core.errors import InputError
from windtunnel_core.files.tree import Tree
from windtunnel_core.history import History
from windtunnel_core.plan import Plan
from windtunnel_core.store.base import StoreError
from windtunnel_core.store.lease import Lease
from windtunnel_core.store.looks import note_finished, with_looks
from windtunnel_core.store.run import RunStore

# MERGED forwarding:
# The driver's variables that its workers need.


_PREFIXES = ("AWS_", "OTEL_", "WINDTUNNEL_")
_PER_NODE = {"WINDTUNNEL_KUBERNETES_GATEWAY_HOST"}


def forwarded_variables(plan: Plan, *, embedded: bool) -> dict[str, str]:
    """They travel as an actor's argument: a runtime environment would show the keys in Ray's dashboard."""
    if embedded:  # its workers inherit everything, but were started with a made-up home
        return {"HOME": os.path.expanduser("~")}
    providers = {
        target.model.partition("/")[0].split("_")[0].upper() for target in plan.suite.models.values()
    }
    names = {"KUBECONFIG", *(target.key_env for target in plan.suite.models.values())}
    names |= {name for extension in plan.suite.extensions.values() for name in extension.secrets}
    prefixes = (*_PREFIXES, *providers, *(["GOOGLE_"] if providers & {"GEMINI", "VERTEX"} else []))
    return {
        name: value
        for name, value in os.environ.items()
        if (name in names or name.startswith(prefixes)) and name not in _PER_NODE
    }


# MERGED run:
# Start or resume a run.


if TYPE_CHECKING:
    from windtunnel_cluster.workers.shared_spend import SharedSpend


@dataclass(frozen=True)
class RunOptions:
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
    means: RunOptions,
    lease_lost: threading.Event,
    interrupts: InterruptCounter,
    watcher: ProgressListener,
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
        from windtunnel_cluster.driver import Driver
        from windtunnel_cluster.workers.base import WorkerConfig
        from windtunnel_cluster.workers.dispatch import Dispatcher
        from windtunnel_cluster.workers.startup import (
            check_workers,
            offers_of_extensions,
            refuse_changed_environment,
            start_pools,
        )

        private = list(map(str, means.private))
        config = WorkerConfig(store.location, store.put_plan(plan), means.sandbox, private, variables, spend)
        async with start_pools(plan, rounds.schedule, config, means, embedded=embedded) as pools:
            environments = await check_workers(pools, plan, agents=means.agents)
            refuse_changed_environment(rounds.plan, history, environments, store.location)
            if environments and (offered := await offers_of_extensions(pools["trials"], plan)):
                rounds.plan = rounds.plan.model_copy(update={"offered": offered})
            store.set_current(rounds.plan)
            dispatcher = Dispatcher(pools, store, plan, history, environments, spend)
            with store.changing(history):
                stopped = await Driver(rounds, dispatcher, lease_lost, interrupts, watcher).drive()
        dispatcher.catch_up()
        return stopped

    with ray_session():
        from windtunnel_cluster.workers.shared_spend import shared_spend

        with shared_spend(plan.suite.budget, history.spend) as spend:
            stopped = asyncio.run(drive(spend))
    return rounds.plan, stopped


# MERGED driving:
# Hold a run's lease, carry a plan out, and store the report.


def execute_plan(
    plan: Plan, inputs: Mapping[str, Tree], store: RunStore, means: RunOptions, watcher: ProgressListener
) -> Report:
    with ExitStack() as stack:
        try:
            lease = stack.enter_context(Lease(store.store, on_wait=watcher.notice))
            for key in store.put_inputs(inputs):
                watcher.notice(f"{store.location}/{key} was damaged, and is stored again.")
        except StoreError as error:
            raise InputError(error.detail, "name a run that can be written to") from None
        history = store.history()
        # Held until the report is written, so that no Ctrl-C leaves an older one beside newer trials.
        interrupts = stack.enter_context(InterruptCounter())
        plan, stopped = run_plan(
            with_looks(store, plan), store, history, means, lease.lost, interrupts, watcher
        )
        report = report_of(plan, history, stopped)
        if not lease.lost.is_set():
            if report.complete:
                note_finished(store, plan)
            if stopped is None:  # otherwise it may not have heard how its last attempts ended
                store.put_index(history)
            store.set_current(plan, stopped)
            write_report(store.store, report)
            watcher.finished(store.location)
    return report
