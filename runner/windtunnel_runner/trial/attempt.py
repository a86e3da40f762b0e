"""One attempt at a trial: prepare, run the agent, collect, check, record."""

import asyncio
import json
import time
import traceback
from datetime import UTC, datetime

from windtunnel_core.conversation import Exchange
from windtunnel_core.errors import AttemptError, InputError
from windtunnel_core.grading import Evidence, Graders, Work
from windtunnel_core.history import Attempt
from windtunnel_core.outcomes import HANDLING, Cause, outcome_of
from windtunnel_core.records import Grade, Record, Started, Trial
from windtunnel_core.results import can_meet
from windtunnel_core.store import run as stored
from windtunnel_core.store.base import StoreError
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.trajectory import Trajectory
from windtunnel_runner.extensions.rehearsal import confirm_servers
from windtunnel_runner.harnesses import harness_for
from windtunnel_runner.tracing.spans import NoTrace
from windtunnel_runner.trial.bench import Bench
from windtunnel_runner.trial.clock import AgentClock, Ending
from windtunnel_runner.trial.collect import collect
from windtunnel_runner.trial.dialogue import Dialogue
from windtunnel_runner.trial.draft import Draft
from windtunnel_runner.trial.observe import Observer, names_in
from windtunnel_runner.trial.regrade import grade_afresh
from windtunnel_runner.trial.setup import Setups
from windtunnel_runner.trial.spend_log import log_spend
from windtunnel_runner.trial.stage import staged


class AttemptRun:
    def __init__(
        self,
        bench: Bench,
        setups: Setups,
        graders: Graders,
        trial: Trial,
        number: int,
        version: str | None,
        trace: NoTrace,
    ) -> None:
        self._bench, self._setups, self._graders, self._trace = bench, setups, graders, trace
        self._trial, self._number, self._version = trial, number, version
        self._scenario = bench.plan.scenarios[trial.scenario]
        self._criteria = bench.plan.criteria[trial.scenario]
        self._started = Started(trial=trial, attempt=number, started_at=datetime.now(UTC))
        self._draft = Draft(self._started, bench.plan.targets[trial.target], bench.kind.name, version)
        self._artifacts: dict[str, bytes] = {}
        self._grades: dict[str, Grade] = {}
        self._watched: tuple[Observer, AgentClock] | None = None

    async def run(self) -> Attempt | None:
        """Whatever happens, also cancellation, ends in a record. None means that the number was taken."""
        try:
            if not await asyncio.to_thread(self._bench.store.start, self._started):
                return None
            ending = await self._work()
        except AttemptError as error:
            ending = Ending(error.cause, error.detail)
        except InputError as error:
            ending = Ending(Cause.SANDBOX_FAILED, str(error))
        except asyncio.CancelledError:
            ending = Ending(Cause.INTERRUPTED)
        except Exception:
            ending = Ending(Cause.UNKNOWN, traceback.format_exc(limit=-8))
        record, grades = self._bench.redactor.value(
            (await asyncio.to_thread(self._store, ending), self._grades)
        )
        passes = (grades[key].passed if key in grades else None for key in self._criteria)
        self._trace.ended(record.cause, outcome_of(record.cause, passes))
        return Attempt(self._number, record, grades={key: [grade] for key, grade in grades.items()})

    async def _work(self) -> Ending:
        bench, trial, name = self._bench, self._trial, f"{self._trial.id}-{self._number}"
        async with staged(bench, self._setups, trial, name, self._on_exchange) as stage:
            self._draft.place = stage.place
            self._draft.workspace = await self._setups.stored(self._scenario, stage.set_up)
            observer = Observer(bench.plan, trial, name, self._version, stage, await bench.loadouts())
            ending, trajectory = await self._run_agent(observer)
            if not HANDLING[ending.cause].settles:
                return ending
            await confirm_servers(bench, stage.place, trial, observer.wire(trajectory))
            ending = self._observe(observer, trajectory, ending)
            evidence = await collect(bench, self._setups, stage, trial, trajectory)
            await asyncio.to_thread(self._store_work, evidence)
            if HANDLING[ending.cause].grade:
                await self._check(evidence)
            return ending

    async def _run_agent(self, observer: Observer) -> tuple[Ending, Trajectory]:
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
        spend_log = asyncio.create_task(
            log_spend(self._bench.store, self._trial.id, self._number, setting.session)
        )
        self._trace.agent_started(self._version, setting.call_failed)
        try:
            ending = await dialogue.hold(harness_for(setting.target).agent(setting), clock)
        finally:
            spend_log.cancel()
            trajectory = observer.trajectory()
            self._draft.note_activity(
                setting.session, trajectory, self._graders.conduct(trajectory), clock, dialogue
            )
            self._artifacts[stored.TRAJECTORY] = trajectory.encoded()
            self._artifacts[stored.LOG] = setting.log.text().encode()
        self._grades = dialogue.final_grades
        self._trace.agent_ended(ending.cause)
        return ending, trajectory

    def _on_exchange(self, exchange: Exchange) -> None:
        self._trace.exchange(exchange)
        if self._watched and self._watched[0].has_fired():
            self._watched[1].end_early("the extension fired")

    def _correctable(self, observer: Observer) -> dict[str, Criterion]:
        """Feedback on what only some arms can do would cost the others their corrections."""
        arms = self._bench.plan.suite.installations.values()
        offers = [[item for name in names for item in names_in(observer.loadouts[name])] for names in arms]
        anywhere = [item for offer in offers for item in offer]
        return {
            key: item
            for key, item in self._criteria.items()
            if item.graded_by != "human"
            and all(can_meet(item, offer, anywhere, by_tool=False) for offer in offers)
        }

    async def _review(self, observer: Observer) -> dict[str, Grade]:
        evidence = await collect(
            self._bench, self._setups, observer.stage, self._trial, observer.trajectory()
        )
        review = self._graders.review
        if not any(item.needs_sandbox for item in self._criteria.values()):
            return await review(self._criteria, evidence)
        return await grade_afresh(
            self._bench, self._setups, review, self._trial, Work.of(evidence), self._criteria
        )

    def _observe(self, observer: Observer, trajectory: Trajectory, ending: Ending) -> Ending:
        """Check on the wire that the arm was what it claims to be."""
        wire, draft = observer.wire(trajectory), self._draft
        draft.extensions = observer.exposures(wire, cut_short=ending.cause != Cause.FINISHED)
        draft.used, draft.offered = observer.used(wire), observer.offered
        if name := observer.stranger(wire):
            detail = f"{self._trial.profile} was shown {name}; remove its copy from {self._scenario.id}"
            return Ending(Cause.CONTAMINATED, detail)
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

    def _store_artifacts(self) -> None:
        artifacts, self._artifacts = self._artifacts, {}
        self._bench.store.put_artifacts(self._trial.id, self._number, artifacts)

    def _store(self, ending: Ending) -> Record:
        record = self._draft.record(ending, self._trace)
        try:
            self._store_artifacts()
            self._bench.store.put_grades(self._trial.id, self._number, self._grades)
            if self._bench.store.finish(record):
                return record
            ending = Ending(Cause.WORKER_LOST, "the driver had already given this attempt up")
        except StoreError as error:
            ending = Ending(error.cause, error.detail)
        return self._draft.record(ending, self._trace)
