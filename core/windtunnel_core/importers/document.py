"""Read JSON, JSON Lines, YAML or CSV, whichever a file holds, with the line of each value."""

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from windtunnel_core.errors import InputError, Problem
from windtunnel_core.formats.json_file import MAX_LENIENT_CHARACTERS, parse_json
from windtunnel_core.formats.text import read_text
from windtunnel_core.formats.yaml_file import MAX_BYTES, MAX_DEPTH, MAX_VALUES, Document, KeyPath, parse_yaml
from windtunnel_core.importers import vocabulary as names
from windtunnel_core.importers.vocabulary import fold_key

# MERGED document:
# Read JSON, JSON Lines, YAML or CSV, whichever a file holds, with the line of each value.


_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_TOKENS_PER_VALUE = 10
_COLUMNS = set(map(fold_key, (*names.PROMPT, *names.GRADED, *names.FIRES, *names.SHOULD, *names.SHOULD_NOT)))
_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|[\[\]{},:\n]|[^\s\[\]{},:"'/]+""",
    re.DOTALL,
)


def read_document(path: Path) -> Document:
    text, name, suffix = read_text(path, max_bytes=MAX_BYTES), str(path), path.suffix.lower()
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError("it holds a NUL character", "save it as UTF-8 text, without that", name, line)
    if fenced := re.fullmatch(r"(\s*)```\w*(\n.*\n)```", text.rstrip(), re.DOTALL):  # copied from a chat
        text = fenced[1] + fenced[2]
    if not text.strip():
        return Document(name)
    if suffix in (".yaml", ".yml"):
        return parse_yaml(text, name)
    if suffix not in (".csv", ".tsv") and text.lstrip().startswith(("{", "[", "//", "/*")):
        return _json(text, name)
    if table := _table(text, name):
        return table
    if suffix in (".csv", ".tsv"):
        fix = "start it with a header such as: query,should_trigger"
        raise InputError("no row names a column of prompts and one of what is expected", fix, name, 1)
    return parse_yaml(text, name)


def _json(text: str, name: str) -> Document:
    """Several values in a row, as in JSON Lines, are a list."""
    lines, starts = _outline(text, name)
    if len(starts) < 2:
        return Document(name, parse_json(text, name), {place[1:]: line for place, line in lines.items()})
    values = []
    for index, (start, end) in enumerate(zip(starts, [*starts[1:], len(text)], strict=True)):
        part = text[start:end].rstrip("\ufeff, \t\n")
        try:
            values.append(parse_json(part, name, lenient=len(text) <= MAX_LENIENT_CHARACTERS))
        except InputError as error:
            problem = error.problems[0]
            line = lines[index,] + (problem.line or 1) - 1
            raise InputError(problem.what, problem.fix, name, line) from None
    return Document(name, values, lines)


def _outline(text: str, name: str) -> tuple[dict[KeyPath, int], list[int]]:
    """Lines by place, and where each outermost value starts. The parsers give neither, and have no limits."""
    lines: dict[KeyPath, int] = {}
    starts: list[int] = []
    place: list[str | int] = []
    line, previous, values = 1, "", 0
    for count, match in enumerate(_TOKEN.finditer(text)):
        token = match[0]
        if token in ("]", "}"):
            place = place[:-1]
        elif token == "," and place and isinstance(place[-1], int):
            place[-1] += 1
        elif token == ":" and place and isinstance(place[-1], str):
            place[-1] = _key(previous)
            lines[len(starts) - 1, *place] = line
        elif token not in ",:\n" and token[0] != "/":
            previous, opens = token, token in ("[", "{")
            if opens and not place:
                starts.append(match.start())
            if not place or isinstance(place[-1], int):
                lines.setdefault((len(starts) - 1, *place), line)
            if opens:
                place.append(0 if token == "[" else "")
        values += token in (",", "[", "{")
        if len(place) > MAX_DEPTH:
            raise InputError(f"it nests more than {MAX_DEPTH} levels deep", "flatten it", name, line)
        if values > MAX_VALUES or count > MAX_VALUES * _TOKENS_PER_VALUE:
            raise _too_many(name, line)
        line += token.count("\n")
    return lines, starts


def _key(token: str) -> str:
    try:
        return str(json.loads(token))
    except ValueError:
        return token.strip("'")


def _too_many(name: str, line: int) -> InputError:
    return InputError(f"it holds more than {MAX_VALUES:,} values", "split it", name, line)


def _table(text: str, name: str) -> Document | None:
    lines = io.StringIO(text).readlines()
    headers = (
        (above, separator, header)
        for above, line in enumerate(lines[:_HEADER_WITHIN_LINES])
        for separator in _SEPARATORS
        for header in [_cells(line, separator)]
        if len(_COLUMNS.intersection(map(fold_key, header))) > 1
    )
    if (found := next(headers, None)) is None:
        return None
    above, separator, header = found
    titles = [fold_key(title) for title in header]
    if twice := next((title for title in header if title and titles.count(fold_key(title)) > 1), None):
        raise InputError(f"there are two `{twice[:80]}` columns", "remove or rename one", name, above + 1)
    file = Document(name, [])
    reader = csv.reader(lines[above + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line = above + 2 + reader.line_num
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise InputError(f"not valid CSV: {error}", "check the quotes in this row", name, line) from None
        if cells is None:
            return file
        if any(cell.strip() for cell in cells[len(header) :]):
            what = f"it has {len(cells)} cells, but the header has {len(header)}"
            raise InputError(what, f"put quotes around any value that holds {separator!r}", name, line)
        if any(cell.strip() for cell in cells) and list(map(fold_key, cells)) != titles:
            file.lines[len(file.data),] = line
            columns = (title or f"column {number}" for number, title in enumerate(header, 1))
            file.data.append({key: cell.strip() for key, cell in zip(columns, cells, strict=False)})
        if len(file.data) * len(header) > MAX_VALUES:
            raise _too_many(name, line)


def _cells(line: str, separator: str) -> list[str]:
    try:
        row = next(csv.reader([line[:4000]], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in row]


# MERGED origins:
# Suite fields that come from other files, with errors that name those files.


Origins = dict[KeyPath, tuple[str, int]]
"""A file and a line, by the place of the value that was made from them."""


@dataclass
class MergedDocument(Document):
    origins: Origins = field(default_factory=dict)

    def problem(self, place: Sequence[str | int], what: str, fix: str) -> Problem:
        problem = super().problem(place, what, fix)
        for length in range(len(place), 0, -1):
            if origin := self.origins.get(tuple(place[:length])):
                return replace(problem, file=origin[0], line=origin[1])
        return problem
