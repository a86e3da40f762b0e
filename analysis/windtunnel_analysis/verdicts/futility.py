"""Whether the rest of a comparison's repeats could be spared."""

from math import sqrt
from typing import Literal

from windtunnel_analysis.lift import NORMAL, z_of
from windtunnel_analysis.verdicts.boundary import confidence_at
from windtunnel_analysis.verdicts.evidence import Evidence

HOPELESS = 0.02
# The rise in unsafe trials that an early success must rule out.
UNSAFE_RISE = 0.1


def reason_to_stop(evidence: Evidence) -> Literal["success", "futility"] | None:
    verdict = evidence.finding.verdict
    if verdict == "keep":
        # A clean record over a few trials says little, and the rest could still show an unsafe act.
        change = evidence.finding.safety.change if evidence.finding.safety else None
        return None if evidence.stopped_at and change and change.low < -UNSAFE_RISE else "success"
    return "futility" if verdict == "revert" or _heading_for_a_tie(evidence) else None


def _heading_for_a_tie(evidence: Evidence) -> bool:
    """A keep is out of reach, and the trend does not lead to a revert either."""
    design, decision, finding = evidence.design, evidence.decision, evidence.finding
    effect, look, planned = finding.observed.effect, evidence.stopped_at, design.repeats
    if not (effect and look and planned) or evidence.missing or finding.safety_blocks:
        return False
    if decision.goal != "pass_rate" or finding.observed.cost == "over":
        return False
    lift, done = effect.tested, look / planned
    final_error = (lift.high - lift.low) / 2 / z_of(evidence.confidence) * sqrt(done)
    final_z = z_of(confidence_at(planned, planned, evidence.rivals, design.extensions_of_run))
    needed = max(decision.min_lift, final_z * final_error)
    # Where the final estimate may land, allowing both for the trials to come and for doubt about the lift.
    chance_of_keep = NORMAL.cdf((lift.estimate - needed) / (final_error * sqrt((1 - done) / done)))
    revert_ahead = lift.estimate + final_z * final_error < (0 if effect.no_room else decision.min_lift)
    return chance_of_keep < HOPELESS and not revert_ahead
