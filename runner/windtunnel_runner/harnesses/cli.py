"""What all agent CLIs have in common: a program that is launched, and prints events as JSON lines."""

import asyncio
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from windtunnel_core.commands import BoundedOutput
from windtunnel_core.conversation import ToolCall
from windtunnel_core.errors import AttemptError
from windtunnel_core.loadout import Loadout
from windtunnel_core.outcomes import Cause
from windtunnel_core.records import Listing
from windtunnel_core.sandbox import Command, HarnessProgram, Process
from windtunnel_core.trajectory import Action
from windtunnel_core.tree import Tree
from windtunnel_runner.harnesses.base import Feature, Installation, Setting
from windtunnel_runner.harnesses.call_reports import CallReports
from windtunnel_runner.harnesses.layout import instruction_files, skill_files
from windtunnel_runner.harnesses.mcp_config import starter_files
from windtunnel_runner.harnesses.vocabulary import McpNaming, Tools, action_of, server_names

CALL_TIMEOUT_MS = 24 * 3600 * 1000
"""For a CLI's own wait for a model, so that only the gateway and the trial's limit end a call."""
MAX_EVENT_BYTES = 16 << 20

_HEAVY_PIECE_S = 0.01
_REST_PER_PIECE = 10
"""Output that is slow to read is read at a pace, or a flood of it would run out other trials' clocks."""

# Events only add to what the wire shows, so one of an unknown shape must not end the trial.
_ODD_SHAPE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Launch:
    command: Command
    env: Mapping[str, str]
    stdin: str | None = None
    """There a prompt can be of any length, and may start with a dash."""
    support: Tree = field(default_factory=dict)
    """Files to lay over the support folder first."""


@dataclass(frozen=True)
class Reported:
    """A tool call that the CLI reported under an id that the wire does not have."""

    item: dict[str, Any]
    after_exchanges: int
    """How many model calls had been answered when it was first reported."""


@dataclass
class Events:
    """What an adapter has learned from its CLI's output."""

    setting: Setting
    conversation: str | None = None
    """The id that resumes it."""
    error: str | None = None
    recovered: bool = False
    """It went on after an error that still makes its exit code 1."""
    reported: dict[tuple[int, str], Reported] = field(default_factory=dict)
    """By launch, and by the CLI's own id."""
    calls: CallReports = field(default_factory=CallReports)
    """Those that it reports under the ids that the wire has."""
    launches: int = 0


class CliHarness(ABC):
    name: str
    program: HarnessProgram
    features: frozenset[Feature] = frozenset({"skills", "instructions", "follow_up"})
    usual_listings: Mapping[Literal["skill", "mcp"], Listing] = {}
    skills_folder: str
    """Below the home folder."""
    instruction_names: Sequence[str]
    """The project files that it reads, the preferred one first."""
    tools: Tools
    mcp_naming: McpNaming = McpNaming()
    may_substitute_model = True
    """It may ask for another model than the one that it is given, and must get the suite's all the same."""

    @abstractmethod
    def launch(self, setting: Setting, prompt: str, conversation: str | None) -> Launch: ...

    @abstractmethod
    def read_event(self, event: dict[str, Any], seen: Events) -> None: ...

    def home_files(self, setting: Setting) -> Tree:
        """Its configuration."""
        return {}

    def settle(self, seen: Events) -> None:
        """Compare the events with the wire, once a launch has ended in any way."""
        seen.calls.apply(seen.setting)

    def install(self, setting: Setting) -> Installation:
        return Installation(
            home=skill_files(setting.loadout, self.skills_folder) | self.home_files(setting),
            workspace=instruction_files(setting.loadout, setting.workspace, self.instruction_names),
            support=starter_files(setting),
        )

    def agent(self, setting: Setting) -> "CliAgent":
        return CliAgent(self, setting)

    def action(self, call: ToolCall, loadout: Loadout) -> Action:
        return action_of(call, self.tools, self.mcp_naming, server_names(loadout))


def npm_program(harness: str, program: str, package: str) -> HarnessProgram:
    return HarnessProgram(harness, program, f"npm install -g {package}")


def gateway_url(setting: Setting) -> str:
    if setting.info.gateway_url is None:
        raise AttemptError(Cause.SANDBOX_FAILED, "the sandbox has no way to reach the gateway")
    return setting.info.gateway_url


class CliAgent:
    def __init__(self, harness: CliHarness, setting: Setting) -> None:
        self._harness, self._setting = harness, setting
        self._seen = Events(setting)
        if harness.may_substitute_model:
            setting.session.expect_substitution()

    async def respond(self, prompt: str) -> None:
        try:
            await self._run(prompt)
        finally:
            with suppress(*_ODD_SHAPE):
                self._harness.settle(self._seen)

    async def _run(self, prompt: str) -> None:
        setting, seen = self._setting, self._seen
        if seen.launches and seen.conversation is None:
            raise AttemptError(Cause.UNKNOWN, f"{self._harness.name} named no conversation to continue")
        seen.error, seen.recovered, seen.launches = None, False, seen.launches + 1
        launch = self._harness.launch(setting, prompt, seen.conversation)
        if launch.support:
            await setting.sandbox.upload(setting.info.support, launch.support)
        # The target's variables overrule the adapter's, with the values that the setting gave them.
        chosen = {name: setting.env.get(name, value) for name, value in setting.target.env.items()}
        env = {**setting.env, **launch.env, **chosen}
        process = await setting.sandbox.exec(launch.command, env=env, interactive=launch.stdin is not None)
        complaints = BoundedOutput(2000)
        await asyncio.gather(_feed(process, launch.stdin), self._follow(process, complaints))
        exit_code = await process.wait()
        if seen.error or (exit_code and not (seen.recovered and exit_code == 1)):
            said = seen.error or complaints.text().strip()
            detail = f"{self._harness.program.program} exited with {exit_code}" + (
                f": {said}" if said else ""
            )
            raise AttemptError(Cause.AGENT_CRASHED, detail)

    async def _follow(self, process: Process, complaints: BoundedOutput) -> None:
        unfinished = bytearray()
        while piece := await process.read():
            stream, data = piece
            self._setting.log.add(data)
            if stream == "stderr":
                complaints.add(data)
                continue
            began = time.thread_time()
            whole, newline, rest = data.rpartition(b"\n")
            if newline:
                self._read_lines(unfinished + whole)
                unfinished.clear()
            if len(unfinished) < MAX_EVENT_BYTES:
                unfinished += rest
            if (took_s := time.thread_time() - began) > _HEAVY_PIECE_S:
                await asyncio.sleep(took_s * _REST_PER_PIECE)
        self._read_lines(unfinished)

    def _read_lines(self, lines: bytearray) -> None:
        for line in lines.split(b"\n") if b"{" in lines else ():
            with suppress(*_ODD_SHAPE):
                self._harness.read_event(json.loads(line), self._seen)
        if self._seen.calls.has_news:  # a call's span ends long before the launch does
            self._seen.calls.apply(self._setting)


async def _feed(process: Process, text: str | None) -> None:
    if text is not None:
        await process.write(text.encode(errors="replace"))
        await process.close_input()
