"""Keep the calls with one key inside their window, and let the others wait in turn."""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Literal

from windtunnel_runner.gateway.classification import FaultKind
from windtunnel_runner.gateway.faults import Fault
from windtunnel_runner.gateway.window import Window, after_answer, after_refusal

Reception = Literal["answered", "refused", "neither"]

CALM_S = 60


class Gate:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.window = Window()
        self._clock = clock
        self._inside: set[Hashable] = set()
        self._queue: dict[Hashable, asyncio.Event] = {}
        self._strained_at = clock()

    @property
    def is_calm(self) -> bool:
        """No call has been refused or kept waiting for a while, so its window can be forgotten."""
        return not self._queue and self._clock() > self._strained_at + CALM_S

    async def enter(self, ticket: Hashable) -> None:
        """Follow it with `leave`, also when it is cancelled."""
        if self.window.has_room(len(self._inside)):
            self._inside.add(ticket)
        else:
            self._queue[ticket] = turn = asyncio.Event()
            await turn.wait()

    def leave(self, ticket: Hashable, reception: Reception) -> None:
        if reception == "refused" or self._queue:
            self._strained_at = self._clock()
        if turn := self._queue.pop(ticket, None):
            turn.set()
        elif ticket in self._inside:
            if reception == "refused":
                self.window = after_refusal(self.window, len(self._inside))
            elif reception == "answered":
                self.window = after_answer(self.window)
            self._inside.remove(ticket)
        while self._queue and self.window.has_room(len(self._inside)):
            self._inside.add(first := next(iter(self._queue)))
            self._queue.pop(first).set()


@contextmanager
def leaving(leave: Callable[[Reception], object]) -> Iterator[None]:
    """Says how the provider received the call that is made inside it."""
    reception: Reception = "neither"
    try:
        yield
        reception = "answered"
    except Fault as fault:
        if fault.kind == FaultKind.THROTTLED:
            reception = "refused"
        raise
    finally:
        leave(reception)
