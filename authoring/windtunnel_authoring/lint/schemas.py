"""Lint JSON Schemas and their `$ref`s, and check a value against a schema. No reference is ever fetched."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import NoSuchResource
from referencing.jsonschema import DRAFT202012

from windtunnel_authoring.lint.documents import MISSING, mapping, read_document, value_at
from windtunnel_authoring.lint.findings import SurfaceLog
from windtunnel_core.errors import InputError
from windtunnel_core.formats.yaml_file import Document, KeyPath

_DATA_KEYS = {"example", "const", "enum", "default", "value"}
_NAME_MAP_KEYS = {
    "properties",
    "patternProperties",
    "$defs",
    "definitions",
    "schemas",
    "responses",
    "headers",
}
_DRAFTS = (Draft202012Validator, Draft7Validator, Draft4Validator)


def lint_schema(document: Document, log: SurfaceLog) -> None:
    lint_subschema(document, (), document.data, log)
    lint_references(document, log)


def lint_subschema(
    document: Document, key_path: KeyPath, schema: Any, log: SurfaceLog, default_draft: Any = None
) -> None:
    for at, message in _schema_errors(draft_of(schema, default_draft), schema).items():
        name = ".".join(map(str, (*key_path, *at)[-4:])) or "the schema"
        fix = "correct it, or name the draft that it is written for in `$schema`"
        log.add(document.line((*key_path, *at)), "schema-invalid", f"{name}: {message}", fix)


def lint_references(document: Document, log: SurfaceLog) -> None:
    nodes = list(_nodes(document.data, (), document.data))
    by_id = {node["$id"].rstrip("#"): node for _, node, _ in nodes if isinstance(node.get("$id"), str)}
    is_published = "://" in str(mapping(document.data).get("$id"))
    files: dict[str, Any] = {}
    for key_path, node, resource in nodes:
        if not isinstance(reference := node.get("$ref"), str):
            continue
        line = document.line((*key_path, "$ref"))
        address, _, fragment = reference.partition("#")
        path = os.path.join(os.path.dirname(document.name), unquote(address))
        if address in by_id or not address:
            root = by_id[address] if address else resource
        elif os.path.isfile(path):
            try:
                root = files[path] = files[path] if path in files else read_document(Path(path)).data
            except InputError as error:
                log.refuse(error)
                continue
        elif ":" in address or address.startswith("/") or is_published:
            log.skip(line, f"the reference {reference}", "references are never fetched")
            continue
        else:
            root = MISSING
        if root is MISSING or resolve_fragment(root, fragment) is MISSING:
            fix = "correct it, or define what it names"
            log.add(line, "schema-ref", f"the reference {reference} leads nowhere", fix)


def resolve_fragment(root: Any, fragment: str) -> Any:
    """Return the value that a JSON Pointer or an anchor names, or `MISSING`."""
    if fragment and not fragment.startswith("/"):
        marks = {"$anchor": fragment, "$dynamicAnchor": fragment, "$id": f"#{fragment}", "id": f"#{fragment}"}
        nodes = (node for _, node, _ in _nodes(root, (), root))
        return next((node for node in nodes if any(node.get(k) == v for k, v in marks.items())), MISSING)
    steps = (step.replace("~1", "/").replace("~0", "~") for step in unquote(fragment).split("/")[1:])
    return value_at(root, list(steps))


def _nodes(
    value: Any, key_path: KeyPath, resource: Any, *, by_name: bool = False
) -> Iterator[tuple[KeyPath, dict[str, Any], Any]]:
    """Yield each mapping that is not example data, with its path and the resource that its `#` means."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _nodes(item, (*key_path, index), resource)
    elif isinstance(value, dict):
        if not by_name:
            if isinstance(value.get("$id"), str) and not value["$id"].startswith("#"):
                resource = value
            yield key_path, value, resource
        for key, item in value.items():
            is_data = (
                key in _DATA_KEYS or key.startswith("x-") or (key == "examples" and isinstance(item, list))
            )
            if by_name or not is_data:
                yield from _nodes(
                    item, (*key_path, key), resource, by_name=not by_name and key in _NAME_MAP_KEYS
                )


def draft_of(schema: Any, default_draft: Any = None) -> Any:
    """Return a schema's validator class. A schema that names no draft gets the newest that it fits."""
    if isinstance(mapping(schema).get("$schema"), str):
        try:
            return validator_for(schema, default_draft or _DRAFTS[0])
        except ValueError:  # it is not even a URL
            return _DRAFTS[0]
    return default_draft or next(
        (draft for draft in _DRAFTS if not _schema_errors(draft, schema)), _DRAFTS[0]
    )


def _schema_errors(draft: Any, schema: Any) -> dict[KeyPath, str]:
    # With no format checker, since Python refuses many patterns that JSON Schema allows.
    errors = (best_match([error]) for error in draft(draft.META_SCHEMA).iter_errors(schema))
    # Where no alternative fits, the first is the usual one, and its message names what is allowed.
    return {tuple(error.absolute_path): (error.context or [error])[0].message for error in errors}


def schema_violation(value: Any, path: Path) -> str | None:
    """Say how a value breaks the schema in a file. A broken schema may raise any exception."""
    schema = read_document(path).data
    registry: Registry[Any] = Registry(retrieve=_read_local_schema)  # type: ignore[call-arg]
    validator = draft_of(schema)({"$ref": path.as_uri()}, registry=registry)
    error = best_match(validator.iter_errors(value))
    return f"at {error.json_path}, {error.message}" if error else None


def _read_local_schema(uri: str) -> Resource[Any]:
    if not uri.startswith("file:///"):
        raise NoSuchResource(uri)
    return Resource.from_contents(read_document(Path(url2pathname(urlsplit(uri).path))).data, DRAFT202012)
