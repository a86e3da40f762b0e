"""The base model and field types that many parts of a suite share."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    model_validator,
)
from pydantic_core import CoreSchema, PydanticCustomError

from windtunnel_core.formats.validation import field_docstrings

MAX_REGEX_CHARACTERS = 4000
MAX_UNROLLED_CHARACTERS = 100_000
"""Compiling writes out every repeat that a pattern demands, so `a{999999999}` would fill the memory."""

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{\s*(\d+)[\d\s,]*\}|.", re.DOTALL)


class Section(BaseModel):
    """A mapping in a file that users write. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        # `use_attribute_docstrings` would do this on import, for a fifth of the wait for a first answer.
        schema = handler(core)
        properties = handler.resolve_ref_schema(schema)["properties"]
        docstrings = field_docstrings(cls)
        for name in docstrings.keys() & cls.model_fields.keys():
            properties[cls.model_fields[name].alias or name].setdefault("description", docstrings[name])
        return schema

    def essentials(self, *, without: set[str] | None = None) -> dict[str, Any]:
        """Return the fields that differ from their defaults, so that a new field changes no old digest."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude=without, by_alias=True)


def invalid(what: str, fix: str, *at: str | int) -> PydanticCustomError:
    """An error for a validator to raise. `at` leads from the value being checked to the one at fault."""
    return PydanticCustomError("windtunnel", "{what}", {"what": what, "fix": fix, "at": at})


def _number_as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _scalar_as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else _number_as_text(value)


def _check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,79}", name):
        raise invalid(
            f"{name[:100]!r} is not a usable name", "use up to 80 letters, digits, '-', '_' and '.'"
        )
    return name


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise invalid(f"{name[:100]!r} is not a variable name", "use letters, digits and '_'")
    return name


def _check_text(text: str) -> str:
    if not text.strip():
        raise invalid("it is empty", "give it a value, or remove it")
    if "\0" in text:
        raise invalid("it holds a NUL character", "remove that character")
    return text


Name = Annotated[str, BeforeValidator(_number_as_text), AfterValidator(_check_name)]
Text = Annotated[str, AfterValidator(_check_text)]
Word = Annotated[Text, BeforeValidator(_number_as_text)]
"""Text that YAML may take for a number, such as a revision or a version."""
Scalar = Annotated[str, BeforeValidator(_scalar_as_text, json_schema_input_type=str | float | bool)]
VariableName = Annotated[str, AfterValidator(_check_variable)]
Variables = dict[VariableName, Scalar]
Count = Annotated[int, Field(strict=True, ge=1)]
Positive = Annotated[float, Field(strict=True, gt=0)]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


def one_or_more(item: Any) -> BeforeValidator:
    """Let a field that is a list of `item` be written as a single item."""
    return BeforeValidator(_as_list, json_schema_input_type=list[item] | item)


OneOrMore = BeforeValidator(
    lambda value: value if isinstance(value, list) else [value], json_schema_input_type=str | list[str]
)
"""The same for a list of text, whose single item may also look like a number."""


class CommandPerOs(Section):
    """A command that differs by operating system."""

    posix: Text | None = None
    """For bash or sh."""
    windows: Text | None = None
    """For PowerShell."""

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if self.posix is None and self.windows is None:
            raise invalid("the command is empty", "give it `posix`, `windows` or both")
        return self


ShellCommand = Text | CommandPerOs


def command_for(command: str | CommandPerOs, os: str) -> str | None:
    if isinstance(command, str):
        return command
    return command.windows if os == "windows" else command.posix


def require_unique(ids: Sequence[str], field: str, fix: str = "give each its own `id`") -> None:
    seen: set[str] = set()
    for index, name in enumerate(ids):
        if name in seen:
            raise invalid(f"duplicate id {name!r}", fix, field, index, "id")
        seen.add(name)


def _check_pattern(pattern: str) -> str:
    import regex

    if len(pattern) > MAX_REGEX_CHARACTERS:
        raise invalid(f"the pattern has {len(pattern):,} characters", f"stay within {MAX_REGEX_CHARACTERS:,}")
    if _unrolled_length(pattern) > MAX_UNROLLED_CHARACTERS:
        what = (
            f"with its repeats written out, the pattern has more than {MAX_UNROLLED_CHARACTERS:,} characters"
        )
        raise invalid(what, "use lower counts in {…}, or `*`")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, ValueError) as error:
        fix = "put a backslash before ( [ { * + ? to match them as they are, and use single quotes"
        raise invalid(f"{pattern[:100]!r} is not a regular expression: {error}", fix) from None
    return pattern


def _unrolled_length(pattern: str) -> int:
    groups, last = [0], 0
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append(0)
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif token[0] == "+" or token[1]:
            groups[-1] += last * int(token[1] or 1)
        else:
            last = 1
            groups[-1] += 1
    return sum(groups)


Pattern = Annotated[Word, AfterValidator(_check_pattern)]
"""A user's regular expression, which is searched for. `^` and `$` match at each line."""
