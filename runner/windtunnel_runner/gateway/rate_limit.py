"""Rate limiting for the calls that share a provider key.

A try first needs a seat: `AimdLimiter` learns from the provider's 429s how many calls may be in flight. It
then needs a start time: `RateSchedule` spaces calls to `requests_per_minute`, and holds them all after a 429.
`LocalRateLimiter` applies both in one process. The cluster's `shared_limiter` applies them across workers.
"""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Protocol

from windtunnel_runner.gateway.provider_errors import ErrorKind, ProviderError

MIN_REFUSALS = 3
"""How many refusals set the first limit. `CAUTIOUS_SUCCESSES` successes in a row reset the count."""
CAUTIOUS_SUCCESSES = 20
"""How many more successes it takes to raise the limit back to where a call was refused."""
_DECREASE_FACTOR = 0.75

CallOutcome = Literal["answered", "refused", "neither"]
"""How a try ended. Only a provider's rate limit counts as refused."""

CALM_AFTER_S = 60

_JITTER_SHARE = 0.25
_MAX_JITTER_S = 3


class RateLimiter(Protocol):
    """What the gateway needs of a rate limiter. A `key` is a digest, and so is safe to send anywhere."""

    def seat(self, key: str) -> AbstractAsyncContextManager[None]:
        """Wait until the provider should have room, for one try. The limiter learns from how the try ends."""

    async def acquire(self, key: str, requests_per_minute: int | None) -> None:
        """Wait until one call may start."""

    async def throttled(self, key: str, seconds: float) -> None:
        """Hold back every call with this key, because the provider is throttling or overloaded."""


class LocalRateLimiter:
    """A `RateLimiter` for the calls of one process."""

    def __init__(self) -> None:
        self._schedule = RateSchedule()
        self._limiters = defaultdict[str, AimdLimiter](AimdLimiter)

    @asynccontextmanager
    async def seat(self, key: str) -> AsyncIterator[None]:
        limiter, ticket = self._limiters[key], object()
        with reporting_outcome(partial(limiter.leave, ticket)):
            await limiter.enter(ticket)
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


class RateSchedule:
    """Gives each call its start time. The caller does the waiting."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._next_free: dict[str, float] = {}
        self._held_until: dict[str, float] = {}

    def reserve(self, key: str, requests_per_minute: int | None) -> float:
        """Take the next start time, and return the seconds until then. Reserve again if `held` by then."""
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


class AimdLimiter:
    """Limits one key's calls in flight, by additive increase and multiplicative decrease.

    Calls past the limit wait in order of arrival.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.state = AimdState()
        self._clock = clock
        self._in_flight: set[Hashable] = set()
        self._queue: dict[Hashable, asyncio.Event] = {}
        self._strained_at = clock()

    @property
    def is_calm(self) -> bool:
        """Whether no call has been refused or queued for a while, so that the limit can be forgotten."""
        return not self._queue and self._clock() > self._strained_at + CALM_AFTER_S

    async def enter(self, ticket: Hashable) -> None:
        """Wait for a seat. Always call `leave` afterwards, even if the wait is cancelled."""
        if self.state.has_room(len(self._in_flight)):
            self._in_flight.add(ticket)
        else:
            self._queue[ticket] = admitted = asyncio.Event()
            await admitted.wait()

    def leave(self, ticket: Hashable, outcome: CallOutcome) -> None:
        """Give up a seat or a place in the queue, adjust the limit, and admit the calls that now fit."""
        if outcome == "refused" or self._queue:
            self._strained_at = self._clock()
        if admitted := self._queue.pop(ticket, None):
            admitted.set()
        elif ticket in self._in_flight:
            if outcome == "refused":
                self.state = after_refusal(self.state, len(self._in_flight))
            elif outcome == "answered":
                self.state = after_success(self.state)
            self._in_flight.remove(ticket)
        while self._queue and self.state.has_room(len(self._in_flight)):
            self._in_flight.add(first := next(iter(self._queue)))
            self._queue.pop(first).set()


@contextmanager
def reporting_outcome(leave: Callable[[CallOutcome], object]) -> Iterator[None]:
    """Call `leave` with the outcome of the try that is made inside."""
    outcome: CallOutcome = "neither"
    try:
        yield
        outcome = "answered"
    except ProviderError as error:
        if error.kind == ErrorKind.THROTTLED:
            outcome = "refused"
        raise
    finally:
        leave(outcome)


@dataclass(frozen=True, slots=True)
class AimdState:
    """A limit on calls in flight, and the counts that move it."""

    limit: int | None = None
    """None until the provider has refused `MIN_REFUSALS` calls."""
    successes: int = 0
    """Since the last refusal, or since the limit last rose."""
    refusals: int = 0
    refused_at: int = 0
    """How many calls were in flight at the last refusal."""

    def has_room(self, in_flight: int) -> bool:
        return self.limit is None or in_flight < self.limit


def after_refusal(state: AimdState, in_flight: int) -> AimdState:
    """Cut the limit to a share of the calls in flight, the refused one included.

    Cutting from that number, and not from the old limit, ends a burst near what the provider accepted.
    """
    if state.limit is None and state.refusals + 1 < MIN_REFUSALS:
        return AimdState(refusals=state.refusals + 1)
    cut = max(1, int(in_flight * _DECREASE_FACTOR))
    return AimdState(min(cut, state.limit or cut), refused_at=in_flight)


def after_success(state: AimdState) -> AimdState:
    """With a limit of N, N successful calls raise it to N + 1."""
    successes = state.successes + 1
    if state.limit is None:
        remembers_refusals = state.refusals and successes < CAUTIOUS_SUCCESSES
        return replace(state, successes=successes) if remembers_refusals else AimdState()
    if successes < state.limit + CAUTIOUS_SUCCESSES * (state.limit + 1 == state.refused_at):
        return replace(state, successes=successes)
    return replace(state, limit=state.limit + 1, successes=0)
