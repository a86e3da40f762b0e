"""Read a table as spreadsheets save it: with any common separator, and with title rows above its header."""

import csv
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from windtunnel_core.errors import InputError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50


@dataclass(frozen=True)
class CsvTable:
    """A CSV file whose header has been found."""

    file: str
    lines: list[str]
    header_line: int
    """Counted from 1."""
    separator: str
    titles: list[str]
    """The header's cells as they are written."""
    column_name: Callable[[str], str]
    """Gives the name that all spellings of a title share."""

    @classmethod
    def find(
        cls, file: str, lines: list[str], known_columns: Collection[str], column_name: Callable[[str], str]
    ) -> "CsvTable":
        """Take as the header the first line that names the most known columns, under any separator."""
        candidates = (
            cls(file, lines, number, separator, _cells(line, separator), column_name)
            for number, line in enumerate(lines[:HEADER_WITHIN_LINES], 1)
            for separator in SEPARATORS
        )
        return max(candidates, key=lambda table: len(set(table.columns).intersection(known_columns)))

    @cached_property
    def columns(self) -> list[str]:
        return list(map(self.column_name, self.titles))

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line and cells, without empty lines and repeats of the header."""
        reader = csv.reader(
            self.lines[self.header_line :], delimiter=self.separator, skipinitialspace=True, strict=True
        )
        columns, line = self.columns, self.header_line + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells[len(columns) :])):
                    what = f"it has {len(cells)} cells, but the header has {len(columns)}"
                    fix = f"put quotes around any value that holds {self.separator!r}"
                    raise InputError(what, fix, self.file, line)
                # Files that were joined end to end repeat their header.
                if not all(map(str.__eq__, map(self.column_name, cells), columns)):
                    yield line, cells
                line = self.header_line + 1 + reader.line_num
        except csv.Error as error:
            what = f"it is not valid CSV: {error}"
            raise InputError(what, "check the quotes in this row", self.file, line) from None

    def line_past(self, max_rows: int) -> int | None:
        """Return the line of the first row beyond a limit, if any. This is far quicker than `rows`."""
        reader = csv.reader(self.lines[self.header_line :], delimiter=self.separator, skipinitialspace=True)
        with suppress(csv.Error):  # `rows` explains it
            if len(self.lines) > max_rows and next(islice(filter(any, reader), max_rows, None), None):
                return self.header_line + reader.line_num
        return None


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
