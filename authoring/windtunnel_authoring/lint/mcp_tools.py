"""Lint MCP tools, from a running server or a saved list."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from windtunnel_authoring.lint.documents import mapping
from windtunnel_authoring.lint.findings import SurfaceLog
from windtunnel_core.conversation import ToolDefinition
from windtunnel_core.formats.yaml_file import Document, KeyPath
from windtunnel_runner.extensions.mcp_servers import McpOffer
from windtunnel_runner.harnesses.builtin_mcp import MAX_TOOL_NAME


class _Problem(NamedTuple):
    rule: str
    text: str
    """A whole sentence, which may end with the fix."""
    fix: str


def tool_problems(server: str, offer: McpOffer) -> list[str]:
    """List whatever a provider or a model would stumble over in a server's tools."""
    of_tools = (problem for tool in offer.tools for problem in _problems_of_tool(server, tool))
    return [problem.text for problem in (*_problems_of_list(server, offer.tools), *of_tools)]


def _problems_of_list(server: str, tools: Sequence[ToolDefinition]) -> Iterator[_Problem]:
    if not tools:
        fix = "list its tools, or ignore this if it serves only resources"
        yield _Problem("tool-portability", f"server {server} offers no tools", fix)
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            fix = "rename all but one"
            yield _Problem("tool-duplicate", f"server {server} has {count} tools named {name}; {fix}", fix)


def _problems_of_tool(server: str, tool: ToolDefinition) -> Iterator[_Problem]:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    label, schema = f"tool {tool.name[:80]} of {server}", tool.parameters or {}
    if not re.fullmatch(r"[A-Za-z0-9_-]+", tool.name):
        text = f"{label}: providers allow only letters, digits, _ and - in a name, so harnesses rename it"
        yield _Problem("tool-name", text, "rename the tool")
    if len(f"mcp__{server}__{tool.name}") > MAX_TOOL_NAME:
        text = f"{label}: with its server's, its name passes {MAX_TOOL_NAME} characters; shorten either"
        yield _Problem("tool-name", text, "shorten either")
    if not tool.description.strip():
        text = f"{label}: it has no description, which is what an agent chooses a tool by"
        yield _Problem("tool-description", text, "say what it does and when to use it")
    try:
        named = schema if isinstance(schema.get("$schema"), str) else {}
        validator_for(named, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        text = f"{label}: its inputSchema is invalid at {error.json_path}: {error.message[:200]}"
        yield _Problem("tool-schema", text, "correct that keyword")
        return
    if schema.get("type") != "object":
        fix = "describe its arguments as the properties of one object"
        yield _Problem("tool-schema", f'{label}: its inputSchema needs "type": "object"', fix)
    if combinators := sorted({"oneOf", "anyOf", "allOf"} & schema.keys()):
        text = f"{label}: some providers refuse {combinators[0]} at the top of an inputSchema"
        yield _Problem("tool-portability", text, "move the alternatives inside a property")
    elif isinstance(required := schema.get("required"), list) and (
        unknown := [name for name in required if name not in schema.get("properties", {})]
    ):
        text = f"{label}: it requires {unknown[0]}, which is not among its properties"
        yield _Problem("tool-schema", text, "describe it under `properties`, or drop it from `required`")


def lint_tools(server: str, tools: Sequence[tuple[ToolDefinition, int]], log: SurfaceLog, line: int) -> None:
    """Lint a server's tools. Each tool comes with its line, and `line` is that of the whole list."""

    def add(at: int, problems: Iterator[_Problem]) -> None:
        for rule, text, fix in problems:
            log.add(at, rule, text.removesuffix(f"; {fix}"), fix)

    add(line, _problems_of_list(server, [tool for tool, _ in tools]))
    for tool, at in tools:
        try:
            add(at, _problems_of_tool(server, tool))
        except RecursionError:
            log.skip(at, f"the tool {tool.name}", "its inputSchema nests too deeply")


def lint_tool_list(document: Document, log: SurfaceLog) -> None:
    """Lint a saved list of tools: a bare list, the result of `tools/list`, or the whole reply."""
    key_path: KeyPath = ()
    items = document.data
    for key in ("result", "tools"):
        if key in mapping(items):
            key_path, items = (*key_path, key), items[key]
    if not isinstance(items, list):
        log.add(1, "tool-list", "it holds no list of tools", "save the result of `tools/list` in it")
        return
    tools = []
    for index, item in enumerate(map(mapping, items)):
        line, name = document.line((*key_path, index)), item.get("name")
        if not (isinstance(name, str) and name):
            log.add(line, "tool-list", "a tool has no `name`", "give it one")
            continue
        schema = item.get("inputSchema", item.get("input_schema"))
        tools.append((ToolDefinition(name, str(item.get("description") or ""), mapping(schema)), line))
    lint_tools(Path(document.name).stem, tools, log, document.line(key_path))
