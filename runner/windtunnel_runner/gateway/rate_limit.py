"""Pace the calls that share a provider key."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Protocol

from windtunnel_runner.gateway.gate import Gate, leaving

_JITTER = 0.25
_MAX_JITTER_S = 3


class RateLimiter(Protocol):
    """`key` is a digest of the provider and its key, so it is safe to send anywhere."""

    def seat(self, key: str) -> AbstractAsyncContextManager[None]:
        """Wait until the provider should have room. One try is made inside, and its `Fault` is seen."""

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
        self._gates: dict[str, Gate] = {}

    @asynccontextmanager
    async def seat(self, key: str) -> AsyncIterator[None]:
        gate, ticket = self._gates.get(key) or self._gates.setdefault(key, Gate()), object()
        with leaving(partial(gate.leave, ticket)):
            await gate.enter(ticket)
            yield

    async def acquire(self, key: str, requests_per_minute: int | None) -> None:
        while delay_s := self._schedule.reserve(key, requests_per_minute):
            # Calls that one pause held back must not all start at the same instant.
            jitter = _JITTER if self._schedule.held(key) else 0
            await asyncio.sleep(delay_s + random.uniform(0, min(jitter * delay_s, _MAX_JITTER_S)))
            if not self._schedule.held(key):
                return

    async def throttled(self, key: str, seconds: float) -> None:
        self._schedule.throttle(key, seconds)
