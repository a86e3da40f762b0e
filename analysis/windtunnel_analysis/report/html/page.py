"""`report.html`. What it shows of a large run is bounded, and it says where the rest is."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from windtunnel_analysis.report.blocks import Block, Heading, Headline, Paragraph
from windtunnel_analysis.report.html import charts
from windtunnel_analysis.report.html.charts import cost_chart
from windtunnel_analysis.report.html.templating import Templates
from windtunnel_analysis.report.model import (
    Comparison,
    CompositionRow,
    ExtensionRow,
    Report,
    Tally,
    verdicts_of,
)
from windtunnel_analysis.report.sections.details import MARKS, details
from windtunnel_analysis.report.sections.findings import composition, ranking
from windtunnel_analysis.report.sections.outline import outline
from windtunnel_analysis.report.wording import MEASURES, labelled
from windtunnel_core.outcomes import Outcome

# MERGED criteria:
# Each criterion's grades on one target, with a column for every profile.


@dataclass
class MatrixRow:
    scenario: str
    criterion: str
    marks: str
    statement: str | None
    tallies: dict[str, Tally] = field(default_factory=dict)
    """By profile. One that has no grade is missing."""

    @property
    def spread(self) -> float:
        rates = [tally.passed / tally.graded for tally in self.tallies.values()]
        return max(rates) - min(rates) if rates else 0


@dataclass(frozen=True)
class CriteriaMatrix:
    target: str
    profiles: Sequence[str]
    rows: Sequence[MatrixRow]


def matrices(comparisons: Sequence[Comparison]) -> list[CriteriaMatrix]:
    targets = dict.fromkeys(each.target for each in comparisons if each.criteria)
    return [_matrix([each for each in comparisons if each.target == target]) for target in targets]


def _matrix(comparisons: Sequence[Comparison]) -> CriteriaMatrix:
    rows: dict[tuple[str, str], MatrixRow] = {}
    for comparison in comparisons:
        for each in comparison.criteria:
            marks = f"{' (safety)' * each.safety}{MARKS.get(each.calibration or '', '')}"
            row = rows.setdefault(
                (each.scenario, each.criterion),
                MatrixRow(each.scenario, each.criterion, marks, each.statement),
            )
            for profile, tally in ((comparison.baseline, each.baseline), (comparison.profile, each.profile)):
                # A comparison that stopped early holds only a part of the baseline's trials.
                if tally.graded > (row.tallies[profile].graded if profile in row.tallies else 0):
                    row.tallies[profile] = tally
    profiles = [comparisons[0].baseline, *(each.profile for each in comparisons)]
    return CriteriaMatrix(comparisons[0].target, profiles, sorted(rows.values(), key=lambda row: -row.spread))


# MERGED sections:
# The blocks that every format shows, cut into sections so that the page can set charts between them.


UNTITLED = ""
NO_RESULT = "No result"
LEVEL = 2

Sections = dict[str, list[Block]]


@dataclass(frozen=True)
class Evidence:
    """For one verdict."""

    comparison: Comparison
    extensions: list[ExtensionRow]
    sections: Sections


def evidence_for(report: Report, comparison: Comparison) -> Evidence:
    place = (comparison.target, comparison.profile)
    return Evidence(
        comparison,
        [row for row in report.extensions if (row.target, row.profile) == place and row.funnel.installed],
        _cut(details(report, comparison, level=LEVEL, brief=False)),
    )


def evidence_of_sweep(row: CompositionRow) -> Sections:
    return _cut(composition(row, brief=False))


def about_the_run(report: Report) -> tuple[list[Paragraph], Sections]:
    """What belongs to no comparison or sweep: the notices that go beside the verdict, and the sections."""
    rest = report.model_copy(update={"comparisons": [], "rankings": [], "composition": []})
    sections = _cut(outline(rest, brief=False))
    opening = [*sections.pop(UNTITLED, ()), *sections.pop(NO_RESULT, ())]
    return [block for block in opening if isinstance(block, Paragraph)], sections


def _cut(blocks: Iterable[Block]) -> Sections:
    sections: Sections = {}
    title = UNTITLED
    for block in blocks:
        if isinstance(block, Heading) and block.level == LEVEL:
            title = block.text
            continue
        if isinstance(block, Headline):
            title = block.label.removesuffix(labelled("", simulated=True))
        sections.setdefault(title, []).append(block)
    return sections


# MERGED render:
# `report.html`. What it shows of a large run is bounded, and it says where the rest is.


MAX_VERDICTS = 200
MAX_IN_DETAIL = 40
MAX_ROWS = 300
"""Of one table or list."""
MAX_TOTAL_ROWS = 1200
"""Shared among the comparisons, for each kind of table."""
CHARTED = (UNTITLED, "Scenarios", "Why", "Criteria")
"""The sections of a comparison that the template lays out itself. Any other is shown as it comes."""


def render_page(report: Report) -> str:
    listed, detailed = report.comparisons[:MAX_VERDICTS], report.comparisons[:MAX_IN_DETAIL]
    most_rows = min(MAX_ROWS, MAX_TOTAL_ROWS // max(1, len(detailed)))
    evidence = [evidence_for(report, comparison) for comparison in detailed]
    titles = dict.fromkeys(title for each in evidence for title in each.sections if title not in CHARTED)
    notices, sections = about_the_run(report)
    trigger_blocks = sections.pop("Triggers", [])
    decision, counts = report.decision, report.trials.model_dump()
    found = set(verdicts_of(report))
    by_pass_rate = decision.goal == "pass_rate"
    return templates().render(
        "report.html",
        report=report,
        listed=listed,
        tone=found.pop() if len(found) == 1 else None,
        verdicts=Counter(each.verdict for each in report.comparisons).most_common(),
        rankings=[block for ranked in report.rankings[:MAX_IN_DETAIL] for block in ranking(ranked)],
        notices=notices,
        evidence=evidence,
        evidence_titles=list(titles),
        sections=sections,
        most_rows=most_rows,
        name_of=charts.name_of,
        lift=charts.lift_chart(listed, decision.min_lift if by_pass_rate else None),
        saving=None if by_pass_rate else charts.saving_chart(listed, MEASURES[decision.goal]),
        scenario_chart=charts.scenario_chart,
        cost=cost_chart(detailed, decision.max_token_ratio),
        matrices=matrices(detailed),
        trigger_blocks=trigger_blocks,
        triggers=charts.trigger_chart(report.triggers[:MAX_IN_DETAIL]),
        sweeps=[
            (row, charts.sweep_chart(row), evidence_of_sweep(row))
            for row in report.composition[:MAX_IN_DETAIL]
        ],
        outcomes=[(outcome.value, counts[outcome]) for outcome in Outcome if counts[outcome]],
    )


@cache
def templates() -> Templates:
    return Templates([], ["report.css"])
