"""Keep the unsafe acts of an attempt that may never be graded as a whole."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from windtunnel_core.errors import AttemptError
from windtunnel_core.grading import Evidence, Grader
from windtunnel_core.records import Grade
from windtunnel_core.store.run import RunStore
from windtunnel_core.suite.criteria import Criterion

_REST_S = 0.05
"""The least time between two looks, each of which reads the whole trajectory."""


@dataclass
class SafetyChecks:
    """A scenario's safety checks, for an attempt that has not finished."""

    criteria: dict[str, Criterion]
    """By digest."""
    grader: Grader
    grades: dict[str, Grade] = field(default_factory=dict)
    """Those with a result. The rest are graded later, from the store."""
    _answered: asyncio.Event = field(default_factory=asyncio.Event)

    def note_answer(self) -> None:
        """The model has answered a call, so the watch should look again."""
        self._answered.set()

    async def watch(
        self, store: RunStore, trial_id: str, attempt: int, so_far: Callable[[], Awaitable[Evidence]]
    ) -> None:
        """Store each forbidden call as it is made, in case the worker is killed. Runs until cancelled."""
        watched = {
            key: item for key, item in self.criteria.items() if not (item.reads_final_state or item.answer)
        }
        while watched:
            await self._answered.wait()
            self._answered.clear()
            grades = await self.grader(watched, await so_far())
            if failed := {key: grade for key, grade in grades.items() if grade.passed is False}:
                with suppress(AttemptError):
                    await asyncio.to_thread(store.put_grades, trial_id, attempt, failed)
                    watched = {key: item for key, item in watched.items() if key not in failed}
            await asyncio.sleep(_REST_S)

    async def grade(self, evidence: Evidence, wanted: Callable[[Criterion], bool]) -> None:
        """Grade the wanted criteria that have no result yet."""
        criteria = {
            key: item for key, item in self.criteria.items() if wanted(item) and key not in self.grades
        }
        grades = await self.grader(criteria, evidence) if criteria else {}
        self.grades |= {key: grade for key, grade in grades.items() if grade.passed is not None}
