"""Find trials that are stale, because the model behind a name changed after they ran.

A trial is stale when it ran before such a change, and a trial that it is compared with ran after it. A router
that mixes models all the time is no change, so the order in which the models appear is tested against chance.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from math import exp, lgamma
from typing import NamedTuple

from windtunnel_core.history import History
from windtunnel_core.outcomes import HANDLING
from windtunnel_core.plan import Plan
from windtunnel_core.records import Record, Served, Trial

CLEAN_SWITCH_ALPHA = 0.05
"""For a model that served every trial on one side of the change, and none on the other."""
PARTIAL_SWITCH_ALPHA = 0.001


class _Use(NamedTuple):
    """One attempt's calls to one requested model."""

    record: Record
    names: frozenset[str]


class _Change(NamedTuple):
    at: datetime
    retired: str | None
    """The model that was never served again, or None if a new one appeared."""

    def precedes(self, use: _Use) -> bool:
        return use.record.started_at >= self.at

    def outdates(self, use: _Use) -> bool:
        return self.retired in use.names if self.retired else use.record.finished_at < self.at


def served_in(plan: Plan, record: Record) -> Served:
    """The models that answered an attempt's calls."""
    place = record.environment
    if place.calls_served is not None:
        return place.calls_served
    # An older record has one list of names, in which a helper's cannot always be told from the main model's.
    target = plan.targets.get(record.trial.target)
    helpers = [name.rpartition("/")[2] for name in target.helper_models] if target else []
    names = [name for name in place.models_served if not any(helper in name for helper in helpers)]
    return {place.model: dict.fromkeys(names, 1)} if len(names) == 1 or (names and not helpers) else {}


def stale_trials(plan: Plan, history: History, trials: Iterable[Trial]) -> set[str]:
    """The ids of those of `trials` that must run again before they can be compared."""
    changes = _changes_by_model(plan, history)
    groups: dict[tuple[str, str, str, int | None], list[_Use]] = defaultdict(list)
    for trial in trials if changes else ():
        attempt = history.counted(trial.id)
        if trial.stage != "trigger" and attempt and attempt.record:
            # A sweep compares trials from all the stages and repeats of a scenario.
            repeat = trial.repeat if trial.stage == "main" else None
            for model, names in served_in(plan, attempt.record).items():
                groups[trial.target, model, trial.scenario, repeat].append(
                    _Use(attempt.record, frozenset(names))
                )
    stale: set[str] = set()
    for (target, model, _, _), uses in groups.items():
        for change in changes.get((target, model), ()):
            if any(change.precedes(use) and _calls_for_a_rerun(plan, history, use.record) for use in uses):
                stale.update(use.record.trial.id for use in uses if change.outdates(use))
    return stale


def _calls_for_a_rerun(plan: Plan, history: History, record: Record) -> bool:
    """Whether a trial from after a change is a reason to run the earlier ones of its block again."""
    if record.environment.calls_served is None:
        return False  # resuming a run that an older release finished must cost nothing
    # A rerun that met the same model again shows that the provider chooses by the arm, not by the date.
    attempts = history.attempts(record.trial.id)
    replaced = max((item.record.replaces or 0 for item in attempts if item.record), default=0)
    old = next((item.record for item in attempts if item.number == replaced), None)
    return old is None or _names(plan, old) != _names(plan, record)


def _names(plan: Plan, record: Record) -> set[str]:
    return {name for names in served_in(plan, record).values() for name in names}


def _changes_by_model(plan: Plan, history: History) -> dict[tuple[str, str], list[_Change]]:
    """By target and requested model. Trials that the suite no longer has are evidence too."""
    uses: dict[tuple[str, str], list[_Use]] = defaultdict(list)
    for record in history.records():
        if HANDLING[record.cause].settles:
            for model, names in served_in(plan, record).items():
                uses[record.trial.target, model].append(_Use(record, frozenset(names)))
    return {key: found for key, own in uses.items() if (found := list(_changes(own)))}


def _changes(uses: Sequence[_Use]) -> Iterator[_Change]:
    by_name: dict[str, list[Record]] = defaultdict(list)
    for use in uses:
        for name in use.names:
            by_name[name].append(use.record)
    if not 1 < len(by_name) <= len(uses) / 2:  # names that hardly repeat say nothing of a model
        return
    for name, served in by_name.items():
        first, last = min(r.started_at for r in served), max(r.finished_at for r in served)
        before = sum(use.record.finished_at < first for use in uses)
        after = sum(use.record.started_at > last for use in uses)
        if after > 1 and _is_beyond_chance(len(uses) - before, len(served), after):
            yield _Change(last, name)
        if len(served) > 1 and before and _is_beyond_chance(len(uses), len(served), before):
            yield _Change(first, None)


def _is_beyond_chance(trials: int, served: int, gap: int) -> bool:
    """Whether, in random order, a model that served some trials would hardly miss the last `gap`."""
    rest = trials - gap
    chance = exp(
        lgamma(rest + 1) - lgamma(rest - served + 1) - lgamma(trials + 1) + lgamma(trials - served + 1)
    )
    return round(chance, 9) <= (CLEAN_SWITCH_ALPHA if served == rest else PARTIAL_SWITCH_ALPHA)
