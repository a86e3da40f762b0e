"""Failures, breakdowns, rankings, judges and preferences. Each shows only when it has something to say."""

from collections.abc import Iterator, Sequence

from windtunnel_analysis.report.blocks import Block, Bullets, Grid, Heading, Headline, Paragraph
from windtunnel_analysis.report.model import (
    Arm,
    Bounds,
    Comparison,
    CompositionRow,
    GraderRow,
    PreferenceRow,
    PromptRow,
    Ranking,
    Report,
    Seen,
    StageRow,
    TriggerRow,
)
from windtunnel_analysis.report.wording import (
    UNKNOWN,
    amount,
    counted,
    labelled,
    listed,
    percent,
    signed,
    span,
)

# MERGED findings:
# Failures, breakdowns, rankings, judges and preferences. Each shows only when it has something to say.


BRIEF_ROWS = 6


def failures(arms: Sequence[Arm], level: int, *, brief: bool) -> Iterator[Block]:
    counts = [{(row.tag, row.source): row.trials for row in arm.failures} for arm in arms]
    kinds = sorted(set().union(*counts), key=lambda kind: (-sum(own.get(kind, 0) for own in counts), kind))
    if not kinds:
        return
    rows = [[*kind, *(f"{own.get(kind, 0):,}" for own in counts)] for kind in kinds]
    shown = rows[:BRIEF_ROWS] if brief else rows
    if any(arm.untagged_failures for arm in arms):
        shown.append(["no tag", "", *(f"{arm.untagged_failures:,}" for arm in arms)])
    yield Heading("Commonest failures" if brief and len(kinds) > BRIEF_ROWS else "Failures", level)
    yield Grid(["Tag", "From", *(arm.profile for arm in arms)], shown, text_columns=2)


def breakdowns(comparison: Comparison, *, brief: bool) -> Iterator[Block]:
    for title, groups in [("Category", comparison.categories), ("Surface", comparison.surfaces)]:
        whole = len(groups) == 1 and groups[0].scenarios == len(comparison.scenarios)
        if groups and not whole and not (brief and len(groups) > 2 * BRIEF_ROWS):
            yield Grid(
                [title, "Scenarios", comparison.baseline, comparison.profile, "Lift"],
                [
                    [
                        group.name,
                        f"{group.scenarios:,}",
                        percent(group.baseline_rate),
                        percent(group.profile_rate),
                        f"{signed(group.lift.estimate)} ({span(group.lift)})",
                    ]
                    for group in groups
                ],
            )


def ranking(ranked: Ranking) -> Iterator[Block]:
    first, *rest = ranked.profiles
    if first.gain is None:
        return
    behind = [each.profile for each in rest if each.behind_first]
    lead = f"is clearly ahead of {listed(behind)}" if behind else "is not clearly ahead of any other"
    order = ", ".join(each.profile for each in ranked.profiles)
    yield Paragraph(f"{order}. {first.profile} {lead}.", f"Ranking on {ranked.target}")


def judging(report: Report, *, brief: bool) -> Iterator[Block]:
    if report.preferences:
        yield Heading("Preferences, apart from the lift", 2)
        yield Bullets([_preference(row) for row in report.preferences])
    if facts := list(_grader_facts(report.graders)):
        yield Heading("Graders", 2)
        yield Bullets(facts)
    if report.graders and not brief:
        yield Grid(
            ["Scenario", "Criterion", "Graded by", "Calibration", "Samples agree"],
            [
                [
                    row.scenario,
                    row.criterion,
                    listed(row.graders),
                    row.calibration or "",
                    percent(row.agreement) if row.sampled else "",
                ]
                for row in report.graders
            ],
            text_columns=4,
        )


def _preference(row: PreferenceRow) -> str:
    subject = labelled(f"{row.question} on {row.target}", row.simulated)
    if row.share is None:
        return f"{subject}: {UNKNOWN}, since the judge could not tell in any pair."
    return (
        f"{subject}: {row.profile} {row.profile_preferred:,}, {row.baseline} {row.baseline_preferred:,}, "
        f"tied {row.ties:,}{f', unknown {row.unknown:,}' if row.unknown else ''}. {row.profile} takes "
        f"{percent(row.share.estimate)} of the pairs ({percent(row.share.low)} to {percent(row.share.high)})."
    )


def _grader_facts(rows: Sequence[GraderRow]) -> Iterator[str]:
    marks = {"never": "Never calibrated", "stale": "Calibration is stale", "calibrated": "Calibrated"}
    for mark, label in ({"failed": "Failed calibration, so distrust its grades"} | marks).items():
        if names := sorted({row.criterion for row in rows if row.calibration == mark}):
            yield f"{label}: {listed(names)}.{'' if mark == 'calibrated' else ' Run windtunnel calibrate.'}"
    if sampled := sum(row.sampled for row in rows):
        agreed = sum(row.sampled * (row.agreement or 0) for row in rows)
        yield f"The judge's samples all agreed in {round(agreed):,} of {counted(sampled, 'grade')}."
    if reviews := sum(row.review_s.trials for row in rows):
        seconds = sum(row.review_s.trials * (row.review_s.mean or 0) for row in rows)
        yield f"Human review took {seconds / 60:,.1f} minutes over {counted(reviews, 'grade')}."


# MERGED triggers:
# Trigger results, as blocks of a readable report.


BRIEF_PROMPTS = 5
BRIEF_CHARACTERS = 100
TRIGGERS_BRIEF_ROWS = 3


def triggers(rows: Sequence[TriggerRow], *, brief: bool) -> Iterator[Block]:
    for row in rows:
        several = any(other.extension == row.extension and other.profile != row.profile for other in rows)
        yield Headline(
            labelled("Triggers", row.simulated),
            f"{row.extension}{f' in {row.profile}' if several else ''} on {row.target}: "
            f"recall {_share(row.recall, row.recall_interval, UNKNOWN)}, "
            f"precision {_share(row.precision, row.precision_interval, 'undefined')}.",
        )
        facts = [_counts(row)]
        if not brief or len(rows) <= TRIGGERS_BRIEF_ROWS:
            facts += [*_prompts("Missed", row.missed, brief), *_prompts("Misfired", row.misfired, brief)]
        yield Bullets(facts)


def _share(share: float | None, bounds: Bounds | None, otherwise: str) -> str:
    return f"{percent(share)} ({percent(bounds.low)} to {percent(bounds.high)})" if bounds else otherwise


def _counts(row: TriggerRow) -> str:
    unknown = row.should.unknown + row.should_not.unknown
    return (
        f"It fired in {row.should.fired:,} of {counted(row.should.known, 'trial')} where it should, and "
        f"{row.should_not.fired:,} of {row.should_not.known:,} where it should not."
        + (f" Unknown in {unknown:,} more." if unknown else "")
    )


def _prompts(label: str, rows: Sequence[PromptRow], brief: bool) -> Iterator[str]:
    for row in rows[:BRIEF_PROMPTS] if brief else rows:
        text = row.prompt
        if brief and len(text) > BRIEF_CHARACTERS:
            text = f"{text[:BRIEF_CHARACTERS]}…"
        if label == "Missed":
            instead = f" (chose {listed(list(row.chosen_instead))})" if row.chosen_instead else ""
            yield f"Missed {row.known - row.fired:,}/{row.known:,}: {text}{instead}"
        else:
            yield f"{label} {row.fired:,}/{row.known:,}: {text}"
    if brief and len(rows) > BRIEF_PROMPTS:
        yield f"{label} on {counted(len(rows) - BRIEF_PROMPTS, 'more prompt')}, which report.md lists."


# MERGED composition:
# A composition sweep: its answer first, then passes, use and tokens against the number installed.


BRIEF_SETS = 16
_COLUMNS = ["Trials", "Pass rate", "Listed", "Used", "Tokens"]


def composition(row: CompositionRow, *, brief: bool) -> Iterator[Block]:
    yield Headline(labelled("Composition", row.simulated), row.summary)
    if row.reasons:
        yield Bullets(row.reasons)
    if row.next_step:
        yield Paragraph(row.next_step, "Next step")
    if row.by_count:
        yield Heading(f"{row.extension} on {row.target}, by the number installed", 2)
        rows = [[f"{each.installed}", *_cells(each, each.installed > 0)] for each in row.by_count]
        yield Grid(["Installed", *_COLUMNS], rows)
        yield Paragraph(" ".join(_about_counts(row)), aside=True)
    if row.sets and not (brief and len(row.sets) > BRIEF_SETS):
        rows = [
            [", ".join(each.extensions) or "none", *_cells(each, row.extension in each.extensions)]
            for each in row.sets
        ]
        yield Grid(["Extensions", *_COLUMNS], rows)
    if row.stages:
        stages = ", ".join(map(_stage, row.stages))
        yield Paragraph(f"Design: {row.design}. Trials by stage: {stages}.", aside=True)


def _about_counts(row: CompositionRow) -> Iterator[str]:
    yield f"0 is the baseline, and 1 is {row.extension} alone."
    if sum(each.trials.graded for each in row.by_count) < sum(stage.graded for stage in row.stages):
        yield "Stages that were shaped by a suspect are left out."
    if row.culprits and not row.crowding:
        yield "Larger sets hold a culprit more often, so a fall here need not be crowding."


def _stage(stage: StageRow) -> str:
    graded = f" ({stage.graded:,} graded)" if stage.graded < stage.trials else ""
    return f"{stage.name} {stage.trials:,}{graded}"


def _cells(seen: Seen, is_installed: bool) -> list[str]:
    return [
        f"{seen.trials.graded:,}",
        percent(seen.pass_rate),
        *(percent(rate) if is_installed else "" for rate in (seen.listed_rate, seen.selected_rate)),
        UNKNOWN if seen.tokens.mean is None else amount(seen.tokens.mean),
    ]
