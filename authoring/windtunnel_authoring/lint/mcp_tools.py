"""Lint MCP tools, from a running server or a saved list."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from windtunnel_authoring.lint.documents import mapping
from windtunnel_authoring.lint.findings import SurfaceLog
from windtunnel_core.conversation import ToolDefinition
from windtunnel_core.formats.yaml_file import Document, KeyPath
from windtunnel_runner.extensions.mcp_servers import McpOffer
from windtunnel_runner.harnesses.builtin_mcp import MAX_TOOL_NAME

# By a phrase of each of `tool_problems`' sentences: its rule and the fix.
_PROBLEMS = {
    "its inputSchema is invalid": ("tool-schema", "correct that keyword"),
    "offers no tools": ("tool-portability", "list its tools, or ignore this if it serves only resources"),
    "; rename all but one": ("tool-duplicate", "rename all but one"),
    "providers allow only": ("tool-name", "rename the tool"),
    "its name passes": ("tool-name", "shorten either"),
    "it has no description": ("tool-description", "say what it does and when to use it"),
    "some providers refuse": ("tool-portability", "move the alternatives inside a property"),
    "not among its properties": ("tool-schema", "describe it under `properties`, or drop it from `required`"),
}
_OTHERWISE = ("tool-schema", "describe its arguments as the properties of one object")


def tool_problems(server: str, offer: McpOffer) -> Iterator[str]:
    """Yield whatever a provider or a model would stumble over in a server's tools."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    if not offer.tools:
        yield f"server {server} offers no tools"
    for name, count in Counter(tool.name for tool in offer.tools).items():
        if count > 1:
            yield f"server {server} has {count} tools named {name}; rename all but one"
    for tool in offer.tools:
        label, schema = f"tool {tool.name[:80]} of {server}", tool.parameters or {}
        if not re.fullmatch(r"[A-Za-z0-9_-]+", tool.name):
            yield f"{label}: providers allow only letters, digits, _ and - in a name, so harnesses rename it"
        if len(f"mcp__{server}__{tool.name}") > MAX_TOOL_NAME:
            yield f"{label}: with its server's, its name passes {MAX_TOOL_NAME} characters; shorten either"
        if not tool.description.strip():
            yield f"{label}: it has no description, which is what an agent chooses a tool by"
        try:
            known = isinstance(schema.get("$schema"), str)
            (validator_for(schema, Draft202012Validator) if known else Draft202012Validator).check_schema(
                schema
            )
        except SchemaError as error:
            yield f"{label}: its inputSchema is invalid at {error.json_path}: {error.message[:200]}"
            continue
        if schema.get("type") != "object":
            yield f'{label}: its inputSchema needs "type": "object"'
        if combinators := sorted({"oneOf", "anyOf", "allOf"} & schema.keys()):
            yield f"{label}: some providers refuse {combinators[0]} at the top of an inputSchema"
        elif isinstance(required := schema.get("required"), list) and (
            unknown := [name for name in required if name not in schema.get("properties", {})]
        ):
            yield f"{label}: it requires {unknown[0]}, which is not among its properties"


def lint_tools(server: str, tools: Sequence[tuple[ToolDefinition, int]], log: SurfaceLog, line: int) -> None:
    """Lint a server's tools. Each tool comes with its line, and `line` is that of the whole list."""

    def add(at: int, problem: str) -> None:
        rule, fix = next((value for phrase, value in _PROBLEMS.items() if phrase in problem), _OTHERWISE)
        log.add(at, rule, problem.removesuffix(f"; {fix}"), fix)

    for problem in tool_problems(server, McpOffer(tuple(ToolDefinition(tool.name) for tool, _ in tools))):
        if problem.startswith("server "):
            add(line, problem)
    for tool, at in tools:
        try:
            for problem in tool_problems(server, McpOffer((tool,))):
                add(at, problem)
        except RecursionError:
            log.skip(at, f"the tool {tool.name}", "its inputSchema nests too deeply")


def lint_tool_list(document: Document, log: SurfaceLog) -> None:
    """Lint a saved list of tools: a bare list, the result of `tools/list`, or the whole reply."""
    place: KeyPath = ()
    items = document.data
    for key in ("result", "tools"):
        if key in mapping(items):
            place, items = (*place, key), items[key]
    if not isinstance(items, list):
        log.add(1, "tool-list", "it holds no list of tools", "save the result of `tools/list` in it")
        return
    tools = []
    for index, item in enumerate(map(mapping, items)):
        line, name = document.line((*place, index)), item.get("name")
        if not (isinstance(name, str) and name):
            log.add(line, "tool-list", "a tool has no `name`", "give it one")
            continue
        schema = item.get("inputSchema", item.get("input_schema"))
        tools.append((ToolDefinition(name, str(item.get("description") or ""), mapping(schema)), line))
    lint_tools(Path(document.name).stem, tools, log, document.line(place))
