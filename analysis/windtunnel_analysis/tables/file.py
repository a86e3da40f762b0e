"""The rows of a CSV or JSON Lines file, each with its line."""

import io
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from windtunnel_analysis.tables.rows import COLUMNS, REQUIRED, RowLocation, column_name
from windtunnel_core.errors import InputError
from windtunnel_core.formats.csv_file import CsvTable
from windtunnel_core.formats.text import read_text

MAX_BYTES = 32 * 2**20
MAX_ROWS = 500_000
MAX_LINES = 2_000_000
MAX_LINE_CHARACTERS = 2_000_000


def read_rows(path: Path, required: Sequence[str] = REQUIRED) -> Iterator[tuple[object, RowLocation]]:
    text = read_text(path, max_bytes=MAX_BYTES)
    if not text.strip():
        raise InputError("it is empty", f"give it the columns {', '.join(required)}", path)
    lines, file = _lines(text, str(path)), str(path)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{"):
        row_lines = (number for number, line in enumerate(lines, 1) if not line.isspace())
        _refuse_extra_row(file, next(islice(row_lines, MAX_ROWS, None), None))
        return _json_rows(lines, file)
    table = CsvTable.find(file, lines, required, column_name)
    _check_header(table, required)
    _refuse_extra_row(file, table.line_past(MAX_ROWS))
    return _csv_rows(table)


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


def _refuse_extra_row(file: str, line: int | None) -> None:
    """`line` is that of the first row past the limit. Counting rows is far quicker than reading them."""
    if line:
        raise RowLocation(file, line).error(
            f"there are more than {MAX_ROWS:,} rows", "split the table by target"
        )


def _json_rows(lines: list[str], file: str) -> Iterator[tuple[object, RowLocation]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        location = RowLocation(file, number)
        try:
            yield json.loads(line.lstrip("\ufeff")), location
        except RecursionError:
            raise location.error("it is nested too deeply", "write one flat JSON object a line") from None
        except ValueError as error:
            why = error.msg if isinstance(error, json.JSONDecodeError) else "a number is too long"
            raise location.error(f"it is not JSON Lines: {why}", "write one JSON object a line") from None


def _csv_rows(table: CsvTable) -> Iterator[tuple[object, RowLocation]]:
    header = table.columns
    for line, cells in table.rows():
        padded = cells + [""] * (len(header) - len(cells))
        yield dict(zip(header, padded, strict=False)), RowLocation(table.file, line)


def _check_header(table: CsvTable, required: Sequence[str]) -> None:
    header, location = table.columns, RowLocation(table.file, table.header_line)
    if lacking := [f"`{column}`" for column in required if column not in header]:
        raise location.error(
            f"there is no column named {' or '.join(lacking)}",
            f"start the table with a header such as: {','.join(required)}",
        )
    for column in (*required, *COLUMNS):
        if header.count(column) > 1:
            raise location.error(f"there are two `{column}` columns", "remove or rename one")
