"""What one session is allowed."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from windtunnel_core.conversation import Exchange
from windtunnel_core.suite.decision import Budget
from windtunnel_core.suite.target import ModelAccess
from windtunnel_core.usage import Spend
from windtunnel_runner.scripted.script import Script

# MERGED access:
# What one session is allowed.


@dataclass(frozen=True)
class Access:
    model: ModelAccess
    helper_models: Sequence[str] = ()
    script: Script | None = None
    max_turns: int | None = None
    on_exchange: Callable[[Exchange], None] | None = None
    """Called as each call is answered."""


# MERGED meter:
# Count what model calls spend, and say when a budget is used up.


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


# MERGED wait_clock:
# Time that the agent spent waiting through no fault of its own.


class WaitClock:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.now = clock
        self._spans: list[tuple[float, float]] = []
        """Disjoint, and in order."""
        self._open: list[float] = []

    @property
    def seconds(self) -> float:
        """Overlaps count once, and a wait in progress counts so far."""
        now = self.now()
        since = min(self._open, default=now)
        return now - since + sum(min(end, since) - start for start, end in self._spans if start < since)

    def add_since(self, start: float) -> None:
        """Count time that is only now known to have been wasted."""
        while self._spans and self._spans[-1][1] >= start:
            start = min(start, self._spans.pop()[0])
        self._spans.append((start, self.now()))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        start = self.now()
        self._open.append(start)
        try:
            yield
        finally:
            self._open.remove(start)
            self.add_since(start)
