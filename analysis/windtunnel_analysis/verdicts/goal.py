"""How much a profile saves in corrections, tokens or time. Failing a trial never counts as a saving."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import fsum, sqrt
from typing import NamedTuple

from windtunnel_analysis.stats.lift import Interval, mean, t_quantile
from windtunnel_analysis.stats.token_ratio import TokenCell, TokenPair, filled_tokens, token_ratio
from windtunnel_core.suite.decision import Decision

# A saving has two chances to show, which share the error rate. This part goes to the passes alone.
PASSES_ONLY_ERROR_SHARE = 0.2


class Effort(NamedTuple):
    """What one trial took, in the goal's measure."""

    passed: bool | None
    amount: float | None


Efforts = tuple[Sequence[Effort], Sequence[Effort]]
"""One scenario's trials in the baseline and in the profile."""


class GoalCounts(NamedTuple):
    used: Sequence[TokenPair]
    charged: Sequence[TokenPair]
    """With one high price for each of a scenario's failed trials, whichever arm it is in."""
    passes: Sequence[TokenPair]
    """Without the failed trials."""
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
    baseline_mean: float
    profile_mean: float
    share: Interval | None
    """Of the baseline's mean. None with too few trials, or nothing to save."""
    charged_share: Interval | None
    """The same with failures charged."""
    too_small: bool
    """Clearly below `min_lift`."""
    positive: bool
    """Clearly above zero, and not by failing."""
    confidence: float


def goal_counts(scenarios: Sequence[Efforts], decision: Decision, corrections: int) -> GoalCounts | None:
    """None if no trial reported the measure. `corrections` is how many each trial was allowed."""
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

    extremes = [extremes_of(arms) for arms in scenarios]
    return GoalCounts(
        [_pair(arms, lambda each: each.amount) for arms in scenarios],
        [charged_pair(arms, price) for arms, (_, price) in zip(scenarios, extremes, strict=True)],
        [
            _pair(
                (_unfailed(baseline), _unfailed(profile)), lambda each: each.amount if each.passed else None
            )
            for baseline, profile in scenarios
        ],
        extremes,
    )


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
        return Saving(
            before,
            after,
            share,
            charged,
            too_small,
            bool(share and share.low > 0 and not_by_failing),
            confidence,
        )
    share = Interval(*(min(1.0, round(end / before, 12)) for end in charged)) if charged and before else None
    too_small = charged is not None and charged.high < decision.min_lift * before
    return Saving(before, after, share, share, too_small, not_by_failing, confidence)


def _unfailed(arm: Sequence[Effort]) -> list[Effort]:
    return [each for each in arm if each.passed is not False]


def _pair(arms: Efforts, amount: Callable[[Effort], float | None]) -> TokenPair:
    known = ([value for value in map(amount, arm) if value is not None] for arm in arms)
    return TokenPair(*(TokenCell(own, len(arm) - len(own)) for own, arm in zip(known, arms, strict=True)))


def _share(pairs: Sequence[TokenPair], confidence: float, general: bool) -> Interval | None:
    ratio = token_ratio(pairs, confidence, general=general)
    if ratio is None or ratio.low is None or ratio.high is None:
        return None
    return Interval(*(round(1 - end, 12) for end in (ratio.estimate, ratio.high, ratio.low)))


def _fewer_corrections(pairs: Sequence[TokenPair], confidence: float, general: bool) -> Interval | None:
    """A difference, since a count is often zero. As for the lift, no cell may look certain."""
    count = len(pairs)
    cells = [cell for pair in pairs for cell in pair]
    differences = [pair.baseline.mean - pair.profile.mean for pair in pairs]
    repeated = all(len(cell.known) > 1 for cell in cells)
    if count == 1 and (general or not repeated):
        return None
    estimate = mean(differences)
    ends = []
    if repeated:
        terms = [
            (
                (_squares(cell.known) + 1 / count) / (len(cell.known) - 1) / len(cell.known),
                len(cell.known) - 1,
            )
            for cell in cells
        ]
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
