"""Test which falls in a diff are beyond noise, at one error rate for the whole diff.

Each test is Fisher's, stratified by scenario. With few repeats most tests cannot reach a small p at all, so
a test is charged only the error that it can really make: Bonferroni's bound, for discrete statistics.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from windtunnel_analysis.stats.lift import Cell, Pair, stratified_tail

ALPHA = 0.04
"""The error rate. It is under the promised 5%, since real trials are never quite independent."""

Passes = tuple[bool | None, ...]
"""Whether each trial passed. None is missing or ungraded."""


class DiffCase(NamedTuple):
    """The grades of one criterion in one scenario, on both sides."""

    trials_key: Hashable
    """Cases with the same key are about the same trials, in the same order."""
    before: Passes
    after: Passes

    @property
    def pair(self) -> Pair:
        return Pair(Cell.of(self.before), Cell.of(self.after))

    @property
    def swapped(self) -> "DiffCase":
        return DiffCase(self.trials_key, self.after, self.before)

    @property
    def at_worst(self) -> "DiffCase":
        """The case with every trial of the second side that has no result counted as a failure."""
        return self._replace(after=tuple(map(bool, self.after)))


class CaseKey(NamedTuple):
    """Identifies a test: a pair of arms by its number, a criterion and a scenario."""

    comparison: int
    criterion: str | None
    """None for the trial as a whole."""
    scenario: str | None
    """None for all scenarios together."""


class _Test(NamedTuple):
    p: float
    attainable: Sequence[float]
    """The values up to `ALPHA` that p can take, in rising order."""


def significant_falls(cases: Mapping[CaseKey, DiffCase]) -> dict[CaseKey, float]:
    """Return the p of each fall beyond noise: in one case, or of one criterion over all its scenarios."""
    informative = {key: case for key, case in cases.items() if _is_informative(case.pair)}
    groups: dict[CaseKey, list[DiffCase]] = {}
    for key, case in informative.items():
        groups[key] = [case]
        groups.setdefault(key._replace(scenario=None), []).append(case)
    # Criteria that agree on every trial are one test, and are charged once.
    evidence = {key: frozenset(group) for key, group in groups.items()}
    tests = {group: _test(tuple(sorted(case.pair for case in group))) for group in set(evidence.values())}
    narrow = [test for group, test in tests.items() if len(group) == 1]
    broad = [test for group, test in tests.items() if len(group) > 1]
    # Each kind has half of the error rate, and whatever the other cannot use.
    _, spent = _threshold(narrow, ALPHA / 2)
    broad_limit, spent = _threshold(broad, ALPHA - spent)
    narrow_limit, _ = _threshold(narrow, ALPHA - spent)
    return {
        key: tests[group].p
        for key, group in evidence.items()
        if tests[group].p <= (narrow_limit if len(group) == 1 else broad_limit)
    }


def _is_informative(pair: Pair) -> bool:
    passed = pair.baseline.passed + pair.profile.passed
    return pair.comparable and 0 < passed < pair.baseline.graded + pair.profile.graded


@lru_cache(maxsize=4096)
def _test(pairs: tuple[Pair, ...]) -> _Test:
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
