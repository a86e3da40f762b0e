"""The `composition` part of `report.json`."""

from typing import Literal

from windtunnel_analysis.report_rows import Lift, Mean, Part, Tally
from windtunnel_core.suite.composition import StageName, SweepDesign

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
