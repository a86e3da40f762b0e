"""A scenario: a starting workspace, a prompt and criteria."""

from typing import Self

from pydantic import model_validator

from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.suite.expectations import RelativePath
from windtunnel_core.suite.fields import (
    Name,
    Section,
    ShellCommand,
    Text,
    Variables,
    Word,
    invalid,
    require_unique,
)
from windtunnel_core.suite.network import Network
from windtunnel_core.suite.pattern import Pattern
from windtunnel_core.suite.platform import Resources
from windtunnel_core.suite.samples import Samples
from windtunnel_core.suite.service import Services
from windtunnel_core.suite.workspace import Workspace
from windtunnel_core.validation import suggest


class InlineFile(Section):
    text: str
    """The file's whole content."""


class ScriptedReply(Section):
    """What the user says when the agent ends its turn with a question. Each is used once."""

    say: Text
    """The user's next message."""
    matches: Pattern | None = None
    """Only if the agent's message matches this, in any case. By default, if it has a question mark."""


class Scenario(Section):
    id: Name
    """Its name in reports and for --scenario. No two scenarios may share one."""
    prompt: Text
    """The user's first message to the agent."""
    workspace: Workspace | None = None
    """A folder or a git revision. By default the workspace is empty."""
    files: dict[RelativePath, Text | InlineFile] = {}
    """Laid over the workspace, by their path in it: a file, a folder or `{text: …}`."""
    setup: list[ShellCommand] = []
    """Run in the workspace before the agent starts, with an open network."""
    reuse_setup: bool = True
    """Run a setup that only changes files once, and copy the result. Turn it off if file times matter."""
    env: Variables = {}
    """Variables for the setup, the agent and the criteria."""
    network: Network = "none"
    """What the agent may reach besides its model."""
    image: Text | None = None
    """The container image, in place of the target's."""
    resources: Resources = Resources()
    """The CPUs, memory, disk and processes that each trial's sandbox may use."""
    services: Services = {}
    """Servers that start afresh for each trial, before the setup, by name."""
    hidden: Text | None = None
    """A folder that only the criteria see."""
    criteria: list[Criterion] = []
    """A trial passes when all of them pass."""
    samples: Samples = Samples()
    """Good and flawed solutions, with which `check` and `calibrate` test the criteria."""
    passes_untouched: bool = False
    """Doing nothing is meant to pass, as when there is nothing to fix."""
    replies: list[ScriptedReply] = []
    """The user's answers to the agent's questions."""
    category: Word | None = None
    """Results are broken down by it. It is often discovery, context, action, recovery or safety."""
    surface: Word | None = None
    """What the agent is meant to work through, such as docs, cli or mcp. Results are broken down by it."""
    holdout: bool = False
    """Run only with --holdout, so that the extension is not tuned to it."""

    @model_validator(mode="after")
    def _criteria_differ(self) -> Self:
        require_unique([criterion.id for criterion in self.criteria], "criteria")
        return self

    @model_validator(mode="after")
    def _samples_name_real_criteria(self) -> Self:
        known = [criterion.id for criterion in self.criteria]
        for index, sample in enumerate(self.samples.flawed):
            if unknown := [name for name in sample.fails if name not in known]:
                what, fix = f"there is no criterion {unknown[0]!r}", suggest(unknown[0], known)
                raise invalid(what, fix, "samples", "flawed", index, "fails")
        return self
