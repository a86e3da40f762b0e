"""The `windtunnel` column of an exported table: what a verdict rests on, besides the trials."""

from typing import Annotated, Self

from pydantic import Field

from windtunnel_analysis.design import CriterionFacts, Design, ScenarioFacts
from windtunnel_analysis.observation import Observation
from windtunnel_analysis.report_rows import Part
from windtunnel_core.suite.decision import Decision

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
