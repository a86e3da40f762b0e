"""What `diff --json` prints. Rates are fractions, and what is unknown is None."""

from typing import Literal

from pydantic import BaseModel

DiffStatus = Literal["regressed", "improved", "within_noise", "same", "unknown"]


class ArmId(BaseModel):
    target: str
    profile: str


class PassCount(BaseModel):
    passed: int
    graded: int
    missing: int
    """Trials with no result, which are in no rate."""


class CaseDiff(BaseModel):
    scenario: str
    criterion: str | None
    """None for the trial as a whole, on the criteria that can be compared."""
    before: PassCount
    after: PassCount
    status: DiffStatus
    """Of this case taken by itself."""
    failed_trials: list[str]
    """Of the second side."""


class CriterionDiff(BaseModel):
    criterion: str | None
    scenarios: int
    """Those graded on both sides, over which the rates are means."""
    before_rate: float | None
    after_rate: float | None
    status: DiffStatus


class ArmDiff(BaseModel):
    before: ArmId
    after: ArmId
    criteria: list[CriterionDiff]
    cases: list[CaseDiff]


class SignificantChange(BaseModel):
    """A criterion that moved beyond noise."""

    before: ArmId
    after: ArmId
    criterion: str | None
    p_value: float
    """One-sided, and before the correction that it passed."""
    scenarios: list[str]
    """Where it moved. If it moved only over all scenarios together, some of these may be noise."""
    contrary: int
    """Scenarios that moved the other way."""


class SetupChange(BaseModel, frozen=True):
    what: str
    subject: str | None = None
    """The target, extension or scenario that it belongs to."""
    before: str | None = None
    after: str | None = None


class NotComparable(BaseModel, frozen=True):
    scenario: str
    criterion: str
    reason: str


class SweepAnswer(BaseModel):
    """As in a report's `composition`."""

    target: str
    extension: str
    finished: bool
    degrades: bool | None
    culprits: list[str]
    crowding: bool
    summary: str


class SweepDiff(BaseModel):
    before: SweepAnswer
    after: SweepAnswer
    changed: bool | None
    """None unless both finished. It is no test: two sweeps of one suite can find different things."""


class RunDiff(BaseModel):
    format: int = 1
    before: str
    after: str
    simulated: bool
    complete: bool
    """False if trials or a sweep are unfinished, or trials with no result could hide a regression."""
    regressed: bool
    regressions: list[SignificantChange]
    improvements: list[SignificantChange]
    changes: list[SetupChange]
    not_comparable: list[NotComparable]
    comparisons: list[ArmDiff]
    sweeps: list[SweepDiff]
    warnings: list[str]
