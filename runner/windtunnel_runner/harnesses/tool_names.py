"""Name a harness's tool calls in the words that all harnesses share."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from windtunnel_core.conversation import ToolCall, ToolDefinition
from windtunnel_core.extensions.loadout import Loadout
from windtunnel_core.trajectory import Action, ActionKind

ToolTable = Mapping[str, tuple[ActionKind, str]]
"""For each native name, the kind of action and the argument that holds its subject."""

_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)$", re.M)


@dataclass(frozen=True)
class McpNaming:
    """A harness names an MCP tool with the prefix, the server, the separator and the tool."""

    prefix: str = "mcp__"
    separator: str = "__"
    distinct: bool = True
    """Whether none of its own tools has such a name, so that the server need not be a known one."""

    def action(self, name: str, servers: Mapping[str, str]) -> Action | None:
        """`servers` has each known server's name, by what the harness calls it."""
        for alias in sorted(servers, key=len, reverse=True):
            # Gemini CLI does not repeat a prefix that the server's name starts with.
            prefix = f"(?:{self.prefix})?" if alias.startswith(self.prefix) else self.prefix
            if match := re.fullmatch(f"{prefix}{loose_name_pattern(alias)}{self.separator}(.+)", name):
                return Action(kind="mcp", server=servers[alias], tool=match[1])
        if self.distinct and (match := re.fullmatch(f"{self.prefix}(.+?){self.separator}(.+)", name)):
            return Action(kind="mcp", server=match[1], tool=match[2])
        return None


def loose_name_pattern(name: str) -> str:
    """A pattern for the name, whose punctuation each harness replaces in its own way."""
    return "".join(c if c.isascii() and c.isalnum() else f"[{re.escape(c)}_-]" for c in name)


def server_names(loadout: Loadout) -> dict[str, str]:
    names = {server.name: server.name for server in loadout.mcp_servers}
    for plugin in loadout.plugins:
        for name in plugin.server_names:
            names |= {name: name, f"plugin_{plugin.name}_{name}": name}
    return names


def expand_shortened_name(name: str, offered: Iterable[tuple[str, str]]) -> tuple[str, str] | None:
    """Of these servers and tools, the one behind a long name whose middle Gemini CLI replaced with dots."""
    start, dots, end = name.removeprefix("mcp_").partition("...")
    if not dots:
        return None
    pattern = re.compile(f"(?:mcp_)?{_original_text_pattern(start)}.+{_original_text_pattern(end)}")
    found = {(server, tool) for server, tool in offered if pattern.fullmatch(f"{server}_{tool}")}
    return found.pop() if len(found) == 1 else None


def _original_text_pattern(part: str) -> str:
    """A pattern for the text before its other characters became underscores."""
    return re.escape(part).replace("_", ".")


def patched_files(patch: str) -> list[str]:
    return [path.strip() for path in _PATCHED_FILE.findall(patch)]


def full_name(tool: ToolCall | ToolDefinition) -> str:
    """Codex puts each server's tools in a namespace, where others put it in their names."""
    group = tool.namespace or ""
    return f"{group.removesuffix('__')}__{tool.name}" if group.startswith("mcp__") else tool.name


def action_of(
    call: ToolCall,
    tools: ToolTable,
    naming: McpNaming | None = None,
    servers: Mapping[str, str] | None = None,
) -> Action:
    name = full_name(call)
    if name == "apply_patch":
        texts = (value for value in call.arguments.values() if isinstance(value, str))
        return Action(kind="write", subject="\n".join(patched_files("\n".join(texts))) or None)
    if name in tools:
        kind, argument = tools[name]
        subject = call.arguments.get(argument)
        return Action(kind=kind, subject=subject if isinstance(subject, str) else None)
    return (naming or McpNaming()).action(name, servers or {}) or Action(kind="other")
