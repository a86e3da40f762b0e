"""The limits on the size of a provider's reply, whether it passes through or is translated."""

from windtunnel_runner.gateway.classification import FaultKind
from windtunnel_runner.gateway.faults import Fault

MAX_REPLY_BYTES = 64 << 20
MAX_EVENT_BYTES = 8 << 20


class ReplySize:
    """Counts one reply's bytes as they arrive, and raises `Fault` once they pass a limit."""

    def __init__(self, *, events: bool, declared: int = 0) -> None:
        self._events = events
        self._declared = declared
        self._total = 0
        self._unfinished = 0

    def add(self, chunk: bytes) -> None:
        self._total += len(chunk)
        if max(self._total, self._declared) > MAX_REPLY_BYTES:
            raise _too_large(f"its reply is over {MAX_REPLY_BYTES >> 20} MiB")
        ends_event = b"\n\n" in chunk or b"\n\r\n" in chunk
        self._unfinished = len(chunk) + (0 if ends_event else self._unfinished)
        if self._events and self._unfinished > MAX_EVENT_BYTES:
            raise _too_large(f"one event of its stream is over {MAX_EVENT_BYTES >> 20} MiB")


def _too_large(what: str) -> Fault:
    return Fault(None, what, kind=FaultKind.UNUSABLE_REPLY)
