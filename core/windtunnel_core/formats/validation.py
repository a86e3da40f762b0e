"""Check a user's file against a model, and explain each mismatch by line, with its fix.

A model's fields are read from its annotations and docstrings, since building its schema is slow.
"""

import ast
import difflib
import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from windtunnel_core.errors import InputError
from windtunnel_core.formats.yaml_file import Document, KeyPath

MAX_PROBLEMS = 10

_EXPECTED = {
    "string_type": "text (in quotes, if it looks like something else)",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "list_type": "a list, such as [a, b]",
    "dict_type": "a mapping, such as {key: value}",
    "model_type": "a mapping, such as {key: value}",
}


def union_members(annotations: Iterable[Any]) -> Iterator[Any]:
    """Yield the plain types that some annotations allow."""
    for annotation in annotations:
        if get_origin(annotation) is Annotated:
            yield from union_members(get_args(annotation)[:1])
        elif get_origin(annotation) in (Union, UnionType):
            yield from union_members(get_args(annotation))
        else:
            yield annotation


def fields_of(kinds: Iterable[Any]) -> list[tuple[str, Any]]:
    """Return the name and annotation of each field of the types that are models."""
    models = (kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel))
    return [(f.alias or name, f.annotation) for model in models for name, f in model.model_fields.items()]


def item_types(kinds: Iterable[Any], container: type) -> list[Any]:
    """Return the item types of the types that are lists, or the value types of the mappings."""
    return [get_args(kind)[-1] for kind in kinds if get_origin(kind) is container]


def field_names_at(model: type[BaseModel], key_path: Sequence[str | int]) -> list[str]:
    """Return the field names that a model allows at a key path."""
    kinds: list[Any] = [model]
    for part in key_path:
        named = [annotation for name, annotation in fields_of(kinds) if name == part]
        kinds = list(union_members(named + item_types(kinds, list if isinstance(part, int) else dict)))
    return list(dict.fromkeys(name for name, _ in fields_of(kinds)))


def field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    found = {}
    for owner in reversed(model.__mro__):
        if issubclass(owner, BaseModel) and owner.model_fields:
            definition = ast.parse(inspect.getsource(owner)).body[0]
            for pair in pairwise(ast.iter_child_nodes(definition)):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = inspect.cleandoc(text)
    return found


Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], file: Document) -> Model:
    """Build a model from a document, or raise `InputError` with the line and fix of each mistake."""
    try:
        return model.model_validate(file.data)
    except ValidationError as error:
        details = [(_key_path(detail, file.data), detail) for detail in error.errors()[: MAX_PROBLEMS * 20]]
    # A value that fits no branch of a union fails once for each; the branch that got furthest says most.
    chosen: dict[KeyPath, ErrorDetails] = {}
    for key_path, detail in sorted(details, key=lambda pair: _is_wrong_shape(pair[1])):
        deeper = any(other[: len(key_path)] == key_path and other != key_path for other, _ in details)
        if not (deeper and _is_wrong_shape(detail)):
            chosen.setdefault(key_path, detail)
    problems = [file.problem(at, *_explain(model, at, detail)) for at, detail in chosen.items()]
    raise InputError.of(sorted(problems, key=lambda problem: problem.line or 0)[:MAX_PROBLEMS])


def suggest(word: str, choices: Iterable[str]) -> str:
    """Word the fix for a misspelt word: the closest choice, or the list of choices."""
    choices = list(choices)
    close = difflib.get_close_matches(word[:100].lower(), choices, n=1)
    return f"did you mean `{close[0]}`?" if close else f"use one of: {', '.join(choices[:30])}"


def _is_wrong_shape(detail: ErrorDetails) -> bool:
    return detail["type"] in _EXPECTED or detail["type"] == "literal_error"


def _key_path(detail: ErrorDetails, data: Any) -> KeyPath:
    """Return the key path in the file itself, without the names that pydantic gives to union branches."""
    key_path: list[str | int] = []
    for part in (*detail["loc"], *detail.get("ctx", {}).get("at", ())):
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and isinstance(part, int)):
            key_path.append(part)
            data = data[part]  # type: ignore[index]
    return (*key_path, detail["loc"][-1]) if detail["type"] == "missing" else tuple(key_path)


def _explain(model: type[BaseModel], key_path: KeyPath, detail: ErrorDetails) -> tuple[str, str]:
    """Return what is wrong, and the fix."""
    kind, whole = detail["type"], repr(detail["input"])
    found = whole[:60] + "…" * (len(whole) > 60)
    if kind == "windtunnel":
        return detail["ctx"]["what"], detail["ctx"]["fix"]
    if kind == "missing":
        return "this field is required", f"add `{key_path[-1]}:`"
    if kind == "extra_forbidden" and detail["input"] is None and re.search(r"[ .]", str(key_path[-1])):
        return "unknown field", "inside braces a comma ends the text, so put it in quotes"
    if kind == "model_type" and (fields := field_names_at(model, key_path)):
        return f"wrong type: found {found}", f"write a mapping, such as {{{fields[0]}: …}}"
    if kind == "extra_forbidden":
        return "unknown field", suggest(str(key_path[-1]), field_names_at(model, key_path[:-1]))
    if kind in _EXPECTED:
        found = "nothing" if detail["input"] is None else found
        return f"wrong type: found {found}", f"write {_EXPECTED[kind]}"
    return f"{found} is not allowed", detail["msg"].replace("Input should be", "make it")
