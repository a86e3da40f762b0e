"""Stop starting trials that can only meet the same infrastructure error."""

from collections import defaultdict
from collections.abc import Sequence

from windtunnel_core.outcomes import HANDLING
from windtunnel_core.records import Grade, PlannedTrial, Record

TRIALS_PER_SCENARIO = 2
SCENARIOS_PER_TARGET = 3
MAX_UNANSWERED_JUDGE_JOBS = 20


class CircuitBreaker:
    """Stops a scenario, a target or the judge after repeated infrastructure errors.

    It counts only trials that used up their attempts, so one burst of errors never trips it. A refused
    key stops its target at once.
    """

    def __init__(self) -> None:
        self._in_scenario: dict[tuple[str, str], int] = defaultdict(int)
        self._in_arm: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._stopped_scenarios: dict[tuple[str, str], str] = {}
        self._stopped_targets: dict[str, str] = {}
        self._unanswered = 0
        self.judge_reason: str | None = None

    def judged(self, grades: Sequence[Grade]) -> None:
        """Count a judge's job. Even a nonsense answer shows that the judge is up."""
        answered = any(grade.passed is not None or (grade.spend and grade.spend.tokens) for grade in grades)
        self._unanswered = 0 if answered else self._unanswered + 1
        if self._unanswered >= MAX_UNANSWERED_JUDGE_JOBS and not self.judge_reason:
            why = grades[0].explanation if grades else "its workers keep dying"
            self.judge_reason = f"Stopped judging: {why}\n`windtunnel regrade` will finish it."

    def settled(self, trial: PlannedTrial) -> None:
        self._in_scenario.pop((trial.target, trial.scenario), None)
        self._in_arm.pop((trial.target, trial.profile), None)

    def exhausted(self, record: Record) -> None:
        trial = record.trial
        scenario, arm = (trial.target, trial.scenario), (trial.target, trial.profile)
        self._in_scenario[scenario] += 1
        self._in_arm[arm].add(trial.scenario)
        if self._in_scenario[scenario] >= TRIALS_PER_SCENARIO:
            self._stopped_scenarios.setdefault(
                scenario, f"Stopped {trial.scenario} on {trial.target}, because {_why(record)}"
            )
        if len(self._in_arm[arm]) >= SCENARIOS_PER_TARGET:
            self.stop_target(record)

    def stop_target(self, record: Record) -> None:
        """Stop every trial of the record's target, for the reason that the record gives."""
        target = record.trial.target
        self._stopped_targets.setdefault(target, f"Stopped {target}, because {_why(record)}")

    def reason(self, trial: PlannedTrial) -> str | None:
        return self._stopped_targets.get(trial.target) or self._stopped_scenarios.get(
            (trial.target, trial.scenario)
        )


def _why(record: Record) -> str:
    return HANDLING[record.cause].meaning + (f": {record.detail.strip()}" if record.detail else "")
