"""Find a text in what a model was shown, however the harness wrapped, escaped or numbered it."""

import html
import re
from collections.abc import Iterable
from functools import lru_cache

MIN_LINE = 12
"""Shorter lines, such as headings and braces, turn up anywhere."""
MOST = 0.8


def flat(text: str) -> str:
    """Harnesses rewrap what they show, and escape it as XML or JSON."""
    text = html.unescape(html.unescape(text))
    if "\\" in text:
        text = re.sub(r"\\+[nrt]", " ", text).replace("\\", "")
    return " ".join(text.split())


@lru_cache(maxsize=1024)
def all_lines(text: str) -> frozenset[str]:
    """Lines are looked for one by one, because a tool that reads files may number them."""
    return frozenset(filter(None, map(flat, text.splitlines())))


def telling_lines(text: str) -> frozenset[str]:
    """The lines that are long enough to tell one text from another."""
    return frozenset(line for line in all_lines(text) if len(line) >= MIN_LINE)


def share(lines: Iterable[str], shown: str) -> float:
    """How much of the lines, by length, is in a flat text."""
    sizes = [(len(line), line in shown) for line in lines]
    return sum(size for size, found in sizes if found) / sum(size for size, _ in sizes) if sizes else 0.0
