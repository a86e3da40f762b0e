"""The kinds of work that a driver hands out."""

from dataclasses import dataclass
from typing import Literal

from windtunnel_core.plan import Plan, digest_of
from windtunnel_core.records import Trial
from windtunnel_core.suite.judge import Comparison

Crew = Literal["trials", "judges"]
"""The two pools of workers."""


@dataclass(frozen=True)
class Job:
    trial: Trial
    number: int
    """The attempt to make, or to grade."""
    kind: Literal["attempt", "check", "judge"] = "attempt"
    digests: tuple[str, ...] = ()
    """The criteria to grade."""
    earlier_tries: int = 0
    replaces: int | None = None
    """The stale attempt that this one is made in place of."""


@dataclass(frozen=True)
class PairJob:
    """Ask a judge which of two arms' attempts is better."""

    key: str
    comparison: Comparison
    baseline: Trial
    profile: Trial


def pair_jobs(plan: Plan, block: tuple[Trial, ...]) -> list[PairJob]:
    baseline = next((item for item in block if item.profile == plan.suite.baseline), None)
    if baseline is None or baseline.stage != "main" or plan.suite.judge is None:
        return []
    return [
        PairJob(
            digest_of(plan.judge_digest, asked.essentials(), baseline.id, trial.id), asked, baseline, trial
        )
        for asked in plan.suite.judge.compare
        for trial in block
        if trial != baseline
    ]
