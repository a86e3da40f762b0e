"""The tools that a judge is offered, and how its calls are answered."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import regex

from windtunnel_graders.judges import lookups
from windtunnel_graders.judges.facts import BadArgument
from windtunnel_graders.judges.lookups import Arguments
from windtunnel_graders.judges.overview import Exhibit
from windtunnel_graders.judges.view import View
from windtunnel_graders.patterns import CannotGrade


@dataclass(frozen=True)
class Tool:
    use: Callable[[View, Arguments], Exhibit | str]
    description: str
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ("offset",)
    reads_attempt: bool = True


TOOLS = {
    "list_files": Tool(
        lookups.list_files, "List the final files, or those in a folder or glob.", (), ("path", "offset")
    ),
    "read_file": Tool(
        lookups.read_file,
        "Read a file. Its version is final (default), original or diff.",
        ("path",),
        ("version", "offset"),
    ),
    "search_files": Tool(
        lookups.search_files,
        "Search the final files for a regular expression.",
        ("pattern",),
        ("path", "offset"),
    ),
    "list_steps": Tool(lookups.list_steps, "List what the user and the agent did."),
    "read_step": Tool(lookups.read_step, "Read one step in full.", ("step",)),
    "search_steps": Tool(lookups.search_steps, "Search all steps for a regular expression.", ("pattern",)),
    "read_service": Tool(lookups.read_service, "Read a service's final state.", ("name",)),
    "compare_versions": Tool(
        lookups.compare_versions, "Tell which version is later.", ("first", "second"), (), False
    ),
    "parse_date": Tool(
        lookups.parse_date, "Parse a date, and compare it with another.", ("date",), ("other",), False
    ),
    "validate_schema": Tool(
        lookups.validate_schema,
        "Validate JSON (a file's path, or a document) against a JSON Schema (schema_path, or schema).",
        (),
        ("path", "document", "schema_path", "schema"),
    ),
}


def definitions(labels: list[str]) -> list[dict[str, Any]]:
    """With several attempts, a tool that reads one takes its label."""
    found = []
    for name, tool in TOOLS.items():
        fields: dict[str, Any] = {
            field: {"type": "integer" if field in ("offset", "step") else "string"}
            for field in (*tool.required, *tool.optional)
        }
        label = {"attempt": {"type": "string", "enum": labels}} if labels[1:] and tool.reads_attempt else {}
        found.append(function(name, tool.description, label | fields, [*label, *tool.required]))
    return found


def function(name: str, description: str, fields: dict[str, Any], required: list[str]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": fields, "required": required}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def use(name: str, arguments: Arguments, views: Mapping[str, View]) -> Exhibit | str:
    """Graded content comes back as an exhibit, and our own words as text."""
    if name not in TOOLS:
        return f"There is no such tool. There are: {', '.join(TOOLS)}."
    view: View | None = next(iter(views.values()))
    if len(views) > 1 and TOOLS[name].reads_attempt:
        view = views.get(str(arguments.get("attempt")).upper())
    if view is None:
        return f"Give `attempt`: {' or '.join(views)}."
    try:
        return TOOLS[name].use(view, arguments)
    except BadArgument as error:
        return str(error)
    except CannotGrade:
        return "That pattern takes too long. Simplify it."
    except regex.error as error:
        return f"That is not a regular expression: {error}"
