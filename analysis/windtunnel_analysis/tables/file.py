"""The rows of a CSV or JSON Lines file, each with its line."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from windtunnel_analysis.tables.rows import COLUMNS, REQUIRED, RowLocation, column_name
from windtunnel_core.errors import InputError
from windtunnel_core.formats.text import read_text

# MERGED file:
# The rows of a CSV or JSON Lines file, each with its line.


MAX_BYTES = 32 * 2**20
MAX_ROWS = 500_000
MAX_LINES = 2_000_000
MAX_LINE_CHARACTERS = 2_000_000
SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50


def read_rows(path: Path, required: Sequence[str] = REQUIRED) -> Iterator[tuple[object, RowLocation]]:
    text = read_text(path, max_bytes=MAX_BYTES)
    if not text.strip():
        raise InputError("it is empty", f"give it the columns {', '.join(required)}", path)
    lines, file = _lines(text, str(path)), str(path)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{"):
        _check_count((number for number, line in enumerate(lines, 1) if not line.isspace()), file)
        return _json_rows(lines, file)
    above, separator, header = _find_header(lines, file, required)
    if len(lines) > MAX_ROWS:
        rows = csv.reader(lines[above + 1 :], delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # reading it in earnest explains that
            _check_count((above + 1 + rows.line_num for cells in rows if any(cells)), file)
    return _csv_rows(lines, file, above, separator, header)


def _lines(text: str, file: str) -> list[str]:
    if text.count("\n") > MAX_LINES:
        raise RowLocation(file, MAX_LINES + 1).error(
            f"there are more than {MAX_LINES:,} lines", "split the table"
        )
    lines = io.StringIO(text).readlines()
    if len(longest := max(lines, key=len)) > MAX_LINE_CHARACTERS:
        what = f"the line is longer than {MAX_LINE_CHARACTERS:,} characters"
        raise RowLocation(file, lines.index(longest) + 1).error(
            what, "write one row a line, without long texts"
        )
    return lines


def _check_count(row_lines: Iterator[int], file: str) -> None:
    """Counting rows is far quicker than reading them."""
    if line := next(islice(row_lines, MAX_ROWS, None), None):
        raise RowLocation(file, line).error(
            f"there are more than {MAX_ROWS:,} rows", "split the table by target"
        )


def _json_rows(lines: list[str], file: str) -> Iterator[tuple[object, RowLocation]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        place = RowLocation(file, number)
        try:
            yield json.loads(line.lstrip("\ufeff")), place
        except RecursionError:
            raise place.error("it is nested too deeply", "write one flat JSON object a line") from None
        except ValueError as error:
            why = error.msg if isinstance(error, json.JSONDecodeError) else "a number is too long"
            raise place.error(f"it is not JSON Lines: {why}", "write one JSON object a line") from None


def _csv_rows(
    lines: list[str], file: str, above: int, separator: str, header: list[str]
) -> Iterator[tuple[object, RowLocation]]:
    reader = csv.reader(lines[above + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        place = RowLocation(file, above + 2 + reader.line_num)
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise place.error(f"it is not valid CSV: {error}", "check the quotes in this row") from None
        if cells is None:
            return
        if any(cell.strip() for cell in cells[len(header) :]):
            raise place.error(
                f"it has {len(cells)} cells, but the header has {len(header)}",
                f"put quotes around any value that holds {separator!r}",
            )
        # Files that were joined end to end repeat their header.
        if not all(column_name(cell) == title for cell, title in zip(cells, header, strict=False)):
            yield dict(zip(header, cells + [""] * (len(header) - len(cells)), strict=False)), place


def _find_header(lines: list[str], file: str, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of lines above the header, its separator and its names."""
    candidates = [
        (above, separator, _titles(line, separator))
        for above, line in enumerate(lines[:HEADER_WITHIN_LINES])
        for separator in SEPARATORS
    ]
    above, separator, header = max(candidates, key=lambda each: len(set(required) & set(each[2])))
    place = RowLocation(file, above + 1)
    if lacking := [f"`{column}`" for column in required if column not in header]:
        raise place.error(
            f"there is no column named {' or '.join(lacking)}",
            f"start the table with a header such as: {','.join(required)}",
        )
    for column in (*required, *COLUMNS):
        if header.count(column) > 1:
            raise place.error(f"there are two `{column}` columns", "remove or rename one")
    return above, separator, header


def _titles(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [column_name(cell) for cell in cells]


# MERGED formulas:
# Keep a spreadsheet from running a cell, in a way that can be undone.


# After a semicolon too, which is where a spreadsheet in much of Europe starts a cell.
_CELL_START = r"(?:^|(?<=;))"
_FORMULA_AHEAD = r"""(?=['"\s]*[=+\-@＝＋－＠])"""
_BARE = re.compile(_CELL_START + _FORMULA_AHEAD)
_MARKED = re.compile(f"{_CELL_START}'{_FORMULA_AHEAD}")


def escape_formula(cell: str) -> str:
    """The cell must be one line, with no tab."""
    return _BARE.sub("'", cell)


def unescape_formula(cell: str) -> str:
    return _MARKED.sub("", cell)
