"""Start a target's harness once, against the scripted model, and see what it tells that model."""

from dataclasses import dataclass, field

from windtunnel_core.errors import AttemptError
from windtunnel_core.extensions.loadout import Loadout
from windtunnel_core.outcomes import Cause
from windtunnel_core.records import Exposure, PlannedTrial
from windtunnel_core.suite.target import ModelAccess
from windtunnel_runner.exposure.summary import (
    ExtensionPart,
    ModelView,
    exposure_of,
    find_contamination,
    parts_of,
)
from windtunnel_runner.exposure.use import known_skills
from windtunnel_runner.extensions.mcp_client import McpOffers
from windtunnel_runner.harnesses import harness_for
from windtunnel_runner.scripted.player import prompt_tokens
from windtunnel_runner.scripted.script import Script
from windtunnel_runner.trial.agent import AgentClock
from windtunnel_runner.trial.context import WorkerContext
from windtunnel_runner.trial.prebuild import confirm_servers
from windtunnel_runner.trial.prepare import prepare_trial
from windtunnel_runner.trial.setup import Setups
from windtunnel_runner.trial.transcript import transcribe

PROMPT = "Reply with one word."
TIMEOUT_S = 300


class ScriptedContext(WorkerContext):
    """A script answers under each target's own model name, since the name shapes a harness's requests."""

    async def script(self, model: ModelAccess) -> Script:
        return Script(steps=[])


@dataclass(frozen=True)
class ProbeResult:
    """One profile on one target."""

    tokens: int | None = None
    """In the first request."""
    exposures: dict[str, Exposure] = field(default_factory=dict)
    parts: dict[str, list[ExtensionPart]] = field(default_factory=dict)
    offers: McpOffers = field(default_factory=dict)
    stranger: str | None = None
    failure: str | None = None
    """Why an extension did not install or start."""


async def probe(bench: ScriptedContext, setups: Setups, trial: PlannedTrial) -> ProbeResult:
    """Raises `AttemptError` when the harness or its sandbox fails, which says nothing of any extension."""
    try:
        return await _run_probe(bench, setups, trial)
    except AttemptError as error:
        if error.cause != Cause.EXTENSION_FAILED:
            what = f"probing {trial.profile} on {trial.target}: {bench.redactor.text(error.detail)}"
            raise AttemptError(error.cause, what) from None
        return ProbeResult(failure=bench.redactor.text(error.detail))


async def _run_probe(bench: WorkerContext, setups: Setups, trial: PlannedTrial) -> ProbeResult:
    harness = harness_for(bench.plan.targets[trial.target])
    others = dict(await bench.loadouts())
    own = {name: others.pop(name) for name in bench.plan.installed(trial)}
    async with prepare_trial(bench, setups, trial, "probe") as stage:
        setting, exchanges = stage.setting, stage.place.session.exchanges
        ending = await AgentClock(setting.session, TIMEOUT_S).run(harness.agent(setting), PROMPT)
        if ending.cause != Cause.FINISHED and not any(item.request.tools for item in exchanges):
            raise AttemptError(ending.cause, ending.detail or ending.cause.value)
        skills = known_skills(own.values(), setting.workspace)
        trajectory = transcribe("probe", PROMPT, harness, None, setting, skills)
        wire = ModelView(trajectory, PROMPT, exchanges, harness, stage.offers)
        await confirm_servers(bench, stage.place, trial, wire)
    first = next((item for item in exchanges if item.request.tools), exchanges[0])
    return ProbeResult(
        prompt_tokens(first.request),
        {name: exposure_of(name, loadout, wire, cut_short=True) for name, loadout in own.items()},
        {name: parts_of(name, loadout, wire) for name, loadout in own.items()},
        stage.offers,
        find_contamination(Loadout.joined(own.values()), others, wire),
    )
