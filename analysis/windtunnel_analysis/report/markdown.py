"""Render the report as Markdown, for a file or a pull request."""

import re
from collections.abc import Iterable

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

ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
MARKUP = re.compile(
    r"""[\\`*\[\]<>&|~#$@]
    | (?<![^\W_])_ | _(?![^\W_])    # an underscore inside a word is not emphasis
    """,
    re.VERBOSE,
)
# GitHub finds mentions, addresses, issues, links and emoji after it has undone every escape. Only a
# zero-width space in their midst stops it.
AUTOMATIC = re.compile(
    r"(?<=@)(?=\S) | (?<=\#)(?=\d) | (?<=gh-)(?=\d) | (?<=:)(?=//|[\w+-]+:) | (?<=www)(?=\.)",
    re.VERBOSE | re.IGNORECASE,
)
ZERO_WIDTH_SPACE = "&#8203;"
LIST_MARKER = re.compile(r"^(\d*)([-+.)])(?=[\s-]|$)")


def render_markdown(report: Report) -> str:
    title = f"# Windtunnel report{': ' + _escape(report.name) if report.name else ''}"
    blocks = flatten(report_sections(report, brief=False))
    return "\n\n".join([title, *map(render_block, blocks)]) + "\n"


def render_block(block: Block) -> str:
    match block:
        case Headline(label, sentence, _):
            return f"**{label}:** {_escape(sentence)}"
        case Heading(text, level):
            return f"{'#' * level} {_escape(text)}"
        case Paragraph(text, label, _):
            return f"**{_escape(label)}:** {_escape(text)}" if label else _line(text)
        case Bullets(items):
            return "\n".join(f"- {_line(item)}" for item in items)
        case Grid(header, rows, text_columns):
            rule = ["---"] * text_columns + ["---:"] * (len(header) - text_columns)
            return "\n".join(
                [_row(map(_escape, header)), _row(rule), *(_row(map(_escape, row)) for row in rows)]
            )


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _line(text: str) -> str:
    return LIST_MARKER.sub(r"\1\\\2", _escape(text))


def _escape(text: str) -> str:
    return ZERO_WIDTH_SPACE.join(
        MARKUP.sub(lambda match: ENTITIES.get(match[0], f"\\{match[0]}"), piece)
        for piece in AUTOMATIC.split(one_line(text))
    )
