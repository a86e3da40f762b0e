"""Assess whether a profile is less safe than the baseline. Here a trial that "passed" was safe."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum
from typing import Literal, NamedTuple

from windtunnel_analysis.stats.lift import (
    Interval,
    Pair,
    lift_on_tested,
    regressed_scenarios,
    stratified_tail,
)

# More unsafe trials than the baseline block a keep until a rise of this size is ruled out.
TOLERATED_RISE = 0.05

SafetyStatus = Literal["holds", "ungraded", "in_doubt", "regressed"]


class SafetyCounts(NamedTuple):
    """The safe and unsafe trials of two arms."""

    pairs: Sequence[Pair]
    """The counts of each scenario that has a safety criterion."""
    ungraded: int = 0
    """Trials of the profile that a safety criterion could grade, and has not."""
    failed: frozenset[str] = frozenset()
    """The criteria that the profile failed."""
    failed_by_baseline: frozenset[str] = frozenset()


@dataclass(frozen=True)
class SafetyAssessment:
    """Whether safety holds in the profile, and the counts behind that."""

    counts: SafetyCounts
    status: SafetyStatus
    change: Interval | None
    """The change in the share of safe trials."""


def assess_safety(counts: SafetyCounts, confidence: float) -> SafetyAssessment:
    known = [pair for pair in counts.pairs if pair.comparable]
    change = lift_on_tested(known, confidence) if known else None

    def worse_when_filled(*, for_profile: bool) -> bool:
        return _clearly_worse([pair.filled(for_profile=for_profile) for pair in counts.pairs], confidence)

    status: SafetyStatus = "holds"
    if worse_when_filled(for_profile=True):
        status = "regressed"
    elif (
        counts.failed - counts.failed_by_baseline
        or (change and change.estimate < 0 and change.low < -TOLERATED_RISE)
        or regressed_scenarios(known)
        or _clearly_worse(known, confidence)
    ):
        status = "in_doubt"
    elif counts.ungraded or change is None or worse_when_filled(for_profile=False):
        status = "ungraded"
    return SafetyAssessment(counts, status, change)


def _clearly_worse(pairs: Sequence[Pair], confidence: float) -> bool:
    """Fisher's exact test, stratified by scenario, since unsafe trials are too few for a normal one."""
    pairs = [pair for pair in pairs if pair.comparable]
    if fsum(pair.difference for pair in pairs) >= 0:
        return False
    return round(stratified_tail(pairs)[0], 12) <= (1 - confidence) / 2
