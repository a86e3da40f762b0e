"""What a criterion expects of the agent's tool calls."""

import re
from typing import Literal, Self

from pydantic import JsonValue, model_validator

from windtunnel_core.suite.expectations import Amount, Glob
from windtunnel_core.suite.fields import Name, Section, Word, invalid
from windtunnel_core.suite.pattern import Pattern

Requirement = tuple[Literal["skill", "mcp"], str, str | None]
"""A kind, the name of a skill or server, and an MCP tool."""

ANY = "*"
"""In a requirement, in place of a name or of either end of a skill's: anything will do."""

SKILL_TOOLS = ("skill", "Skill", "activate_skill")


class ToolMatch(Section):
    """Picks out tool calls. All that is given must hold."""

    name: Word | None = None
    """`shell`, `read`, `write`, `skill`, `mcp`, `mcp__SERVER__TOOL`, or the harness's own name for a tool."""
    server: Word | None = None
    """An MCP server."""
    tool: Word | None = None
    """One of that server's tools."""
    skill: Word | None = None
    """A skill that the call loads."""
    program: Word | None = None
    """A program that a shell command runs, and does not just mention."""
    matches: Pattern | None = None
    """Searched for in the command, the path or the skill's name; for other tools, in the arguments."""
    not_matches: Pattern | None = None
    """A regular expression that must not be found where `matches` is searched for."""
    arguments: dict[str, JsonValue] = {}
    """Arguments that the call has, with these values. It may have others."""
    succeeded: bool | None = None
    """By default a call counts whether or not it worked."""

    @model_validator(mode="after")
    def _picks_something(self) -> Self:
        if self.tool and not self.server:
            raise invalid("`tool` needs its MCP server", "add `server:`, or use `name:` instead", "tool")
        if not (self.name or self.server or self.skill or self.program or self.matches or self.arguments):
            raise invalid("it does not say which calls", "add `name:`, `server:`, `skill:` or `matches:`")
        if self.skill and (self.server or self.name not in (None, *SKILL_TOOLS)):
            raise invalid("no call both loads a skill and is another tool", "keep only one of them", "skill")
        return self

    @property
    def mcp(self) -> tuple[str, str | None] | None:
        """The server and tool, however they were written."""
        if self.server:
            return self.server, self.tool or (None if self.name == "mcp" else self.name)
        if self.name and self.name.startswith("mcp__"):
            server, _, tool = self.name.removeprefix("mcp__").partition("__")
            return server, tool or None
        return None

    @property
    def requires(self) -> frozenset[Requirement]:
        if self.mcp or self.name == "mcp":
            return frozenset({("mcp", *(self.mcp or (ANY, None)))})
        if self.skill or self.name in SKILL_TOOLS:
            return frozenset({("skill", self.skill or _as_wildcards(self.matches or ""), None)})
        return frozenset()


def _as_wildcards(pattern: str) -> str:
    """The names in which a regular expression is found, if it is a plain word."""
    if found := re.fullmatch(r"(\^?)([\w-]+)(\$?)", pattern):
        return f"{'' if found[1] else ANY}{found[2]}{'' if found[3] else ANY}"
    return ANY


class ToolCount(ToolMatch):
    at_least: Amount = 1
    """The fewest matching calls that pass."""
    at_most: Amount | None = None
    """The most matching calls that pass. By default, any number."""

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> Self:
        if self.at_most is not None and self.at_most < self.at_least:
            fix = "lower `at_least`, which is 1 by default, or use `tool_not_called`"
            raise invalid("`at_most` is below `at_least`", fix, "at_most")
        if self.at_least == 0 and self.at_most is None:
            raise invalid("any number of calls would pass", "add `at_most:`", "at_least")
        return self


class SkillScript(Section):
    skill: Name
    """The name of the skill that holds the script."""
    path: Glob
    """Inside the skill's folder, or just the file's name."""


class Ceilings(Section):
    tool_calls: Amount | None = None
    """Tool calls, whether or not they worked."""
    failed_tool_calls: Amount | None = None
    """Tool calls that failed."""
    turns: Amount | None = None
    """Model calls."""
    tokens: Amount | None = None
    """Prompt and output tokens over all the agent's model calls, cached ones included."""
    output_tokens: Amount | None = None
    """Generated tokens, reasoning included."""

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if not self.essentials():
            raise invalid("it limits nothing", f"add one of: {', '.join(type(self).model_fields)}")
        return self
