"""MCP tools, as the builtin agent offers them to its model."""

import hashlib
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from windtunnel_core.trajectory import Action
from windtunnel_runner.harnesses.portable_schema import Schema, portable_schema

if TYPE_CHECKING:
    from windtunnel_runner.extensions.mcp_client import McpConnection

MAX_TOOL_NAME = 64
"""Providers refuse a longer one."""


class McpTools:
    """The tools of the connected servers, under names and schemas that the model's provider accepts."""

    def __init__(self, connections: Sequence["McpConnection"], model: str = "") -> None:
        self.definitions: list[dict[str, Any]] = []
        self.instructions = [
            f"About the MCP server {connection.server.name}:\n{connection.offer.instructions}"
            for connection in connections
            if connection.offer.instructions
        ]
        self._tools: dict[str, tuple[McpConnection, str]] = {}
        self._argument_names: dict[str, dict[str, str]] = {}
        """By tool, the server's name for each argument that the model knows by another."""
        for connection in connections:
            # Some servers list their tools in another order at each start, which would miss the prompt cache.
            for tool in sorted(connection.offer.tools, key=lambda tool: tool.name):
                name = _free_name(f"mcp__{connection.server.name}__{tool.name}", self._tools, "_-")
                self._tools[name] = connection, tool.name
                schema = portable_schema(tool.parameters)
                self._argument_names[name] = _rename_arguments(schema) if "claude" in model.lower() else {}
                function = {"name": name, "description": tool.description or tool.name, "parameters": schema}
                self.definitions.append({"type": "function", "function": function})

    def action(self, name: str) -> Action | None:
        if name not in self._tools:
            return None
        connection, tool = self._tools[name]
        return Action(kind="mcp", server=connection.server.name, tool=tool)

    async def call(self, name: str, arguments: dict[str, Any]) -> tuple[bool, str]:
        if arguments.keys() == {"unparsed"}:
            return False, "The arguments must be a JSON object."
        (connection, tool), names = self._tools[name], self._argument_names[name]
        return await connection.call(tool, {names.get(key, key): value for key, value in arguments.items()})


def _rename_arguments(schema: Schema) -> dict[str, str]:
    """Rename the arguments that Claude refuses, such as `$top`, in place. Gives the old name of each."""
    taken, new_names = set(schema["properties"]), dict[str, str]()
    for name in schema["properties"]:
        new_names[name] = _free_name(name, taken - {name}, "_.-")
        taken.add(new_names[name])
    schema["properties"] = {new_names[name]: value for name, value in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = [new_names[name] for name in schema["required"]]
    return {new: old for old, new in new_names.items() if new != old}


def _free_name(wanted: str, taken: Collection[str], punctuation: str) -> str:
    """A name like `wanted` that is short enough, is not taken, and has only the given punctuation."""
    name = re.sub(f"[^A-Za-z0-9{punctuation}]", "_", wanted)
    if 0 < len(name) <= MAX_TOOL_NAME and name not in taken:
        return name
    mark = hashlib.sha256(f"{wanted} {len(taken)}".encode(errors="replace")).hexdigest()[:8]
    return f"{name[: MAX_TOOL_NAME - 9]}_{mark}"
