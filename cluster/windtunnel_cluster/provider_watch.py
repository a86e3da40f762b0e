"""Merge the workers' reports on their providers, and tell the user what the run is waiting for."""

import time
from collections.abc import Callable, Sequence
from datetime import timedelta

from windtunnel_runner.gateway.provider_errors import MAX_WAIT_S
from windtunnel_runner.gateway.retries import ProviderStatus

POLL_S = 1.0
_REPEAT_S = 60
"""The least time between two notices that one model is being waited for."""


class ProviderMonitor:
    """Tracks which providers answer, which are being waited for, and whether a quota is spent."""

    def __init__(self, notice: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self.answered: frozenset[str] = frozenset()
        """The limiter keys that any worker has had an answer for."""
        self.spent_quota: str | None = None
        self._notice, self._clock = notice, clock
        self._waiting_since: dict[str, float] = {}
        self._told_at: dict[str, float] = {}

    def update(self, statuses: Sequence[ProviderStatus]) -> None:
        """Take in one report from each worker."""
        now, waiting = self._clock(), dict[str, str]()
        for status in statuses:
            self.answered |= status.answered
            self.spent_quota = self.spent_quota or status.spent_quota
            waiting |= status.waiting
        for model in self._waiting_since.keys() - waiting.keys():
            since = self._waiting_since.pop(model)
            if self._told_at[model] >= since:
                self._notice(f"No longer waiting for {model}.")
        for model, error in waiting.items():
            waited = timedelta(seconds=round(now - self._waiting_since.setdefault(model, now)))
            if model not in self._told_at or now >= self._told_at[model] + _REPEAT_S:
                self._told_at[model] = now
                lead = (
                    f"Still waiting after {waited}" if waited else f"Waiting up to {MAX_WAIT_S // 60} minutes"
                )
                self._notice(f"{lead} for the provider: {error}")
