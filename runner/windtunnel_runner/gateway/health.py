"""What one worker has seen of its providers: which work, which are failing, and what its calls wait for."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

NOTICE_AFTER_S = 5
"""A call that has been failing for less than this is not worth telling the user about."""
_FORGET_AFTER_S = 120
"""After this long with no try, a failure starts a new outage."""


@dataclass(frozen=True)
class ProviderStatus:
    """A worker's report to its driver."""

    answered: frozenset[str]
    """The limiter keys for which a call has been answered."""
    waiting: dict[str, str]
    """The last error of each model that calls are waiting for."""
    spent_quota: str | None


@dataclass
class _Outage:
    since: float
    last_failure: float


@dataclass(frozen=True)
class Wait:
    """One call's wait for its provider."""

    model: str
    since: float
    error: str


class ProviderHealth:
    """Shared by the sessions of one gateway. A key is a route's `limiter_key`."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.answers: Counter[str] = Counter()
        """How many of this worker's calls were answered, by key."""
        self.answered_elsewhere: frozenset[str] = frozenset()
        """The keys that the run's other workers have had an answer for."""
        self.spent_quota: str | None = None
        self.waits: dict[object, Wait] = {}
        """The calls that have failed and are being retried."""
        self.now = clock
        self._outages: dict[str, _Outage] = {}

    def has_worked(self, key: str) -> bool:
        """Whether the address and key are known to be right, so that a failure is no mistake in them."""
        return bool(self.answers[key]) or key in self.answered_elsewhere

    def note_answer(self, key: str) -> None:
        """An answer ends the key's outage."""
        self.answers[key] += 1
        self._outages.pop(key, None)

    def note_failure(self, key: str, tried_at: float) -> float:
        """Return the seconds for which every call with this key has now been failing."""
        now, outage = self.now(), self._outages.get(key)
        if outage is None or tried_at > outage.last_failure + _FORGET_AFTER_S:
            outage = self._outages[key] = _Outage(now, now)
        outage.last_failure = now
        return now - outage.since

    def status(self) -> ProviderStatus:
        """What the driver needs in order to tell the user, and to stop for a spent quota."""
        long_ago = self.now() - NOTICE_AFTER_S
        waiting = {w.model: w.error for w in self.waits.values() if w.since <= long_ago}
        return ProviderStatus(frozenset(self.answers), waiting, self.spent_quota)
