"""What a criterion expects of a text: a file, the agent's answer or a service's state."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from windtunnel_core.globs import TooManyAlternatives, alternatives
from windtunnel_core.suite.fields import Name, Section, Word, invalid
from windtunnel_core.suite.pattern import Pattern


def _check_path(written: str) -> str:
    path = written.replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if re.match(r"/|~/|[A-Za-z]:/", path) or ".." in parts:
        raise invalid(f"{written[:100]!r} leads outside its folder", "write a relative path, without `..`")
    return "/".join(parts) or "**"


def _check_glob(pattern: str) -> str:
    try:
        for each in filter(None, alternatives(pattern)):
            _check_path(each.removeprefix("!"))
    except TooManyAlternatives as error:
        raise invalid(f"{pattern[:100]!r} is too large: {error}", "use `*` or `[0-9]` instead") from None
    return pattern


def _references(node: JsonValue) -> Iterator[str]:
    if isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
        yield reference
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _references(child)


def _check_schema(schema: dict[str, JsonValue]) -> dict[str, JsonValue]:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema.get("$schema", ""), str):
        raise invalid("`$schema` is not text", "give the address of a draft, or remove it", "$schema")
    try:
        jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator).check_schema(schema)
    except jsonschema.SchemaError as error:
        what = f"this is not a JSON Schema: {error.message[:200]}"
        raise invalid(what, "correct this keyword's value", *error.absolute_path) from None
    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
    for reference in _references(schema):
        try:
            resolver.lookup(reference)
        except (Unresolvable, ValueError, TypeError, AttributeError):
            fix = "put its target under `$defs`, and write `#/$defs/NAME`; nothing is fetched"
            raise invalid(f"`$ref: {reference[:100]}` points at nothing in this schema", fix) from None
    return schema


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


OneOrMore = BeforeValidator(_as_list, json_schema_input_type=str | list[str])
RelativePath = Annotated[Word, AfterValidator(_check_path)]
Glob = Annotated[RelativePath, AfterValidator(_check_glob)]
Paths = Annotated[list[Glob], Field(min_length=1), OneOrMore]
Amount = Annotated[int, Field(strict=True, ge=0)]

_TESTS = ("contains", "not_contains", "matches", "not_matches", "equals", "count", "json_schema")


class Content(Section):
    """All that is given must hold."""

    contains: Annotated[list[Word], OneOrMore] = []
    """Phrases that must each be in the text."""
    not_contains: Annotated[list[Word], OneOrMore] = []
    """Phrases of which none may be in the text."""
    matches: Annotated[list[Pattern], OneOrMore] = []
    """Regular expressions that must each be found. `^` and `$` match at each line."""
    not_matches: Annotated[list[Pattern], OneOrMore] = []
    """Regular expressions of which none may be found."""
    ignore_case: bool = False
    """For phrases and patterns."""
    at: Word | None = None
    """Read the text as JSON, and test only this part of it, such as `orders.0.status`."""
    where: dict[str, JsonValue] = {}
    """Of the list or mapping at that place, keep only the items that have these fields."""
    equals: JsonValue = None
    """The exact value, or the whole text without the space around it. It cannot be null."""
    count: Amount | None = None
    """The number of items in a JSON list or mapping."""
    json_schema: Annotated[dict[str, JsonValue], AfterValidator(_check_schema)] | None = None
    """A JSON Schema, written inline, that the data must fit."""

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if self.equals is None and all(getattr(self, test) in (None, []) for test in _TESTS):
            raise invalid("it expects nothing", f"add one of: {', '.join(_TESTS)}")
        return self


class FileContent(Content):
    path: Glob
    """With wildcards, one file must meet what is expected, and none may hold what is forbidden."""


class ServiceState(Content):
    service: Name
    """One of the scenario's services, whose `export` prints the state."""
