"""Carry one job out on a worker, and account for it even if the worker dies."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from windtunnel_analysis.from_run.trial_set import PairJob
from windtunnel_cluster.scheduling.schedule import MAX_ATTEMPTS, Job, PoolName
from windtunnel_cluster.workers.pool import WorkerLost, WorkerPool
from windtunnel_cluster.workers.shared_spend import SharedSpend
from windtunnel_cluster.workers.startup import Environments
from windtunnel_cluster.workers.store_wait import StoreRetrier
from windtunnel_core.history import Attempt, History
from windtunnel_core.outcomes import Cause
from windtunnel_core.plan import Plan
from windtunnel_core.records import Environment, Preference, Record
from windtunnel_core.results import ProfileSpecificCriteria
from windtunnel_core.store.base import StoreError
from windtunnel_core.store.run import RunStore

_RETRY_PAUSE_S = 0.5
_ATTEMPT = TypeAdapter(Attempt)


@dataclass(frozen=True)
class Dispatcher:
    pools: Mapping[PoolName, WorkerPool]
    store: RunStore
    plan: Plan
    history: History
    environments: Environments
    spend: SharedSpend | None = None
    store_wait: StoreRetrier = field(default_factory=StoreRetrier)
    _unheard: set[str] = field(default_factory=set)
    """Trials with a job whose worker may have stored more than it has told."""
    _unheard_pairs: set[str] = field(default_factory=set)

    async def carry_out(self, job: Job, left_out: ProfileSpecificCriteria) -> Attempt | None:
        """Make or grade an attempt, and return it as it then stands. None if Ctrl-C came before it began."""
        self._unheard.add(job.trial.id)
        return await (self._attempt(job, left_out) if job.kind == "attempt" else self._grade(job))

    def catch_up(self) -> None:
        """Read from the store what interrupted jobs wrote. Call it once the workers are gone."""
        with suppress(StoreError):
            for trial_id in self._unheard:
                for attempt in self.store.attempts_of(trial_id):
                    self.history.add(trial_id, attempt)
            newest = dict(self.store.preferences()) if self._unheard_pairs else {}
            for key in self._unheard_pairs & newest.keys():
                if newest[key] != self.history.preferences.get(key):
                    self.history.add_preference(key, newest[key])

    async def compare(self, job: PairJob) -> Preference | None:
        attempts = (self.history.counted(trial.id) for trial in (job.baseline, job.profile))
        records = (attempt.record for attempt in attempts if attempt)
        self._unheard_pairs.add(job.key)
        preference: Preference | None = await self._persistently("judges", "compare", job, *records)
        if preference:
            self._unheard_pairs.discard(job.key)
        return preference

    async def _attempt(self, job: Job, left_out: ProfileSpecificCriteria) -> Attempt | None:
        trial = job.trial
        environment = self.environments[trial.target, self.plan.scenarios[trial.scenario].image]
        if job.earlier_tries:
            await asyncio.sleep(_RETRY_PAUSE_S * job.earlier_tries**2)
        started_at, pool = datetime.now(UTC), self.pools["trials"]
        earlier = [
            item for item in self.history.current_attempts(trial.id) if item.number > (job.replaces or 0)
        ]
        try:
            own = [key for key in left_out if key[0] == trial.scenario]
            attempt: Attempt | None = await pool.call(
                "attempt", job, environment.harness_version, earlier, own
            )
        except WorkerLost as loss:
            attempt = await self.store_wait.write(
                partial(self._give_up, job, environment, started_at, str(loss))
            )
        else:
            if attempt and attempt.record and attempt.record.cause == Cause.STORE_FAILED:
                # Its record, and so its spend, may be nowhere but here.
                attempt = await self.store_wait.write(partial(self._put_on_record, job, attempt)) or attempt
        if attempt is None:
            return None
        self._unheard.discard(trial.id)
        return _compacted(attempt)

    async def _grade(self, job: Job) -> Attempt:
        attempt = next(item for item in self.history.attempts(job.trial.id) if item.number == job.number)
        crew: PoolName = "judges" if job.kind == "judge" else "trials"
        grades = await self._persistently(crew, job.kind, attempt.record, job.digests) or {}
        if grades:
            self._unheard.discard(job.trial.id)
        newer = {digest: [*attempt.grades.get(digest, ()), grade] for digest, grade in grades.items()}
        return replace(attempt, grades=attempt.grades | newer)

    async def _persistently(self, crew: PoolName, method: str, *arguments: object) -> Any:
        """None if its workers keep dying, which leaves the trial ungraded."""
        for _ in range(MAX_ATTEMPTS):
            with suppress(WorkerLost):
                return await self.pools[crew].call(method, *arguments)
        return None

    def _give_up(self, job: Job, environment: Environment, started_at: datetime, why: str) -> Attempt:
        lost = self._stored(job)
        record = Record(
            trial=job.trial,
            attempt=job.number,
            cause=Cause.WORKER_LOST,
            detail=why,
            started_at=started_at,
            finished_at=datetime.now(UTC),
            simulated=self.plan.targets[job.trial.target].script_path is not None,
            environment=environment.model_copy(update={"node": None}),
            spend=replace(lost, grades={}).spend,
            replaces=job.replaces,
        )
        return lost if lost.record else self._put_on_record(job, replace(lost, record=record))

    def _put_on_record(self, job: Job, attempt: Attempt) -> Attempt:
        """Records are written once, so either the worker's own stands or this one does, never both."""
        stored = self._stored(job).grades
        failed = {
            key: grades[-1]
            for key, grades in attempt.grades.items()
            if key not in stored and grades[-1].passed is False
        }
        self.store.put_grades(job.trial.id, job.number, failed)
        return attempt if attempt.record and self.store.finish(attempt.record) else self._stored(job)

    def _stored(self, job: Job) -> Attempt:
        attempts = self.store.attempts_of(job.trial.id)
        return next((item for item in attempts if item.number == job.number), Attempt(job.number))


def _compacted(attempt: Attempt) -> Attempt:
    """The driver keeps every attempt, and an unpickled one has its own copy of each field's name."""
    return _ATTEMPT.validate_python(_ATTEMPT.dump_python(attempt))
