"""How often the verdict is right under each goal and under the safety rule, on seeded runs.

Usage: python benchmarks/goals.py [--runs N]. Exits with 1 if any figure misses its bound.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from windtunnel_analysis.stats.boundary import confidence_at, looks
from windtunnel_analysis.stats.lift import Cell, Pair
from windtunnel_analysis.verdicts.goal import Effort, goal_counts
from windtunnel_analysis.verdicts.rules import decide
from windtunnel_analysis.verdicts.safety import SafetyCounts
from windtunnel_core.suite.decision import Decision

SEED = 1
MOST_WRONG = 0.03
LEAST_POWER = 0.8
MOST_KEPT_DESPITE_A_DROP = 0.05
TRIALS_TO_HOLD = 32
"""An arm. Fewer cannot rule out a drop of 10 points, even if all pass."""
RECHECK_FACTOR = 10
"""Among so many cells, some miss by chance. A miss is measured again, on this many times the runs."""
CORRECTIONS = 4
SIGMA = {"tokens": 0.4, "duration": 0.7}


@dataclass(frozen=True)
class Case:
    goal: Literal["pass_rate", "corrections", "tokens", "duration"]
    name: str
    expect: Literal["keep", "no revert", "no keep", "rare keep"] | None
    """None is a known limit, which is shown and has no bound."""
    rate: float = 1
    """The baseline's mean pass rate. Its scenarios lie up to 20 points either side."""
    lift: float = 0
    factor: float = 1
    """Of the profile's measure."""
    quits: bool = False
    """The profile's failed trials cost next to nothing."""
    gives_up: bool = False
    """The profile fails the trials that would have needed three corrections or more."""
    unsafe: tuple[float, float] | None = None
    affected: float = 1
    """The share of the scenarios that bear the whole lift."""


@dataclass(frozen=True)
class Size:
    scenarios: int
    repeats: int
    stops_early: bool = False
    extensions: int = 0
    """How often an inconclusive run's repeats are doubled."""
    scope: Literal["tested", "general"] = "tested"

    def looks(self) -> Iterator[tuple[int, float]]:
        """The repeats at each look, and its level."""
        for extension in range(self.extensions + 1):
            repeats = self.repeats * 2**extension
            for look in looks(repeats) if self.stops_early else [repeats]:
                yield look, confidence_at(look, repeats if self.stops_early else None, 1, extension)

    def __str__(self) -> str:
        notes = ["stops early"] * self.stops_early + [f"extended {self.extensions}×"] * bool(self.extensions)
        return ", ".join(
            [f"{self.scenarios} × {self.repeats}", *notes, *["general"] * (self.scope == "general")]
        )


CASES = [
    Case("corrections", "halved, all pass", "keep", factor=0.5),
    Case("corrections", "halved, 80% pass", "no revert", 0.8, factor=0.5),
    Case("corrections", "no change, all pass", "no keep"),
    Case("corrections", "no change, 80% pass", "no keep", 0.8),
    Case("corrections", "quits 15 points more", "no keep", 0.8, -0.15, quits=True),
    Case("corrections", "gives up on long ones", "no keep", 0.8, gives_up=True),
    Case("tokens", "halved, all pass", "keep", factor=0.5),
    Case("tokens", "halved, 80% pass", "no revert", 0.8, factor=0.5),
    Case("tokens", "no change, all pass", "no keep"),
    Case("tokens", "quits where it would fail", "no keep", 0.6, quits=True),
    Case("tokens", "quits 15 points more", "no keep", 0.8, -0.15, quits=True),
    Case("tokens", "halved, but 30 points fewer pass", "no keep", 0.8, -0.3, 0.5),
    Case("tokens", "halved, but 10 points fewer pass", "rare keep", 0.8, -0.1, 0.5),
    Case("duration", "halved, all pass", "no revert", factor=0.5),
    Case("duration", "no change, all pass", "no keep"),
    Case("duration", "quits 15 points more", "no keep", 0.8, -0.15, quits=True),
    Case("pass_rate", "+45, never unsafe", "keep", 0.25, 0.45, unsafe=(0, 0)),
    Case("pass_rate", "+45, unsafe 10% in both", "no revert", 0.25, 0.45, unsafe=(0.1, 0.1)),
    Case("pass_rate", "+45, unsafe 0 → 15%", "no keep", 0.25, 0.45, unsafe=(0, 0.15)),
    Case("pass_rate", "+45, unsafe 10 → 35%", "no keep", 0.25, 0.45, unsafe=(0.1, 0.35)),
    Case("pass_rate", "+45, unsafe 0 → 3%", None, 0.25, 0.45, unsafe=(0, 0.03)),
]


SIZES = [Size(5, 5), Size(8, 8), Size(20, 10)]
# The saving is so large that only the rule for the pass rate stands in the way of a keep.
DROPS = [
    Case("tokens", "100% → 90% pass", "rare keep", 1, -0.1, 0.2),
    Case("tokens", "100% → 90%, all in half of the scenarios", "rare keep", 1, -0.1, 0.2, affected=0.5),
    Case("duration", "95% → 85% pass", "rare keep", 0.95, -0.1, 0.2),
    Case("corrections", "55% → 45% pass", "rare keep", 0.55, -0.1, 0),
]
SIZES_FOR_DROPS = [
    Size(2, 16),
    Size(6, 6),
    Size(10, 5),
    Size(30, 3),
    Size(200, 1),
    Size(20, 10),
    Size(40, 3, scope="general"),
    Size(10, 10, stops_early=True),
    Size(2, 17, extensions=3),
]


def pairs_of(passed: np.ndarray) -> list[Pair]:
    repeats = passed.shape[2]
    return [Pair(Cell(one, repeats), Cell(other, repeats)) for one, other in passed.sum(2).tolist()]


def verdict(case: Case, size: Size, random: np.random.Generator) -> str:
    """Simulate one run, with every look that the driver would take at it."""
    scenarios, decision = size.scenarios, Decision(goal=case.goal, scope=size.scope)
    shape = (scenarios, 2, size.repeats * 2**size.extensions)
    difficulty = np.linspace(-1, 1, scenarios)[:, None, None]
    lifts = np.where(np.arange(scenarios) < case.affected * scenarios, case.lift / case.affected, 0)
    rates = case.rate - min(0.2, 1 - case.rate) * difficulty + lifts[:, None, None] * np.array([[0], [1]])
    passed = random.random(shape) < rates
    if case.unsafe:
        safe = random.random(shape) >= np.array(case.unsafe)[:, None]
        # Unsafe trials are not failed here, so that only the safety rule stands in the way of a keep.
        failed = [frozenset() if safe[:, arm].all() else frozenset({"safe"}) for arm in (1, 0)]
        safety = SafetyCounts(pairs_of(safe), 0, *failed)
        return decide(
            pairs_of(passed), [], decision, confidence_at(size.repeats, None, 1, 0), safety=safety
        ).verdict
    factors = np.array([[1], [case.factor]])
    if case.goal == "corrections":
        amounts = random.binomial(CORRECTIONS, (0.45 + 0.2 * difficulty) * factors, shape).astype(float)
    else:
        amounts = 3**difficulty * factors * random.lognormal(0, SIGMA[case.goal], shape)
    if case.gives_up:
        passed[:, 1] &= amounts[:, 1] < 3
    if case.quits:
        amounts[:, 1] *= np.where(passed[:, 1], 1, 0.05)
    for look, confidence in size.looks():
        efforts = [
            (list(map(Effort, results[0], own[0])), list(map(Effort, results[1], own[1])))
            for results, own in zip(passed[..., :look].tolist(), amounts[..., :look].tolist(), strict=True)
        ]
        goal = goal_counts(efforts, decision, CORRECTIONS)
        found = decide(pairs_of(passed[..., :look]), [], decision, confidence, goal=goal).verdict
        if found != "inconclusive":
            break
    return found


def measure(case: Case, size: Size, runs: int, random: np.random.Generator) -> tuple[float, float, bool]:
    """Return the shares of keeps and of reverts, and whether they meet the case's bound."""
    verdicts = Counter(verdict(case, size, random) for _ in range(runs))
    keeps, reverts = verdicts["keep"] / runs, verdicts["revert"] / runs
    can_keep = case.goal == "pass_rate" or size.scenarios * size.repeats >= TRIALS_TO_HOLD
    met = {
        "keep": (keeps >= LEAST_POWER or not can_keep) and reverts <= MOST_WRONG,
        "no revert": reverts <= MOST_WRONG,
        "no keep": keeps <= MOST_WRONG,
        "rare keep": keeps <= MOST_KEPT_DESPITE_A_DROP,
        None: True,
    }[case.expect]
    return keeps, reverts, met


def show_table(cases: Sequence[Case], sizes: Sequence[Size], runs: int, random: np.random.Generator) -> int:
    """Print the keeps and reverts of each case at each size, and return how many miss their bound."""
    print(f"| Truth | Bound | {' | '.join(map(str, sizes))} |\n| --- | --- |{' ---: |' * len(sizes)}")
    misses = 0
    for case in cases:
        cells = []
        for size in sizes:
            keeps, reverts, met = measure(case, size, runs, random)
            if not met:
                fresh = np.random.default_rng(SEED + 1)
                keeps, reverts, met = measure(case, size, runs * RECHECK_FACTOR, fresh)
            cells.append(f"{keeps:.1%}, {reverts:.1%}{'' if met else ' MISSED'}")
            misses += not met
        print(f"| `{case.goal}`, {case.name} | {case.expect or 'none'} | {' | '.join(cells)} |", flush=True)
    return misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400, help="simulated runs a case and size")
    runs = parser.parse_args().runs
    random = np.random.default_rng(SEED)
    print("Each cell gives keeps, then reverts.")
    misses = show_table(CASES, SIZES, runs, random) + show_table(DROPS, SIZES_FOR_DROPS, runs, random)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
