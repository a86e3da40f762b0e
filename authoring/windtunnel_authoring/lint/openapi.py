"""Lint an OpenAPI description for what an agent, or a generator of tools, needs from it."""

import re
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft4Validator, Draft202012Validator

from windtunnel_authoring.lint.documents import mapping, sequence, value_at
from windtunnel_authoring.lint.findings import SurfaceLog
from windtunnel_authoring.lint.schemas import lint_references, lint_subschema, resolve_fragment
from windtunnel_core.formats.yaml_file import Document, KeyPath

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_LOCATIONS = ("path", "query", "querystring", "header", "cookie", "body", "formData")
_MAX_HOPS = 16


def lint_openapi(document: Document, log: SurfaceLog) -> None:
    root = mapping(document.data)
    version = str(root.get("openapi", root.get("swagger")))
    if not re.match(r"3\.\d|2\.0", version):
        what = "it names no version of OpenAPI, 2.0 or 3"
        log.add(document.line(["openapi"]), "openapi-structure", what, "start it with `openapi: 3.1.0`")
        return
    _OpenApiLinter(document, log, is_before_3_1=version.startswith(("2.0", "3.0"))).lint()
    lint_references(document, log)


class _OpenApiLinter:
    def __init__(self, document: Document, log: SurfaceLog, *, is_before_3_1: bool) -> None:
        self._document, self._notes, self._root = document, log, document.data
        self._is_before_3_1 = is_before_3_1
        """Before 3.1, paths and responses were required, and schemas followed draft 4."""
        self._ids: dict[str, str] = {}

    def lint(self) -> None:
        root = self._root
        for key in ("title", "version"):
            if mapping(root.get("info")).get(key) in (None, ""):
                self._add(("info",), "openapi-structure", f"it has no `info.{key}`", "add it")
        may_lack_paths = (
            not self._is_before_3_1 and "paths" not in root and {"components", "webhooks"} & root.keys()
        )
        if not (isinstance(root.get("paths"), dict) or may_lack_paths):
            self._add(("paths",), "openapi-structure", "it has no mapping of `paths`", "add it")
        self._security((), root)
        for path, item in mapping(root.get("paths")).items():
            if not path.startswith("x-"):
                self._path(path, item)
        draft = Draft4Validator if self._is_before_3_1 else Draft202012Validator
        for key_path, schema in _schemas(root, ()):
            if mapping(schema).get("type") != "file" or "swagger" not in root:
                lint_subschema(self._document, key_path, schema, self._notes, draft)

    def _path(self, path: str, written: Any) -> None:
        key_path = ("paths", path)
        if not path.startswith("/") or not isinstance(written, dict | None):
            what = f"{path} is not a path with a mapping of methods"
            self._add(key_path, "openapi-structure", what, "write it as `/orders: {get: …}`")
        if (item := self._resolved(written)) is None:
            why = "its operations are in another file"
            self._notes.skip(self._document.line(key_path), f"the path {path}", why)
            return
        for method in (method for method in _METHODS if method in item):
            label, operation = f"{method.upper()} {path}", mapping(item[method])
            if "$ref" in operation:
                self._notes.skip(self._document.line((*key_path, method)), label, "it is only a reference")
                continue
            self._operation((*key_path, method), label, operation, item)
            parameters = [
                ((*at, "parameters", index), self._resolved(parameter))
                for at, owner in ((key_path, item), ((*key_path, method), operation))
                for index, parameter in enumerate(sequence(owner.get("parameters")))
            ]
            self._parameters((*key_path, method), path, parameters)

    def _operation(
        self, key_path: KeyPath, label: str, operation: dict[str, Any], item: dict[str, Any]
    ) -> None:
        if not (name := str(operation.get("operationId") or "")):
            what = f"{label} has no `operationId`, which is what a tool for it is named by"
            self._add(key_path, "openapi-operation-id", what, "give it one")
        elif self._ids.setdefault(name, label) != label:
            what = f"{label} and {self._ids[name]} are both called {name}"
            self._add((*key_path, "operationId"), "openapi-duplicate-id", what, "rename one of them")
        if not any(owner.get(key) for owner in (operation, item) for key in ("summary", "description")):
            what = f"{label} has no `summary` or `description`, which is what an agent chooses it by"
            self._add(key_path, "openapi-description", what, "say what it does")
        if (self._is_before_3_1 or "responses" in operation) and not mapping(operation.get("responses")):
            self._add(key_path, "openapi-structure", f"{label} has no `responses`", "describe at least one")
        self._security(key_path, operation)

    def _parameters(
        self, key_path: KeyPath, path: str, found: list[tuple[KeyPath, dict[str, Any] | None]]
    ) -> None:
        wanted = re.findall(r"\{\+?([^{}]+?)[+*]?\}", path)
        declared = set()
        for at, parameter in found:
            if parameter is None:
                continue
            name = parameter.get("name")
            if name is None or parameter.get("in") not in _LOCATIONS:
                fix = "give it a `name`, and `in: path`, `query`, `header` or `cookie`"
                self._add(at, "openapi-parameter", "a parameter lacks its name or its place", fix)
            elif parameter["in"] == "path":
                declared.add(str(name))
                if str(name) not in wanted and f"{{{name}}}" not in path:
                    self._add(at, "openapi-parameter", f"{path} has no {{{name}}}", "rename it, or remove it")
                elif parameter.get("required") is not True:
                    what = f"the path parameter {name} is optional"
                    self._add(at, "openapi-parameter", what, "add `required: true`")
        if all(parameter is not None for _, parameter in found):
            for name in (name for name in wanted if not any(name == own.strip("+*") for own in declared)):
                fix = f"add `{{name: {name}, in: path, required: true}}` to its `parameters`"
                self._add(key_path, "openapi-parameter", f"nothing describes {{{name}}} of {path}", fix)

    def _security(self, key_path: KeyPath, owner: dict[str, Any]) -> None:
        known = mapping(value_at(self._root, ["components", "securitySchemes"]))
        known = known | mapping(self._root.get("securityDefinitions"))
        for index, requirement in enumerate(sequence(owner.get("security"))):
            for name in mapping(requirement):
                if name not in known and "$ref" not in known:
                    what, fix = f"there is no security scheme {name}", "define it in `securitySchemes`"
                    self._add((*key_path, "security", index), "openapi-security", what, fix)

    def _resolved(self, value: Any) -> dict[str, Any] | None:
        """Follow a value's `$ref`s. Return None if they lead to another file, or nowhere."""
        for _ in range(_MAX_HOPS):
            if not isinstance(reference := mapping(value).get("$ref"), str):
                return mapping(value)
            value = resolve_fragment(self._root, reference[1:]) if reference.startswith("#") else None
            if not isinstance(value, dict):
                break
        return None

    def _add(self, key_path: KeyPath, rule: str, what: str, fix: str) -> None:
        self._notes.add(self._document.line(key_path), rule, what, fix)


def _schemas(value: Any, key_path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    for key, item in enumerate(value) if isinstance(value, list) else mapping(value).items():
        if (*key_path, key) in (("components", "schemas"), ("definitions",)):
            named = mapping(item).items()
            yield from (((*key_path, key, name), schema) for name, schema in named if name != "$ref")
        elif key == "schema" and key_path[-1:] not in (("parameters",), ("headers",), ("responses",)):
            yield (*key_path, key), item
        elif key not in ("example", "examples", "links") and not str(key).startswith("x-"):
            yield from _schemas(item, (*key_path, key))
