"""Whether the budget has room for another block.

The gateway enforces the limit call by call. This forecast is what lets a run stop between blocks instead.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from windtunnel_core.records import PlannedTrial
from windtunnel_core.suite.decision import Budget
from windtunnel_core.usage import Spend

UNMEASURED_PER_MEASURED = 2
"""Blocks of unmeasured scenarios that may be under way, for each scenario whose cost is known."""
SAFETY_FACTOR = 100
"""More blocks, and further repeats, may start if the budget would hold at this many times the peak cost."""


@dataclass
class _Costs:
    """The total and the highest cost of some trials."""

    trials: int = 0
    total: Spend = field(default_factory=Spend)
    peak: Spend = field(default_factory=Spend)

    def add(self, spend: Spend) -> None:
        self.trials += 1
        self.total += spend
        self.peak = Spend(tokens=max(self.peak.tokens, spend.tokens), usd=max(self.peak.usd, spend.usd))


class BudgetTracker:
    """Learns what each scenario costs, and reserves that for every trial under way."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._by_target: dict[str, _Costs] = defaultdict(_Costs)
        self._by_scenario: dict[tuple[str, str], _Costs] = defaultdict(_Costs)
        self._measured_arms: set[tuple[str, str, str]] = set()
        self._unmetered: set[str] = set()

    def note(self, trial: PlannedTrial, spend: Spend) -> None:
        """Learn from a trial that has run and been judged."""
        if not self._budget.is_set:
            return
        if spend.tokens:
            self._by_target[trial.target].add(spend)
            self._by_scenario[trial.target, trial.scenario].add(spend)
            self._measured_arms.add((trial.target, trial.scenario, trial.profile))
        elif spend.unmetered_calls:
            self._unmetered.add(trial.target)

    def emptied(self, spent: Spend) -> str | None:
        """Why nothing more may be spent, if that is so."""
        return self._overrun(spent, spent.tokens, spent.usd)

    def obstacle(
        self, spent: Spend, under_way: Collection[PlannedTrial], block: Collection[PlannedTrial]
    ) -> str | None:
        """Why a block may not start now. With nothing under way, that is final.

        Alone, a block needs room at the mean cost. Beside others, all need room at the highest cost, so
        that fewer run at once as the budget runs out.
        """
        if not self._budget.is_set:
            return None
        if target := min(self._unmetered - self._by_target.keys(), default=None):
            return f"The model of {target} reports no usage, so the budget cannot be kept. Remove `budget`."
        if any(
            trial.target == other.target and trial.target not in self._by_target
            for trial in block
            for other in under_way
        ):
            return "The cost of a block is not known yet."
        trials = [trial for trial in (*under_way, *block) if trial.target in self._by_target]
        unmeasured = {(t.target, t.scenario, t.repeat) for t in trials if not self._scenario_costs(t)}
        begun = self._by_scenario.keys() | {(trial.target, trial.scenario) for trial in under_way}
        # A further repeat would take room that the unmeasured scenarios under way may turn out to need.
        is_repeat = all((trial.target, trial.scenario) in begun for trial in block)
        is_crowded = len(unmeasured) > UNMEASURED_PER_MEASURED * len(self._by_scenario)
        caution = SAFETY_FACTOR if is_repeat or is_crowded else 1
        tokens, usd = float(spent.tokens), spent.usd
        for trial in trials:
            own = self._scenario_costs(trial)
            costs = own or self._by_target[trial.target]
            if under_way and (trial.target, trial.scenario, trial.profile) not in self._measured_arms:
                # The scenario's cheapest arm tends to finish first, and says little about the others.
                costs = self._by_target[trial.target]
            cost, factor = (
                (costs.peak, 1 if own else caution) if under_way else (costs.total, 1 / costs.trials)
            )
            tokens, usd = tokens + cost.tokens * factor, usd + cost.usd * factor
        return self._overrun(spent, round(tokens), round(usd, 9))

    def _scenario_costs(self, trial: PlannedTrial) -> _Costs | None:
        return self._by_scenario.get((trial.target, trial.scenario))

    def _overrun(self, spent: Spend, tokens: float, usd: float) -> str | None:
        if self._budget.tokens is not None and (
            tokens > self._budget.tokens or spent.tokens >= self._budget.tokens
        ):
            return _spent(f"{self._budget.tokens:,} tokens", f"{spent.tokens:,}", "tokens")
        if self._budget.usd is not None and (usd > self._budget.usd or spent.usd >= self._budget.usd):
            return _spent(f"${self._budget.usd:g}", f"an estimated ${spent.usd:.2f}", "usd")
        return None


def _spent(budget: str, spent: str, field: str) -> str:
    return (
        f"The budget of {budget} has no room for more ({spent} spent). "
        f"Raise `budget.{field}` and run the same command again."
    )
