"""Pace the calls that share a provider key."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Protocol

from windtunnel_runner.gateway.provider_errors import ProviderError, ProviderErrorKind

# MERGED window:
# How many calls a provider takes at once, learned from its 429s: cut by a share, grow by one.


MIN_REFUSALS = 3
"""Refusals that set the first limit. Each `CAUTIOUS_SUCCESSES` answers in a row forget those before them."""
CAUTIOUS_SUCCESSES = 20
"""Further answers that it takes to go back to the number at which a call was refused."""
_DECREASE_FACTOR = 0.75


@dataclass(frozen=True, slots=True)
class AimdState:
    limit: int | None = None
    answers: int = 0
    """Since the last refusal, or the last growth."""
    refusals: int = 0
    refused_at: int = 0

    def has_room(self, in_flight: int) -> bool:
        return self.limit is None or in_flight < self.limit


def after_refusal(window: AimdState, in_flight: int) -> AimdState:
    """`in_flight` counts the refused call. Cutting from it, a burst ends near what the provider took."""
    if window.limit is None and window.refusals + 1 < MIN_REFUSALS:
        return AimdState(refusals=window.refusals + 1)
    cut = max(1, int(in_flight * _DECREASE_FACTOR))
    return AimdState(min(cut, window.limit or cut), refused_at=in_flight)


def after_success(window: AimdState) -> AimdState:
    answers = window.answers + 1
    if window.limit is None:
        return (
            replace(window, answers=answers)
            if window.refusals and answers < CAUTIOUS_SUCCESSES
            else AimdState()
        )
    if answers < window.limit + CAUTIOUS_SUCCESSES * (window.limit + 1 == window.refused_at):
        return replace(window, answers=answers)
    return replace(window, limit=window.limit + 1, answers=0)


# MERGED gate:
# Keep the calls with one key inside their window, and let the others wait in turn.


CallOutcome = Literal["answered", "refused", "neither"]

CALM_AFTER_S = 60


class AimdLimiter:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.window = AimdState()
        self._clock = clock
        self._inside: set[Hashable] = set()
        self._queue: dict[Hashable, asyncio.Event] = {}
        self._strained_at = clock()

    @property
    def is_calm(self) -> bool:
        """No call has been refused or kept waiting for a while, so its window can be forgotten."""
        return not self._queue and self._clock() > self._strained_at + CALM_AFTER_S

    async def enter(self, ticket: Hashable) -> None:
        """Follow it with `leave`, also when it is cancelled."""
        if self.window.has_room(len(self._inside)):
            self._inside.add(ticket)
        else:
            self._queue[ticket] = turn = asyncio.Event()
            await turn.wait()

    def leave(self, ticket: Hashable, reception: CallOutcome) -> None:
        if reception == "refused" or self._queue:
            self._strained_at = self._clock()
        if turn := self._queue.pop(ticket, None):
            turn.set()
        elif ticket in self._inside:
            if reception == "refused":
                self.window = after_refusal(self.window, len(self._inside))
            elif reception == "answered":
                self.window = after_success(self.window)
            self._inside.remove(ticket)
        while self._queue and self.window.has_room(len(self._inside)):
            self._inside.add(first := next(iter(self._queue)))
            self._queue.pop(first).set()


@contextmanager
def reporting_outcome(leave: Callable[[CallOutcome], object]) -> Iterator[None]:
    """Says how the provider received the call that is made inside it."""
    reception: CallOutcome = "neither"
    try:
        yield
        reception = "answered"
    except ProviderError as fault:
        if fault.kind == ProviderErrorKind.THROTTLED:
            reception = "refused"
        raise
    finally:
        leave(reception)


# MERGED rate_limit:
# Pace the calls that share a provider key.


_JITTER_SHARE = 0.25
_MAX_JITTER_S = 3


class RateLimiter(Protocol):
    """`key` is a digest of the provider and its key, so it is safe to send anywhere."""

    def seat(self, key: str) -> AbstractAsyncContextManager[None]:
        """Wait until the provider should have room. One try is made inside, and its `ProviderError` is seen."""

    async def acquire(self, key: str, requests_per_minute: int | None) -> None:
        """Wait until one call may start."""

    async def throttled(self, key: str, seconds: float) -> None:
        """The provider is throttling or overloaded, so hold back every call for this long."""


class RateSchedule:
    """The decisions of a rate limiter, with no waiting of its own."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._next_free: dict[str, float] = {}
        self._held_until: dict[str, float] = {}

    def reserve(self, key: str, requests_per_minute: int | None) -> float:
        """Take the next start, and return the seconds until then. Reserve again if `held` after them."""
        now = self._clock()
        start = max(now, self._held_until.get(key, now))
        if requests_per_minute:
            start = max(start, self._next_free.get(key, now))
            self._next_free[key] = start + 60 / requests_per_minute
        return start - now

    def throttle(self, key: str, seconds: float) -> None:
        until = self._clock() + seconds
        self._held_until[key] = max(until, self._held_until.get(key, until))

    def held(self, key: str) -> bool:
        return key in self._held_until and self._held_until[key] > self._clock()


class LocalRateLimiter:
    """Paces the calls of one process."""

    def __init__(self) -> None:
        self._schedule = RateSchedule()
        self._gates: dict[str, AimdLimiter] = {}

    @asynccontextmanager
    async def seat(self, key: str) -> AsyncIterator[None]:
        gate, ticket = self._gates.get(key) or self._gates.setdefault(key, AimdLimiter()), object()
        with reporting_outcome(partial(gate.leave, ticket)):
            await gate.enter(ticket)
            yield

    async def acquire(self, key: str, requests_per_minute: int | None) -> None:
        while delay_s := self._schedule.reserve(key, requests_per_minute):
            # Calls that one pause held back must not all start at the same instant.
            jitter = _JITTER_SHARE if self._schedule.held(key) else 0
            await asyncio.sleep(delay_s + random.uniform(0, min(jitter * delay_s, _MAX_JITTER_S)))
            if not self._schedule.held(key):
                return

    async def throttled(self, key: str, seconds: float) -> None:
        self._schedule.throttle(key, seconds)
