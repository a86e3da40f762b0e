"""What the rest of a trial needs from a harness."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

from windtunnel_core.call_matching import CallMatcher, MatchedCall
from windtunnel_core.conversation import ToolCall
from windtunnel_core.extensions.loadout import Loadout
from windtunnel_core.files.tree import Tree
from windtunnel_core.records import ListingLevel
from windtunnel_core.sandbox import HarnessProgram, Sandbox, SandboxInfo
from windtunnel_core.sandbox_commands import BoundedOutput
from windtunnel_core.suite.target import Target
from windtunnel_core.trajectory import Action, TrajectoryCall

if TYPE_CHECKING:
    from windtunnel_runner.gateway.session import Session

MAX_LOG_BYTES = 4 << 20

Feature = Literal["skills", "instructions", "system_prompt", "stdio", "http", "sse", "plugins", "follow_up"]
"""What a harness can be given. The three transports are those of MCP servers."""


@dataclass(frozen=True)
class HarnessContext:
    """One attempt, as its harness sees it."""

    target: Target
    loadout: Loadout
    sandbox: Sandbox
    info: SandboxInfo
    session: "Session"
    workspace: Tree
    """After the scenario's setup, and before anything is installed."""
    env: Mapping[str, str]
    """For every command of the agent."""
    log: BoundedOutput = field(default_factory=lambda: BoundedOutput(MAX_LOG_BYTES))
    call_failed: dict[str, bool] = field(default_factory=dict)
    """What the harness itself says of its tool calls, by `WireCall.id`. It overrules the wire."""
    call_actions: dict[str, Action] = field(default_factory=dict)
    """By call id, where the harness knows more of a call than its name shows. It overrules `action`."""
    inner_calls: dict[str, list[TrajectoryCall]] = field(default_factory=dict)
    """The calls that ran inside one call on the wire, such as a script's, by that call's id."""
    _matcher: CallMatcher = field(default_factory=CallMatcher)

    def tool_calls(self) -> list[MatchedCall]:
        """The tool calls that the model has made so far, each with its own id and result."""
        for exchange in self.session.exchanges[self._matcher.turns :]:
            self._matcher.add(exchange)
        return self._matcher.calls


@dataclass(frozen=True)
class Installation:
    """Files to lay over the sandbox's folders."""

    home: Tree = field(default_factory=dict)
    workspace: Tree = field(default_factory=dict)
    support: Tree = field(default_factory=dict)


class Agent(Protocol):
    async def respond(self, prompt: str) -> None:
        """Work until the agent ends its turn. A second call continues the conversation.

        Raises `AttemptError` if the agent crashes. Its time is limited by cancelling the call.
        """


class Harness(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def program(self) -> HarnessProgram | None:
        """None for an agent that runs in the worker."""

    @property
    def features(self) -> frozenset[Feature]: ...

    @property
    def usual_listings(self) -> Mapping[Literal["skill", "mcp"], ListingLevel]:
        """Where it shows less than the full text of every extension of a kind, by its own default."""

    def install(self, setting: HarnessContext) -> Installation: ...

    def agent(self, setting: HarnessContext) -> Agent: ...

    def action(self, call: ToolCall, loadout: Loadout) -> Action:
        """Translate a native tool call into the shared vocabulary."""
