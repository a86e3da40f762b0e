"""What one attempt's wire shows of its profile."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from windtunnel_core.loadout import Loadout
from windtunnel_core.plan import Plan
from windtunnel_core.records import Exposure, Trial
from windtunnel_core.skill_use import KnownSkills
from windtunnel_core.trajectory import Trajectory
from windtunnel_runner.extensions.use import known_skills
from windtunnel_runner.harnesses import harness_for
from windtunnel_runner.harnesses.vocabulary import unshortened
from windtunnel_runner.trial.exposure import Wire, exposure, stranger
from windtunnel_runner.trial.stage import Stage
from windtunnel_runner.trial.transcript import transcribe


@dataclass
class Observer:
    plan: Plan
    trial: Trial
    name: str
    version: str | None
    stage: Stage
    loadouts: Mapping[str, Loadout]

    @cached_property
    def own(self) -> dict[str, Loadout]:
        return {name: self.loadouts[name] for name in self.plan.installed(self.trial)}

    @cached_property
    def tools(self) -> list[tuple[str, str]]:
        """Each MCP tool of the profile, as its server's name and its own."""
        servers = (item for name in self.own for item in self.stage.offers.get(name, {}).items())
        return [(server, tool.name) for server, offer in servers for tool in offer.tools]

    @cached_property
    def offered(self) -> list[str]:
        tools = (f"mcp:{server}/{tool}" for server, tool in self.tools)
        return [*(name for loadout in self.own.values() for name in loadout.offered_names), *tools]

    @cached_property
    def skills(self) -> KnownSkills:
        return known_skills(self.own.values(), self.stage.setting.workspace)

    def trajectory(self) -> Trajectory:
        setting, prompt = self.stage.setting, self.plan.scenarios[self.trial.scenario].prompt
        made = transcribe(self.name, prompt, harness_for(setting.target), self.version, setting, self.skills)
        for call, _ in made.calls():
            if names := unshortened(call.function_name, self.tools):
                call.extra.kind, (call.extra.server, call.extra.tool) = "mcp", names
        return made

    def wire(self, trajectory: Trajectory) -> Wire:
        setting, prompt = self.stage.setting, self.plan.scenarios[self.trial.scenario].prompt
        return Wire(
            trajectory, prompt, setting.session.exchanges, harness_for(setting.target), self.stage.offers
        )

    def exposures(self, wire: Wire, *, cut_short: bool) -> list[Exposure]:
        return [exposure(name, loadout, wire, cut_short=cut_short) for name, loadout in self.own.items()]

    def stranger(self, wire: Wire) -> str | None:
        others = {name: loadout for name, loadout in self.loadouts.items() if name not in self.own}
        return stranger(Loadout.joined(self.own.values()), others, wire)

    def has_fired(self) -> bool:
        """Whether the extension that a trigger prompt is about has been used."""
        name = self.plan.triggers[self.trial.scenario][0].extension
        return bool(exposure(name, self.own[name], self.wire(self.trajectory()), cut_short=True).selected)

    def used(self, wire: Wire) -> list[str]:
        """The skills and servers that the agent called for, in order."""
        skills = [(use.call, use.name) for use in wire.skill_uses if use.call is not None]
        servers = [(index, call.extra.server or "") for index, (call, _) in enumerate(wire.calls)]
        return list(dict.fromkeys(name for _, name in sorted(skills + servers) if name))
