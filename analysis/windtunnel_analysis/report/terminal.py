"""Render the report for a terminal. Every string goes in as `Text`, so none is read as markup."""

from collections.abc import Iterable

from rich import box
from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from windtunnel_analysis.report.blocks import (
    Block,
    Bullets,
    Grid,
    Heading,
    Headline,
    Paragraph,
    flatten,
    one_line,
)
from windtunnel_analysis.report.model import Report
from windtunnel_analysis.report.sections.outline import report_sections

STYLES = {"keep": "bold green", "revert": "bold red", "inconclusive": "bold yellow", None: "bold"}
MAX_CELL_WIDTH = 120
MAX_UNBROKEN_WIDTH = 24


def render_terminal(report: Report) -> RenderableType:
    return render_blocks(flatten(report_sections(report, brief=True)))


def render_blocks(blocks: Iterable[Block]) -> RenderableType:
    parts: list[RenderableType] = []
    previous: Block | None = None
    for block in blocks:
        if previous and not isinstance(block, Bullets) and not isinstance(previous, Heading):
            parts.append(Text())
        parts.append(_render(block))
        previous = block
    return Group(*parts)


def _render(block: Block) -> RenderableType:
    match block:
        case Headline(label, sentence, verdict):
            return Text.assemble((f"{label}: ", STYLES[verdict]), (one_line(sentence), "bold"))
        case Heading(text, level):
            return Text(one_line(text), "bold underline" if level == 2 else "bold")
        case Paragraph(text, label, aside):
            lead = f"{one_line(label)}: " if label else ""
            return Text.assemble((lead, "bold"), (one_line(text), "dim" if aside else ""))
        case Bullets(items):
            bullets = Table.grid(padding=(0, 1))
            bullets.add_column(no_wrap=True)
            bullets.add_column(overflow="fold")
            for item in items:
                bullets.add_row(Text(" -"), Text(one_line(item)))
            return bullets
        case Grid():
            return _table(block)


def _table(grid: Grid) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    header, *rows = ([_cell(text) for text in row] for row in [grid.header, *grid.rows])
    for position, title in enumerate(header):
        numeric = position >= grid.text_columns
        # Names give way first, so that a number is not broken over two lines.
        narrow = all(cell_len(row[position].plain) <= MAX_UNBROKEN_WIDTH for row in [header, *rows])
        table.add_column(
            title, justify="right" if numeric else "left", overflow="fold", no_wrap=numeric and narrow
        )
    for row, verdict in zip(rows, grid.verdicts, strict=False):
        row[grid.text_columns - 1].stylize(STYLES[verdict])
    for row in rows:
        table.add_row(*row)
    return table


def _cell(text: str) -> Text:
    cell = Text(one_line(text))
    cell.truncate(MAX_CELL_WIDTH, overflow="ellipsis")
    return cell
