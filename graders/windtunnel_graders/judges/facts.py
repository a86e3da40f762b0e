"""Work out what models get wrong: the order of versions, and dates."""

import re
from datetime import datetime
from typing import Any

from dateutil import parser
from packaging.version import InvalidVersion, Version

_SEMVER = re.compile(r"v?(\d+)\.(\d+)\.(\d+)(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")
_MAX_LENGTH = 200


class BadArgument(Exception):
    """A judge called a tool wrongly. It is told so, and may try again."""


def compare_versions(first: str, second: str) -> str:
    first, second = first.strip()[:_MAX_LENGTH], second.strip()[:_MAX_LENGTH]
    keys: list[Any] = [_semver(first), _semver(second)]
    if None in keys:
        try:
            keys = [Version(first), Version(second)]
        except InvalidVersion:
            raise BadArgument("Give two plain versions, such as 1.10 or 2.0.0-rc.1, and no ranges.") from None
    order = "the same as" if keys[0] == keys[1] else "later than" if keys[0] > keys[1] else "earlier than"
    return f"{first} is {order} {second}"


def _semver(version: str) -> tuple[Any, ...] | None:
    """Semantic versions put any suffix before the release, where Python's put `-1` after it."""
    if not (found := _SEMVER.fullmatch(version)):
        return None
    suffix = [(0, int(p), "") if p.isdigit() else (1, 0, p) for p in found[4].split(".")] if found[4] else []
    return int(found[1]), int(found[2]), int(found[3]), not suffix, suffix


def parse_date(text: str, other: str | None) -> str:
    dates = [_readings(each) for each in (text, other) if each]
    lines = [
        ("ambiguous: " if len(readings) > 1 else "")
        + " or ".join(f"{d.isoformat()} ({d:%A})" for d in readings)
        for readings in dates
    ]
    if [len(readings) for readings in dates] == [1, 1]:
        first, second = dates[0][0], dates[1][0]
        if (first.tzinfo is None) != (second.tzinfo is None):
            lines.append("only one has a time zone, so they cannot be compared")
        elif first == second:
            lines.append("they are the same moment")
        else:
            lines.append(f"the first is {abs(first - second)} {'later' if first > second else 'earlier'}")
    return "\n".join(lines)


def _readings(text: str) -> list[datetime]:
    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise BadArgument("Give the time zone as an offset, such as -05:00.")
        return offset

    def read(year: int, day_first: bool) -> datetime:
        missing = datetime(year, year % 2 + 1, year % 2 + 1)  # noqa: DTZ001
        return parser.parse(text[:_MAX_LENGTH], default=missing, dayfirst=day_first, tzinfos=zone)

    try:
        if read(2000, False) != read(2005, False):
            raise BadArgument("That lacks a year, a month or a day.")
        year_first = re.match(r"\s*\d{4}", text)
        return list(dict.fromkeys([read(2000, False), read(2000, not year_first)]))
    except (ValueError, OverflowError):
        raise BadArgument("That is not a date that exists.") from None
