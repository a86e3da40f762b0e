"""Numbers and names as the reports spell them."""

from collections.abc import Sequence

from windtunnel_analysis.report.model import Lift, Ratio
from windtunnel_analysis.stats.lift import Interval

UNKNOWN = "unknown"
NAMES_SHOWN = 5
MEASURES = {"corrections": "corrections", "tokens": "tokens", "duration": "seconds"}


def percent(rate: float | None) -> str:
    if rate is None:
        return UNKNOWN
    # Only all and none may read as 100% and 0%.
    if 0 < rate <= 0.005:
        return "<1%"
    return ">99%" if 0.995 <= rate < 1 else f"{rate:.0%}"


def level(confidence: float) -> str:
    return f"{confidence * 100:.4g}%" if confidence < 0.9999 else ">99.99%"


def signed(lift: float) -> str:
    """Percentage points, with a decimal where rounding would hide the side of zero."""
    if lift == 0:
        return "0"
    return f"{lift * 100:+.{1 if abs(lift) < 0.0995 else 0}f}".replace("-", "−")


def saved(share: float) -> str:
    return f"{signed(share).removeprefix('+')}%"


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def points(lift: float) -> str:
    return f"{lift * 100:g} {'point' if lift == 0.01 else 'points'}"


def span(lift: Interval | Lift) -> str:
    return f"{signed(lift.low)} to {signed(lift.high)}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio < 10 else f"{ratio:,.0f}×"


def ratio_span(ratio: Ratio) -> str:
    if ratio.low is None or ratio.high is None:
        return "too few trials for an interval"
    return f"{times(ratio.low)} to {times(ratio.high)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    shown = list(names[:NAMES_SHOWN])
    if len(names) > NAMES_SHOWN:
        shown.append(f"{len(names) - NAMES_SHOWN:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def labelled(label: str, simulated: bool) -> str:
    return f"{label} (simulated)" if simulated else label
