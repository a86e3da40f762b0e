"""Try extensions out in sandboxes of their own, once for each worker.

So an `install` is not repeated, and our own handshake with a server takes none of an agent's time and leaves
nothing behind for it to find.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from windtunnel_core.errors import AttemptError
from windtunnel_core.plan import digest_of
from windtunnel_core.records import PlannedTrial
from windtunnel_core.suite.environment import Platform
from windtunnel_core.suite.scenario import Scenario
from windtunnel_core.suite.target import Target
from windtunnel_runner.exposure.listing import server_listing
from windtunnel_runner.exposure.model_view import ModelView
from windtunnel_runner.extensions.mcp_client import McpOffer, McpOffers, connect_servers
from windtunnel_runner.harnesses.base import Installation
from windtunnel_runner.trial.context import RunningSandbox, WorkerContext
from windtunnel_runner.trial.install import Prebuilt, install_files, place_extensions
from windtunnel_runner.trial.services import start_services
from windtunnel_runner.trial.setup import Setups, snapshot

_PROJECT_MCP_CONFIGS = (".mcp.json", ".codex/config.toml", ".gemini/settings.json", "opencode.json")

# A copy keeps only the executable bit. That is no loss for a file that its one user may read and write.
_FIND_UNUSUAL = 'find . "$HOME" -type p -print -o -type s -print -o -perm -4000 -print'


async def prebuild_extensions(bench: WorkerContext, setups: Setups, trial: PlannedTrial) -> Prebuilt:
    """Called before a trial takes its sandbox, since under a quota both could not be had at once."""
    plan, loadouts = bench.plan, await bench.loadouts()
    stage = _Prebuilder(bench, setups, plan.scenarios[trial.scenario], plan.targets[trial.target])
    own = plan.installed(trial)
    built, offers = await stage.built(own), dict(await stage.offers(own))
    others = [name for name, loadout in loadouts.items() if loadout.mcp_servers and name not in own]
    # A project's own configuration may start a server that this profile should lack. Only its tools can tell.
    project = await bench.input(plan.inputs.workspaces.get(trial.scenario)) if others else {}
    if any(path in project for path in _PROJECT_MCP_CONFIGS):
        for name in others:
            with suppress(AttemptError):
                offers |= await stage.offers([name])
    return Prebuilt(built, offers)


async def confirm_servers(
    bench: WorkerContext, place: RunningSandbox, trial: PlannedTrial, wire: ModelView
) -> None:
    """A CLI goes on without a server that fails. If the model saw nothing of one, try it in that sandbox."""
    for name in bench.plan.installed(trial):
        offers = wire.offers.get(name, {})
        if any(
            offer.tools and server_listing(server, offer, wire) == "absent"
            for server, offer in offers.items()
        ):
            await _handshake(bench, place, bench.plan.targets[trial.target], [name])


async def _handshake(
    bench: WorkerContext, place: RunningSandbox, target: Target, names: Sequence[str]
) -> McpOffers:
    offers: dict[str, dict[str, McpOffer]] = {}
    for item in await place_extensions(bench, place, target, names):
        async with connect_servers(item.servers, place.sandbox, place.session) as connections:
            offers[item.name] = {connection.server.name: connection.offer for connection in connections}
    return offers


class _Prebuilder:
    def __init__(self, bench: WorkerContext, setups: Setups, scenario: Scenario, target: Target) -> None:
        self._bench, self._setups, self._scenario, self._target = bench, setups, scenario, target

    async def built(self, names: Sequence[str]) -> dict[str, Installation]:
        bench, built = self._bench, {}
        for name in names:
            if bench.plan.suite.extensions[name].install and bench.kind.same_paths:
                key = digest_of("install", name, self._scenario.env, self._platform())
                if files := await bench.rehearsed.get(key, partial(self._build, name)):
                    built[name] = files
        return built

    async def offers(self, names: Sequence[str]) -> McpOffers:
        bench, scenario = self._bench, self._scenario
        loadouts, extensions = await bench.loadouts(), bench.plan.suite.extensions
        if not any(loadouts[name].mcp_servers for name in names):
            return {}
        # A server may need its neighbours' programs and files, but not their words.
        names = [
            name
            for name in names
            if extensions[name].install or extensions[name].kind in ("mcp", "plugin", "files", "bin")
        ]
        start = scenario.model_dump(mode="json", include={"workspace", "setup", "env", "network", "services"})
        key = digest_of("handshake", names, start, self._platform())
        offers: McpOffers = await bench.rehearsed.get(key, partial(self._listen, names))
        return offers

    def _platform(self) -> object:
        return self._scenario.image, self._target.model_dump(
            mode="json", include={"env", *Platform.model_fields}
        )

    async def _build(self, name: str) -> Installation | None:
        bench, target = self._bench, self._target
        async with bench.place("install", self._scenario, target) as place:
            place.session.network = self._scenario.network
            extensions = await place_extensions(bench, place, target, [name])
            if await install_files(bench, place, target, extensions, {}, {}) != extensions[0].stored.files:
                return None
            info = place.info
            copies = await snapshot(place, [info.home, info.support], _FIND_UNUSUAL, info.support)
        return Installation(home=copies[0], support=copies[1]) if copies else None

    async def _listen(self, names: Sequence[str]) -> McpOffers:
        bench, scenario, target = self._bench, self._scenario, self._target
        built, reusable = await self.built(names), await self._setups.reusable(scenario, target)
        async with bench.place("handshake", scenario, target) as place:
            await start_services(bench, place, scenario)
            workspace = await self._setups.apply(place, scenario, reusable)
            await install_files(
                bench, place, target, await place_extensions(bench, place, target, names), workspace, built
            )
            return await _handshake(bench, place, target, names)
