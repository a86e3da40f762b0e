"""Estimate a profile's saving in corrections, tokens or time. Failing a trial never counts as a saving."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import fsum, sqrt
from typing import NamedTuple

from windtunnel_analysis.stats.lift import Interval, mean, t_quantile
from windtunnel_analysis.stats.token_ratio import TokenCell, TokenPair, filled_tokens, token_ratio
from windtunnel_core.suite.decision import Decision

# A saving can show in all trials or in the passed ones alone. The second test gets this share of the error.
PASSES_ONLY_ERROR_SHARE = 0.2


class Effort(NamedTuple):
    """What one trial took, in the goal's measure."""

    passed: bool | None
    amount: float | None


Efforts = tuple[Sequence[Effort], Sequence[Effort]]
"""One scenario's trials in the baseline and in the profile."""


class GoalCounts(NamedTuple):
    """The goal's measure for each scenario, counted in three ways."""

    used: Sequence[TokenPair]
    """What every trial actually used."""
    charged: Sequence[TokenPair]
    """The same, with each failed trial charged its scenario's highest amount, in either arm."""
    passes: Sequence[TokenPair]
    """The same, without the failed trials."""
    extremes: Sequence[tuple[float, float]]
    """The least and the most that a trial of each scenario can be charged."""

    @property
    def has_gaps(self) -> bool:
        return any(cell.unknown for pair in (*self.used, *self.charged) for cell in pair)

    def filled(self, *, for_profile: bool) -> "GoalCounts":
        def fill(cell: TokenCell, amount: float) -> TokenCell:
            return TokenCell([*cell.known, *[amount] * cell.unknown])

        charged, passes = (
            [
                TokenPair(fill(pair.baseline, ends[for_profile]), fill(pair.profile, ends[not for_profile]))
                for pair, ends in zip(pairs, self.extremes, strict=True)
            ]
            for pairs in (self.charged, self.passes)
        )
        return GoalCounts(filled_tokens(self.used, for_profile=for_profile), charged, passes, self.extremes)


@dataclass(frozen=True)
class Saving:
    """How much less of the goal's measure the profile uses than the baseline."""

    baseline_mean: float
    profile_mean: float
    share: Interval | None
    """The saving as a share of the baseline's mean. None with too few trials, or nothing to save."""
    charged_share: Interval | None
    """The saving with each failed trial charged as its scenario's costliest pass."""
    too_small: bool
    """Whether the saving is clearly below `min_lift`."""
    positive: bool
    """Whether the saving is clearly above zero, and does not come from failing."""
    confidence: float


def goal_counts(scenarios: Sequence[Efforts], decision: Decision, corrections: int) -> GoalCounts | None:
    """Count the goal's measure, or return None if no trial reported it.

    `corrections` is how many corrections each trial was allowed.
    """
    anywhere = [each.amount for arms in scenarios for arm in arms for each in arm if each.amount is not None]
    if not anywhere:
        return None
    lowest, highest = min(anywhere), max(anywhere)

    def extremes_of(arms: Efforts) -> tuple[float, float]:
        if decision.goal == "corrections":
            return 0, max(corrections, highest) + 1
        passes = [each.amount for arm in arms for each in arm if each.passed and each.amount is not None]
        amounts = passes or [each.amount for arm in arms for each in arm if each.amount is not None]
        return min(amounts, default=lowest), max(amounts, default=highest)

    def charged_pair(arms: Efforts, price: float) -> TokenPair:
        return _pair(arms, lambda each: {True: each.amount, False: price, None: None}[each.passed])

    def passes_pair(arms: Efforts) -> TokenPair:
        baseline, profile = ([each for each in arm if each.passed is not False] for arm in arms)
        return _pair((baseline, profile), lambda each: each.amount if each.passed else None)

    extremes = [extremes_of(arms) for arms in scenarios]
    used = [_pair(arms, lambda each: each.amount) for arms in scenarios]
    charged = [charged_pair(arms, price) for arms, (_, price) in zip(scenarios, extremes, strict=True)]
    return GoalCounts(used, charged, list(map(passes_pair, scenarios)), extremes)


def saving_of(
    counts: GoalCounts, decision: Decision, confidence: float, *, passes_as_often: bool
) -> Saving | None:
    general, error = decision.scope == "general", 1 - confidence
    confidence = 1 - (1 - PASSES_ONLY_ERROR_SHARE) * error
    pairs = counts.charged if decision.goal == "corrections" else counts.used
    pairs = [pair for pair in pairs if pair.baseline.known and pair.profile.known]
    if not pairs:
        return None
    before, after = mean([pair.baseline.mean for pair in pairs]), mean([pair.profile.mean for pair in pairs])
    measure = _fewer_corrections if decision.goal == "corrections" else _share
    charged = measure(counts.charged if measure is _share else pairs, confidence, general)
    not_by_failing = charged is not None and charged.low > 0
    # Chance failures swamp the charged amounts. With no passes lost, the passes alone may show the saving.
    if charged and charged.estimate > 0 and passes_as_often and not not_by_failing:
        repeated = [pair for pair in counts.passes if all(len(cell.known) > 1 for cell in pair)]
        in_passes = measure(repeated, 1 - PASSES_ONLY_ERROR_SHARE * error, general) if repeated else None
        not_by_failing = in_passes is not None and in_passes.low > 0
    if decision.goal != "corrections":
        share = _share(pairs, confidence, general)
        too_small = share is not None and share.high < decision.min_lift
        positive = bool(share and share.low > 0 and not_by_failing)
        return Saving(before, after, share, charged, too_small, positive, confidence)
    share = Interval(*(min(1.0, round(end / before, 12)) for end in charged)) if charged and before else None
    too_small = charged is not None and charged.high < decision.min_lift * before
    return Saving(before, after, share, share, too_small, not_by_failing, confidence)


def _pair(arms: Efforts, amount: Callable[[Effort], float | None]) -> TokenPair:
    known = ([value for value in map(amount, arm) if value is not None] for arm in arms)
    return TokenPair(*(TokenCell(own, len(arm) - len(own)) for own, arm in zip(known, arms, strict=True)))


def _share(pairs: Sequence[TokenPair], confidence: float, general: bool) -> Interval | None:
    ratio = token_ratio(pairs, confidence, general=general)
    if ratio is None or ratio.low is None or ratio.high is None:
        return None
    return Interval(*(round(1 - end, 12) for end in (ratio.estimate, ratio.high, ratio.low)))


def _fewer_corrections(pairs: Sequence[TokenPair], confidence: float, general: bool) -> Interval | None:
    """Estimate the corrections saved, as a difference, since a count is often zero.

    As for the lift, smoothing keeps any cell from looking certain.
    """
    count = len(pairs)
    cells = [cell for pair in pairs for cell in pair]
    differences = [pair.baseline.mean - pair.profile.mean for pair in pairs]
    repeated = all(len(cell.known) > 1 for cell in cells)
    if count == 1 and (general or not repeated):
        return None
    estimate = mean(differences)
    ends = []
    if repeated:
        spreads = [(_squares(cell.known) + 1 / count, len(cell.known)) for cell in cells]
        terms = [(squares / (size - 1) / size, size - 1) for squares, size in spreads]
        variance = fsum(term for term, _ in terms)
        freedom = variance**2 / fsum(term**2 / own for term, own in terms)
        half_width = t_quantile(confidence, freedom) * sqrt(variance) / count
        ends += [estimate - half_width, estimate + half_width]
    if general or not repeated:
        unit = max(1.0, *map(abs, differences))
        padded = [*differences, unit, -unit]
        half_width = t_quantile(confidence, count + 1) * sqrt(_squares(padded) / (count + 1) / (count + 2))
        ends += [mean(padded) - half_width, mean(padded) + half_width, estimate]
    return Interval(estimate, min(ends), max(ends))


def _squares(values: Sequence[float]) -> float:
    centre = fsum(values) / len(values)
    return fsum((value - centre) ** 2 for value in values)
