"""Count what model calls spend, and say when a budget is used up."""

from windtunnel_core.suite.decision import Budget
from windtunnel_core.usage import Spend


class SpendMeter:
    """The spend of all the sessions of one gateway. A subclass adds that of other workers."""

    def __init__(self, budget: Budget | None = None) -> None:
        self.budget = budget or Budget()
        self.spend = Spend()

    def add(self, spend: Spend) -> None:
        """Count a call that has just ended."""
        self.spend += spend

    async def is_exhausted(self) -> bool:
        """Whether no further call may be sent."""
        return self.budget.is_reached_by(self.spend)
