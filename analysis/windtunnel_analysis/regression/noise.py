"""Which falls are beyond noise, at one error rate for a whole diff.

Each test is Fisher's, stratified by scenario. Few repeats leave most tests unable to reach a small p at all,
so a test is charged only the error that it can really make: Bonferroni's bound, for discrete statistics.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from windtunnel_analysis.lift import Cell, Pair, stratified_tail

ALPHA = 0.04
"""Under the 5% that is promised, since the trials of real runs are never quite independent."""

Passes = tuple[bool | None, ...]
"""One for each trial. None is missing or ungraded."""


class Case(NamedTuple):
    """One criterion in one scenario, on both sides."""

    place: Hashable
    """Cases with the same place are about the same trials, in the same order."""
    before: Passes
    after: Passes

    @property
    def pair(self) -> Pair:
        return Pair(Cell.of(self.before), Cell.of(self.after))

    @property
    def swapped(self) -> "Case":
        return Case(self.place, self.after, self.before)

    @property
    def at_worst(self) -> "Case":
        """With every later trial that has no result counted as a failure."""
        return self._replace(after=tuple(map(bool, self.after)))


class Question(NamedTuple):
    comparison: int
    criterion: str | None
    """None for the trial as a whole."""
    scenario: str | None
    """None for all of them together."""


class _Test(NamedTuple):
    p: float
    attainable: Sequence[float]
    """The values up to `ALPHA` that p can take, in rising order."""


def falls(cases: Mapping[Question, Case]) -> dict[Question, float]:
    """The p of each fall beyond noise: in one case, or of one criterion over all its scenarios."""
    telling = {question: case for question, case in cases.items() if _can_tell(case.pair)}
    groups: dict[Question, list[Case]] = {}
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


def _can_tell(pair: Pair) -> bool:
    passed = pair.baseline.passed + pair.profile.passed
    return pair.comparable and 0 < passed < pair.baseline.graded + pair.profile.graded


def _test(group: Iterable[Case]) -> _Test:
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
