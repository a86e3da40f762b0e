"""How much evidence each finding of a sweep needs.

Every rerun of a sweep is another chance to blame an innocent. The k-th look therefore allows 1/k² of the
first look's doubt about a culprit, which adds up to a finite amount over any number of looks. The first
look's thresholds were chosen by simulation, and `benchmarks/composition.py` checks them on another seed.
"""

from typing import NamedTuple

from windtunnel_analysis.lift import CONFIDENCE, NORMAL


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
