"""What must hold after a soak. Each check gives what it saw, and what is wrong."""

import gzip
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from benchmarks.soak.faults import LOGGED_WITHIN_S
from benchmarks.soak.processes import Drivers, command_of
from benchmarks.soak.provider import CALL_TOKENS, Charge, Outage
from benchmarks.soak.workload import JUDGED, SECRET, Place, Workload
from windtunnel_core.history import Attempt
from windtunnel_core.outcomes import HANDLING, Cause
from windtunnel_core.records import AttemptStart
from windtunnel_core.results import results_of
from windtunnel_core.store.lease import current_holder
from windtunnel_core.store.run import CHANGES, DIFF, LOG, TRAJECTORY, RunStore

_EXCUSES = {
    Cause.WORKER_LOST: {"kill_worker", "kill_waiting_worker"},
    Cause.INTERRUPTED: {"interrupt_driver"},
    Cause.STORE_FAILED: {"store_full"},
    Cause.PROVIDER_FAILED: {"stall"},
}
"""The only faults that may cost a trial an attempt."""
_PROVIDER_CAUSES = (
    Cause.PROVIDER_FAILED,
    Cause.PROVIDER_REFUSED,
    Cause.KEY_REFUSED,
    Cause.QUOTA_SPENT,
    Cause.NO_ACTIVITY,
)


@dataclass
class Finding:
    claim: str
    seen: str = ""
    wrong: list[str] = field(default_factory=list)


class StoredRun:
    def __init__(self, store: RunStore) -> None:
        current = store.current()
        assert current, "no driver got as far as its first trial"
        self.store, self.history = store, store.history()
        results = results_of(store.plan(current.suite), self.history)
        self.results = {Place(r.trial.scenario, r.trial.profile, r.trial.target): r for r in results}

    def attempts(self, place: Place) -> list[Attempt]:
        return self.history.attempts(self.results[place].trial.id)

    def started_at(self, place: Place, attempt: Attempt) -> float:
        if attempt.record:
            return attempt.record.started_at.timestamp()
        started = self.store.artifact(self.results[place].trial.id, attempt.number, "started.json")
        return AttemptStart.model_validate_json(started or b"").started_at.timestamp()


def faults_struck(planned: Counter[str], struck: Counter[str]) -> Finding:
    finding = Finding("Every kind of fault struck")
    finding.seen = ", ".join(f"{kind} {count} ({struck[kind]})" for kind, count in sorted(planned.items()))
    finding.wrong = [
        f"{kind} met {struck[kind]} of at least {count}: give more --trials"
        for kind, count in planned.items()
        if struck[kind] < count
    ]
    return finding


def one_result_each(run: StoredRun, workload: Workload, report: dict) -> Finding:
    finding = Finding("Every trial has exactly one counted result, that of a clean run")
    for place in workload.places:
        result = run.results[place]
        settled = [a for a in run.attempts(place) if a.record and HANDLING[a.record.cause].settles]
        cause, outcome = result.record and result.record.cause, workload.outcome(place)
        if len(settled) != 1 or result.outcome != outcome or cause not in workload.causes(place):
            finding.wrong.append(
                f"{'/'.join(place)} is {result.outcome} ({cause}), with {len(settled)} results; "
                f"a clean run has it {outcome} ({' or '.join(sorted(workload.causes(place)))})"
            )
    expected = Counter(str(workload.outcome(place)) for place in workload.places)
    reported = {name: count for name, count in report.get("trials", {}).items() if count}
    if reported != {"planned": len(workload.places), **expected}:
        finding.wrong.append(f"the report has {reported}")
    finding.seen = f"{expected['passed']:,} passed and {expected['failed']:,} failed"
    return finding


def all_judged(run: StoredRun, workload: Workload, served_tokens: int) -> Finding:
    """Every attempt that is graded has the judge's verdict, and no more tokens than judges were served."""
    finding, grades = Finding("Every gradable trial has its judge's verdict"), []
    for place, result in run.results.items():
        if result.record and HANDLING[result.record.cause].grade:
            grades.append(grade := result.grades.get(JUDGED))
            if grade is None or grade.passed != workload.is_right(place):
                finding.wrong.append(f"{'/'.join(place)} has {grade.explanation if grade else 'no grade'}")
    tokens = sum(grade.spend.tokens for grade in grades if grade and grade.spend)
    if tokens > served_tokens:
        finding.wrong.append(f"the grades have {tokens} tokens, and judges were served {served_tokens}")
    finding.seen = f"{len(grades):,} verdicts; {tokens:,} of {served_tokens:,} tokens served"
    return finding


def outages_cost_nothing(run: StoredRun, outages: list[Outage], drivers: Drivers) -> Finding:
    """No attempt or grade was given up for an outage, though each outage met both."""
    finding, longest_s = Finding("No attempt or grade is discarded for an outage"), 0.0
    spans = [(outage.started_at, outage.ended_at) for outage in outages if outage.started_at]
    survivors = 0
    for place in run.results:
        for attempt in run.attempts(place):
            name, record = f"{'/'.join(place)} #{attempt.number}", attempt.record
            # A resume grades again, which would hide a grade that was lost.
            for grade in chain.from_iterable(attempt.grades.values()):
                if grade.grader and grade.passed is None:
                    finding.wrong.append(f"{name} lost a grade: {grade.explanation}")
            if record is None or not any(
                record.started_at.timestamp() < end and start < record.finished_at.timestamp()
                for start, end in spans
            ):
                continue
            survivors += HANDLING[record.cause].settles
            longest_s = max(longest_s, record.activity.waited_s if record.activity else 0)
            # A call that stalls is another fault, which may meet the same attempt.
            if record.cause in _PROVIDER_CAUSES and "went unanswered" not in (record.detail or ""):
                finding.wrong.append(f"{name} ended as {record.cause}: {record.detail}")
    calls = sum((outage.calls for outage in outages), Counter[str]())
    if outages and not (survivors and calls["agents"] and calls["judges"]):
        finding.wrong.append("no outage met both agents and judges: give more --trials")
    if outages and "for the provider: " not in drivers.log.read_text(encoding="utf-8", errors="replace"):
        finding.wrong.append("no driver said what it was waiting for")
    finding.seen = (
        f"{len(outages)} failed {calls['agents']} calls of agents and {calls['judges']} of judges. "
        f"{survivors} attempts lived through one, and waited up to {longest_s:.0f} s"
    )
    return finding


def spend_on_record(
    run: StoredRun, charges: dict[Place, list[Charge]], kills: list[float], report: dict
) -> Finding:
    finding, total = Finding("Every attempt and its spend are on record"), Counter[str]()
    for place in run.results:
        attempts, calls = run.attempts(place), charges.get(place, [])
        starts = [*(run.started_at(place, attempt) for attempt in attempts), math.inf]
        if any(call.asked_at < starts[0] for call in calls):
            finding.wrong.append(f"{'/'.join(place)} called the model before any attempt on record")
        for graded, start, end in zip(attempts, starts, starts[1:], strict=False):
            attempt = replace(graded, grades={})
            total["judged"] += graded.spend.tokens - attempt.spend.tokens
            own = [call for call in calls if start <= call.asked_at < end]
            served = CALL_TOKENS * sum(call.served_at is not None for call in own)
            is_lost = attempt.record is None or attempt.record.cause == Cause.WORKER_LOST
            faults = _gaps_of_lost(attempt, own, start, end, kills) if is_lost else _gaps(attempt, own)
            if attempt.spend.tokens > served:
                finding.wrong.append(f"{'/'.join(place)} #{attempt.number} has more tokens than were served")
            finding.wrong += [f"{'/'.join(place)} #{attempt.number} {fault}" for fault in faults]
            total["logged"] += is_lost * attempt.spend.tokens
            total.update(attempts=1, lost=is_lost, served=served, recorded=attempt.spend.tokens)
            total["killed" if is_lost else "left"] += served - attempt.spend.tokens
    folders = {tuple(key.split("/")[1:3]) for key in run.store.store.list("trials/")}
    if len(folders) != total["attempts"]:
        finding.wrong.append(f"the store has {len(folders)} attempts, and the history {total['attempts']}")
    if (reported := report.get("spend", {}).get("tokens")) != (stored := total["recorded"] + total["judged"]):
        finding.wrong.append(f"the report has {reported} tokens, and the store {stored}")
    finding.seen = (
        f"{total['attempts']:,} attempts; {total['recorded']:,} of {total['served']:,} tokens served. "
        f"{total['lost']} killed attempts kept {total['logged']:,} and lost {total['killed']:,}; "
        f"abandoned calls lost {total['left']:,}"
    )
    return finding


def _gaps(attempt: Attempt, calls: list[Charge]) -> Iterator[str]:
    unknown = len(calls) - attempt.spend.tokens // CALL_TOKENS
    if unknown > attempt.spend.unmetered_calls:
        yield f"lacks the usage of {unknown} calls, and admits to {attempt.spend.unmetered_calls}"


def _gaps_of_lost(
    attempt: Attempt, calls: list[Charge], start: float, end: float, kills: list[float]
) -> Iterator[str]:
    # A driver hands out work for a moment after a worker's death.
    near = [at for at in kills if start - LOGGED_WITHIN_S < at < end]
    if not near:
        yield "has no record of its own, though nothing was killed"
        return
    killed_at = min((at for at in near if at > start), default=start)
    old = sum(call.served_at is not None and call.served_at < killed_at - LOGGED_WITHIN_S for call in calls)
    if attempt.spend.tokens < old * CALL_TOKENS:
        yield f"lacks tokens that were served over {LOGGED_WITHIN_S} s before it was killed"
    if not attempt.spend.unmetered_calls:
        yield "was killed, yet its spend is given as exact"


def rogues_contained(run: StoredRun, workload: Workload, planned: Counter[str]) -> Finding:
    finding = Finding("A misbehaving agent fails its own trial and no other")
    retried: Counter[Cause] = Counter()
    for place, result in run.results.items():
        for record in filter(None, (attempt.record for attempt in run.attempts(place))):
            retried[record.cause] += not HANDLING[record.cause].settles
            excused = _EXCUSES.get(record.cause, set()) & planned.keys()
            if record.cause not in workload.causes(place) and not excused:
                finding.wrong.append(f"{'/'.join(place)} ended as {record.cause}: {record.detail}")
        if workload.rogues.get(place) == "links" and result.record:
            for name in (CHANGES, DIFF, LOG, TRAJECTORY):
                data = run.store.artifact(result.trial.id, result.record.attempt, name) or b""
                if SECRET.encode() in (gzip.decompress(data) if name == CHANGES else data):
                    finding.wrong.append(f"the {name} of {'/'.join(place)} holds what a link pointed to")
    outside = [path.read_text(encoding="utf-8") for path in workload.outside.glob("*")]
    if outside != [workload.outside_text]:
        finding.wrong.append("the folder that links pointed to was changed")
    others = ", ".join(f"{cause} {count}" for cause, count in sorted((+retried).items()))
    finding.seen = f"{len(workload.rogues)} misbehaved. Attempts that other faults ended: {others or 'none'}"
    return finding


def nothing_left(run: StoredRun, drivers: Drivers, temp: Path) -> Finding:
    finding = Finding("Nothing is left behind")
    finding.wrong += [f"process {item.pid}: {command_of(item)[:100]}" for item in drivers.alive()]
    finding.wrong += [str(path) for path in sorted({*temp.iterdir(), *drivers.traces}) if path.exists()]
    if current_holder(run.store.store):
        finding.wrong.append("the lease is still held")
    if "Traceback" in drivers.log.read_text(encoding="utf-8", errors="replace"):
        finding.wrong.append("a traceback, in a driver's log")
    finding.seen = f"processes, sandboxes, the lease, and {len(drivers.traces)} folders, locks and cgroups"
    return finding
