"""A report cut down to a pull request comment: the worst news first, and a note of what is left out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from windtunnel_analysis.report import wording
from windtunnel_analysis.report.blocks import Block, Bullets, Grid, Heading, Headline, Paragraph
from windtunnel_analysis.report.html.page import about_the_run
from windtunnel_analysis.report.markdown import render_block
from windtunnel_analysis.report.model import (
    WORST_FIRST,
    Comparison,
    Report,
    ScenarioRow,
    Tally,
    verdict_of_sweep,
)
from windtunnel_analysis.report.sections.findings import triggers
from windtunnel_analysis.report.wording import UNKNOWN, counted, labelled, percent, saved, signed, span

MAX_BYTES = 60_000
"""GitHub takes 65,536 characters. Bytes are never fewer, and the rest is room for a workflow's own lines."""
MAX_VERDICTS = 20
MAX_IN_DETAIL = 3
MAX_SCENARIOS = 10
MAX_ITEMS = 8
MAX_SENTENCE_CHARACTERS = 500
MAX_CELL_CHARACTERS = 100
SIMULATED = "A scripted model ran or judged these trials. That is no evidence about a real one."
TOO_LONG = Paragraph("The rest did not fit. The full report has it.", "Left out")

Item = TypeVar("Item")


def render_summary(report: Report) -> str:
    return _fitted(_Summary(report).blocks())


def render_no_summary(why: str) -> str:
    return _fitted([Headline("No result", why)])


class _Summary:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._comparisons = sorted(report.comparisons, key=lambda each: WORST_FIRST.index(each.verdict))
        self._left_out: Counter[str] = Counter()

    def blocks(self) -> Iterator[Block]:
        report = self._report
        notices, sections = about_the_run(report)
        yield from self._headlines()
        yield from notices
        if report.simulated:
            yield Paragraph(SIMULATED, "Simulated")
        if self._comparisons:
            yield self._overview()
        for comparison in self._comparisons[:MAX_IN_DETAIL]:
            yield from self._evidence(comparison)
        if report.comparisons or report.composition:
            yield from self._triggers()
        for block in sections["Trials"]:
            yield Bullets(self._first(block.items, "note")) if isinstance(block, Bullets) else block
        if report.warnings:
            yield Heading("Warnings", 4)
            yield Bullets(self._first(report.warnings, "warning"))
        yield self._footnote()

    def _headlines(self) -> Iterator[Block]:
        report = self._report
        sweeps = sorted(report.composition, key=lambda row: WORST_FIRST.index(verdict_of_sweep(row)))
        news = [(self._comparisons[0].verdict, self._verdicts())] if self._comparisons else []
        for row in self._first(sweeps, "sweep", MAX_IN_DETAIL):
            headline = Headline(labelled("Composition", row.simulated), row.summary)
            news.append((verdict_of_sweep(row), self._explained(headline, row.reasons, row.next_step)))
        for _, blocks in sorted(news, key=lambda each: WORST_FIRST.index(each[0])):
            yield from blocks
        if not news:
            yield from self._triggers()
        if not (news or report.triggers):
            label = labelled("No result", report.simulated)
            yield Headline(label, "there is no profile with trials to compare with the baseline.")

    def _verdicts(self) -> Iterator[Block]:
        if len(self._comparisons) == 1:
            yield from self._verdict(self._comparisons[0])
            return
        counts = Counter(each.verdict for each in self._comparisons)
        yield Headline(
            labelled(counted(len(self._comparisons), "verdict"), self._report.simulated),
            ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items()) + ".",
        )

    def _verdict(self, comparison: Comparison) -> Iterator[Block]:
        headline = Headline(
            labelled(comparison.verdict.capitalize(), comparison.simulated), comparison.summary
        )
        return self._explained(headline, comparison.reasons, comparison.next_step)

    def _explained(self, headline: Headline, reasons: Sequence[str], step: str | None) -> Iterator[Block]:
        yield headline
        if reasons:
            yield Bullets(self._first(reasons, "reason"))
        if step:
            yield Paragraph(step, "Next step")

    def _overview(self) -> Grid:
        decision = self._report.decision
        has_goal = decision.goal != "pass_rate"
        header = ["Target", "Profile", "Verdict", "Pass rate", "Lift, in points", "Tokens"]
        rows = []
        for each in self._first(self._comparisons, "verdict", MAX_VERDICTS):
            lift = each.lift if decision.scope == "tested" else each.lift_general
            saving = each.goal.saving if each.goal else None
            gain = (
                f"{saved(saving.estimate)} ({saved(saving.low)} to {saved(saving.high)})"
                if saving
                else UNKNOWN
            )
            rows.append(
                [
                    each.target,
                    each.profile,
                    labelled(each.verdict, each.simulated),
                    f"{percent(each.baseline_rate)} → {percent(each.profile_rate)}" if each.lift else UNKNOWN,
                    f"{signed(lift.estimate)} ({span(lift)})" if lift else UNKNOWN,
                    wording.times(each.token_ratio.estimate) if each.token_ratio else UNKNOWN,
                    *[gain] * has_goal,
                ]
            )
        if has_goal:
            header.append(f"{wording.MEASURES[decision.goal].capitalize()} saved")
        return Grid(header, rows, text_columns=3)

    def _evidence(self, comparison: Comparison) -> Iterator[Block]:
        place = (comparison.target, comparison.profile)
        if len(self._comparisons) > 1:
            yield Heading(f"{comparison.profile} on {comparison.target}", 4)
            yield from self._verdict(comparison)
        problems = [row for row in self._report.extensions if (row.target, row.profile) == place and row.fix]
        for row in self._first(problems, "diagnosed problem", MAX_IN_DETAIL):
            yield Paragraph(f"a {row.diagnosis} problem. {row.explanation} {row.fix}", row.name)
        if comparison.lift:
            rows = sorted(comparison.scenarios, key=_drops_first)
            yield Grid(
                ["Scenario", comparison.baseline, comparison.profile, "Lift"],
                [
                    [row.scenario, _share(row.baseline), _share(row.profile), _lift(row)]
                    for row in self._first(rows, "scenario row", MAX_SCENARIOS)
                ],
            )

    def _triggers(self) -> Iterator[Block]:
        rows = sorted(self._report.triggers, key=lambda row: min(row.recall or 0, row.precision or 0))
        return triggers(self._first(rows, "trigger result"), brief=True)

    def _first(self, items: Sequence[Item], noun: str, most: int = MAX_ITEMS) -> Sequence[Item]:
        if len(items) > most:
            self._left_out[noun] += len(items) - most
        return items[:most]

    def _footnote(self) -> Paragraph:
        parts = [counted(count, noun) for noun, count in self._left_out.items()]
        if (unexplained := len(self._comparisons) - MAX_IN_DETAIL) > 0:
            parts.append(f"the reasons and scenarios of {counted(unexplained, 'verdict')}")
        source = f"Windtunnel's report{f' on {self._report.name}' if self._report.name else ''}"
        if not parts:
            return Paragraph(f"{source} has the details.")
        return Paragraph(f"{', '.join(parts)}. The worst are shown. {source} has them all.", "Left out")


def _drops_first(row: ScenarioRow) -> tuple[bool, bool, float]:
    """Drops come before gains, so that no number of gains can hide one."""
    lift = row.lift or 0
    return not row.regressed, lift >= 0, -abs(lift)


def _lift(row: ScenarioRow) -> str:
    return UNKNOWN if row.lift is None else f"{'regressed ' * row.regressed}{signed(row.lift)}"


def _share(tally: Tally) -> str:
    return f"{tally.passed:,}/{tally.graded:,}" if tally.graded else "none"


def _fitted(blocks: Iterable[Block]) -> str:
    """The counts above keep any ordinary summary short. Only text that is mostly escapes gets this far."""
    ending = render_block(TOO_LONG)
    parts, room = [], MAX_BYTES - len(ending) - 1
    for block in blocks:
        part = render_block(_shortened(block))
        room -= len(part.encode()) + 2
        if room < 0:
            parts.append(ending)
            break
        parts.append(part)
    return "\n\n".join(parts) + "\n"


def _shortened(block: Block) -> Block:
    def cells(row: Sequence[str]) -> list[str]:
        return [_cut(cell, MAX_CELL_CHARACTERS) for cell in row]

    match block:
        case Headline():
            return replace(block, sentence=_cut(block.sentence))
        case Heading() | Paragraph():
            return replace(block, text=_cut(block.text))
        case Bullets(items):
            return Bullets(list(map(_cut, items)))
        case Grid(header, rows, _):
            return replace(block, header=cells(header), rows=list(map(cells, rows)))


def _cut(text: str, most: int = MAX_SENTENCE_CHARACTERS) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
