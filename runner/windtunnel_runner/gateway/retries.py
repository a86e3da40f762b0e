"""Decide whether one call is tried again, and how long it and the others with its key wait first."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from windtunnel_runner.gateway.classification import FaultKind
from windtunnel_runner.gateway.faults import Fault, RetryPolicy
from windtunnel_runner.gateway.health import ProviderHealth, Wait
from windtunnel_runner.gateway.providers import Route

_SHARED_SHARE = 0.7
"""The shared pause ends before the failed call's own, so that one call cannot keep all others out."""


@dataclass(frozen=True)
class Pause:
    """The wait before the next try."""

    own_s: float
    shared_s: float
    """For every call with the same key."""


class Retries:
    """The tries of one call. As a context manager, it reports the call's wait while that lasts."""

    def __init__(self, route: Route, policy: RetryPolicy, health: ProviderHealth) -> None:
        self.tries = 0
        self._route, self._key, self._policy, self._health = route, route.limiter_key, policy, health
        self._first_waits = iter(policy.backoff_s)
        self._outage_waits = iter(policy.outage_backoff_s)
        self._started_at = self._tried_at = health.now()
        self._spent_s = 0.0
        self._answers_seen = health.answers[self._key]
        self._lone_failures = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._health.waits.pop(self, None)

    @contextmanager
    def one_try(self) -> Iterator[None]:
        """Count a try, and note that the provider answered unless it raises."""
        self.tries += 1
        self._tried_at = self._health.now()
        yield
        self._health.note_answer(self._key)

    def after(self, fault: Fault) -> Pause | None:
        """The pause after a transient fault, or None to give up."""
        outage_s = self._health.note_failure(self._key, self._tried_at)
        backoff_s = self._backoff_s(fault, self._is_outage(fault) and outage_s < self._policy.max_wait_s)
        if backoff_s is None:
            return None
        asked_s = fault.retry_after_s or 0
        wait_s = max(asked_s, backoff_s * random.uniform(0.75, 1.25))
        self._spent_s += self._health.now() - self._tried_at
        if self._spent_s + asked_s > self._policy.max_wait_s:
            return None
        self._spent_s += wait_s
        self._health.waits[self] = Wait(
            self._route.access.model, self._started_at, fault.describe(self._route)
        )
        # While other calls are being answered, the outage stays young and so the shared pause short.
        shared_s = max(asked_s, _SHARED_SHARE * min(wait_s, max(outage_s, *self._policy.backoff_s[:1], 0)))
        return Pause(wait_s, shared_s if fault.busy else 0)

    def _is_outage(self, fault: Fault) -> bool:
        """Whether waiting long may help: the address is right, and the request is not itself the trouble."""
        answers = self._health.answers[self._key]
        self._lone_failures += answers > self._answers_seen and not fault.busy
        self._answers_seen = answers
        return fault.busy or (
            fault.kind == FaultKind.SERVER_ERROR
            and self._health.has_worked(self._key)
            and self._lone_failures < self._policy.max_tries
        )

    def _backoff_s(self, fault: Fault, is_outage: bool) -> float | None:
        if self.tries < self._policy.max_tries:
            if fault.retry_after_s:
                return 0
            if (first_s := next(self._first_waits, None)) is not None:
                return first_s
        waits = self._policy.outage_backoff_s
        return next(self._outage_waits, waits[-1]) if is_outage and waits else None
