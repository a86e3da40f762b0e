"""Rewrite an MCP tool's input schema into the part of JSON Schema that every provider accepts.

The result allows all that the original does. The server still checks the arguments against its own schema.
"""

from typing import Any

Schema = dict[str, Any]

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMA_VALUES = ("items", "additionalProperties", "not", "prefixItems", *_COMBINATORS)
_REFUSED_AT_TOP = ("$schema", "$id", "$ref", "enum", "const", "not", *_COMBINATORS)
_MAX_DEPTH = 40
"""What is nested deeper is sent as it is."""


def portable_schema(schema: Schema | None) -> Schema:
    """A plain object schema with `properties`, as OpenAI, Anthropic and Google all require at the top."""
    root = schema or {}
    properties, required = _fields(root, root, set())
    top = {key: value for key, value in root.items() if key not in (*_REFUSED_AT_TOP, "required")}
    top |= {"type": "object", "properties": properties} | ({"required": required} if required else {})
    mended: Schema = _mended(top, 0)
    return mended


def _fields(schema: Any, root: Schema, seen: set[int]) -> tuple[Schema, list[str]]:
    """The properties that a schema or any of its branches has, and the names that it always requires."""
    if not isinstance(schema, dict) or id(schema) in seen or len(seen) > 5 * _MAX_DEPTH:
        return {}, []
    seen.add(id(schema))
    properties = dict(_typed(schema.get("properties"), dict))
    required = [name for name in _typed(schema.get("required"), list) if isinstance(name, str)]
    for part in (_target(schema.get("$ref"), root), *_typed(schema.get("allOf"), list)):
        more, needed = _fields(part, root, seen)
        properties, required = more | properties, required + needed
    for key in ("anyOf", "oneOf"):
        branches = [_fields(branch, root, seen) for branch in _typed(schema.get(key), list)]
        for name in dict.fromkeys(name for more, _ in branches for name in more if name not in properties):
            forms = list({repr(more[name]): more[name] for more, _ in branches if name in more}.values())
            properties[name] = {"anyOf": forms} if forms[1:] else forms[0]
        if branches:
            required += [name for name in branches[0][1] if all(name in needed for _, needed in branches)]
    return properties, list(dict.fromkeys(required))


def _target(reference: Any, root: Schema) -> Any:
    """What a reference such as `#/$defs/Query` points at."""
    section, _, name = str(reference).removeprefix("#/").partition("/")
    return _typed(root.get(section), dict).get(name)


def _typed(value: Any, kind: type) -> Any:
    return value if isinstance(value, kind) else kind()


def _mended(schema: Any, depth: int) -> Any:
    if isinstance(schema, list) and depth <= _MAX_DEPTH:
        return [_mended(item, depth + 1) for item in schema]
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
        known = _typed(schema["properties"], dict)
        schema["required"] = [name for name in schema["required"] if isinstance(name, str) and name in known]
    for key, value in schema.items():
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            schema[key] = {name: _mended(item, depth + 1) for name, item in value.items()}
        elif key in _SCHEMA_VALUES:
            schema[key] = _mended(value, depth + 1)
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
