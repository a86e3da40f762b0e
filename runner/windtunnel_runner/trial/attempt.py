"""One attempt at a trial: prepare, run the agent, collect, check, record."""

import asyncio
import json
import time
import traceback
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from windtunnel_core.conversation import Exchange
from windtunnel_core.errors import AttemptError, InputError
from windtunnel_core.grading import Evidence, Graders, StoredWork
from windtunnel_core.history import Attempt, History
from windtunnel_core.outcomes import HANDLING, Cause
from windtunnel_core.records import AttemptStart, Grade, PlannedTrial, Record
from windtunnel_core.results import can_meet, result_of
from windtunnel_core.store import run as stored
from windtunnel_core.store.base import StoreError
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.trajectory import Trajectory
from windtunnel_runner.exposure.summary import AttemptObserver
from windtunnel_runner.harnesses import harness_for
from windtunnel_runner.tracing.spans import NullTrace
from windtunnel_runner.trial.agent import AgentClock, AttemptEnding, Dialogue
from windtunnel_runner.trial.collect import SafetyChecks, collect, initial_evidence
from windtunnel_runner.trial.context import WorkerContext
from windtunnel_runner.trial.prebuild import confirm_servers
from windtunnel_runner.trial.prepare import prepare_trial
from windtunnel_runner.trial.record import RecordBuilder, log_spend
from windtunnel_runner.trial.regrade import grade_in_new_sandbox
from windtunnel_runner.trial.services import export_services
from windtunnel_runner.trial.setup import Setups

_AFTER_INTERRUPT_S = 15
"""For the safety checks of an interrupted attempt. The next start grades what they did not reach."""


class AttemptRun:
    def __init__(
        self,
        bench: WorkerContext,
        setups: Setups,
        graders: Graders,
        trial: PlannedTrial,
        number: int,
        version: str | None,
        trace: NullTrace,
        *,
        replaces: int | None = None,
        earlier: Sequence[Attempt] = (),
        left_out: Collection[tuple[str, str]] = (),
    ) -> None:
        """`earlier` and `left_out` go to `result_of`, so that the trace has the outcome of reports."""
        self._earlier, self._left_out = earlier, left_out
        self._bench, self._setups, self._graders, self._trace = bench, setups, graders, trace
        self._trial, self._number, self._version = trial, number, version
        self._scenario = bench.plan.scenarios[trial.scenario]
        self._criteria = bench.plan.criteria[trial.scenario]
        self._started = AttemptStart(trial=trial, attempt=number, started_at=datetime.now(UTC))
        self._draft = RecordBuilder(self._started, bench.plan.targets[trial.target], bench.kind.name, version)
        self._draft.replaces = replaces
        checks = {
            key: item for key, item in self._criteria.items() if item.safety and item.graded_by == "check"
        }
        self._safety = SafetyChecks(checks, graders.unfinished)
        self._evidence: Evidence | None = None
        self._artifacts: dict[str, bytes] = {}
        self._grades: dict[str, Grade] = {}
        self._watched: tuple[AttemptObserver, AgentClock] | None = None

    async def run(self) -> Attempt | None:
        """Whatever happens, also cancellation, ends in a record. None means that the number was taken."""
        try:
            if not await asyncio.to_thread(self._bench.store.start, self._started):
                return None
            ending = await self._work()
        except AttemptError as error:
            ending = AttemptEnding(error.cause, error.detail)
        except InputError as error:
            ending = AttemptEnding(Cause.SANDBOX_FAILED, str(error))
        except asyncio.CancelledError:
            ending = AttemptEnding(Cause.INTERRUPTED)
        except Exception:
            ending = AttemptEnding(Cause.UNKNOWN, traceback.format_exc(limit=-8))
        storing = asyncio.create_task(asyncio.to_thread(self._store, ending))
        with suppress(asyncio.CancelledError):  # the record is being written, so the driver must hear of it
            await asyncio.shield(storing)
        record, grades = self._bench.redactor.value((await storing, self._grades))
        attempt = Attempt(self._number, record, grades={key: [grade] for key, grade in grades.items()})
        history = History({self._trial.id: [*self._earlier, attempt]})
        self._trace.ended(
            record.cause, result_of(self._bench.plan, history, self._trial, self._left_out).outcome
        )
        return attempt

    async def _work(self) -> AttemptEnding:
        bench, trial, name = self._bench, self._trial, f"{self._trial.id}-{self._number}"
        async with prepare_trial(bench, self._setups, trial, name, self._on_exchange) as stage:
            self._draft.place = stage.place
            self._draft.workspace = await self._setups.stored(self._scenario, stage.set_up)
            observer = AttemptObserver(bench.plan, trial, name, self._version, stage, await bench.loadouts())
            try:
                ending = await self._run_and_check(observer)
            except asyncio.CancelledError:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_AFTER_INTERRUPT_S):
                        await self._check_safety(observer)
                raise
            except Exception:
                await self._check_safety(observer)
                raise
            if not HANDLING[ending.cause].grade and ending.cause != Cause.CONTAMINATED:
                await self._check_safety(observer)
            return ending

    async def _run_and_check(self, observer: AttemptObserver) -> AttemptEnding:
        ending, trajectory = await self._run_agent(observer)
        if not HANDLING[ending.cause].settles:
            return ending
        await confirm_servers(self._bench, observer.stage.place, self._trial, observer.wire(trajectory))
        ending = self._observe(observer, trajectory, ending)
        evidence = await self._collect(observer, trajectory)
        if HANDLING[ending.cause].grade:
            await self._check(evidence)
        return ending

    async def _collect(
        self, observer: AttemptObserver, trajectory: Trajectory, *, salvage: bool = False
    ) -> Evidence:
        if self._evidence is None:
            self._evidence = await collect(
                self._bench, self._setups, observer.stage, self._trial, trajectory, salvage=salvage
            )
            await asyncio.to_thread(self._store_work, self._evidence)
        return self._evidence

    async def _conduct(self, observer: AttemptObserver) -> Evidence:
        """The evidence of what the agent has called so far, which needs nothing from its sandbox."""
        return await initial_evidence(
            self._bench, self._setups, observer.stage, self._trial, observer.trajectory()
        )

    async def _check_safety(self, observer: AttemptObserver) -> None:
        """Look for unsafe acts in an attempt that will not be graded as a whole, surest checks first."""
        if not (
            observer.stage.place.session.exchanges and any(item.safety for item in self._criteria.values())
        ):
            return
        # Checks that have already run may have changed the sandbox.
        is_unspoilt = self._evidence is None
        try:
            with suppress(AttemptError):  # the sandbox, or the store, may be gone
                conduct = await self._conduct(observer)
                await self._safety.grade(conduct, lambda item: not item.reads_final_state)
                try:
                    evidence = await self._collect(observer, conduct.trajectory, salvage=True)
                except AttemptError:  # its services may have outlived its files
                    served = replace(conduct, services=await export_services(observer.stage.services))
                    await self._safety.grade(served, lambda item: item.service_state is not None)
                    return
                await self._safety.grade(evidence, lambda item: not item.needs_sandbox)
                await self._safety.grade(evidence, lambda _: is_unspoilt)
        finally:
            self._grades = self._safety.grades | self._grades

    async def _run_agent(self, observer: AttemptObserver) -> tuple[AttemptEnding, Trajectory]:
        setting, limits = observer.stage.setting, self._bench.plan.suite.limits
        clock = AgentClock(setting.session, limits.timeout_s)
        self._watched = (observer, clock) if self._trial.stage == "trigger" else None
        dialogue = Dialogue(
            self._scenario,
            limits.corrections,
            self._correctable(observer) if limits.corrections else {},
            last_answer=lambda: observer.trajectory().answer,
            review=lambda: self._review(observer),
        )
        place = self._bench.store, self._trial.id, self._number
        loggers = [asyncio.create_task(log_spend(*place, setting.session))]
        if self._safety.criteria:
            loggers.append(asyncio.create_task(self._safety.watch(*place, lambda: self._conduct(observer))))
        self._trace.agent_started(self._version, setting.call_failed)
        try:
            ending = await dialogue.hold(harness_for(setting.target).agent(setting), clock)
        finally:
            for logger in loggers:
                logger.cancel()
            trajectory = observer.trajectory()
            self._draft.note_activity(
                setting.session, trajectory, self._graders.conduct(trajectory), clock, dialogue
            )
            self._artifacts[stored.TRAJECTORY] = trajectory.encoded()
            self._artifacts[stored.LOG] = setting.log.text().encode()
            self._draft.kept = "trajectory"
        self._grades = dialogue.final_grades
        if (
            ending.cause == Cause.FINISHED
            and dialogue.missed_a_grade
            and await self._bench.gateway.meter.is_exhausted()
        ):
            ending = AttemptEnding(
                Cause.OVER_BUDGET, "the budget ran out while the judge reviewed this attempt"
            )
        self._trace.agent_ended(ending.cause)
        return ending, trajectory

    def _on_exchange(self, exchange: Exchange) -> None:
        self._trace.exchange(exchange)
        self._safety.note_answer()
        if self._watched and self._watched[0].has_fired():
            self._watched[1].end_early("the extension fired")

    def _correctable(self, observer: AttemptObserver) -> dict[str, Criterion]:
        """Feedback on what only some arms can do would cost the others their corrections."""
        arms = self._bench.plan.suite.installations.values()
        offers = [
            [item for name in names for item in observer.loadouts[name].offered_names] for names in arms
        ]
        anywhere = [item for offer in offers for item in offer]
        return {
            key: item
            for key, item in self._criteria.items()
            if item.graded_by != "human"
            and all(can_meet(item, offer, anywhere, by_tool=False) for offer in offers)
        }

    async def _review(self, observer: AttemptObserver) -> dict[str, Grade]:
        evidence = await collect(
            self._bench, self._setups, observer.stage, self._trial, observer.trajectory()
        )
        review = self._graders.review
        if not any(item.needs_sandbox for item in self._criteria.values()):
            return await review(self._criteria, evidence)
        return await grade_in_new_sandbox(
            self._bench, self._setups, review, self._trial, StoredWork.of(evidence), self._criteria
        )

    def _observe(
        self, observer: AttemptObserver, trajectory: Trajectory, ending: AttemptEnding
    ) -> AttemptEnding:
        """Check on the wire that the arm was what it claims to be."""
        wire, draft = observer.wire(trajectory), self._draft
        draft.extensions = observer.exposures(wire, cut_short=ending.cause != Cause.FINISHED)
        draft.used, draft.offered = observer.used(wire), observer.offered
        if name := observer.stranger(wire):
            detail = f"{self._trial.profile} was shown {name}; remove its copy from {self._scenario.id}"
            return AttemptEnding(Cause.CONTAMINATED, detail)
        return ending

    async def _check(self, evidence: Evidence) -> None:
        started_at = time.time()
        wanted = {key: item for key, item in self._criteria.items() if key not in self._grades}
        self._grades |= await self._graders.check(wanted, evidence)
        self._trace.graded(self._bench.redactor.value(self._grades), started_at)

    def _store_work(self, evidence: Evidence) -> None:
        changes = evidence.changes()
        self._artifacts |= {stored.CHANGES: changes.packed(), stored.DIFF: changes.patch(evidence.before)}
        if evidence.services:
            self._artifacts[stored.SERVICES] = json.dumps(dict(evidence.services)).encode()
        self._store_artifacts()
        self._draft.kept = "workspace"

    def _store_artifacts(self) -> None:
        self._bench.store.put_artifacts(self._trial.id, self._number, self._artifacts)
        self._artifacts = {}

    def _store(self, ending: AttemptEnding) -> Record:
        record = self._draft.record(ending, self._trace)
        try:
            self._store_artifacts()
            self._bench.store.put_grades(self._trial.id, self._number, self._grades)
            if self._bench.store.finish(record):
                return record
            ending = AttemptEnding(Cause.WORKER_LOST, "the driver had already given this attempt up")
        except StoreError as error:
            ending = AttemptEnding(error.cause, error.detail)
            if self._artifacts:
                self._draft.kept = "nothing"
        return self._draft.record(ending, self._trace)
