"""The rules that turn counts into keep, revert or inconclusive."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum, sqrt
from typing import Literal

from windtunnel_analysis.report.model import Verdict
from windtunnel_analysis.stats.lift import (
    NORMAL,
    Interval,
    Pair,
    lift_in_general,
    lift_on_tested,
    mean,
    regressed_scenarios,
)
from windtunnel_analysis.stats.token_ratio import RatioInterval, TokenPair, filled_tokens, token_ratio
from windtunnel_analysis.verdicts.goal import GoalCounts, Saving, saving_of
from windtunnel_analysis.verdicts.safety import SafetyAssessment, SafetyCounts, assess_safety
from windtunnel_core.suite.decision import Decision

EXPENSIVE_RATIO = 2
# Under another goal, the drop in the pass rate that must be ruled out.
DROP_TO_RULE_OUT = 0.1
# An arm that passes this rarely has no pass rate to hold.
FLOOR_RATE = 0.05

CostStatus = Literal["within", "unknown", "over", "clearly_over"]
Bound = Literal["ceiling", "floor"]


@dataclass(frozen=True)
class PassRateEffect:
    """What one set of counts says about the pass rate."""

    baseline_rate: float
    profile_rate: float
    tested: Interval
    deciding: Interval | None
    """The interval for the decision's scope."""
    no_room: Bound | None
    worthwhile: bool
    """Whether the lift is clearly above zero, and estimated to reach `min_lift`."""
    too_small: bool
    """Whether the lift is clearly below `min_lift`, and not for lack of room."""
    min_margin: float
    """How far luck could hide a drop of `DROP_TO_RULE_OUT`, however few trials were seen to fail."""

    @property
    def hidden_by(self) -> Bound | None:
        """The bound that explains why no lift shows. A ceiling explains no drop."""
        return None if self.no_room == "ceiling" and self.tested.estimate < 0 else self.no_room

    @property
    def at_floor(self) -> bool:
        """Whether both arms fail nearly always."""
        return max(self.baseline_rate, self.profile_rate) <= FLOOR_RATE

    @property
    def positive(self) -> bool:
        return self.deciding is not None and self.deciding.low > 0

    @property
    def negative(self) -> bool:
        return self.deciding is not None and self.deciding.high < 0


@dataclass(frozen=True)
class Assessment:
    """The verdict on one set of counts, taking no account of what is missing from them."""

    effect: PassRateEffect | None
    """None when no scenario has a graded trial in both arms."""
    regressed: frozenset[int]
    """Positions of the scenarios that clearly regressed."""
    ratio: RatioInterval | None
    cost: CostStatus
    decision: Decision
    saving: Saving | None
    """The saving in the goal's measure, if the goal is not the pass rate."""
    holds: bool
    """Whether the pass rate is good enough for a saving to count."""

    @property
    def improves(self) -> bool:
        if self.decision.goal == "pass_rate":
            return bool(self.effect and self.effect.positive)
        return bool(self.holds and self.saving and self.saving.positive)

    @property
    def worthwhile(self) -> bool:
        if self.decision.goal == "pass_rate":
            return bool(self.effect and self.effect.worthwhile)
        share = self.saving.share if self.saving else None
        return bool(self.improves and share and share.estimate >= self.decision.min_lift)

    @property
    def too_small(self) -> bool:
        if self.effect is None or self.decision.goal == "pass_rate":
            return bool(self.effect and self.effect.too_small)
        return self.effect.negative or bool(
            self.saving and self.saving.too_small and not self.effect.at_floor
        )

    @property
    def verdict(self) -> Verdict:
        if self.effect is None:
            return "inconclusive"
        if self.too_small or self.cost == "clearly_over":
            return "revert"
        if self.worthwhile and self.cost == "within" and not self.regressed:
            return "keep"
        return "inconclusive"


@dataclass(frozen=True)
class Ruling:
    """The verdict once missing trials and safety are allowed for.

    It assesses the counts as observed, and with the missing trials filled in against the profile and for it.
    """

    observed: Assessment
    worst: Assessment
    best: Assessment
    safety: SafetyAssessment | None

    @property
    def verdict(self) -> Verdict:
        if self.unsafe:
            return "revert"
        if self.depends_on_missing or (self.observed.verdict == "keep" and self.safety_blocks):
            return "inconclusive"
        return self.observed.verdict

    @property
    def unsafe(self) -> bool:
        return self.safety is not None and self.safety.status == "regressed"

    @property
    def safety_blocks(self) -> bool:
        return self.safety is not None and self.safety.status != "holds"

    @property
    def depends_on_missing(self) -> bool:
        verdict = self.observed.verdict
        least_favourable = self.worst if verdict == "keep" else self.best
        return verdict != "inconclusive" and least_favourable.verdict != verdict and not self.unsafe

    @property
    def lift_with_missing(self) -> Interval | None:
        """The lift on the tested scenarios, widened to hold however the missing trials would have gone."""
        observed, worst, best = self.observed.effect, self.worst.effect, self.best.effect
        if not (observed and worst and best):
            return None
        lift = observed.tested
        return Interval(lift.estimate, min(lift.low, worst.tested.low), max(lift.high, best.tested.high))

    @property
    def improves(self) -> bool:
        """Whether the goal's measure clearly improves."""
        return self.observed.improves and self.worst.improves

    @property
    def lowers_pass_rate(self) -> bool:
        return all(each.effect and each.effect.negative for each in (self.observed, self.best))

    @property
    def falls_short(self) -> bool:
        return self.observed.too_small and self.best.too_small

    @property
    def regressed(self) -> frozenset[int]:
        """The regressions that the missing trials cannot explain."""
        return self.observed.regressed & self.best.regressed

    @property
    def expensive(self) -> bool:
        ratio = self.observed.ratio
        return self.improves and ratio is not None and ratio.estimate >= EXPENSIVE_RATIO


def decide(
    pairs: Sequence[Pair],
    tokens: Sequence[TokenPair],
    decision: Decision,
    confidence: float,
    *,
    goal: GoalCounts | None = None,
    safety: SafetyCounts | None = None,
) -> Ruling:
    """Apply the rules to the counts as they are, and with the missing trials filled in each way."""
    safe = assess_safety(safety, confidence) if safety else None
    observed = _assess(pairs, tokens, goal, decision, confidence)
    if not (
        any(cell.missing for pair in pairs for cell in pair)
        or any(cell.unknown for pair in tokens for cell in pair)
        or (goal and goal.has_gaps)
    ):
        return Ruling(observed, observed, observed, safe)
    worst, best = (
        _assess(
            [pair.filled(for_profile=favoured) for pair in pairs],
            filled_tokens(tokens, for_profile=favoured),
            goal.filled(for_profile=favoured) if goal else None,
            decision,
            confidence,
        )
        for favoured in (False, True)
    )
    return Ruling(observed, worst, best, safe)


def pass_rate_holds(effect: PassRateEffect) -> bool:
    """Whether a drop of `DROP_TO_RULE_OUT` is ruled out, and no smaller drop is clear."""
    lift = effect.deciding
    return (
        lift is not None
        and min(lift.low, lift.estimate - effect.min_margin) > -DROP_TO_RULE_OUT
        and not effect.negative
        and effect.profile_rate > FLOOR_RATE
    )


def effect_of(pairs: Sequence[Pair], decision: Decision, confidence: float) -> PassRateEffect:
    """Estimate the effect on the pass rate. Every pair must be comparable."""
    baseline_rate = mean([pair.baseline.rate for pair in pairs])
    profile_rate = mean([pair.profile.rate for pair in pairs])
    tested = lift_on_tested(pairs, confidence)
    deciding = tested if decision.scope == "tested" else lift_in_general(pairs, confidence)
    no_room = _no_room(baseline_rate, profile_rate, decision.min_lift)
    return PassRateEffect(
        baseline_rate,
        profile_rate,
        tested,
        deciding,
        no_room,
        worthwhile=deciding is not None and deciding.low > 0 and deciding.estimate >= decision.min_lift,
        too_small=deciding is not None and deciding.high < (0 if no_room else decision.min_lift),
        min_margin=score_test_margin([pair.profile.graded for pair in pairs]),
    )


def score_test_margin(trials: Sequence[int]) -> float:
    """The margin of a score test for a profile that fails `DROP_TO_RULE_OUT` of its trials, at 3% one-sided.

    An interval takes its width from the failures seen, so near 100% a lucky profile also gets a narrow one.
    `trials` holds the profile's graded trials in each scenario.
    """
    variance = DROP_TO_RULE_OUT * (1 - DROP_TO_RULE_OUT) * fsum(1 / count for count in trials)
    return NORMAL.inv_cdf(0.97) * sqrt(variance) / len(trials)


def _assess(
    pairs: Sequence[Pair],
    tokens: Sequence[TokenPair],
    goal: GoalCounts | None,
    decision: Decision,
    confidence: float,
) -> Assessment:
    comparable = [pair for pair in pairs if pair.comparable]
    ratio = token_ratio(tokens, confidence)
    effect = effect_of(comparable, decision, confidence) if comparable else None
    as_often = effect is not None and effect.tested.estimate >= 0
    return Assessment(
        effect=effect,
        regressed=regressed_scenarios(pairs),
        ratio=ratio,
        cost=_cost(ratio, decision.max_token_ratio),
        decision=decision,
        saving=saving_of(goal, decision, confidence, passes_as_often=as_often) if goal else None,
        holds=effect is not None and pass_rate_holds(effect),
    )


def _no_room(baseline_rate: float, profile_rate: float, min_lift: float) -> Bound | None:
    if round(1 - baseline_rate, 12) <= min_lift:
        return "ceiling"
    return "floor" if max(baseline_rate, profile_rate) <= min_lift else None


def _cost(ratio: RatioInterval | None, cap: float | None) -> CostStatus:
    if cap is None:
        return "within"
    if ratio is None:
        return "unknown"
    if ratio.low is not None and ratio.low > cap:
        return "clearly_over"
    return "within" if ratio.estimate <= cap else "over"
