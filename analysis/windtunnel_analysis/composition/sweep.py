"""A sweep as plain numbers. A set of extensions is a bit mask: one bit a neighbour, then the extension's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from windtunnel_analysis.stats.lift import CONFIDENCE, NORMAL
from windtunnel_core.suite.composition import StageName, SweepDesign

# MERGED thresholds:
# How much evidence each finding of a sweep needs.
# Every rerun of a sweep is another chance to blame an innocent. The k-th look therefore allows 1/k² of the
# first look's doubt about a culprit, which adds up to a finite amount over any number of looks. The first
# look's thresholds were chosen by simulation, and `benchmarks/composition.py` checks them on another seed.


class Thresholds(NamedTuple):
    """What a finding must reach at one look."""

    culprit: float
    """The probability, on all the trials, that a neighbour does harm."""
    fresh_z: float
    """The drop that the neighbour must also cause in the confirmation's trials, in standard errors."""
    culprit_in_crowd: float
    """Where crowding is likely, the probability that it also needs among sets of one size."""
    crowding: float
    """The probability that the number installed matters."""
    company_z: float
    """The drop from alone to with all that shows harm by itself, in standard errors."""
    drop_to_rule_out: float
    """To clear the neighbours."""
    confidence: float
    """Of the interval that rules that drop out."""
    despite_missing: bool = True
    """Whether it must do so with the missing trials filled in against the neighbours."""


# Thresholds are chosen before the results, so a stored sweep that has no look number keeps its own.
_UNNUMBERED = Thresholds(0.5, 1.2816, -1, 0.7, 2.3263, 0.3, CONFIDENCE, despite_missing=False)


def thresholds_at(look: int | None) -> Thresholds:
    """Return the thresholds of a sweep's `look`-th run, counting from 1."""
    if look is None:
        return _UNNUMBERED
    share = 1 / look**2
    return Thresholds(
        culprit=1 - 0.05 * share,
        fresh_z=-NORMAL.inv_cdf(0.1 * share),
        culprit_in_crowd=1 - 0.2 * share,
        crowding=1 - 0.3 / look,
        company_z=-NORMAL.inv_cdf(0.01 * share),
        drop_to_rule_out=0.2,
        confidence=1 - (1 - CONFIDENCE) * share,
    )


# MERGED sweep:
# A sweep as plain numbers. A set of extensions is a bit mask: one bit a neighbour, then the extension's.


Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

BASELINE = 0


@dataclass(frozen=True)
class SweepParameters:
    design: SweepDesign
    neighbours: int
    scenarios: int
    trials: int
    seed: int
    look: int | None = 1
    """Its place among the sweeps of the same extensions in its run. None if it was stored without one."""

    @property
    def thresholds(self) -> Thresholds:
        return thresholds_at(self.look)

    @property
    def alone(self) -> int:
        return 1 << self.neighbours

    @property
    def with_all(self) -> int:
        return 2 * self.alone - 1

    def contrast(self, suspect: int) -> tuple[int, int]:
        """The sets that a confirmation compares: without the suspect, and with it."""
        if self.design == "leave_one_out":
            return self.with_all & ~suspect, self.with_all
        return self.alone, self.alone | suspect


class StageDesign(NamedTuple):
    name: StageName
    scenarios: Integers
    """Of each block."""
    sets: Integers
    """A row for each block."""
    suspects: tuple[int, ...] = ()
    """Those that it leaves out, confirms or explains. Each is a neighbour, or two that hurt only together."""


class GradedTrials(NamedTuple):
    """The trials that passed or failed. Missing ones are simply not here."""

    scenarios: Integers
    sets: Integers
    passed: Floats

    @classmethod
    def of(cls, stages: Sequence[StageDesign], outcomes: Sequence[Floats]) -> "GradedTrials":
        """Outcomes have the shape of their stage's sets: 1 for a pass, 0 for a failure, NaN for neither."""
        scenarios = np.concatenate([stage.scenarios.repeat(stage.sets.shape[1]) for stage in stages])
        sets = np.concatenate([stage.sets.ravel() for stage in stages])
        passed = np.concatenate([each.ravel() for each in outcomes])
        return cls(scenarios, sets, passed).where(~np.isnan(passed))

    def where(self, chosen: NDArray[np.bool_]) -> "GradedTrials":
        return GradedTrials(self.scenarios[chosen], self.sets[chosen], self.passed[chosen])


def mostly_graded(outcomes: Floats) -> bool:
    """Whether a stage has enough results to go on from."""
    return 2 * int(np.isnan(outcomes).sum()) <= outcomes.size


def bits_of(mask: int) -> list[int]:
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]
