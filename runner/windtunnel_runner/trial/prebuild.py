"""Try extensions out in sandboxes of their own, once for each worker.

So an `install` is not repeated, and our own handshake with a server takes none of an agent's time and leaves
nothing behind for it to find.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from windtunnel_core.errors import AttemptError
from windtunnel_core.plan import digest_of
from windtunnel_core.records import Trial
from windtunnel_core.suite.environment import Platform
from windtunnel_core.suite.scenario import Scenario
from windtunnel_core.suite.target import Target
from windtunnel_runner.exposure.listing import server_listing
from windtunnel_runner.exposure.model_view import Wire
from windtunnel_runner.extensions.mcp_client import Offer, Offers, connected
from windtunnel_runner.harnesses.base import Installation
from windtunnel_runner.trial.context import Bench, Place
from windtunnel_runner.trial.install import Rehearsal, placed, put_in
from windtunnel_runner.trial.services import start_services
from windtunnel_runner.trial.setup import Setups, snapshot

_PROJECT_SERVERS = (".mcp.json", ".codex/config.toml", ".gemini/settings.json", "opencode.json")

# A copy keeps only the executable bit. That is no loss for a file that its one user may read and write.
_FIND_UNUSUAL = 'find . "$HOME" -type p -print -o -type s -print -o -perm -4000 -print'


async def rehearse(bench: Bench, setups: Setups, trial: Trial) -> Rehearsal:
    """Called before a trial takes its sandbox, since under a quota both could not be had at once."""
    plan, loadouts = bench.plan, await bench.loadouts()
    stage = _Stage(bench, setups, plan.scenarios[trial.scenario], plan.targets[trial.target])
    own = plan.installed(trial)
    built, offers = await stage.built(own), dict(await stage.offers(own))
    others = [name for name, loadout in loadouts.items() if loadout.mcp_servers and name not in own]
    # A project's own configuration may start a server that this profile should lack. Only its tools can tell.
    project = await bench.input(plan.inputs.workspaces.get(trial.scenario)) if others else {}
    if any(path in project for path in _PROJECT_SERVERS):
        for name in others:
            with suppress(AttemptError):
                offers |= await stage.offers([name])
    return Rehearsal(built, offers)


async def confirm_servers(bench: Bench, place: Place, trial: Trial, wire: Wire) -> None:
    """A CLI goes on without a server that fails. If the model saw nothing of one, try it in that sandbox."""
    for name in bench.plan.installed(trial):
        offers = wire.offers.get(name, {})
        if any(
            offer.tools and server_listing(server, offer, wire) == "absent"
            for server, offer in offers.items()
        ):
            await _shake_hands(bench, place, bench.plan.targets[trial.target], [name])


async def _shake_hands(bench: Bench, place: Place, target: Target, names: Sequence[str]) -> Offers:
    offers: dict[str, dict[str, Offer]] = {}
    for item in await placed(bench, place, target, names):
        async with connected(item.servers, place.sandbox, place.session) as connections:
            offers[item.name] = {connection.server.name: connection.offer for connection in connections}
    return offers


class _Stage:
    def __init__(self, bench: Bench, setups: Setups, scenario: Scenario, target: Target) -> None:
        self._bench, self._setups, self._scenario, self._target = bench, setups, scenario, target

    async def built(self, names: Sequence[str]) -> dict[str, Installation]:
        bench, built = self._bench, {}
        for name in names:
            if bench.plan.suite.extensions[name].install and bench.kind.same_paths:
                key = digest_of("install", name, self._scenario.env, self._platform())
                if files := await bench.rehearsed.get(key, partial(self._build, name)):
                    built[name] = files
        return built

    async def offers(self, names: Sequence[str]) -> Offers:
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
        offers: Offers = await bench.rehearsed.get(key, partial(self._listen, names))
        return offers

    def _platform(self) -> object:
        return self._scenario.image, self._target.model_dump(
            mode="json", include={"env", *Platform.model_fields}
        )

    async def _build(self, name: str) -> Installation | None:
        bench, target = self._bench, self._target
        async with bench.place("install", self._scenario, target) as place:
            place.session.network = self._scenario.network
            extensions = await placed(bench, place, target, [name])
            if await put_in(bench, place, target, extensions, {}, {}) != extensions[0].stored.files:
                return None
            info = place.info
            copies = await snapshot(place, [info.home, info.support], _FIND_UNUSUAL, info.support)
        return Installation(home=copies[0], support=copies[1]) if copies else None

    async def _listen(self, names: Sequence[str]) -> Offers:
        bench, scenario, target = self._bench, self._scenario, self._target
        built, reusable = await self.built(names), await self._setups.reusable(scenario, target)
        async with bench.place("handshake", scenario, target) as place:
            await start_services(bench, place, scenario)
            workspace = await self._setups.apply(place, scenario, reusable)
            await put_in(bench, place, target, await placed(bench, place, target, names), workspace, built)
            return await _shake_hands(bench, place, target, names)
