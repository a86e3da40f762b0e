"""Two sets of extensions compared within each scenario."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from windtunnel_analysis.composition.sweep import Floats, Graded
from windtunnel_analysis.lift import CONFIDENCE, Cell, Interval, Pair, lift_on_tested


class Contrast(NamedTuple):
    """Counts for each scenario that has a graded trial on both sides."""

    passed_before: Floats
    graded_before: Floats
    passed_after: Floats
    graded_after: Floats

    @classmethod
    def of(cls, graded: Graded, before: int, after: int) -> "Contrast":
        counts = np.array(
            [
                np.bincount(graded.scenarios, weights)
                for side in (graded.sets == before, graded.sets == after)
                for weights in (graded.passed * side, side)
            ],
            dtype=float,
        )
        return cls(*counts[:, (counts[1] > 0) & (counts[3] > 0)])

    @property
    def trials(self) -> int:
        return int(self.graded_before.sum() + self.graded_after.sum())

    @property
    def z(self) -> float:
        """The Cochran–Mantel–Haenszel statistic. It is negative for a drop, and 0 where nothing varies."""
        graded, passed = self.graded_before + self.graded_after, self.passed_before + self.passed_after
        spread = self.graded_before * self.graded_after * passed * (graded - passed)
        variance = float((spread / (graded**2 * (graded - 1))).sum())
        excess = float((self.passed_after - self.graded_after * passed / graded).sum())
        return excess / sqrt(variance) if variance else 0.0

    def difference(self) -> tuple[float, float]:
        """The change in pass rate, with scenarios weighted by their precision, and its variance."""
        weights = 1 / (1 / self.graded_before + 1 / self.graded_after)
        changes = self.passed_after / self.graded_after - self.passed_before / self.graded_before
        variance = 0.0
        for passed, graded in (self[:2], self[2:]):
            rate = (passed.sum() + 1) / (graded.sum() + 2)
            variance += rate * (1 - rate) * float((weights**2 / graded).sum())
        return float(weights @ changes / weights.sum()), variance / float(weights.sum()) ** 2

    @property
    def rate_before(self) -> float:
        return float(self.passed_before.sum() / self.graded_before.sum())

    def interval(self, confidence: float = CONFIDENCE) -> Interval | None:
        """The change in pass rate, as any lift is reported."""
        rows = np.array(self).T.tolist()
        pairs = [Pair(Cell(row[0], int(row[1])), Cell(row[2], int(row[3]))) for row in rows]
        return lift_on_tested(pairs, confidence) if pairs else None
