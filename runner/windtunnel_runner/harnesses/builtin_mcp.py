"""Offer MCP tools to the builtin agent's model, under names and schemas that every provider accepts."""

import hashlib
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from windtunnel_core.trajectory import Action

if TYPE_CHECKING:
    from windtunnel_runner.extensions.mcp_client import McpConnection


Schema = dict[str, Any]

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMA_VALUES = ("items", "additionalProperties", "not", "prefixItems", *_COMBINATORS)
_REFUSED_AT_TOP = ("$schema", "$id", "$ref", "enum", "const", "not", *_COMBINATORS)
_MAX_DEPTH = 40
"""The parts of a schema that are nested deeper are sent unchanged."""

MAX_TOOL_NAME = 64
"""Providers refuse a longer name."""


class McpTools:
    """The tools of the connected MCP servers, as function tools."""

    def __init__(self, connections: Sequence["McpConnection"], model: str = "") -> None:
        self.definitions: list[dict[str, Any]] = []
        self.instructions = [
            f"About the MCP server {connection.server.name}:\n{connection.instructions}"
            for connection in connections
            if connection.instructions
        ]
        self._tools: dict[str, tuple[McpConnection, str]] = {}
        self._argument_names: dict[str, dict[str, str]] = {}
        """By tool, the server's name for each argument that the model knows by another."""
        for connection in connections:
            # Some servers list their tools in another order at each start, which would miss the prompt cache.
            for tool in sorted(connection.tools, key=lambda tool: tool.name):
                name = _unique_name(f"mcp__{connection.server.name}__{tool.name}", self._tools, "_-")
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
        new_names[name] = _unique_name(name, taken - {name}, "_.-")
        taken.add(new_names[name])
    schema["properties"] = {new_names[name]: value for name, value in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = [new_names[name] for name in schema["required"]]
    return {new: old for old, new in new_names.items() if new != old}


def _unique_name(wanted: str, taken: Collection[str], punctuation: str) -> str:
    """A name like `wanted` that is short enough, is not taken, and has only the given punctuation."""
    name = re.sub(f"[^A-Za-z0-9{punctuation}]", "_", wanted)
    if 0 < len(name) <= MAX_TOOL_NAME and name not in taken:
        return name
    digest = hashlib.sha256(f"{wanted} {len(taken)}".encode(errors="replace")).hexdigest()[:8]
    return f"{name[: MAX_TOOL_NAME - 9]}_{digest}"


def portable_schema(schema: Schema | None) -> Schema:
    """Rewrite a tool's input schema into the part of JSON Schema that every provider accepts.

    OpenAI, Anthropic and Google all require a plain object with `properties` at the top. The result allows
    all that the original does, and the server still checks the arguments against its own schema.
    """
    root = schema or {}
    properties, required = _properties_and_required(root, root, set())
    top = {key: value for key, value in root.items() if key not in (*_REFUSED_AT_TOP, "required")}
    top |= {"type": "object", "properties": properties} | ({"required": required} if required else {})
    portable: Schema = _portable_subschema(top, 0)
    return portable


def _properties_and_required(schema: Any, root: Schema, seen: set[int]) -> tuple[Schema, list[str]]:
    """The properties that a schema or any of its branches has, and the names that it always requires."""
    if not isinstance(schema, dict) or id(schema) in seen or len(seen) > 5 * _MAX_DEPTH:
        return {}, []
    seen.add(id(schema))
    properties = dict(_or_empty(schema.get("properties"), dict))
    required = [name for name in _or_empty(schema.get("required"), list) if isinstance(name, str)]
    for part in (_resolve_reference(schema.get("$ref"), root), *_or_empty(schema.get("allOf"), list)):
        more, needed = _properties_and_required(part, root, seen)
        properties, required = more | properties, required + needed
    for key in ("anyOf", "oneOf"):
        branches = [
            _properties_and_required(branch, root, seen) for branch in _or_empty(schema.get(key), list)
        ]
        for name in dict.fromkeys(name for more, _ in branches for name in more if name not in properties):
            forms = list({repr(more[name]): more[name] for more, _ in branches if name in more}.values())
            properties[name] = {"anyOf": forms} if forms[1:] else forms[0]
        if branches:
            required += [name for name in branches[0][1] if all(name in needed for _, needed in branches)]
    return properties, list(dict.fromkeys(required))


def _resolve_reference(reference: Any, root: Schema) -> Any:
    """What a reference such as `#/$defs/Query` points at."""
    section, _, name = str(reference).removeprefix("#/").partition("/")
    return _or_empty(root.get(section), dict).get(name)


def _or_empty(value: Any, kind: type) -> Any:
    return value if isinstance(value, kind) else kind()


def _portable_subschema(schema: Any, depth: int) -> Any:
    if isinstance(schema, list) and depth <= _MAX_DEPTH:
        return [_portable_subschema(item, depth + 1) for item in schema]
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return schema
    schema = _in_current_draft(schema)
    kinds = schema.get("type") if isinstance(schema.get("type"), list) else [schema.get("type")]
    if "array" in kinds:
        schema.setdefault("items", {})
    if "object" in kinds and "properties" not in schema:
        # Servers that sample from a grammar would take empty `properties` to allow only an empty object.
        schema = {"properties": {}, "additionalProperties": True} | schema
    if "required" in schema and "properties" in schema:
        known = _or_empty(schema["properties"], dict)
        schema["required"] = [name for name in schema["required"] if isinstance(name, str) and name in known]
    for key, value in schema.items():
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            schema[key] = {name: _portable_subschema(item, depth + 1) for name, item in value.items()}
        elif key in _SCHEMA_VALUES:
            schema[key] = _portable_subschema(value, depth + 1)
    return schema


def _in_current_draft(schema: Schema) -> Schema:
    """A copy without the older forms that are invalid in draft 2020-12, which Anthropic checks against."""
    schema = {key: value for key, value in schema.items() if value is not None or key in ("default", "const")}
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    if isinstance(items := schema.get("items"), list):
        schema["items"] = {"anyOf": items} if items else {}
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    return schema
