"""An attempt's record, filled in as far as the attempt gets."""

import asyncio
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

from windtunnel_core.conversation import StopReason
from windtunnel_core.grading import Conduct
from windtunnel_core.records import (
    Activity,
    AttemptStart,
    Environment,
    Exposure,
    FailureTag,
    KeptWork,
    Record,
    SpendSoFar,
)
from windtunnel_core.sandbox import SandboxInfo
from windtunnel_core.store.base import StoreError
from windtunnel_core.store.run import RunStore
from windtunnel_core.suite.target import Target
from windtunnel_core.trajectory import Trajectory
from windtunnel_core.usage import Spend
from windtunnel_runner.gateway import Session
from windtunnel_runner.tracing.spans import NullTrace
from windtunnel_runner.trial.agent import AgentClock, AttemptEnding, Dialogue
from windtunnel_runner.trial.context import RunningSandbox
from windtunnel_runner.trial.transcript import total_usage

# MERGED draft:
# An attempt's record, filled in as far as the attempt gets.


MAX_ANSWER_CHARACTERS = 2000
MAX_DETAIL_CHARACTERS = 4000


def environment_of(
    target: Target, sandbox: str, version: str | None, info: SandboxInfo | None
) -> Environment:
    where = {
        name: getattr(info, name)
        for name in ("os", "arch", "node", "image", "image_digest", "resources")
        if info
    }
    return Environment(
        harness=target.harness, harness_version=version, model=target.model, sandbox=sandbox, **where
    )


def _storable(text: str, limit: int) -> str:
    return text[:limit].encode(errors="replace").decode()


class RecordBuilder:
    def __init__(self, started: AttemptStart, target: Target, sandbox: str, version: str | None) -> None:
        self.place: RunningSandbox | None = None
        self.activity: Activity | None = None
        self.extensions: list[Exposure] = []
        self.used: list[str] = []
        self.offered: list[str] = []
        self.workspace: str | None = None
        self.kept: KeptWork = "nothing"
        self.replaces: int | None = None
        self._symptoms: list[FailureTag] = []
        self._judging = Spend()
        self._started, self._target, self._sandbox, self._version = started, target, sandbox, version

    def note_activity(
        self,
        session: Session,
        trajectory: Trajectory,
        conduct: Conduct,
        clock: AgentClock,
        dialogue: Dialogue,
    ) -> None:
        self._symptoms, self._judging = conduct.symptoms, dialogue.superseded_spend
        in_calls_s = sum(item.finished_at - item.started_at for item in session.exchanges)
        failures = [call.extra.failed for call, _ in trajectory.calls()]
        self.activity = Activity(
            turns=len(session.exchanges),
            tool_calls=len(failures),
            failed_tool_calls=None if failures and set(failures) == {None} else failures.count(True),
            invalid_tool_calls=conduct.invalid_tool_calls,
            recoveries=conduct.recoveries,
            questions=conduct.questions,
            corrections=dialogue.corrections,
            replies_cut_short=sum(
                item.reply.stop_reason == StopReason.CUT_SHORT for item in session.exchanges
            ),
            replies_refused=session.refusals,
            duration_s=clock.used_s,
            model_s=min(max(in_calls_s - session.waited_s, 0.0), clock.used_s),
            waited_s=session.waited_s,
            usage=total_usage(session.exchanges),
            answer=_storable(trajectory.answer, MAX_ANSWER_CHARACTERS),
        )

    def record(self, ending: AttemptEnding, trace: NullTrace) -> Record:
        session = self.place.session if self.place else None
        exchanges = session.exchanges if session else []
        environment = environment_of(
            self._target, self._sandbox, self._version, self.place.info if self.place else None
        )
        environment.models_served = sorted({item.reply.model for item in exchanges if item.reply.model})
        environment.calls_served = {}
        for (asked, name), calls in Counter((item.model, item.reply.model) for item in exchanges).items():
            if name:
                environment.calls_served.setdefault(asked, {})[name] = calls
        environment.translated = any(item.translated for item in exchanges)
        return Record(
            trial=self._started.trial,
            attempt=self._started.attempt,
            cause=ending.cause,
            detail=ending.detail and _storable(ending.detail, MAX_DETAIL_CHARACTERS),
            started_at=self._started.started_at,
            finished_at=datetime.now(UTC),
            simulated=self._target.script_path is not None,
            environment=environment,
            activity=self.activity,
            spend=session.spend + self._judging if session else Spend(),
            extensions=self.extensions,
            used=self.used,
            offered=self.offered,
            symptoms=self._symptoms,
            workspace=self.workspace,
            kept=self.kept,
            replaces=self.replaces,
            refused_hosts=list(session.refused_hosts) if session else [],
            hosted_tools=sorted(
                {tool.name for item in exchanges for tool in item.request.tools if tool.hosted}
            ),
            trace_id=trace.trace_id,
            span_id=trace.span_id,
        )


# MERGED spend_log:
# Write down an attempt's spend as it grows, so that killing it does not hide what it cost.


SPEND_LOG_INTERVAL_S = 2.0


async def log_spend(store: RunStore, trial_id: str, attempt: int, session: Session) -> None:
    """Runs until it is cancelled. A short attempt has its record before anything is written here."""
    written, number = session.spend, 0
    while True:
        await asyncio.sleep(SPEND_LOG_INTERVAL_S)
        if (spend := session.spend) != written:
            number += 1
            with suppress(StoreError):
                await asyncio.to_thread(store.put_spend, trial_id, attempt, number, SpendSoFar(spend=spend))
                written = spend
