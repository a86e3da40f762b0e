"""A verdict in words, where the goal is not the pass rate."""

from windtunnel_analysis.verdicts.evidence import Evidence
from windtunnel_analysis.verdicts.rules import DROP_TO_RULE_OUT, FLOOR_RATE, Effect
from windtunnel_analysis.wording import MEASURES, amount, level, percent, points, saved, signed, span


def goal_summary(evidence: Evidence, effect: Effect) -> str:
    """What follows the profile's name."""
    finding, goal = evidence.finding, evidence.decision.goal
    saving, measure = finding.observed.saving, MEASURES[goal]
    rates = f"from {percent(effect.baseline_rate)} to {percent(effect.profile_rate)}"
    if finding.drags:
        return f"drags the pass rate down {rates}."
    if saving is None:
        return f"cannot be judged: no trials report their {measure}."
    change = f"from {amount(saving.baseline_mean)} to {amount(saving.profile_mean)} a trial"
    if finding.verdict == "keep":
        return f"cuts {measure} {change}, and the pass rate holds."
    if finding.falls_short:
        return f"saves too little to keep: {measure} go {change}."
    if finding.verdict == "revert":
        return f"costs more tokens than the cap allows; {measure} go {change}."
    if saving.positive and not finding.observed.holds:
        return f"cuts {measure} {change}, but the pass rate is not shown to hold: it goes {rates}."
    return f"is not shown to be worth keeping yet: {measure} go {change}, and the pass rate {rates}."


def saving_reason(evidence: Evidence) -> str:
    saving, decision = evidence.finding.observed.saving, evidence.decision
    measure, minimum = MEASURES[decision.goal], f"the minimum of {decision.min_lift * 100:g}%"
    if saving is None:
        return f"The goal is fewer {measure}, and they are unknown."
    share = saving.share
    if share is None:
        if saving.baseline_mean == 0:
            return f"The baseline needs no {measure}, which leaves nothing to save."
        return f"There are too few trials for an interval on {measure}."
    if saving.too_small:
        meaning = f"clearly below {minimum}"
    elif share.low <= 0 and not saving.positive:
        meaning = "it could be zero"
    elif not saving.positive:
        meaning = "it could be zero once each failed trial is charged as much as the dearest pass"
    else:
        reaches = "and it reaches" if share.estimate >= decision.min_lift else "but short of"
        where = "" if share.low > 0 else " in the trials that passed"
        meaning = f"clearly above zero{where}, {reaches} {minimum}"
    return (
        f"The saving in {measure} is {saved(share.estimate)} "
        f"({level(saving.confidence)} interval {saved(share.low)} to {saved(share.high)}): {meaning}."
    )


def holding_reason(evidence: Evidence, effect: Effect) -> str:
    """Say whether the pass rate holds, and if not, why."""
    lift, drop = effect.deciding or effect.tested, f"a drop of {points(DROP_TO_RULE_OUT)}"
    if evidence.finding.observed.holds:
        meaning = f"it holds, since {drop} is ruled out"
    elif effect.at_floor:
        meaning = "both arms fail nearly always"
    elif effect.negative:
        meaning = "it clearly fell"
    elif effect.profile_rate <= FLOOR_RATE:
        meaning = f"it is not shown to hold, since {evidence.profile} fails nearly always"
    elif effect.deciding is None:
        meaning = "it is not shown to hold, since one scenario says nothing about scenarios like it"
    elif lift.low > -DROP_TO_RULE_OUT:
        meaning = f"it is not shown to hold, since luck could hide {drop} in so few trials"
    else:
        meaning = f"it is not shown to hold, since {drop} is not ruled out"
    return f"The pass rate changes by {signed(lift.estimate)} points ({span(lift)}): {meaning}."
