import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.linting import found, linted, rules, statuses
from tests.support.suites import ROOT
from windtunnel_authoring.lint.documents import json_lines
from windtunnel_authoring.lint.findings import SurfaceLog
from windtunnel_authoring.lint.mcp_tools import lint_tool_list
from windtunnel_authoring.lint.openapi import lint_openapi
from windtunnel_authoring.lint.schemas import lint_schema
from windtunnel_core.formats.yaml_file import Document

API = """\
openapi: 3.0.3
info: {title: Shop, version: 1}
paths:
  /orders/{id}:
    parameters: [$ref: '#/components/parameters/Id']
    get:
      operationId: getOrder
      summary: One order
      security: [key: []]
      responses:
        default:
          description: It
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Order'}
              example: {$ref: not a reference, schema: 5}
    delete: {operationId: dropOrder, summary: Drop it, responses: {204: {description: Gone}}}
components:
  securitySchemes: {key: {type: http, scheme: bearer}}
  parameters:
    Id: {name: id, in: path, required: true, schema: {type: integer}}
  schemas:
    Order:
      type: object
      properties:
        total: {type: number, minimum: 0.5, exclusiveMinimum: true, nullable: true}
"""
TOOL = {"name": "refund", "description": "Pays back.", "inputSchema": {"type": "object"}}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", []),
        ("openapi: 3.0.3", "openapi: 1", [(1, "openapi-structure")]),
        ("title: Shop, ", "", [(2, "openapi-structure")]),
        ("dropOrder", "getOrder", [(17, "openapi-duplicate-id")]),
        ("operationId: dropOrder, ", "", [(17, "openapi-operation-id")]),
        ("summary: Drop it, ", "", [(17, "openapi-description")]),
        ("{204: {description: Gone}}", "{}", [(17, "openapi-structure")]),
        ("required: true, ", "", [(5, "openapi-parameter")]),
        ("in: path", "in: query", [(6, "openapi-parameter"), (17, "openapi-parameter")]),
        ("[key: []]", "[token: []]", [(9, "openapi-security")]),
        ("schemas/Order'", "schemas/Orders'", [(15, "schema-ref")]),
        ("type: number", "type: float", [(26, "schema-invalid")]),
        ("3.0.3", "3.1.0", [(26, "schema-invalid")]),
        ("summary: One order", "summary: One: order", [(8, "unreadable")]),
    ],
)
def test_each_mistake_in_an_api_description_is_found_on_its_line(tmp_path, old, new, expected):
    report = linted(tmp_path, {"api.yaml": API.replace(old, new)}, openapi="api.yaml")
    assert found(report) == [("api.yaml", *item) for item in expected]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_references_are_followed_on_the_disk_and_never_fetched(tmp_path, encoding):
    lines = [
        '{"$defs": {"a/b": {"$anchor": "here", "pattern": "\\\\p{L}"}}, "properties": {',
        '\t"a": {"$ref": "#/$defs/a~1b"}, "b": {"$ref": "#here"}, "c": {"$ref": "other.yaml#/$defs/c"},',
        '\t"default": {"$ref": "other.yaml#/$defs/d"},',
        '\t"e": {"$ref": "https://schemas.invalid/e.json"},',
        '\t"f": {"$ref": "absent.json"},',
        '\t"g": {"required": "yes"}}}',
    ]
    files = {"a.json": "\r\n".join(lines).encode(encoding), "other.yaml": "$defs: {c: {}}"}
    report = linted(tmp_path, files, schemas="a.json")
    assert [item[1:] for item in found(report)] == [
        (3, "schema-ref"),
        (5, "schema-ref"),
        (6, "schema-invalid"),
    ]
    assert [item.line for item in report.not_checked] == [4]


def test_a_misspelt_type_is_answered_with_the_real_ones(tmp_path):
    (finding,) = linted(tmp_path, {"a.json": {"type": "int"}}, schemas="a.json").findings
    assert "'integer'" in finding.what


def test_sound_schemas_of_any_draft_pass(tmp_path):
    files = {"old.json": {"items": [{"minimum": 0.5, "exclusiveMinimum": True}]}, "any.json": "true"}
    report = linted(tmp_path, files, schemas=["*.json", str(ROOT / "docs/windtunnel.schema.json")])
    assert statuses(report) == ["ok"] * 3


def test_comments_in_json_are_a_warning_and_a_file_past_a_limit_is_not_checked(tmp_path):
    files = {"a.json": '{\n// why\n"minimum": 0.5,}', "b.json": "[" * 100_000}
    report = linted(tmp_path, files, schemas="*.json")
    assert (found(report), statuses(report)) == ([("a.json", 2, "json-strict")], ["warning", "not_checked"])


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"name": None}, "tool-list"),
        ({"name": "first"}, "tool-duplicate"),
        ({"name": "pay back"}, "tool-name"),
        ({"name": "x" * 60}, "tool-name"),
        ({"description": None}, "tool-description"),
        ({"inputSchema": None}, "tool-schema"),
        ({"inputSchema": {"type": "object", "properties": {"a": {"type": "int"}}}}, "tool-schema"),
        ({"inputSchema": {"type": "object", "required": ["a"]}}, "tool-schema"),
        ({"inputSchema": {"type": "object", "anyOf": [{}]}}, "tool-portability"),
    ],
)
def test_a_saved_tool_list_is_linted(tmp_path, change, rule):
    text = (
        f'{{"result": {{"tools": [\n{json.dumps(TOOL | {"name": "first"})},\n{json.dumps(TOOL | change)}]}}}}'
    )
    report = linted(tmp_path, {"shop.json": text}, tools="shop.json")
    assert rules(report) == [rule]
    assert report.findings[0].line == (1 if rule == "tool-duplicate" else 3)


WORDS = st.sampled_from(
    [
        "$ref",
        "$id",
        "$schema",
        "#",
        "#/paths",
        "/a/{id}",
        "get",
        "parameters",
        "name",
        "in",
        "path",
        "schema",
        "components",
        "schemas",
        "security",
        "responses",
        "type",
        "object",
        "required",
        "properties",
        "inputSchema",
        "tools",
    ]
)
VALUES = st.recursive(
    WORDS | st.sampled_from([None, True, 0, 1.5, '"[,\\', "é"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS | st.just('"{'), inner, max_size=4),
    max_leaves=15,
)


@settings(derandomize=True, max_examples=100)
@given(VALUES)
def test_every_json_value_is_placed_on_the_line_where_it_starts(value):
    text = json.dumps(value, indent=1)
    starts = [n for n, line in enumerate(text.split("\n"), 1) if line.strip(" ,") not in ("]", "}")]

    def places(item, place):
        yield place
        children = (
            item.items() if isinstance(item, dict) else enumerate(item) if isinstance(item, list) else ()
        )
        for key, child in children:
            yield from places(child, (*place, key))

    assert json_lines(text, "a.json") == dict(zip(places(value, ()), starts, strict=True))


@settings(derandomize=True, max_examples=100)
@given(VALUES)
def test_a_document_of_any_shape_gets_findings_with_fixes(value):
    notes = SurfaceLog("any", "a.json")
    api = {"openapi": "3.1.0", "paths": {"/a": value, "/b": {"get": value}}, "components": value}
    lint_openapi(Document("a.json", api), notes)
    lint_schema(Document("a.json", value), notes)
    lint_tool_list(Document("a.json", [value, {"name": "a", "inputSchema": value}]), notes)
    assert notes.findings and all(item.what and item.fix for item in notes.findings)
