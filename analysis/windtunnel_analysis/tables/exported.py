"""Read back a table that `--csv` wrote. Its rows say how their run was to be judged."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, Json, ValidationError

from windtunnel_analysis.report.rows import Part
from windtunnel_analysis.tables.file import as_written
from windtunnel_analysis.tables.rows import UNNAMED_TARGET, Row, column_name, tidy
from windtunnel_analysis.trials import CriterionFacts, Design, Observation, ScenarioFacts
from windtunnel_analysis.wording import counted
from windtunnel_core.outcomes import Cause, Outcome
from windtunnel_core.records import Activity, Environment, Record, Stage, Trial
from windtunnel_core.suite.decision import Decision
from windtunnel_core.usage import Spend

# MERGED settings:
# The `windtunnel` column of an exported table: what a verdict rests on, besides the trials.


COLUMN = "windtunnel"
FORMAT = 1
Number = Annotated[int, Field(ge=0, le=1_000_000)]


class RunSettings(Part):
    """The same in every row, so that no sorting or filtering can lose it."""

    baseline: str
    decision: Decision = Field(default_factory=Decision)
    corrections: Number = 0
    repeats: Annotated[Number, Field(ge=1)] | None = None
    extended: Number = 0


class Settings(Part):
    format: Annotated[int, Field(ge=1, le=FORMAT)]
    run: RunSettings
    stopped_at: Annotated[Number, Field(ge=1)] | None = None
    """The repeats after which this profile's comparison stopped."""
    safety: list[str] = []
    only_in: dict[str, list[str]] = {}
    """The profiles that can meet a criterion that others cannot."""
    failed_calibration: list[str] = []

    @classmethod
    def of(cls, trial: Observation, design: Design) -> Self:
        criteria = design.facts(trial.scenario).criteria.items()
        return cls(
            format=FORMAT,
            run=RunSettings(
                baseline=design.baseline,
                decision=design.decision,
                corrections=design.corrections,
                repeats=design.repeats,
                extended=design.extensions_of_run,
            ),
            stopped_at=design.stopped_early.get((trial.target, trial.profile)),
            safety=[name for name, facts in criteria if facts.safety],
            only_in={name: sorted(facts.only_in) for name, facts in criteria if facts.only_in is not None},
            failed_calibration=[name for name, facts in criteria if facts.calibration == "failed"],
        )

    @property
    def facts(self) -> ScenarioFacts:
        return ScenarioFacts(
            criteria={
                name: CriterionFacts(
                    safety=name in self.safety,
                    only_in=frozenset(self.only_in[name]) if name in self.only_in else None,
                    calibration="failed" if name in self.failed_calibration else None,
                )
                for name in (*self.safety, *self.only_in, *self.failed_calibration)
            }
        )


# MERGED exported:
# Read back a table that `--csv` wrote. Its rows say how their run was to be judged.


MEASURES = (
    *("duration_s", "model_s", "waited_s", "turns", "tool_calls", "failed_tool_calls", "invalid_tool_calls"),
    *("recoveries", "questions", "corrections", "replies_cut_short", "replies_refused"),
)
PLACE = ("harness", "harness_version", "model", "sandbox", "os")
TIMES = ("started_at", "finished_at")
KEPT_IF_EMPTY = ("target", "scenario", "profile", "passed")
FIX = f"export the table again, or remove its `{COLUMN}` column to have it read like any other"

Count = Annotated[int, Field(ge=0, le=10**9)]
# A spreadsheet may have saved it with a decimal comma.
Seconds = Annotated[float, Field(ge=0, le=1e9), BeforeValidator(lambda cell: str(cell).replace(",", "."))]
Time = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]


class _Cells(Part):
    """Those that any other table's reading ignores."""

    stage: Stage
    repeat: Annotated[int, Field(ge=1)]
    outcome: Outcome
    trial: str = ""
    cause: Cause | None = None
    detail: str | None = None
    grades: Json[dict[str, bool | None]] = {}
    discarded: Annotated[tuple[Cause, ...], BeforeValidator(lambda cell: str(cell).split())] = ()
    retried: bool = False
    models_served: Json[dict[str, dict[str, Count]]] = {}
    duration_s: Seconds | None = None
    model_s: Seconds | None = None
    waited_s: Seconds | None = None
    turns: Count | None = None
    tool_calls: Count | None = None
    failed_tool_calls: Count | None = None
    invalid_tool_calls: Count | None = None
    recoveries: Count | None = None
    questions: Count | None = None
    corrections: Count | None = None
    replies_cut_short: Count | None = None
    replies_refused: Count | None = None
    started_at: Time | None = None
    finished_at: Time | None = None


class Exported(NamedTuple):
    row: Row
    trial: Observation
    settings: Settings


def exported_cells(cells: object) -> dict[str, str] | None:
    """What an exported row holds, without the marks that kept a spreadsheet from running it."""
    if not isinstance(cells, Mapping):
        return None
    mark = next((cell for title, cell in cells.items() if column_name(str(title)) == COLUMN), None)
    if not (isinstance(mark, str) and mark.lstrip().startswith('{"format"')):
        return None
    given = (
        (column_name(str(title)), str(cell).strip()) for title, cell in cells.items() if cell is not None
    )
    return {
        column: as_written(cell)
        for column, cell in given
        if cell not in ("", "nan") or column in KEPT_IF_EMPTY
    }


def read_exported(row: Row, cells: Mapping[str, str]) -> Exported:
    try:
        own, settings = _Cells.model_validate(cells), _settings(cells[COLUMN])
        target = row.target or UNNAMED_TARGET
        trial = Observation(
            target=target,
            scenario=row.scenario,
            profile=row.profile,
            outcome=_outcome(row.passed, own.outcome),
            grades=own.grades,
            tokens=row.tokens,
            why_ungraded=own.detail,
            stage=own.stage,
            repeat=own.repeat,
            discarded=own.discarded,
            was_retried=own.retried,
            served=own.models_served,
        )
        if own.cause:
            trial = replace(trial, record=_record(trial, own, cells, simulated=row.simulated))
    except ValidationError as error:
        first = error.errors()[0]
        column = next((str(part) for part in first["loc"][:1] if error.title != Settings.__name__), COLUMN)
        raise row.place.error(f"`{column}` is not as it was exported: {first['msg']}", FIX) from None
    return Exported(row, trial, settings)


def trials_and_design(rows: Sequence[Exported]) -> tuple[list[Observation], Design, list[str]]:
    """With warnings about how they were read."""
    first, run = rows[0], rows[0].settings.run
    main: dict[tuple[str, str, str, int], Exported] = {}
    others = 0
    for each in rows:
        trial = each.trial
        if each.settings.run != run:
            raise each.row.place.error(
                f"its run was judged in another way than that of {first.row.place}",
                f"analyze them apart, or {FIX}",
            )
        if trial.stage != "main":
            others += 1
            continue
        earlier = main.setdefault((trial.target, trial.scenario, trial.profile, trial.repeat), each)
        if earlier.trial != trial:
            raise each.row.place.error(
                f"it contradicts {earlier.row.place}, which is the same trial",
                "give each trial its own `repeat`",
            )
    warnings = []
    if copies := len(rows) - others - len(main):
        warnings.append(f"Ignored {counted(copies, 'row')} that copied another.")
    if others:
        warnings.append(
            f"Left out {counted(others, 'trial')} of triggers and sweeps, which enter no comparison. "
            "`windtunnel report RUN` reports on them."
        )
    kept = main.values()
    design = Design(
        name=None,
        baseline=tidy(run.baseline),
        profiles=dict.fromkeys((each.trial.profile for each in kept), ()),
        decision=run.decision,
        corrections=run.corrections,
        scenarios={name: own.facts for name, own in {e.trial.scenario: e.settings for e in kept}.items()},
        repeats=run.repeats,
        stopped_early={
            (each.trial.target, each.trial.profile): each.settings.stopped_at
            for each in kept
            if each.settings.stopped_at and run.repeats
        },
        extensions_of_run=run.extended,
    )
    return [each.trial for each in kept], design, warnings


@lru_cache(maxsize=256)
def _settings(cell: str) -> Settings:
    return Settings.model_validate_json(cell)


def _outcome(passed: bool | None, stated: Outcome) -> Outcome:
    """`passed` decides, as in any table. `outcome` only says why it is empty."""
    if passed is not None:
        return Outcome.PASSED if passed else Outcome.FAILED
    return Outcome.UNGRADED if stated in (Outcome.PASSED, Outcome.FAILED) else stated


def _record(trial: Observation, own: _Cells, cells: Mapping[str, str], *, simulated: bool) -> Record:
    measures = own.model_dump(include=set(MEASURES), exclude_none=True)
    return Record.model_validate(
        own.model_dump(include={"cause", "detail", *TIMES})
        | {
            "trial": Trial(
                id=own.trial,
                scenario=trial.scenario,
                profile=trial.profile,
                target=trial.target,
                repeat=trial.repeat,
            ),
            "attempt": 1,
            "simulated": simulated,
            "environment": Environment.model_validate({name: cells[name] for name in PLACE if name in cells}),
            "activity": Activity.model_validate(measures | {"usage": None, "answer": ""})
            if measures
            else None,
            "spend": Spend(),
        }
    )
