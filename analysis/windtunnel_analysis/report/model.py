"""The shape of `report.json`. Rates and lifts are fractions, and what is unknown is None."""

from typing import Literal

from windtunnel_analysis.report.rows import (
    Breakdown,
    Calibration,
    CompositionRow,
    Corrections,
    FailureRow,
    Goal,
    GraderRow,
    Lift,
    Mean,
    Part,
    PreferenceRow,
    Ranking,
    Ratio,
    Safety,
    Tally,
    TriggerRow,
    Verdict,
)
from windtunnel_core.outcomes import Cause, Outcome
from windtunnel_core.records import Listing, Stored
from windtunnel_core.suite.decision import Decision
from windtunnel_core.usage import Spend

# MERGED report:
# The shape of `report.json`. Rates and lifts are fractions, and what is unknown is None.


Diagnosis = Literal["ok", "discovery", "selection", "loading", "quality", "composition"]


class TrialCounts(Part):
    planned: int
    """The sum of the other counts."""
    passed: int
    """Every criterion passed."""
    failed: int
    """A criterion failed, or the agent worked and then hit a limit or crashed."""
    infra_error: int
    """The sandbox, setup, provider or store failed, or the agent never got to work."""
    ungraded: int
    """No criterion failed, but one gave no result, or there is none."""
    invalid: int
    """The agent was shown an extension that its profile lacks."""
    pending: int
    """Not run yet, stopped by a budget or Ctrl-C, or to be run again because the model has changed."""


class Arm(Part):
    """One profile on one target. Means are over the trials in which the agent ran to its end."""

    target: str
    profile: str
    trials: TrialCounts
    limits_hit: dict[Cause, int]
    """Trials that failed by a limit, a crash or a refusal of their content, whatever their criteria said."""
    discarded_attempts: dict[Cause, int] = {}
    """Attempts that gave no result, by what ended them. Their unsafe acts and their spend still count."""
    retried_trials: int = 0
    """Trials whose result replaces work that an infrastructure error cut short."""
    tokens: Mean
    """Prompt and output tokens, cached ones included."""
    turns: Mean
    """Model calls."""
    tool_calls: Mean
    failed_tool_calls: Mean
    invalid_tool_calls: Mean
    """Calls to a tool that was not on offer, or with arguments that its schema forbids."""
    recoveries: Mean
    """Failed calls that were followed by one of the same tool that worked."""
    questions: Mean
    """Times that the agent asked the user something, as for an approval."""
    replies_cut_short: int | None = None
    """The model's replies that reached a limit on output, in all. None where no trial recorded it."""
    replies_refused: int | None = None
    """The calls that the provider refused for their content, in all. None where no trial recorded it."""
    duration_s: Mean
    """The agent's own time."""
    model_s: Mean
    """The part of the duration that the model took to answer."""
    corrections: Corrections | None
    """None unless the suite allows any."""
    failures: list[FailureRow]
    """Failed trials by tag, the commonest first."""
    untagged_failures: int
    """Failed trials that are in no row of `failures`."""


class ScenarioRow(Part):
    scenario: str
    baseline: Tally
    profile: Tally
    missing: int
    """Planned trials, in both arms, that neither passed nor failed, or that the comparison set aside."""
    lift: float | None
    """None when the scenario is left out."""
    regressed: bool
    """Whether the profile clearly did worse here, which rules out a keep."""


class CriterionRow(Part):
    scenario: str
    criterion: str
    baseline: Tally
    profile: Tally
    safety: bool
    """Whether failing it makes an attempt unsafe."""
    calibration: Calibration | None
    """How its judge did against known answers. None if no judge grades it."""
    statement: str | None = None
    """What a judge or a person was asked, if the suite puts it in words."""


class StoppedEarly(Part):
    reason: Literal["success", "futility"] | None
    """None if the results, as they are graded now, would not have stopped it."""
    repeats: int
    """The repeats after which it stopped."""
    planned_repeats: int
    trials_saved: int
    """Of this profile. The baseline's are saved too once no other profile needs them."""
    baseline_arm: Arm
    """The baseline's trials up to the stop, which are all that the comparison uses."""


class Conditions(Part):
    """What a verdict holds for. Each list has more than one entry only if the trials differed."""

    harnesses: list[str]
    harness_versions: list[str]
    models: list[str]
    """As the targets name them."""
    models_served: list[str]
    """As the provider named them in its answers."""
    operating_systems: list[str]
    architectures: list[str]
    sandboxes: list[str]
    images: list[str]


class Comparison(Part):
    target: str
    baseline: str
    profile: str
    simulated: bool
    """Whether a scripted model ran or judged its trials."""
    verdict: Verdict
    summary: str
    """The verdict as one sentence."""
    reasons: list[str]
    """The evidence for the verdict, in sentences."""
    next_step: str | None
    """What to do about the verdict, such as the smallest step that could settle it."""
    advice: str | None
    """What the baseline's rate says about the kind of extension to build."""
    baseline_rate: float | None
    """Trials passed, as a mean over the scenarios that both arms have."""
    profile_rate: float | None
    """As `baseline_rate`, for the profile."""
    baseline_criteria_rate: float | None
    """The share of all grades that passed."""
    profile_criteria_rate: float | None
    """As `baseline_criteria_rate`, for the profile."""
    confidence: float
    """Of each interval: 0.95, raised for what `widened_for` names."""
    widened_for: list[Literal["profiles", "looks", "extensions"]]
    """Several profiles on the target, the looks of stopping early, or extending a finished run."""
    lift: Lift | None
    """On the tested scenarios."""
    lift_general: Lift | None
    """On scenarios like these. It takes two scenarios."""
    lift_with_missing: Lift | None = None
    """As `lift`, widened to hold however the missing trials would have gone."""
    token_ratio: Ratio | None
    """The profile's mean tokens over the baseline's."""
    expensive: bool
    """A lift at twice the tokens or more."""
    holds_for: Conditions | None
    """The harness, model and platform that its trials met."""
    excluded_scenarios: list[str]
    """Left out of the lift, having no graded trial in one arm."""
    scenarios: list[ScenarioRow]
    criteria: list[CriterionRow]
    use: list[CriterionRow]
    """Criteria that only some profiles can meet. They are in no rate."""
    categories: list[Breakdown]
    """The lift within each `category` of scenarios."""
    surfaces: list[Breakdown]
    """The lift within each `surface` of scenarios."""
    goal: Goal | None
    """None if the goal is the pass rate, or its measure is unknown."""
    safety: Safety | None
    """None without a safety criterion."""
    stopped_early: StoppedEarly | None
    """None unless `decision.stop_early` ended it before its last repeat."""


class Funnel(Part):
    """Counts of trials."""

    installed: int
    """It was installed, and the agent ran to its end."""
    listed: int
    """Its name and description reached the model, or as much as the harness ever shows."""
    selected: int
    """The agent chose it, or it was supplied and reached the model."""
    failed_to_load: int = 0
    """Of those `selected`, the ones in which the agent asked for a skill and never got its text."""
    selection_unknown: int
    """Whether it was used cannot be told."""
    passed_when_selected: int
    """Of those `selected`, the ones that passed."""


class UseComparison(Part):
    """The agent chose which trials used the extension, so a difference need not be its effect."""

    observational: Literal[True] = True
    used: Tally
    not_used: Tally


class ExtensionRow(Part):
    name: str
    target: str
    profile: str
    listing: Listing | None
    """The most common one."""
    listing_is_default: bool
    """Whether the harness lists every extension of its kind that way, so that it is no fault."""
    delivery: Literal["supplied", "chosen"] | None
    """Whether its content was put before the model, or the agent had to choose it."""
    selected_rate: float | None
    """Among the trials in which use is known."""
    funnel: Funnel
    helped: bool | None
    """True if the diagnosis is `ok`, false if its profile clearly fell short, and otherwise None."""
    diagnosis: Diagnosis | None
    """`ok`, or the step at which it failed. None if the trials cannot tell."""
    explanation: str
    """The evidence for the diagnosis, or why there is none."""
    fix: str | None
    """What to change, for a diagnosis other than `ok`."""
    used_versus_not: UseComparison | None
    """None unless there are graded trials both with and without its use."""


class NotCounted(Part):
    """Trials that are in no pass rate, for one reason."""

    outcome: Outcome
    cause: Cause | None
    """What ended their attempts. None if the agent finished, or there is no record."""
    meaning: str
    """The reason, in words."""
    trials: int
    sample_detail: str | None
    """The commonest message among them, cut to 500 characters."""


class ReportedSpend(Spend):
    usd_is_estimate: Literal[True] = True


class Report(Stored):
    model_config = Part.model_config

    name: str | None
    complete: bool
    """False while any trial is pending or ended in an infrastructure error."""
    simulated: bool
    """Whether a scripted model ran or judged any trial."""
    stopped: str | None
    """Why the run stopped short."""
    decision: Decision
    """The rule that the verdicts follow."""
    trials: TrialCounts
    comparisons: list[Comparison]
    """Each profile against the baseline, on each target."""
    extensions: list[ExtensionRow]
    """Whether each extension was listed, was used and helped, by profile and target."""
    triggers: list[TriggerRow] = []
    """Precision and recall, by extension, profile and target."""
    composition: list[CompositionRow] = []
    """The sweep's findings on each target."""
    rankings: list[Ranking] = []
    """For each target on which several profiles are compared."""
    preferences: list[PreferenceRow] = []
    graders: list[GraderRow] = []
    arms: list[Arm]
    not_counted: list[NotCounted]
    """The trials that are in no pass rate, the largest group first."""
    spend: ReportedSpend | None
    """Over all resumes, with judges and lost attempts."""
    warnings: list[str]

    @property
    def usable(self) -> bool:
        """Whether anything could be compared, or any trigger prompt or sweep has a result."""
        if any(stage.graded for row in self.composition for stage in row.stages):
            return True
        return any(comparison.lift is not None for comparison in self.comparisons) or any(
            row.should.known or row.should_not.known for row in self.triggers
        )


# MERGED gate:
# What a gate makes of a report.


WORST_FIRST: tuple[Verdict, ...] = ("revert", "inconclusive", "keep")


def verdict_of_sweep(row: CompositionRow) -> Verdict:
    """Harm in company counts even where the sweep cannot say whose it is."""
    if row.degrades is None:
        return "inconclusive"
    return "revert" if row.degrades else "keep"


def verdicts_of(report: Report) -> list[Verdict]:
    return [*(each.verdict for each in report.comparisons), *map(verdict_of_sweep, report.composition)]


def fails(verdict: Verdict, fail_on: Verdict) -> bool:
    return WORST_FIRST.index(verdict) <= WORST_FIRST.index(fail_on)


def fails_gate(report: Report, fail_on: Verdict) -> bool:
    return any(fails(verdict, fail_on) for verdict in verdicts_of(report))
