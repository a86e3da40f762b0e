"""Rank a report's verdicts, and decide whether it fails `--fail-on`."""

from windtunnel_analysis.report.model import CompositionRow, Report, Verdict

WORST_FIRST: tuple[Verdict, ...] = ("revert", "inconclusive", "keep")


def verdict_of_sweep(row: CompositionRow) -> Verdict:
    """Return a sweep's verdict for `--fail-on`. Harm is a revert even if no culprit is known."""
    if row.degrades is None:
        return "inconclusive"
    return "revert" if row.degrades else "keep"


def verdicts_of(report: Report) -> list[Verdict]:
    return [*(each.verdict for each in report.comparisons), *map(verdict_of_sweep, report.composition)]


def is_as_bad_as(verdict: Verdict, fail_on: Verdict) -> bool:
    return WORST_FIRST.index(verdict) <= WORST_FIRST.index(fail_on)


def fails_gate(report: Report, fail_on: Verdict) -> bool:
    """Whether any comparison or sweep has a verdict as bad as `--fail-on`."""
    return any(is_as_bad_as(verdict, fail_on) for verdict in verdicts_of(report))
