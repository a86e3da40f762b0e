"""Read the manual's pages as GitHub does."""

import re
from collections import Counter
from functools import cache

from markdown_it import MarkdownIt

from tests.support.suites import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def blocks(page):
    """The language and text of each block of code. An indented one has no language."""
    return [(token.info, token.content) for token in tokens(page) if token.type in ("fence", "code_block")]


def code_spans(page):
    return [token.content for token in inline(page) if token.type == "code_inline"]


def links(page):
    return [target for token in inline(page) if (target := token.attrGet("href") or token.attrGet("src"))]


def anchors(page):
    seen, found = Counter(), set()
    for opening, title in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            words = "".join(child.content for child in title.children)
            slug = re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found


def missing_lines(shown, printed):
    """A page shows some lines of an output, or their starts, and may wrap them elsewhere."""
    printed = " ".join(printed.split())
    return [line for line in shown.splitlines() if " ".join(line.split()) not in printed]
