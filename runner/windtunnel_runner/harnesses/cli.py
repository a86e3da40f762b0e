"""What all agent CLIs have in common: a program that is launched, and prints events as JSON lines."""

import asyncio
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from windtunnel_core.call_matching import MatchedCall
from windtunnel_core.conversation import ToolCall
from windtunnel_core.errors import AttemptError
from windtunnel_core.extensions.loadout import Loadout
from windtunnel_core.files.tree import Tree
from windtunnel_core.outcomes import Cause
from windtunnel_core.records import ListingLevel
from windtunnel_core.sandbox import Command, HarnessProgram, Process
from windtunnel_core.sandbox_commands import BoundedOutput
from windtunnel_core.trajectory import Action
from windtunnel_runner.harnesses.base import Feature, HarnessContext, Installation
from windtunnel_runner.harnesses.cli_config import instruction_files, skill_files, starter_files
from windtunnel_runner.harnesses.tool_names import McpNaming, ToolTable, action_of, server_names

# MERGED call_reports:
# What a CLI's events say of its tool calls, matched to the calls on the wire even where ids repeat.


_COMPARED_CHARACTERS = 2000


@dataclass
class _CallReport:
    arguments: Any = None
    action: Action | None = None
    failed: bool | None = None
    result: str = ""
    overlapped: bool = False
    """Another call with its id was under way, so the ending that it got may be the other's."""


class CallReports:
    """Collects a CLI's events about calls, by the id that the CLI gives."""

    def __init__(self) -> None:
        self._by_id: dict[str, list[_CallReport]] = {}
        self.has_news = False
        """Whether anything was reported since `apply`."""

    def started(self, call_id: str, arguments: Any, action: Action | None = None) -> None:
        """Note that a call began. `action` is what it was, where the CLI knows more than its name shows."""
        self._by_id.setdefault(call_id, []).append(_CallReport(arguments, action))
        self.has_news = True

    def ended(self, call_id: str, *, failed: bool, result: str = "") -> None:
        """Note how the oldest call with this id that is under way ended."""
        reports = self._by_id.setdefault(call_id, [])
        running = [report for report in reports if report.failed is None]
        if not running:
            reports += (running := [_CallReport()])
        for report in running:
            report.overlapped |= len(running) > 1
        running[0].failed, running[0].result = failed, result[:_COMPARED_CHARACTERS]
        self.has_news = True

    def apply(self, setting: HarnessContext) -> None:
        """Write what was reported into the setting, under each call's unique id."""
        namesakes: dict[str, list[MatchedCall]] = {}
        self.has_news = False
        for made in setting.tool_calls():
            if made.call.id in self._by_id:
                namesakes.setdefault(made.call.id, []).append(made)
                setting.call_failed.pop(made.id, None)  # it was paired while less was known
        for call_id, reports in self._by_id.items():
            pairs = _pair_reports(reports, namesakes.get(call_id, []))
            unended = [made for report, made in pairs if report.overlapped]
            for report, made in pairs:
                if report.action:
                    setting.call_actions[made.id] = report.action
                ended = _take_by_result(report, unended) if report.overlapped else made
                if ended and report.failed is not None:
                    setting.call_failed[ended.id] = report.failed


def _pair_reports(
    reports: list[_CallReport], calls: list[MatchedCall]
) -> list[tuple[_CallReport, MatchedCall]]:
    """By their arguments, since a CLI may skip a call; and the rest in order, if their numbers agree."""
    free, pairs, others = list(calls), [], []
    for report in reports:
        if made := next((made for made in free if made.call.arguments == report.arguments), None):
            free.remove(made)
            pairs.append((report, made))
        else:
            others.append(report)
    return pairs + list(zip(others, free, strict=True)) if len(others) == len(free) else pairs


def _take_by_result(report: _CallReport, calls: list[MatchedCall]) -> MatchedCall | None:
    """Take from the calls the first whose result on the wire is the one that was reported."""
    for made in calls if report.result else ():
        if made.result and made.result.text.startswith(report.result):
            calls.remove(made)
            return made
    return None


# MERGED cli:
# What all agent CLIs have in common: a program that is launched, and prints events as JSON lines.


CALL_TIMEOUT_MS = 24 * 3600 * 1000
"""For a CLI's own wait for a model, so that only the gateway and the trial's limit end a call."""
MAX_EVENT_BYTES = 16 << 20

_SLOW_CHUNK_S = 0.01
_PAUSE_FACTOR = 10
"""Output that is slow to read is read at a pace, or a flood of it would run out other trials' clocks."""

# Events only add to what the wire shows, so one of an unknown shape must not end the trial.
_UNKNOWN_SHAPE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Launch:
    command: Command
    env: Mapping[str, str]
    stdin: str | None = None
    """There a prompt can be of any length, and may start with a dash."""
    support: Tree = field(default_factory=dict)
    """Files to lay over the support folder first."""


@dataclass(frozen=True)
class ReportedCall:
    """A tool call that the CLI reported under an id that the wire does not have."""

    item: dict[str, Any]
    after_exchanges: int
    """How many model calls had been answered when it was first reported."""


@dataclass
class CliState:
    """What an adapter has learned from its CLI's output."""

    setting: HarnessContext
    conversation: str | None = None
    """The id that resumes it."""
    error: str | None = None
    recovered: bool = False
    """It went on after an error that still makes its exit code 1."""
    reported: dict[tuple[int, str], ReportedCall] = field(default_factory=dict)
    """By launch, and by the CLI's own id."""
    calls: CallReports = field(default_factory=CallReports)
    """Those that it reports under the ids that the wire has."""
    launches: int = 0


class CliHarness(ABC):
    name: str
    program: HarnessProgram
    features: frozenset[Feature] = frozenset({"skills", "instructions", "follow_up"})
    usual_listings: Mapping[Literal["skill", "mcp"], ListingLevel] = {}
    skills_folder: str
    """Below the home folder."""
    instruction_names: Sequence[str]
    """The project files that it reads, the preferred one first."""
    tools: ToolTable
    mcp_naming: McpNaming = McpNaming()
    may_substitute_model = True
    """It may ask for another model than the one that it is given, and must get the suite's all the same."""

    @abstractmethod
    def launch(self, setting: HarnessContext, prompt: str, conversation: str | None) -> Launch: ...

    @abstractmethod
    def read_event(self, event: dict[str, Any], seen: CliState) -> None: ...

    def home_files(self, setting: HarnessContext) -> Tree:
        """Its configuration."""
        return {}

    def settle(self, seen: CliState) -> None:
        """Compare the events with the wire, once a launch has ended in any way."""
        seen.calls.apply(seen.setting)

    def install(self, setting: HarnessContext) -> Installation:
        return Installation(
            home=skill_files(setting.loadout, self.skills_folder) | self.home_files(setting),
            workspace=instruction_files(setting.loadout, setting.workspace, self.instruction_names),
            support=starter_files(setting),
        )

    def agent(self, setting: HarnessContext) -> "CliAgent":
        return CliAgent(self, setting)

    def action(self, call: ToolCall, loadout: Loadout) -> Action:
        return action_of(call, self.tools, self.mcp_naming, server_names(loadout))


def npm_program(harness: str, program: str, package: str) -> HarnessProgram:
    return HarnessProgram(harness, program, f"npm install -g {package}")


def gateway_url(setting: HarnessContext) -> str:
    if setting.info.gateway_url is None:
        raise AttemptError(Cause.SANDBOX_FAILED, "the sandbox has no way to reach the gateway")
    return setting.info.gateway_url


class CliAgent:
    def __init__(self, harness: CliHarness, setting: HarnessContext) -> None:
        self._harness, self._setting = harness, setting
        self._seen = CliState(setting)
        if harness.may_substitute_model:
            setting.session.expect_substitution()

    async def respond(self, prompt: str) -> None:
        try:
            await self._run(prompt)
        finally:
            with suppress(*_UNKNOWN_SHAPE):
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
        await asyncio.gather(_write_stdin(process, launch.stdin), self._follow(process, complaints))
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
            if (took_s := time.thread_time() - began) > _SLOW_CHUNK_S:
                await asyncio.sleep(took_s * _PAUSE_FACTOR)
        self._read_lines(unfinished)

    def _read_lines(self, lines: bytearray) -> None:
        for line in lines.split(b"\n") if b"{" in lines else ():
            with suppress(*_UNKNOWN_SHAPE):
                self._harness.read_event(json.loads(line), self._seen)
        if self._seen.calls.has_news:  # a call's span ends long before the launch does
            self._seen.calls.apply(self._setting)


async def _write_stdin(process: Process, text: str | None) -> None:
    if text is not None:
        await process.write(text.encode(errors="replace"))
        await process.close_input()
