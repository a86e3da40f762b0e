"""Refuse, before a run, what a harness cannot serve."""

from windtunnel_core.errors import InputError
from windtunnel_core.extensions.loadout import Loadout
from windtunnel_core.suite.target import Target
from windtunnel_runner.harnesses import COMMAND, HARNESSES, harness_for, harness_named
from windtunnel_runner.harnesses.base import Feature

# MERGED support:
# Refuse, before a run, what a harness cannot serve.


_SERVERS_FIELD = "set `command.mcp_config`, or pass {mcp_config} in `command.run`"
_FEATURES: dict[Feature, tuple[str, str | None]] = {
    "skills": ("skills", "set `command.skills` to the folder that it reads them from"),
    "instructions": ("instruction files", "set `command.instructions` to the file that it reads"),
    "system_prompt": ("an addition to its system prompt", "pass {system_prompt_file} in `command.run`"),
    "stdio": ("MCP servers over stdio", _SERVERS_FIELD),
    "http": ("MCP servers over HTTP", _SERVERS_FIELD),
    "sse": ("MCP servers over SSE", _SERVERS_FIELD),
    "plugins": ("plugins", None),
    "follow_up": ("a follow-up prompt", "set `command.resume` to the command that continues a conversation"),
}
"""Each in words, and how a template comes to offer it."""


def feature_problem(target: Target, needs: set[Feature]) -> tuple[str, str] | None:
    """What is wrong and how to fix it, or None if the target can run with all that it needs."""
    try:
        harness = harness_for(target)
    except InputError as error:
        return error.problems[0].what, error.problems[0].fix
    if target.command and target.harness != COMMAND:
        return f"{target.harness} takes no `command`", "remove it and use `args`, or set `harness: command`"
    for field in ("args", "version"):
        if harness.program is None and getattr(target, field):
            return f"{target.harness} is no CLI, so it takes no `{field}`", "remove that field"
    for feature, (words, template_fix) in _FEATURES.items():
        if feature in needs and feature not in harness.features:
            able = ", ".join(name for name in HARNESSES if feature in harness_named(name).features)
            fix = template_fix if target.command else None
            return f"{target.harness} cannot take {words}", fix or f"use a harness that can: {able}"
    return None


# MERGED needs:
# Whether a target's harness can take an extension.


def loadout_problem(target: Target, loadout: Loadout) -> tuple[str, str] | None:
    """What is wrong and how to fix it."""
    if loadout.plugin_parts is not None:
        if "plugins" in harness_for(target).features:
            return None
        if lost := loadout.plugin_parts.labels:
            what = f"{target.harness} loads no plugins, so its {' and '.join(lost)} would be lost"
            return what, "use a harness that loads plugins, or test its parts as `skill` and `mcp` extensions"
    needs: set[Feature] = {server.transport for server in loadout.mcp_servers}
    if loadout.skills:
        needs.add("skills")
    if loadout.instructions or loadout.supplied_skills:
        needs.add("instructions")
    if loadout.system_prompts:
        needs.add("system_prompt")
    return feature_problem(target, needs)
