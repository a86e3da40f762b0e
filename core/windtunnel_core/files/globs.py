"""Path patterns in criteria, read as bash reads them with `globstar`, `dotglob` and `extglob`."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import bracex
from wcmatch import glob

from windtunnel_core.files.tree import is_within

MAX_ALTERNATIVES = 1000
"""The most patterns that the braces of one pattern may expand to."""

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.EXTGLOB | glob.FORCEUNIX | glob.CASE


class TooManyAlternatives(ValueError):
    """A pattern's braces expand past `MAX_ALTERNATIVES`."""


@lru_cache(maxsize=512)
def alternatives(pattern: str) -> tuple[str, ...]:
    """Expand a pattern's braces."""
    try:
        return tuple(bracex.expand(pattern, keep_escapes=True, limit=MAX_ALTERNATIVES))
    except (bracex.ExpansionLimitException, RecursionError, OverflowError, ValueError):
        raise TooManyAlternatives(f"its braces stand for more than {MAX_ALTERNATIVES:,} patterns") from None


def covers(pattern: str, path: str) -> bool:
    """Whether the pattern names this path, or a folder above it."""
    return is_within(path, pattern) or _matcher(pattern).match(path)


def any_covers(patterns: Iterable[str], path: str) -> bool:
    """Whether one of the patterns `covers` this path."""
    return any(covers(pattern, path) for pattern in patterns)


def split_exceptions(patterns: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split a list into its patterns and its `!` exceptions. With only exceptions, the pattern is `**`."""
    excepted = [pattern for pattern in patterns if re.match(r"![^(]", pattern)]
    return [each for each in patterns if each not in excepted] or ["**"], [each[1:] for each in excepted]


@lru_cache(maxsize=512)
def _matcher(pattern: str) -> "glob.WcMatcher[str]":
    spellings = set()
    for each in filter(None, alternatives(pattern)):
        each = re.sub(r"(?<![^/])\*\*(?=[^/*])", "**/*", each.rstrip("/"))  # `**.log` is at any depth
        # Brackets may be part of a name, as in `app/[id]/*.tsx`.
        for spelling in (each, each.replace("[", r"\[")):
            spellings |= {spelling, f"{spelling}/**"}
    return glob.compile(sorted(spellings), flags=_FLAGS, limit=0)
