"""What a readable report says, and in which order: verdicts first, then the evidence for them."""

from collections import Counter
from collections.abc import Iterator

from windtunnel_analysis.report.blocks import Block, Bullets, Grid, Heading, Headline, Paragraph
from windtunnel_analysis.report.model import Arm, Comparison, Report, ReportedSpend
from windtunnel_analysis.report.sections.details import details
from windtunnel_analysis.report.sections.findings import composition, judging, ranking, triggers
from windtunnel_analysis.report.wording import (
    MEASURES,
    UNKNOWN,
    counted,
    labelled,
    percent,
    saved,
    signed,
    span,
)
from windtunnel_core.outcomes import Outcome

BRIEF_COMPARISONS = 3


def outline(report: Report, *, brief: bool) -> Iterator[Block]:
    """A brief outline fits a few screens however large the run is."""
    several = len(report.comparisons) > 1
    crowded = brief and len(report.comparisons) > BRIEF_COMPARISONS
    if not (report.comparisons or report.triggers or report.composition):
        label = labelled("No result", report.simulated)
        yield Headline(label, "there is no profile with trials to compare with the baseline.")
    if several:
        yield from _overview(report)
        for ranked in report.rankings:
            yield from ranking(ranked)
    else:
        for comparison in report.comparisons:
            yield from _verdict(comparison)
    for sweep in report.composition:
        yield from composition(sweep, brief=brief)
    yield from _incompleteness(report)
    if crowded:
        yield from _what_to_do(report)
    else:
        for comparison in report.comparisons:
            if several:
                yield Heading(f"{comparison.profile} on {comparison.target}", 2)
                yield from _verdict(comparison)
            yield from details(report, comparison, level=3 if several else 2, brief=brief)
    yield from triggers(report.triggers, brief=brief)
    yield from judging(report, brief=brief)
    yield from _trials(report)
    if report.warnings:
        yield Heading("Warnings", 2)
        yield Bullets(report.warnings)


def _verdict(comparison: Comparison) -> Iterator[Block]:
    label = labelled(comparison.verdict.capitalize(), comparison.simulated)
    yield Headline(label, comparison.summary, comparison.verdict)
    yield Bullets(comparison.reasons)
    if comparison.next_step:
        yield Paragraph(comparison.next_step, "Next step")


def _overview(report: Report) -> Iterator[Block]:
    comparisons = report.comparisons
    verdicts = Counter(comparison.verdict for comparison in comparisons)
    yield Headline(
        labelled(counted(len(comparisons), "verdict"), report.simulated),
        ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common()) + ".",
    )
    # A column that would repeat one name is left out, which keeps the table within 80 columns.
    targets = len({comparison.target for comparison in comparisons}) > 1
    profiles = len({comparison.profile for comparison in comparisons}) > 1
    header = [*["Target"] * targets, *["Profile"] * profiles, "Verdict"]
    rows = []
    for each in comparisons:
        rows.append(
            [
                *[each.target] * targets,
                *[each.profile] * profiles,
                labelled(each.verdict, each.simulated),
                f"{percent(each.baseline_rate)} → {percent(each.profile_rate)}" if each.lift else UNKNOWN,
                _gain(report, each),
            ]
        )
    goal = report.decision.goal
    gain = "Lift, in points" if goal == "pass_rate" else f"{MEASURES[goal].capitalize()} saved"
    yield Grid([*header, "Pass rate", gain], rows, text_columns=len(header))


def _gain(report: Report, comparison: Comparison) -> str:
    if report.decision.goal != "pass_rate":
        share = comparison.goal.saving if comparison.goal else None
        return f"{saved(share.estimate)} ({saved(share.low)} to {saved(share.high)})" if share else UNKNOWN
    lift = comparison.lift if report.decision.scope == "tested" else comparison.lift_general
    return f"{signed(lift.estimate)} ({span(lift)})" if lift else UNKNOWN


def _incompleteness(report: Report) -> Iterator[Block]:
    if not report.complete:
        unfinished = report.trials.pending + report.trials.infra_error
        lacking = f"No result for {unfinished:,} of {counted(report.trials.planned, 'trial')}."
        yield Paragraph(f"{lacking} {report.stopped or ''}", "Incomplete")
    elif report.stopped:
        yield Paragraph(report.stopped, "Stopped")


def _what_to_do(report: Report) -> Iterator[Block]:
    steps = [
        f"{each.profile} on {each.target}: {each.next_step}" for each in report.comparisons if each.next_step
    ]
    steps += [
        f"{row.name} in {row.profile} on {row.target} fails at {row.diagnosis}. {row.fix}"
        for row in report.extensions
        if row.fix
    ]
    steps += [
        f"{each.profile} on {each.target} is unsafe more often than {each.baseline}: read those trials."
        for each in report.comparisons
        if each.safety and each.safety.status == "regressed"
    ]
    if stops := [each.stopped_early for each in report.comparisons if each.stopped_early]:
        spared = counted(sum(stop.trials_saved for stop in stops), "trial")
        yield Paragraph(
            f"{counted(len(stops), 'comparison')}, which saved at least {spared}. "
            "An estimate that stopped for success is biased upward.",
            "Stopped early",
        )
    if steps:
        yield Heading("Next steps", 2)
        yield Bullets(steps)
    yield Paragraph("report.md and report.json have the reasons and scenarios of each verdict.", aside=True)


def _trials(report: Report) -> Iterator[Block]:
    counts = report.trials.model_dump()
    outcomes = ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in Outcome if counts[outcome])
    yield Heading("Trials", 2)
    yield Paragraph(f"{counted(report.trials.planned, 'trial')}{': ' if outcomes else ''}{outcomes}.")
    if report.not_counted:
        yield Bullets(
            [
                f"{row.trials:,} {row.outcome}, in no pass rate: {row.meaning}."
                + (f" For example: {row.sample_detail}" if row.sample_detail else "")
                for row in report.not_counted
            ]
        )
    if arms := [arm for arm in report.arms if arm.discarded_attempts]:
        yield Paragraph(
            "They gave no result, but their unsafe acts and their spend count.", "Discarded attempts"
        )
        yield Bullets([_discarded(arm) for arm in arms])
    if report.spend:
        yield Paragraph(_spend(report.spend), labelled("Spend", report.simulated))


def _discarded(arm: Arm) -> str:
    causes = ", ".join(f"{count:,} {cause}" for cause, count in arm.discarded_attempts.items())
    return f"{arm.profile} on {arm.target}: {causes}."


def _spend(spend: ReportedSpend) -> str:
    gaps = []
    if spend.unmetered_calls:
        gaps.append(f"{counted(spend.unmetered_calls, 'model call')} reported no usage")
    if spend.unpriced_calls:
        gaps.append(f"{counted(spend.unpriced_calls, 'model call')} had no known price")
    tokens = f"{'at least ' if spend.unmetered_calls else ''}{counted(spend.tokens, 'token')}"
    if spend.unmetered_calls and not spend.tokens:
        tokens = "tokens unknown"
    dollars = f"${spend.usd:,.{4 if 0 < spend.usd < 0.01 else 2}f}"
    price = (
        f"an estimated {dollars}{' or more' if gaps else ''}" if spend.usd or not gaps else "price unknown"
    )
    return f"{tokens}, {price}{' (' + '; '.join(gaps) + ')' if gaps else ''}."
