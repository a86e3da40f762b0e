"""Count Ctrl-C instead of raising it, so that a run can stop in order and still write its report."""

import signal
import threading
from typing import Any, Self


class InterruptCounter:
    """Counts SIGINT and SIGTERM from the call of `catch` to the end of the `with` block."""

    def __init__(self) -> None:
        self.count = 0
        self._handlers: dict[signal.Signals, Any] = {}

    def catch(self) -> None:
        """Start counting. Only the main thread can, and elsewhere this does nothing."""
        if threading.current_thread() is threading.main_thread():
            for kind in (signal.SIGINT, signal.SIGTERM):
                self._handlers.setdefault(kind, signal.signal(kind, self._count))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for kind, handler in self._handlers.items():
            signal.signal(kind, handler)

    def _count(self, *_: object) -> None:
        self.count += 1
