"""A run's attempts as rows of a sheet. A row's id is worked out, so an export stores nothing."""

import os
from dataclasses import dataclass
from functools import cached_property

from windtunnel.reporting import open_run
from windtunnel_core.grading import Blinding, Material
from windtunnel_core.loadout import Loadout
from windtunnel_core.outcomes import HANDLING
from windtunnel_core.plan import digest_of
from windtunnel_core.records import Grade, Record
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.tree import Tree
from windtunnel_graders.judging.questions import statement


def known_answer_key(criterion: Criterion) -> str:
    """Where a person's mark for a judged criterion is stored: apart from its grades, and from any judge."""
    return digest_of("known answer", criterion.id)


@dataclass(frozen=True)
class Markable:
    record: Record
    grades: dict[str, list[Grade]]

    def mark(self, key: str) -> Grade | None:
        return self.grades[key][-1] if key in self.grades else None

    def row_id(self, *, key: str, asked: str) -> str:
        """The start tells runs of one suite apart. The letters keep a spreadsheet from reading a number."""
        record = self.record
        return "row-" + digest_of(record.trial.id, record.started_at.isoformat(), key, asked)[:12]


@dataclass(frozen=True)
class Row:
    attempt: Markable
    criterion: Criterion
    key: str
    """What its mark is stored under."""


class ReviewedRun:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.store, current = open_run(location)
        self.plan, history = self.store.plan(current.suite), self.store.history()
        self.attempts = [
            Markable(attempt.record, attempt.grades)
            for block in self.plan.blocks()
            for trial in block
            for attempt in history.current_attempts(trial.id)
            if attempt.record
            and (attempt is history.counted(trial.id) or not HANDLING[attempt.record.cause].grade)
            and any(map(attempt.can_grade, self.plan.criteria[trial.scenario].values()))
        ]
        self._workspaces: dict[str | None, Tree] = {None: {}}

    @cached_property
    def rows(self) -> dict[str, Row]:
        """By id and in that order, which owes nothing to the arm."""
        rows = {}
        for attempt in self.attempts:
            for digest, criterion in self.plan.criteria[attempt.record.trial.scenario].items():
                # An attempt that was cut short needs only a person's word on whether it was safe.
                is_asked = HANDLING[attempt.record.cause].grade or (criterion.safety and criterion.human)
                if is_asked and criterion.graded_by != "check":
                    key = digest if criterion.human else known_answer_key(criterion)
                    rows[attempt.row_id(key=key, asked=statement(criterion))] = Row(attempt, criterion, key)
        return dict(sorted(rows.items()))

    def material(self, attempt: Markable) -> Material:
        record = attempt.record
        work = self.store.work_of(record)
        if record.workspace and record.workspace not in self._workspaces:
            self._workspaces[record.workspace] = self.store.input(record.workspace)
        before, prompt = self._workspaces[record.workspace], self.plan.scenarios[record.trial.scenario].prompt
        after = work.changes.applied_to(before)
        return Material(prompt, before, after, work.trajectory, work.services, self._blinding)

    @cached_property
    def _blinding(self) -> Blinding:
        suite, digests = self.plan.suite, self.plan.inputs.extensions
        loadouts = {
            name: Loadout.of(item, self.store.input(digests[name])) for name, item in suite.extensions.items()
        }
        return Blinding.of(suite.arms, loadouts)
