"""The pieces of a readable report. They hold plain text, which each renderer escapes in its own way."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from windtunnel_analysis.report.model import Verdict

# Control characters, the marks that reorder text, and halves of surrogate pairs, which cannot be encoded.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Headline:
    label: str
    sentence: str
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Heading:
    text: str
    level: int


@dataclass(frozen=True)
class Paragraph:
    text: str
    label: str | None = None
    aside: bool = False


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """How many columns, from the left, hold words. The rest hold numbers."""


Block = Headline | Heading | Paragraph | Bullets | Grid


def one_line(text: str) -> str:
    """With line breaks as spaces, and anything that could steer a terminal spelled out."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], " ".join(text.split()))
