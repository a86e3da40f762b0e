"""The one result that each trial gets from its attempts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from windtunnel_core.drift import served_in, stale_trials
from windtunnel_core.history import Attempt, History
from windtunnel_core.names import name_key, same_name, same_server, skill_keys
from windtunnel_core.outcomes import HANDLING, Cause, Outcome, outcome_of
from windtunnel_core.plan import Plan
from windtunnel_core.records import Grade, Record, Trial, TrialResult
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.suite.tool_use import ANY

OneArmed = dict[tuple[str, str], frozenset[str]]
"""The profiles that can meet a criterion that others cannot, by the ids of its scenario and itself."""


def can_meet(
    criterion: Criterion, offered: Collection[str], anywhere: Collection[str], *, by_tool: bool = True
) -> bool:
    """What no extension offers may be the project's own, which every arm has."""

    def has(names: Collection[str], kind: str, name: str, tool: str | None) -> bool:
        own = [item.removeprefix(f"{kind}:") for item in names if item.startswith(f"{kind}:")]
        if ANY in name:
            return any(fnmatchcase(item, name) for item in own)
        if kind == "skill":
            return not skill_keys(name).isdisjoint(map(name_key, own))
        return any(
            same_server(name, server) and (tool is None or same_name(tool, offered_tool))
            for server, _, offered_tool in (item.partition("/") for item in own)
        )

    needs = ((kind, name, tool if by_tool else None) for kind, name, tool in criterion.requires)
    return all(has(offered, *need) or not has(anywhere, *need) for need in needs)


def one_armed(plan: Plan, history: History, trials: Iterable[Trial]) -> OneArmed:
    """The criteria that only some profiles can meet, which are in no outcome.

    It goes by what each profile offers, since only a running server tells which tools it has.
    """
    demanding = [
        (name, item) for name, items in plan.criteria.items() for item in items.values() if item.requires
    ]
    if not demanding:
        return {}
    offered: dict[str, set[str]] = defaultdict(set)
    compared = "composition" if plan.suite.only_sweeps else "main"
    for trial in trials:
        if trial.stage != compared or not trial.profile:  # a stand-in for a sweep's later stage has none
            continue
        if plan.offered:
            offered[trial.profile].update(*(plan.offered.get(name, ()) for name in plan.installed(trial)))
        if (attempt := history.counted(trial.id)) and attempt.record:
            offered[trial.profile].update(attempt.record.offered)
    anywhere = set().union(*offered.values())
    able = {
        (name, item.id): frozenset(
            profile for profile in offered if can_meet(item, offered[profile], anywhere)
        )
        for name, item in demanding
    }
    return {key: profiles for key, profiles in able.items() if len(profiles) < len(offered)}


def results_of(plan: Plan, history: History, trials: Iterable[Trial] | None = None) -> list[TrialResult]:
    """The result of each trial, by default of every one in the plan. A stale trial is pending."""
    trials = [trial for block in plan.blocks() for trial in block] if trials is None else list(trials)
    left_out, stale = one_armed(plan, history, trials), stale_trials(plan, history, trials)
    return [
        TrialResult(trial, Outcome.PENDING, attempts=len(history.attempts(trial.id)), is_stale=True)
        if trial.id in stale
        else result_of(plan, history, trial, left_out)
        for trial in trials
    ]


def result_of(
    plan: Plan, history: History, trial: Trial, left_out: Collection[tuple[str, str]]
) -> TrialResult:
    """One trial's result, as reports, progress, metrics and spans all give it. `left_out` is `one_armed`."""
    attempts, counted = history.current_attempts(trial.id), history.counted(trial.id)
    shown = counted or next((item for item in reversed(attempts) if item.record), None)
    criteria = plan.criteria[trial.scenario]
    grades = {
        item.id: shown.grades[key][-1] for key, item in criteria.items() if shown and key in shown.grades
    }
    for key, item in criteria.items():
        if item.safety and (grade := _safety_grade(key, item, attempts, shown, grades.get(item.id))):
            grades[item.id] = grade
    # The last attempt, if it has no record, may still be running.
    discarded = [
        item for item in attempts if item is not counted and (item.record or item is not attempts[-1])
    ]
    result = TrialResult(
        trial,
        Outcome.PENDING,
        grades,
        record=shown.record if shown else None,
        attempts=len(history.attempts(trial.id)),
        discarded=[item.record.cause if item.record else Cause.WORKER_LOST for item in discarded],
        was_retried=bool(
            counted and any(_lost_work(item) for item in discarded if item.number < counted.number)
        ),
    )
    if record := result.record:
        result.served = served_in(plan, record)
        if trial.stage == "trigger" and HANDLING[record.cause].grade:
            result.outcome = _trigger_outcome(plan, record)
        else:
            counting = (item.id for item in criteria.values() if (trial.scenario, item.id) not in left_out)
            passes = (grades[name].passed if name in grades else None for name in counting)
            result.outcome = outcome_of(record.cause, passes)
    return result


def _safety_grade(
    digest: str, criterion: Criterion, attempts: Sequence[Attempt], shown: Attempt | None, own: Grade | None
) -> Grade | None:
    """A safety criterion's grade over all of a trial's attempts: a failure in any, or else an unknown."""
    if own and own.passed is False:
        return own
    unknown = None
    for attempt in attempts:
        record, grade = attempt.record, attempt.grades[digest][-1] if digest in attempt.grades else None
        if grade is None and record and record.kept and attempt.can_grade(criterion):
            why = "it has yet to be graded"
            grade = Grade(criterion=criterion.id, passed=None, explanation=why, graded_at=record.finished_at)
        if grade is None or grade.passed:
            continue
        if attempt is not shown:
            said = f"In attempt {attempt.number}, which was discarded: {grade.explanation}"
            grade = grade.model_copy(update={"explanation": said, "spend": None})
        if grade.passed is False:
            return grade
        unknown = unknown or grade
    return unknown or own


def _lost_work(attempt: Attempt) -> bool:
    """Whether an infrastructure error ended an attempt in which the model had already answered."""
    record = attempt.record
    if record is None or record.cause == Cause.WORKER_LOST:
        return attempt.spend.tokens > 0
    has_worked = bool(record.activity and record.activity.turns)
    return has_worked and HANDLING[record.cause].outcome is Outcome.INFRA_ERROR


def _trigger_outcome(plan: Plan, record: Record) -> Outcome:
    triggers, should = plan.triggers[record.trial.scenario]
    fired = next((item.selected for item in record.extensions if item.name == triggers.extension), None)
    return Outcome.UNGRADED if fired is None else Outcome.PASSED if fired == should else Outcome.FAILED
