"""Line up one scenario's grades on both sides, where they mean the same."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple

from windtunnel_analysis.diff.model import ArmId, NotComparable
from windtunnel_analysis.diff.sides import DiffSide
from windtunnel_analysis.stats.lift import Cell, Pair, stratified_tail
from windtunnel_core.outcomes import HANDLING, Cause, Outcome
from windtunnel_core.records import TrialResult

# MERGED noise:
# Which falls are beyond noise, at one error rate for a whole diff.
# Each test is Fisher's, stratified by scenario. Few repeats leave most tests unable to reach a small p at all,
# so a test is charged only the error that it can really make: Bonferroni's bound, for discrete statistics.


ALPHA = 0.04
"""Under the 5% that is promised, since the trials of real runs are never quite independent."""

Passes = tuple[bool | None, ...]
"""One for each trial. None is missing or ungraded."""


class DiffCase(NamedTuple):
    """One criterion in one scenario, on both sides."""

    place: Hashable
    """Cases with the same place are about the same trials, in the same order."""
    before: Passes
    after: Passes

    @property
    def pair(self) -> Pair:
        return Pair(Cell.of(self.before), Cell.of(self.after))

    @property
    def swapped(self) -> "DiffCase":
        return DiffCase(self.place, self.after, self.before)

    @property
    def at_worst(self) -> "DiffCase":
        """With every later trial that has no result counted as a failure."""
        return self._replace(after=tuple(map(bool, self.after)))


class CaseKey(NamedTuple):
    comparison: int
    criterion: str | None
    """None for the trial as a whole."""
    scenario: str | None
    """None for all of them together."""


class _Test(NamedTuple):
    p: float
    attainable: Sequence[float]
    """The values up to `ALPHA` that p can take, in rising order."""


def significant_falls(cases: Mapping[CaseKey, DiffCase]) -> dict[CaseKey, float]:
    """The p of each fall beyond noise: in one case, or of one criterion over all its scenarios."""
    telling = {question: case for question, case in cases.items() if _is_informative(case.pair)}
    groups: dict[CaseKey, list[DiffCase]] = {}
    for question, case in telling.items():
        groups[question] = [case]
        groups.setdefault(question._replace(scenario=None), []).append(case)
    # Criteria that agree on every trial are one test, and are charged once.
    evidence = {question: frozenset(group) for question, group in groups.items()}
    tests = {group: _test(group) for group in set(evidence.values())}
    narrow = [test for group, test in tests.items() if len(group) == 1]
    broad = [test for group, test in tests.items() if len(group) > 1]
    # Each kind has half of the error rate, and whatever the other cannot use.
    _, spent = _threshold(narrow, ALPHA / 2)
    broad_limit, spent = _threshold(broad, ALPHA - spent)
    narrow_limit, _ = _threshold(narrow, ALPHA - spent)
    return {
        question: tests[group].p
        for question, group in evidence.items()
        if tests[group].p <= (narrow_limit if len(group) == 1 else broad_limit)
    }


def _is_informative(pair: Pair) -> bool:
    passed = pair.baseline.passed + pair.profile.passed
    return pair.comparable and 0 < passed < pair.baseline.graded + pair.profile.graded


def _test(group: Iterable[DiffCase]) -> _Test:
    return _stratified(tuple(sorted(case.pair for case in group)))


@lru_cache(maxsize=4096)
def _stratified(pairs: tuple[Pair, ...]) -> _Test:
    p, attainable = stratified_tail(pairs)
    return _Test(p, [each for each in attainable if each <= ALPHA])


def _threshold(tests: Iterable[_Test], alpha: float) -> tuple[float, float]:
    """The largest p at which the tests' chances of a false alarm add up to `alpha` at most, and that sum."""
    steps = sorted(
        (p, p - smaller)
        for test in tests
        for smaller, p in zip([0.0, *test.attainable], test.attainable, strict=False)
    )
    limit, spent = -1.0, 0.0
    for p, tied in groupby(steps, key=lambda step: step[0]):
        more = sum(added for _, added in tied)
        if spent + more > alpha:
            break
        limit, spent = p, spent + more
    return limit, spent


# MERGED cases:
# Line up one scenario's grades on both sides, where they mean the same.


_TRIGGERS = {True: "(should trigger)", False: "(should not trigger)"}


@dataclass(frozen=True)
class ScenarioTrials:
    """Those of one scenario in one arm."""

    side: DiffSide
    arm: ArmId
    scenario: str

    @property
    def results(self) -> Sequence[TrialResult]:
        return self.side.trials(self.arm)[self.scenario]

    @cached_property
    def digests(self) -> dict[str, str]:
        """By criterion. A trigger prompt has one, which is what should happen."""
        plan = self.side.plan
        if self.scenario in plan.triggers:
            triggers, should = plan.triggers[self.scenario]
            return {_TRIGGERS[should]: triggers.extension}
        return {item.id: digest for digest, item in plan.criteria[self.scenario].items()}

    def can_meet(self, criterion: str) -> bool:
        able = self.side.one_armed.get((self.scenario, criterion))
        return able is None or self.arm.profile in able

    def passes(self, criterion: str) -> Passes:
        return tuple(_passed(result, criterion) for result in self.results)

    def lacks(self, criterion: str) -> bool:
        """Whether trials that could have this grade all go without."""
        gradable = [result for result in self.results if _is_gradable(result)]
        return bool(gradable) and all(_passed(result, criterion) is None for result in gradable)

    def whole(self, criteria: Collection[str]) -> Passes:
        return tuple(_passed_all(result, criteria) for result in self.results)


def align_grades(old: ScenarioTrials, new: ScenarioTrials) -> dict[str | None, tuple[Passes, Passes]]:
    """By criterion, and under None for the trial as a whole."""
    shared = [
        name
        for name, digest in new.digests.items()
        if old.digests.get(name) == digest and old.can_meet(name) and new.can_meet(name)
    ]
    passes: dict[str | None, tuple[Passes, Passes]] = {
        name: (old.passes(name), new.passes(name)) for name in shared
    }
    counting = [
        name
        for name in shared
        if not any(each.lacks(name) or (each.scenario, name) in each.side.one_armed for each in (old, new))
    ]
    if counting and new.scenario not in new.side.plan.triggers:
        passes[None] = old.whole(counting), new.whole(counting)
    return passes


def not_comparable(old: ScenarioTrials, new: ScenarioTrials) -> Iterator[NotComparable]:
    for name in old.digests | new.digests:
        if reason := _obstacle(old, new, name):
            yield NotComparable(scenario=new.scenario, criterion=name, reason=reason)


def _obstacle(old: ScenarioTrials, new: ScenarioTrials, name: str) -> str | None:
    if name not in old.digests or name not in new.digests:
        return "it was added" if name in new.digests else "it was removed"
    if old.digests[name] == new.digests[name]:
        return None if old.can_meet(name) == new.can_meet(name) else "only one side has what it names"
    first, second = (each.side.plan.criteria[each.scenario].get(each.digests[name]) for each in (old, new))
    if not (first and second) or first.definition() != second.definition():
        return "its definition changed"
    return "the judge changed" if second.graded_by == "judge" else "its hidden files changed"


def _is_gradable(result: TrialResult) -> bool:
    return result.record is not None and HANDLING[result.record.cause].grade


def _passed(result: TrialResult, criterion: str) -> bool | None:
    if not _is_gradable(result):
        return None
    if result.trial.stage == "trigger":
        return {Outcome.PASSED: True, Outcome.FAILED: False}.get(result.outcome)
    return result.grades[criterion].passed if criterion in result.grades else None


def _passed_all(result: TrialResult, criteria: Collection[str]) -> bool | None:
    if result.record is None or not _is_gradable(result):
        return False if result.outcome == Outcome.FAILED else None
    passes = [_passed(result, name) for name in criteria]
    # Were a partly graded trial to count only when it fails, a judge's outage would read as a regression.
    return None if None in passes else all(passes) and result.record.cause == Cause.FINISHED
