"""A sweep as plain numbers. A set of extensions is a bit mask: one bit a neighbour, then the extension's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from windtunnel_analysis.composition.thresholds import Thresholds, thresholds_at
from windtunnel_core.suite.composition import StageName, SweepDesign

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

BASELINE = 0


@dataclass(frozen=True)
class Sweep:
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


class Stage(NamedTuple):
    name: StageName
    scenarios: Integers
    """Of each block."""
    sets: Integers
    """A row for each block."""
    suspects: tuple[int, ...] = ()
    """Those that it leaves out, confirms or explains. Each is a neighbour, or two that hurt only together."""


class Graded(NamedTuple):
    """The trials that passed or failed. Missing ones are simply not here."""

    scenarios: Integers
    sets: Integers
    passed: Floats

    @classmethod
    def of(cls, stages: Sequence[Stage], outcomes: Sequence[Floats]) -> "Graded":
        """Outcomes have the shape of their stage's sets: 1 for a pass, 0 for a failure, NaN for neither."""
        scenarios = np.concatenate([stage.scenarios.repeat(stage.sets.shape[1]) for stage in stages])
        sets = np.concatenate([stage.sets.ravel() for stage in stages])
        passed = np.concatenate([each.ravel() for each in outcomes])
        return cls(scenarios, sets, passed).where(~np.isnan(passed))

    def where(self, chosen: NDArray[np.bool_]) -> "Graded":
        return Graded(self.scenarios[chosen], self.sets[chosen], self.passed[chosen])


def mostly_graded(outcomes: Floats) -> bool:
    """Whether a stage has enough results to go on from."""
    return 2 * int(np.isnan(outcomes).sum()) <= outcomes.size


def bits_of(mask: int) -> list[int]:
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]
