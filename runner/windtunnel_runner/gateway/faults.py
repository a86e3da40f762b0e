"""A failed try at a model call: what it means for the call, and for the attempt."""

from collections.abc import Mapping
from dataclasses import dataclass

from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_runner.gateway.classification import MAX_WAIT_S, FaultKind, classify, message_in, retry_delay
from windtunnel_runner.gateway.providers import Route

_BUSY = (FaultKind.THROTTLED, FaultKind.OVERLOADED)
_TRANSIENT = (*_BUSY, FaultKind.SERVER_ERROR, FaultKind.UNUSABLE_REPLY, FaultKind.OVER_RATE_LIMIT)
_FOR_THE_HARNESS = (FaultKind.CONTEXT_FULL, FaultKind.CONTENT_REFUSED, FaultKind.BAD_REQUEST)
_CAUSES_AND_FIXES = {
    FaultKind.THROTTLED: (
        Cause.PROVIDER_FAILED,
        "lower --concurrency or set `requests_per_minute`, then run again",
    ),
    FaultKind.OVERLOADED: (Cause.PROVIDER_FAILED, "run again once the provider has recovered"),
    FaultKind.SERVER_ERROR: (
        Cause.PROVIDER_FAILED,
        "check the provider's status and `base_url`, then run again",
    ),
    FaultKind.UNUSABLE_REPLY: (Cause.PROVIDER_FAILED, "check that the server can run this model with tools"),
    FaultKind.OVER_RATE_LIMIT: (
        Cause.PROVIDER_REFUSED,
        "raise the account's limit on tokens a minute, or lower `max_tokens` in `params`",
    ),
    FaultKind.QUOTA_SPENT: (
        Cause.QUOTA_SPENT,
        "add credit, raise the quota or wait for it to reset, then run again",
    ),
    FaultKind.KEY_REFUSED: (Cause.PROVIDER_REFUSED, "check that {key} is valid and may use this model"),
    FaultKind.NOT_FOUND: (Cause.PROVIDER_REFUSED, "check the model's name and `base_url`"),
    FaultKind.BODY_TOO_LARGE: (
        Cause.PROVIDER_REFUSED,
        "raise the limit on a request's size in the proxy or server at `base_url`",
    ),
    FaultKind.CONTEXT_FULL: (Cause.CONTEXT_LIMIT, "use a model with a larger context, or show it less"),
    FaultKind.CONTENT_REFUSED: (
        Cause.CONTENT_REFUSED,
        "reword what set the provider's filter off, or change the filter",
    ),
    FaultKind.BAD_REQUEST: (
        Cause.PROVIDER_REFUSED,
        "check `params`, and that the model supports what this harness sends",
    ),
}


@dataclass(frozen=True)
class RetryPolicy:
    """How long a call waits for its provider."""

    backoff_s: tuple[float, ...] = (0.25, 0.5, 1, 2)
    """The first waits between tries, when the provider names none. Every transient fault gets these."""
    outage_backoff_s: tuple[float, ...] = (4, 8, 15, 20)
    """The waits after those, in an outage. The last one repeats. With none, no outage is waited out."""
    max_wait_s: float = MAX_WAIT_S
    """For one call, and for one outage."""
    max_tries: int = 10
    """For a call whose failure is no outage."""
    stream_silence_s: float = 240
    reply_silence_s: float = 600


class Fault(Exception):
    """One try that failed. Its `kind` comes from the text that it is made with, unless one is given."""

    def __init__(
        self,
        status: int | None,
        text: str,
        headers: Mapping[str, str] | None = None,
        kind: FaultKind | None = None,
    ) -> None:
        super().__init__(status, text)
        self.status = status
        """None when no error status came: the connection failed, or a 200 went wrong."""
        self.text = text
        self.kind = kind or classify(status, text, headers or {})
        # Groq names a delay also for a request that no wait can fit under its limit.
        is_hopeless = self.kind == FaultKind.OVER_RATE_LIMIT
        self.retry_after_s = None if is_hopeless else retry_delay(headers or {}, text)

    @property
    def transient(self) -> bool:
        """Another try may work."""
        return self.kind in _TRANSIENT

    @property
    def busy(self) -> bool:
        """The provider wants fewer calls, so all that share the key should pause."""
        return self.kind in _BUSY

    @property
    def for_the_harness(self) -> bool:
        """The request itself is at fault, and the harness may compact it or send fewer features."""
        return self.kind in _FOR_THE_HARNESS

    @property
    def may_be_charged(self) -> bool:
        """The provider took the call on, and then its reply broke off or never came."""
        broke = self.kind in (FaultKind.SERVER_ERROR, FaultKind.UNUSABLE_REPLY)
        return broke and self.status is None and not isinstance(self, Unsent)

    @property
    def message(self) -> str:
        """The provider's own words, on one line."""
        printable = "".join(c if c.isprintable() else " " for c in message_in(self.text)[:2000])
        return " ".join(printable.split())[:500] or "no message"

    def describe(self, route: Route, tries: int = 1) -> str:
        """Say which model failed, and how."""
        what = f"answered {self.status}" if self.status else "failed"
        times = f" ({tries} tries)" if tries > 1 else ""
        return f"{route.access.model} {what}{times}: {self.message.rstrip('.')}."

    def explain(self, route: Route, *, worked: bool, tries: int = 1) -> AttemptError:
        """The attempt's cause, should it end here. `worked` says that an earlier call was answered."""
        cause, fix = _CAUSES_AND_FIXES[self.kind]
        if cause == Cause.CONTEXT_LIMIT and not worked:
            cause = Cause.PROVIDER_REFUSED
        fix = fix.format(key=route.key_variable or "the key")
        return AttemptError(cause, f"{self.describe(route, tries)} Fix: {fix}.")


class Unsent(Fault):
    """The call never reached the provider."""
