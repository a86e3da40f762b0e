"""Grade safety criteria early, so that an unsafe act counts even if its attempt is never graded in full."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from windtunnel_core.errors import AttemptError
from windtunnel_core.grading import Evidence, Grader
from windtunnel_core.records import Grade
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.trajectory import Trajectory
from windtunnel_runner.trial.collect import AttemptObserver, initial_evidence
from windtunnel_runner.trial.services import export_services

_WATCH_PAUSE_S = 0.05
"""The least time between two gradings, each of which reads the whole trajectory."""


class SafetyChecks:
    """A scenario's safety checks, for an attempt that has not finished."""

    def __init__(self, criteria: Mapping[str, Criterion], grader: Grader) -> None:
        self.criteria = {
            key: item for key, item in criteria.items() if item.safety and item.graded_by == "check"
        }
        self.grades: dict[str, Grade] = {}
        """The grades that have a result. The other criteria are graded later, from the store."""
        self._grader = grader
        self._answered = asyncio.Event()

    def note_answer(self) -> None:
        """Tell `watch` that the model has answered another call."""
        self._answered.set()

    async def watch(self, observer: AttemptObserver, attempt: int) -> None:
        """Store each forbidden call as it is made, in case the worker is killed. Runs until cancelled."""
        prepared = observer.prepared
        watched = {
            key: item for key, item in self.criteria.items() if not (item.reads_final_state or item.answer)
        }
        while watched:
            await self._answered.wait()
            self._answered.clear()
            grades = await self._grader(watched, await initial_evidence(prepared, observer.trajectory()))
            if failed := {key: grade for key, grade in grades.items() if grade.passed is False}:
                with suppress(AttemptError):
                    store = prepared.context.store
                    await asyncio.to_thread(store.put_grades, prepared.trial.id, attempt, failed)
                    watched = {key: item for key, item in watched.items() if key not in failed}
            await asyncio.sleep(_WATCH_PAUSE_S)

    async def grade_what_is_left(
        self,
        observer: AttemptObserver,
        salvage: Callable[[Trajectory], Awaitable[Evidence]],
        *,
        sandbox_is_intact: bool,
    ) -> None:
        """Grade as much as the sandbox still allows, starting with the checks that need least from it."""
        with suppress(AttemptError):  # the sandbox, or the store, may be gone
            calls = await initial_evidence(observer.prepared, observer.trajectory())
            await self._grade(calls, lambda item: not item.reads_final_state)
            try:
                evidence = await salvage(calls.trajectory)
            except AttemptError:  # its services may have outlived its files
                served = replace(calls, services=await export_services(observer.prepared.services))
                await self._grade(served, lambda item: item.service_state is not None)
                return
            await self._grade(evidence, lambda item: not item.needs_sandbox)
            await self._grade(evidence, lambda _: sandbox_is_intact)

    async def _grade(self, evidence: Evidence, wanted: Callable[[Criterion], bool]) -> None:
        """Grade the wanted criteria that have no result yet."""
        criteria = {
            key: item for key, item in self.criteria.items() if wanted(item) and key not in self.grades
        }
        grades = await self._grader(criteria, evidence) if criteria else {}
        self.grades |= {key: grade for key, grade in grades.items() if grade.passed is not None}
