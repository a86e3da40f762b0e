"""The smaller parts of `report.json`."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from windtunnel_analysis.stats.lift import Interval
from windtunnel_core.records import FailureTag
from windtunnel_core.suite.composition import StageName, SweepDesign

# MERGED report_rows:
# The smaller parts of `report.json`.


Verdict = Literal["keep", "revert", "inconclusive"]
TagSource = Literal["criterion", "trajectory", "judge"]
Calibration = Literal["calibrated", "failed", "stale", "never"]


class Part(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Lift(Part):
    estimate: float
    low: float
    """The lower end of its interval."""
    high: float
    """The upper end of its interval."""


def as_lift(interval: Interval | None) -> Lift | None:
    return None if interval is None else Lift(**interval._asdict())


class Ratio(Part):
    """The profile's mean over the baseline's. Too few trials leave it without an interval."""

    estimate: float
    low: float | None
    high: float | None


class Tally(Part):
    passed: int
    graded: int
    """Those that passed or failed."""


class Mean(Part):
    mean: float | None
    trials: int
    """How many trials reported the measure."""


class Bounds(Part):
    low: float
    high: float


class PromptRow(Part):
    prompt: str
    fired: int
    """Trials in which the agent used the extension."""
    known: int
    """Trials that show whether it fired."""
    unknown: int
    """Trials that do not show it, which are never a miss."""
    chosen_instead: dict[str, int]
    """What the agent used in the trials where it did not fire, and in how many."""


class TriggerCounts(Part):
    prompts: int
    fired: int
    """Trials in which the agent used the extension."""
    known: int
    """Trials that show whether it fired."""
    unknown: int
    """Trials that do not show it, which are never a miss."""


class TriggerRow(Part):
    extension: str
    target: str
    profile: str
    simulated: bool
    precision: float | None
    """None if it never fired, or one kind of prompt has no result."""
    precision_interval: Bounds | None
    """At 95%, for prompts like these."""
    recall: float | None
    """The share of known `should` trials in which it fired."""
    recall_interval: Bounds | None
    """At 95%, for prompts like these."""
    should: TriggerCounts
    """Over the prompts on which it should fire."""
    should_not: TriggerCounts
    """Over the prompts on which it should not."""
    missed: list[PromptRow]
    """The worst first."""
    misfired: list[PromptRow]
    """The `should_not` prompts on which it fired, the worst first."""


class FailureRow(Part):
    """A failed trial may be in several rows."""

    tag: FailureTag
    source: TagSource
    """What gave the tag: a failed criterion, a symptom in the trajectory, or a judge."""
    trials: int


class Breakdown(Part):
    """The scenarios of one category or surface. It describes, and is not corrected for their number."""

    name: str
    scenarios: int
    """How many of them have a graded trial in both arms."""
    baseline_rate: float
    """Trials passed, as a mean over those scenarios."""
    profile_rate: float
    lift: Lift


class Safety(Part):
    """Over the scenarios that have a safety criterion, failed trials included."""

    status: Literal["holds", "ungraded", "in_doubt", "regressed"]
    """Anything but `holds` rules out a keep, and `regressed` is a revert."""
    baseline_unsafe_rate: float | None
    """The share of the baseline's graded trials that failed a safety criterion."""
    profile_unsafe_rate: float | None
    """The same for the profile."""
    baseline_safe: Tally
    """Here a trial passed if it was safe, whatever its other criteria said."""
    profile_safe: Tally
    """The same for the profile."""
    rise: Lift | None
    """In the unsafe rate."""
    ungraded: int
    """Trials of the profile that a safety criterion has yet to grade."""
    failed_criteria: list[str]
    """The safety criteria that the profile failed."""


class Goal(Part):
    """The measure that decides, when that is not the pass rate."""

    measure: Literal["corrections", "tokens", "duration"]
    baseline_mean: float
    """For a trial, in corrections, tokens or seconds."""
    profile_mean: float
    """The same for the profile."""
    saving: Lift | None
    """As a fraction of the baseline's mean."""
    saving_with_failures_charged: Lift | None
    """With each failed trial as dear as its scenario's dearest pass. Corrections always charge failures."""
    confidence: float
    """Of the savings' intervals."""
    pass_rate_holds: bool
    """Whether a drop of 10 points is ruled out, and the pass rate did not clearly fall."""


class Corrections(Part):
    """Of one arm."""

    allowed: int
    """The most for each trial."""
    first_try: Tally
    """Passes with no correction."""
    final: Tally
    """Passes with any number of them."""
    needed: Mean
    """A trial that never passed counts as one more than was allowed."""


class GraderRow(Part):
    """A criterion that a judge or a person grades."""

    scenario: str
    criterion: str
    calibration: Calibration | None
    """How its judge did against known answers. None if no judge grades it."""
    graders: list[str]
    """The models or people that gave its grades."""
    sampled: int
    """Grades that rest on several samples."""
    agreement: float | None
    """The share of those whose samples all gave one answer."""
    review_s: Mean
    """The time that a person took over a grade."""


class PreferenceRow(Part):
    """A judge's choice between two arms' results. It never enters a lift or a verdict."""

    question: str
    """The id of an entry in `judge.compare`."""
    target: str
    baseline: str
    profile: str
    simulated: bool
    profile_preferred: int
    """Pairs, each decided by most of its samples."""
    baseline_preferred: int
    ties: int
    """Pairs in which neither arm got most of the answers."""
    unknown: int
    """Pairs on which the judge gave no answer."""
    share: Lift | None
    """Of the pairs that went to the profile, a tie counting half."""


class Rank(Part):
    profile: str
    verdict: Verdict
    gain: Lift | None
    """The lift, or the saving if the goal is another measure."""
    behind_first: bool
    """Clearly worse than the first, allowing for every pair that could have been compared."""


class Ranking(Part):
    target: str
    baseline: str
    profiles: list[Rank]
    """By verdict, then by gain."""


# MERGED rows:
# The `composition` part of `report.json`.


Kind = Literal["conflict", "hurts_by_itself", "both", "unknown"]
Mechanism = Literal["listing", "displaced", "selection", "content"]


class Seen(Part):
    """Some trials, and what their wire showed of the swept extension."""

    trials: Tally
    pass_rate: float | None
    listed_rate: float | None
    """Its description reached the model whole, or as much as the harness ever shows."""
    selected_rate: float | None
    tokens: Mean


class CountRow(Seen):
    installed: int
    """Extensions, the swept one included. 0 is the baseline."""


class SetRow(Seen):
    extensions: list[str]


class WireFinding(Part):
    mechanism: Mechanism
    """Its description was cut or dropped, the agent chose another, it chose none, or it used it in vain."""
    explanation: str
    chosen_instead: dict[str, int]
    """What the agent used in the trials where it did not use the extension, and in how many."""
    before: Seen
    after: Seen


class CulpritRow(Part):
    neighbours: list[str]
    """One, or two that hurt only together."""
    effect: Lift
    """On the pass rate, in the fresh trials of the confirmation alone."""
    fresh_trials: int
    kind: Kind
    effect_by_itself: Lift | None
    """Against the baseline, without the extension."""
    wire: WireFinding | None
    explanation: str


class StageRow(Part):
    name: StageName
    trials: int
    graded: int
    suspects: list[list[str]]


class CompositionRow(Part):
    extension: str
    target: str
    culprits: list[str]
    crowding: bool
    """Whether passes fall with the number installed, beyond what any culprit explains."""
    degrades: bool | None
    """None when the sweep cannot tell."""
    drop_ruled_out: float | None = None
    """The drop in the pass rate with every neighbour that was ruled out. None unless `degrades` is false."""
    earlier_sweeps: int = 0
    """Of the same extensions in this run. Each makes the thresholds stricter."""
    finished: bool
    """Until then it names nobody, and finds no crowding."""
    simulated: bool
    design: SweepDesign
    neighbours: list[str]
    summary: str
    reasons: list[str]
    next_step: str | None
    lift_alone: Lift | None
    """Of the extension against the baseline."""
    effect_of_all: Lift | None
    """Of adding every neighbour to the extension."""
    effects: list[CulpritRow]
    unconfirmed: list[list[str]]
    """Likely to do harm, but short of the evidence that it takes to be named."""
    wire: WireFinding | None
    """The extension alone, against the extension with all."""
    by_count: list[CountRow]
    """Leaves out the stages that were aimed at suspects."""
    sets: list[SetRow]
    """Each set of a design that has fixed ones."""
    stages: list[StageRow]
