"""Take a sandbox from nothing to the moment at which the agent starts."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from windtunnel_core.conversation import Exchange
from windtunnel_core.errors import AttemptError
from windtunnel_core.files.tree import Tree
from windtunnel_core.outcomes import Cause
from windtunnel_core.records import PlannedTrial
from windtunnel_core.sandbox_files import read_outside
from windtunnel_runner.extensions.mcp_client import McpOffers
from windtunnel_runner.harnesses.base import HarnessContext
from windtunnel_runner.trial.context import RunningSandbox, WorkerContext
from windtunnel_runner.trial.install import install_extensions
from windtunnel_runner.trial.prebuild import prebuild_extensions
from windtunnel_runner.trial.services import RunningService, start_services
from windtunnel_runner.trial.setup import Setups


@dataclass(frozen=True)
class PreparedTrial:
    place: RunningSandbox
    setting: HarnessContext
    services: list[RunningService]
    offers: McpOffers
    set_up: Tree
    """The workspace after its setup, which is the same in every arm."""
    before: Tree
    """The workspace as the agent gets it."""
    outside: Tree
    """The start-up files and packages outside the workspace, as the agent gets them."""


@asynccontextmanager
async def prepare_trial(
    bench: WorkerContext,
    setups: Setups,
    trial: PlannedTrial,
    name: str,
    on_exchange: Callable[[Exchange], None] | None = None,
) -> AsyncIterator[PreparedTrial]:
    scenario, target = bench.plan.scenarios[trial.scenario], bench.plan.targets[trial.target]
    is_ready = False
    try:
        reusable, rehearsal = (
            await setups.reusable(scenario, target),
            await prebuild_extensions(bench, setups, trial),
        )
        async with bench.place(name, scenario, target, on_exchange) as place:
            services = await start_services(bench, place, scenario)
            set_up = await setups.apply(place, scenario, reusable)
            setting, before = await install_extensions(bench, place, trial, set_up, rehearsal)
            # Only commands put such files there, so most trials can do without reading them.
            extensions = (bench.plan.suite.extensions[each] for each in bench.plan.installed(trial))
            outside: Tree = {}
            if scenario.setup or any(each.install or each.bin for each in extensions):
                outside = await read_outside(place.sandbox, place.info, place.env, scenario, {})
            is_ready = True
            yield PreparedTrial(place, setting, services, rehearsal.offers, set_up, before, outside)
    except AttemptError as error:
        if is_ready or error.cause != Cause.RESOURCE_LIMIT:
            raise
        detail = f"in {scenario.id}, a limit was passed before the agent started: {error.detail}"
        raise AttemptError(Cause.SETUP_FAILED, detail) from None
