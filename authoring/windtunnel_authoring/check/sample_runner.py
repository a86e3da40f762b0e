"""Give each sample the sandbox, setup, services and extensions of a trial."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any, Literal

from windtunnel_core.grading import Blinding, JudgeInput
from windtunnel_core.inputs.gather import GatheredSuite
from windtunnel_core.inputs.samples import LoadedSample
from windtunnel_core.plan import Plan
from windtunnel_core.records import Grade, PlannedTrial
from windtunnel_core.sandbox_commands import run_command
from windtunnel_core.sandbox_files import apply_changes
from windtunnel_core.store.run import RunStore
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.suite.fields import command_for
from windtunnel_core.suite.scenario import Sample, SampleStep, Scenario
from windtunnel_core.trajectory import (
    Action,
    AgentInfo,
    FinalMetrics,
    ObservationResult,
    StepObservation,
    Trajectory,
    TrajectoryCall,
    TrajectoryExtra,
    TrajectoryStep,
)
from windtunnel_graders.grade import grade
from windtunnel_runner.extensions.mcp_servers import connect_servers
from windtunnel_runner.gateway.session import Gateway
from windtunnel_runner.harnesses.base import HarnessContext
from windtunnel_runner.harnesses.builtin import COMMAND_TIMEOUT_S, MAX_TOOL_OUTPUT_BYTES
from windtunnel_runner.harnesses.builtin_mcp import McpTools
from windtunnel_runner.probe import ScriptedContext
from windtunnel_runner.sandboxes import open_kind
from windtunnel_runner.trial.collect import collect
from windtunnel_runner.trial.prebuild import prebuild_extensions
from windtunnel_runner.trial.prepare import prepare_trial

# MERGED steps:
# Take a sample's steps in a sandbox, and write them down as an agent's.


_ToolCallResult = tuple[str, dict[str, Any], Action, str]
"""A tool's name, its arguments, what it was and its result."""


async def _perform_steps(prompt: str, sample: Sample | None, setting: HarnessContext) -> Trajectory:
    """With no sample, that of an agent which does nothing and says nothing."""
    steps: list[TrajectoryStep] = []

    def note(source: Literal["user", "agent"], message: str, **fields: Any) -> None:
        now = datetime.now(UTC).isoformat()
        steps.append(
            TrajectoryStep(step_id=len(steps) + 1, timestamp=now, source=source, message=message, **fields)
        )

    note("user", prompt)
    wanted = (sample.steps if sample else None) or []
    servers = setting.loadout.mcp_servers if any(step.mcp for step in wanted) else ()
    async with connect_servers(servers, setting.sandbox, setting.session) as connections:
        tools = McpTools(connections)
        for step in wanted:
            if step.say or step.user:
                note("agent" if step.say else "user", step.say or step.user or "")
                continue
            name, arguments, action, result = await _perform_call(step, setting, tools)
            call = TrajectoryCall(
                tool_call_id=f"call_{len(steps)}", function_name=name, arguments=arguments, extra=action
            )
            seen = StepObservation(
                results=[ObservationResult(source_call_id=call.tool_call_id, content=result)]
            )
            note("agent", "", tool_calls=[call], observation=seen)
    if sample and sample.answer:
        note("agent", sample.answer)
    tokens = None if sample else 0
    return Trajectory(
        session_id=sample.id if sample else "untouched",
        agent=AgentInfo(name="sample", version="1", model_name="none", tool_definitions=tools.definitions),
        steps=steps,
        final_metrics=FinalMetrics(
            total_steps=len(steps), total_prompt_tokens=tokens, total_completion_tokens=tokens
        ),
        extra=TrajectoryExtra(simulated=True),
    )


async def _perform_call(step: SampleStep, setting: HarnessContext, tools: McpTools) -> _ToolCallResult:
    if step.mcp:
        action = Action(kind="mcp", server=step.mcp.server, tool=step.mcp.tool)
        names = (item["function"]["name"] for item in tools.definitions)
        if name := next((name for name in names if tools.action(name) == action), None):
            worked, result = await tools.call(name, step.mcp.arguments)
            return name, step.mcp.arguments, action.model_copy(update={"failed": not worked}), result
        raise _UnavailableStep(
            f"the server {action.server} has no tool {action.tool!r} in this sample's profile"
        )
    if step.call:
        call = step.call
        return call.name, call.arguments, _classify_call(call.name, call.arguments, call.failed), call.result
    if step.skill:
        return "skill", {"name": step.skill}, Action(kind="skill", subject=step.skill, failed=False), ""
    command = command_for(step.shell or "", setting.info.os)
    if not command:
        raise _UnavailableStep(f"a step has no command for {setting.info.os}")
    done = await run_command(
        setting.sandbox,
        command,
        timeout_s=COMMAND_TIMEOUT_S,
        env=setting.env,
        limit_bytes=MAX_TOOL_OUTPUT_BYTES,
    )
    ending = {0: "", None: "\nStopped: out of time"}.get(done.exit_code, f"\nExit code {done.exit_code}")
    action = Action(kind="shell", subject=command, failed=done.exit_code != 0)
    return "bash", {"command": command}, action, done.output + ending


def _classify_call(name: str, arguments: dict[str, Any], failed: bool) -> Action:
    """The names that criteria use on any harness mean the same here."""
    if name.startswith("mcp__"):
        server, _, tool = name.removeprefix("mcp__").partition("__")
        return Action(kind="mcp", server=server, tool=tool, failed=failed)
    if name in ("shell", "read", "write"):
        subject = str(arguments.get("command" if name == "shell" else "path", ""))
        return Action.model_validate({"kind": name, "subject": subject, "failed": failed})
    return Action(kind="other", failed=failed)


class _UnavailableStep(Exception):
    """The sample asks for what its sandbox does not have."""


# MERGED bench:
# Give each sample the sandbox, setup, services and extensions of a trial.


_MAX_AT_ONCE = 8


class SampleRunner:
    """Its methods raise `AttemptError` when a sandbox, a setup or a server fails."""

    def __init__(self, gathered: GatheredSuite, store: RunStore, kind: str) -> None:
        plan = gathered.plan
        # Only the first target's platform matters, so its agent need not be installed.
        self._target = plan.suite.targets[0].model_copy(update={"harness": "builtin", "command": None})
        suite = plan.suite.model_copy(update={"targets": [self._target]})
        plan = Plan(**{name: getattr(plan, name) for name in Plan.model_fields} | {"suite": suite})
        sandboxes = open_kind(kind, [*map(str, gathered.private), store.location])
        self._bench = ScriptedContext(plan, store, sandboxes, Gateway())
        self._blinding = Blinding.of(suite.arms, gathered.loadouts)
        self._room = asyncio.Semaphore(min(os.cpu_count() or 1, _MAX_AT_ONCE))

    async def play(
        self, scenario: Scenario, read: LoadedSample | None, checks: Mapping[str, Criterion]
    ) -> tuple[JudgeInput, dict[str, Grade]]:
        """What a judge would get of a sample, or of the untouched workspace, and its checks' grades."""
        bench = self._bench
        trial = self._trial(scenario, read.profile if read else bench.plan.suite.baseline)
        async with self._room, prepare_trial(bench, trial, "sample") as stage:
            if read:
                changes = await asyncio.to_thread(read.changes_to, stage.before)
                await apply_changes(stage.running.sandbox, stage.running.info, changes)
            try:
                trajectory = await _perform_steps(
                    scenario.prompt, read.sample if read else None, stage.setting
                )
            except _UnavailableStep as error:
                if read is None:
                    raise
                fix = "correct the step, or name another `profile`"
                raise read.file.error((*read.key_path, "steps"), str(error), fix) from None
            evidence = await collect(stage, trajectory)
            grades = await grade(checks, evidence)
        parts = evidence.before, evidence.after, trajectory, evidence.services
        return JudgeInput(scenario.prompt, *parts, self._blinding), bench.redactor.value(grades)

    async def tools(self, scenario: Scenario, profile: str) -> set[str]:
        """What a profile's servers offer, spelled as in `Record.offered`."""
        async with self._room:
            rehearsal = await prebuild_extensions(self._bench, self._trial(scenario, profile))
        return {
            f"mcp:{server}/{tool.name}"
            for name in self._bench.plan.suite.arms[profile]
            for server, offer in rehearsal.offers.get(name, {}).items()
            for tool in offer.tools
        }

    def redacted(self, text: str) -> str:
        return self._bench.redactor.text(text)

    async def check(self) -> None:
        """Raise `InputError` if no sandbox could start."""
        await self._bench.kind.check(
            self._bench.spec("sample", self._bench.plan.chosen[0], self._target, None)
        )

    async def close(self) -> None:
        await self._bench.close()

    def _trial(self, scenario: Scenario, profile: str) -> PlannedTrial:
        return PlannedTrial(
            id="sample", scenario=scenario.id, profile=profile, target=self._target.id, repeat=1
        )


@asynccontextmanager
async def open_sample_runner(gathered: GatheredSuite, kind: str) -> AsyncIterator[SampleRunner]:
    with tempfile.TemporaryDirectory(prefix="windtunnel-samples-") as folder:
        store = RunStore.open(folder)
        store.put_inputs(gathered.inputs)
        bench = SampleRunner(gathered, store, kind)
        try:
            await bench.check()
            yield bench
        finally:
            await bench.close()
