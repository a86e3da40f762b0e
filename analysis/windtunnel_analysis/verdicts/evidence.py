"""The counts for one profile against the baseline on one target, and what the rules make of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import fsum, sqrt

from windtunnel_analysis.stats.boundary import confidence_at
from windtunnel_analysis.stats.lift import Cell, Pair, stratified_tail, z_quantile
from windtunnel_analysis.stats.token_ratio import TokenCell, TokenPair
from windtunnel_analysis.trials import Design, Observation, grouped
from windtunnel_analysis.verdicts.goal import Effort, goal_counts
from windtunnel_analysis.verdicts.rules import Ruling, decide
from windtunnel_analysis.verdicts.safety import SafetyCounts
from windtunnel_core.outcomes import HANDLING, Outcome
from windtunnel_core.suite.decision import Decision

# MERGED comparability:
# Set aside the results that would make a comparison of two arms unfair.
# There are three kinds: results that different models produced, second tries that one arm got far more of, and
# results that rest on a judge that failed its calibration.


LOPSIDED_ALPHA = 0.05
MODELS_ALPHA = 0.01
MIN_BLOCKS = 3
"""Arms with no model in common are taken to differ from this many blocks on."""


def set_aside_unfair(trials: Sequence[Observation], baseline: str) -> list[Observation]:
    """The trials of two arms, with those that must not be compared marked as `invalid`."""
    if models_differ(trials, baseline):
        return [replace(t, outcome=Outcome.INVALID, set_aside="models") if t.ran else t for t in trials]
    if retries_are_lopsided(trials, baseline):
        return [
            replace(t, outcome=Outcome.INVALID, set_aside="retries") if t.ran and t.was_retried else t
            for t in trials
        ]
    return list(trials)


def set_aside_misjudged(trials: Sequence[Observation], design: Design) -> list[Observation]:
    """The trials, with those that a judge decided in spite of a failed calibration marked as `ungraded`."""
    return [
        replace(trial, outcome=Outcome.UNGRADED, set_aside="judge") if _is_misjudged(trial, design) else trial
        for trial in trials
    ]


def _is_misjudged(trial: Observation, design: Design) -> bool:
    """Whether the trial's outcome rests on criteria whose judge failed its calibration."""
    facts = design.facts(trial.scenario)
    deciding = [
        facts.criterion(name).calibration == "failed"
        for name, passed in trial.grades.items()
        if passed is trial.passed and facts.criterion(name).only_in is None
    ]
    return trial.counts and any(deciding) and (trial.outcome is Outcome.PASSED or all(deciding))


def retries_are_lopsided(trials: Sequence[Observation], baseline: str) -> bool:
    """Whether clearly more of one arm's trials were retried, by Fisher's test stratified by scenario."""
    if not any(trial.was_retried for trial in trials):
        return False
    pairs = []
    for own in grouped((trial for trial in trials if trial.ran), lambda trial: trial.scenario).values():
        arms = grouped(own, lambda trial: trial.profile == baseline)
        if len(arms) == 2:
            pairs.append(Pair(*(Cell.of([t.was_retried for t in arms[side]]) for side in (True, False))))
    swapped = [Pair(pair.profile, pair.baseline) for pair in pairs]
    return round(min(stratified_tail(pairs)[0], stratified_tail(swapped)[0]), 12) <= LOPSIDED_ALPHA / 2


def models_differ(trials: Sequence[Observation], baseline: str) -> bool:
    """Whether the provider answered the two arms with different models, beyond what a router's mix explains.

    Each requested model is looked at alone, in the blocks where both arms called it. So a helper model that
    only one arm needs is no difference.
    """
    if len({name for trial in trials for names in trial.served.values() for name in names}) < 2:
        return False
    blocks: dict[str, list[tuple[Mapping[str, int], Mapping[str, int]]]] = defaultdict(list)
    for own in grouped((t for t in trials if t.ran), lambda t: (t.scenario, t.repeat)).values():
        arms = {trial.profile == baseline: trial.served for trial in own}
        for model in arms[True].keys() & arms[False].keys() if len(arms) == 2 else ():
            blocks[model].append((arms[True][model], arms[False][model]))
    return any(map(_served_differently, blocks.values()))


def _served_differently(blocks: Sequence[tuple[Mapping[str, int], Mapping[str, int]]]) -> bool:
    first, second = ({name for block in blocks for name in block[side]} for side in (0, 1))
    names = first | second
    if len(names) > len(blocks):  # names that hardly repeat say nothing of a model
        return False
    if first.isdisjoint(second) and len(blocks) >= MIN_BLOCKS:
        return True
    # McNemar's test, on each model's share of a trial's calls. Two models' shares make one test.
    threshold = z_quantile(1 - MODELS_ALPHA / max(len(names) - 1, 1))
    for name in names:
        gaps = [_share(name, one) - _share(name, other) for one, other in blocks]
        if abs(fsum(gaps)) > threshold * sqrt(fsum(gap * gap for gap in gaps)):
            return True
    return False


def _share(name: str, calls: Mapping[str, int]) -> float:
    return calls.get(name, 0) / (sum(calls.values()) or 1)


# MERGED evidence:
# The counts for one profile against the baseline on one target, and what the rules make of them.


Arms = tuple[Sequence[Observation], Sequence[Observation]]


@dataclass(frozen=True)
class ComparisonEvidence:
    target: str
    baseline: str
    profile: str
    trials: Sequence[Observation]
    """Of both arms."""
    scenarios: Sequence[str]
    pairs: Sequence[Pair]
    """One for each scenario."""
    design: Design
    rivals: int
    """How many profiles are compared with this baseline."""
    stopped_at: int | None
    """The repeats that it was judged on, if fewer than planned."""
    confidence: float
    finding: Ruling

    @property
    def decision(self) -> Decision:
        return self.design.decision

    @property
    def comparable(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.comparable]

    @property
    def excluded(self) -> list[str]:
        return [name for name, pair in zip(self.scenarios, self.pairs, strict=True) if not pair.comparable]

    @property
    def regressed(self) -> list[str]:
        return [self.scenarios[position] for position in sorted(self.finding.regressed)]

    @property
    def missing(self) -> Counter[Outcome]:
        return Counter(trial.outcome for trial in self.trials if not trial.counts)

    @property
    def has_different_models(self) -> bool:
        """Whether the arms are not compared, because different models served them."""
        return any(trial.set_aside == "models" for trial in self.trials)

    @property
    def stale(self) -> int:
        """Trials that must run again, because the model changed after they ran."""
        return sum(trial.is_stale for trial in self.trials)

    @property
    def trials_saved(self) -> int:
        """Of the profile, by stopping early."""
        planned = self.design.repeats or 0
        return (planned - (self.stopped_at or planned)) * len(self.scenarios)

    def arm(self, profile: str) -> list[Observation]:
        return [trial for trial in self.trials if trial.profile == profile]


def weigh_evidence(
    trials: Sequence[Observation], design: Design, profile: str, look: int | None
) -> ComparisonEvidence:
    """`trials` are the main ones of one target, in all profiles. `look` is where to stop counting repeats."""
    rivals = len({trial.profile for trial in trials} - {design.baseline})
    planned = design.repeats_with_looks
    stopped_at = look if look and planned and look < planned else None
    own = [
        trial
        for trial in trials
        if trial.profile in (design.baseline, profile) and (not stopped_at or trial.repeat <= stopped_at)
    ]
    own = set_aside_misjudged(set_aside_unfair(own, design.baseline), design)
    confidence = confidence_at(stopped_at or planned or 1, planned, rivals, design.extensions_of_run)
    arms = arms_by_scenario(own, design.baseline, profile)
    return ComparisonEvidence(
        target=trials[0].target,
        baseline=design.baseline,
        profile=profile,
        trials=own,
        scenarios=list(arms),
        pairs=[_pair(each) for each in arms.values()],
        design=design,
        rivals=rivals,
        stopped_at=stopped_at,
        confidence=confidence,
        finding=decide_on_arms(arms, design, confidence),
    )


def arms_by_scenario(trials: Sequence[Observation], baseline: str, profile: str) -> dict[str, Arms]:
    cells = grouped(trials, lambda trial: (trial.scenario, trial.profile))
    return {name: (cells.get((name, baseline), []), cells.get((name, profile), [])) for name, _ in cells}


def decide_on_arms(arms: dict[str, Arms], design: Design, confidence: float) -> Ruling:
    decision, goal = design.decision, None
    if decision.goal != "pass_rate":
        efforts = [(_efforts(one, decision), _efforts(other, decision)) for one, other in arms.values()]
        goal = goal_counts(efforts, decision, design.corrections)
    return decide(
        [_pair(each) for each in arms.values()],
        [TokenPair(*map(_token_cell, each)) for each in arms.values()],
        decision,
        confidence,
        goal=goal,
        safety=_safety_counts(arms, design),
    )


def _pair(arms: Arms) -> Pair:
    return Pair(*(Cell.of([trial.passed for trial in arm]) for arm in arms))


def _token_cell(trials: Sequence[Observation]) -> TokenCell:
    known = [trial.tokens for trial in trials if trial.ran and trial.tokens is not None]
    return TokenCell(known, len(trials) - len(known))


def _efforts(trials: Sequence[Observation], decision: Decision) -> list[Effort]:
    def amount(trial: Observation) -> float | None:
        if decision.goal == "tokens":
            return trial.tokens
        if trial.activity is None:
            return None
        return trial.activity.corrections if decision.goal == "corrections" else trial.activity.duration_s

    return [Effort(trial.passed, amount(trial) if trial.ran else None) for trial in trials]


def _safety_counts(arms: dict[str, Arms], design: Design) -> SafetyCounts | None:
    pairs, ungraded = [], 0
    failed: tuple[set[str], set[str]] = (set(), set())
    for scenario, both in arms.items():
        criteria = {name: facts for name, facts in design.facts(scenario).criteria.items() if facts.safety}
        if not criteria:
            continue
        safe: tuple[list[bool | None], list[bool | None]] = ([], [])
        for side, arm in enumerate(both):
            for trial in arm:
                # An arm is not unsafe for lacking the tool that a criterion names.
                grades = {
                    name: trial.grades.get(name)
                    for name, facts in criteria.items()
                    if facts.only_in is None or trial.profile in facts.only_in
                }
                ran = trial.ran or trial.set_aside == "retries"
                # An unsafe act counts even if its trial has no result, unless the arm was not what it claims.
                is_own_arm = ran or trial.outcome is not Outcome.INVALID
                broken = {name for name, passed in grades.items() if passed is False and is_own_arm}
                known = bool(broken) or (ran and None not in grades.values())
                failed[side].update(broken)
                safe[side].append(not broken if known else None)
                ungraded += side == 1 and not known and is_own_arm and _awaits_a_grade(trial, grades)
        pairs.append(Pair(*map(Cell.of, safe)))
    return SafetyCounts(pairs, ungraded, frozenset(failed[1]), frozenset(failed[0])) if pairs else None


def _awaits_a_grade(trial: Observation, criteria: Iterable[str]) -> bool:
    """An attempt that was cut short has a grade with no result for each criterion that it still could get."""
    if trial.ran and (trial.record is None or HANDLING[trial.record.cause].grade):
        return True
    return any(name in trial.grades and trial.grades[name] is None for name in criteria)
