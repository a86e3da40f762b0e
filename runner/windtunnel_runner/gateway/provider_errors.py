"""A provider's errors: what kind each is, whichever protocol carried it, and what to tell the user.

The status alone misleads: a 429 may be a quota that never comes back, a 413 a rate limit, a 403 a content
filter, and an error inside a stream has no status at all. `retries` decides which kinds are tried again.
"""

import html
import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from enum import StrEnum
from typing import Any, Self

from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_runner.gateway.protocols.base import Json, dump_json
from windtunnel_runner.gateway.providers import Route

MAX_WAIT_S = 600
"""How long a call waits for its provider. A rate limit that will last longer is a spent quota."""


class ErrorKind(StrEnum):
    """The kinds of error that a provider gives."""

    THROTTLED = "throttled"
    """A rate limit, which passes with time and fewer calls."""
    OVERLOADED = "overloaded"
    """The provider says that it has no capacity for anyone."""
    SERVER_ERROR = "server_error"
    """It failed, broke off or could not be reached."""
    UNUSABLE_REPLY = "unusable_reply"
    """The model wrote something that its server could not parse, or too much."""
    OVER_RATE_LIMIT = "over_rate_limit"
    """The request alone is larger than the account may send in a minute."""
    QUOTA_SPENT = "quota_spent"
    KEY_REFUSED = "key_refused"
    NOT_FOUND = "not_found"
    """No such model or address."""
    BODY_TOO_LARGE = "body_too_large"
    """A proxy's limit on a request's bytes, which says nothing of the model's context."""
    CONTEXT_FULL = "context_full"
    CONTENT_REFUSED = "content_refused"
    BAD_REQUEST = "bad_request"


_FOR_THE_HARNESS = (ErrorKind.CONTEXT_FULL, ErrorKind.CONTENT_REFUSED, ErrorKind.BAD_REQUEST)
_CAUSES_AND_FIXES = {
    ErrorKind.THROTTLED: (
        Cause.PROVIDER_FAILED,
        "lower --concurrency or set `requests_per_minute`, then run again",
    ),
    ErrorKind.OVERLOADED: (Cause.PROVIDER_FAILED, "run again once the provider has recovered"),
    ErrorKind.SERVER_ERROR: (
        Cause.PROVIDER_FAILED,
        "check the provider's status and `base_url`, then run again",
    ),
    ErrorKind.UNUSABLE_REPLY: (Cause.PROVIDER_FAILED, "check that the server can run this model with tools"),
    ErrorKind.OVER_RATE_LIMIT: (
        Cause.PROVIDER_REFUSED,
        "raise the account's limit on tokens a minute, or lower `max_tokens` in `params`",
    ),
    ErrorKind.QUOTA_SPENT: (
        Cause.QUOTA_SPENT,
        "add credit, raise the quota or wait for it to reset, then run again",
    ),
    ErrorKind.KEY_REFUSED: (Cause.PROVIDER_REFUSED, "check that {key} is valid and may use this model"),
    ErrorKind.NOT_FOUND: (Cause.PROVIDER_REFUSED, "check the model's name and `base_url`"),
    ErrorKind.BODY_TOO_LARGE: (
        Cause.PROVIDER_REFUSED,
        "raise the limit on a request's size in the proxy or server at `base_url`",
    ),
    ErrorKind.CONTEXT_FULL: (Cause.CONTEXT_LIMIT, "use a model with a larger context, or show it less"),
    ErrorKind.CONTENT_REFUSED: (
        Cause.CONTENT_REFUSED,
        "reword what set the provider's filter off, or change the filter",
    ),
    ErrorKind.BAD_REQUEST: (
        Cause.PROVIDER_REFUSED,
        "check `params`, and that the model supports what this harness sends",
    ),
}


class ProviderError(Exception):
    """A failed try at a model call. Its `kind` is classified from the status and text, unless given."""

    def __init__(
        self,
        status: int | None,
        text: str,
        headers: Mapping[str, str] | None = None,
        kind: ErrorKind | None = None,
    ) -> None:
        super().__init__(status, text)
        self.status = status
        """None when no error status came: the connection failed, or a 200 went wrong."""
        self.text = text
        self.kind = kind or classify(status, text, headers or {})
        # Groq names a delay also for a request that no wait can fit under its limit.
        is_hopeless = self.kind == ErrorKind.OVER_RATE_LIMIT
        self.retry_after_s = None if is_hopeless else retry_delay(headers or {}, text)

    @classmethod
    def from_body(cls, error: Json) -> Self:
        """An error that came inside a response with the status 200."""
        return cls(None, dump_json(error).decode())

    @property
    def for_the_harness(self) -> bool:
        """Whether the request is at fault, so that the harness may compact it or send fewer features."""
        return self.kind in _FOR_THE_HARNESS

    @property
    def may_be_charged(self) -> bool:
        """Whether the provider accepted the call, and then its reply broke off or never came."""
        broke = self.kind in (ErrorKind.SERVER_ERROR, ErrorKind.UNUSABLE_REPLY)
        return broke and self.status is None and not isinstance(self, ProviderUnreachable)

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

    def explain(self, route: Route, *, has_worked: bool, tries: int = 1) -> AttemptError:
        """The attempt's error if it ends here. `has_worked` says that an earlier call was answered."""
        cause, fix = _CAUSES_AND_FIXES[self.kind]
        if cause == Cause.CONTEXT_LIMIT and not has_worked:
            cause = Cause.PROVIDER_REFUSED
        # A token that has worked may be renewed, and a 403 may be a firewall's answer to this one request.
        if self.kind == ErrorKind.KEY_REFUSED and not has_worked and self.status != 403:
            cause = Cause.KEY_REFUSED
        fix = fix.format(key=route.key_variable or "the key")
        return AttemptError(cause, f"{self.describe(route, tries)} Fix: {fix}.")


class ProviderUnreachable(ProviderError):
    """The call never reached the provider."""


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_NO_CREDIT = _any_of(
    r"insufficient[_ ](quota|credits?|balance|funds)|balance is too low|billing_(hard|error|not_active)",
    r"credit_balance_exhausted|credits are depleted|all available credits|out of credits?|usage_not_included",
    r"spend(ing)?[_ ](limit|cap)|usage[_ ]limit|key limit exceeded|out of call volume quota",
    r"budget[_ ](limit |has been )?exceeded|exceededbudget|openrouter_\w+_budget",
)
_PER_MINUTE = _any_of(r"per[ _-]?(min|sec)")
# OpenRouter's cap on the spend in flight, and the cache that llama.cpp's slots share.
_TOO_MANY_AT_ONCE = _any_of(r"in_flight_budget|context size has been exceeded")
_LONG_QUOTA = _any_of(r"\blimit:? 0(?!\.?\d)", r"per[ _-]?(day|month)|\b(daily|monthly)\b")
_RATE_LIMIT = _any_of(
    r"rate[ _-]?limit|too[ _]?many[ _]?requests|throttl|resource[ _]exhausted|slow_down",
    r"tokens per min|ServiceQuotaExceeded",
)
_LIMIT_AND_REQUESTED = re.compile(r"Limit:? (\d{1,12}), Requested:? (\d{1,12})", re.IGNORECASE)
_OVERLOAD = _any_of(r"overloaded|service[ _]?unavailable|(at|over|no|insufficient)[ _]capacity|high demand")
_BAD_KEY = _any_of(
    r"API_KEY_INVALID|API key (not valid|expired)|invalid_api_key|incorrect API key",
    r"authentication_error|permission_error|unable to locate credentials|default credentials were not found",
)
# These blame content, but meet every call alike, so they say nothing of an arm.
_BLOCKED_ACCOUNT = _any_of(r"resource has been temporarily blocked|user_blocked")
_CONTEXT_FULL = _any_of(
    r"context[ _]?(length|window|size|limit)|(prompt|input) (is )?too long|too many input tokens",
    r"input token count.{0,40}(exceeds|supports up to)|input tokens exceed",
    r"maximum (prompt|model|input) length",
    r"request_too_large|reduce the length of the messages|max_tokens must be at least 1, got -",
)
_CONTENT_REFUSED = _any_of(
    r"content[ _]?(filter|policy|management policy|moderation)|ResponsibleAIPolicyViolation",
    r"(cyber|bio)_policy|policy_violation|violating our usage polic|limited access to this content",
    r"(input|prompt|content|request) (was|has been) flagged|flagged_input|moderation_blocked",
    r"PROHIBITED_CONTENT|(blocked by|violated) (\w+ ){0,3}guardrail",
    r"data_inspection_failed|content exists risk|request blocked: prompt injection|(^|\n)refusal($|\n)",
)
_UNPARSED_OUTPUT = _any_of(r"tool_use_failed|output_parse_failed|(error parsing|failed to parse) tool call")
# These name a tool or a field, which may well be called `get_rate_limit` or `content_filter`.
_INVALID_FIELD = _any_of(
    r"invalid schema for|\btools[.\[]\d|function_declarations|extra inputs are not permitted",
    r"(unknown|unsupported|unrecognized) (parameter|request argument|name|field)",
)
_INVALID = _any_of(r"invalid_(request|prompt|argument|image)|BadRequestError|validationException")

# An error may quote the conversation, whose words must not decide what the error means.
_QUOTING_FIELDS = ("input", "flagged_input", "failed_generation", "patterns")
_QUOTATION = re.compile(r"""['"](input|flagged_input|failed_generation)\\*['"]:|input_value=|raw='""")
_DELAY = re.compile(
    r"(?:retryDelay\W{1,8}|(?:try again|retry) (?:in|after) )((?:\d{1,9}(?:\.\d+)? ?(?:ms|h|m|s)[a-z]* ?)+)",
    re.IGNORECASE,
)
_HTML_PAGE = re.compile(r"\s*<(!doctype html|html|head|body)\b", re.IGNORECASE)
_HTML_HEADING = re.compile(r"<(?:title|h1)\b[^<>]*>\s*+([^<]+)", re.IGNORECASE)
_SECONDS_IN = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}


def classify(status: int | None, text: str, headers: Mapping[str, str]) -> ErrorKind:
    """Say what an error means. `status` is None for an error inside a 200, or a connection that failed."""
    body = _json_or_text(text)
    words = "\n".join([*_error_strings(body), headers.get("x-amzn-errortype", "")])
    status = status or _status_inside(body)
    delay_s = retry_delay(headers, text)
    if status and 300 <= status < 400:
        return ErrorKind.NOT_FOUND
    if status in (400, 422) and _INVALID_FIELD.search(words):
        return ErrorKind.BAD_REQUEST
    if status in (402, 500) and _TOO_MANY_AT_ONCE.search(words):
        return ErrorKind.THROTTLED
    if status == 402 or (_NO_CREDIT.search(words) and not _PER_MINUTE.search(words)):
        return ErrorKind.QUOTA_SPENT
    if _UNPARSED_OUTPUT.search(words):
        return ErrorKind.UNUSABLE_REPLY
    if status == 429 or (status not in (401, 404) and _RATE_LIMIT.search(words)):
        return _rate_limit_kind(words, delay_s)
    if status in (503, 529, 498):
        return ErrorKind.OVERLOADED
    if status in (401, 407) or _BLOCKED_ACCOUNT.search(words):
        return ErrorKind.KEY_REFUSED
    if status in (404, 405, 410):
        return ErrorKind.NOT_FOUND
    if _CONTENT_REFUSED.search(words):
        return ErrorKind.CONTENT_REFUSED
    if _BAD_KEY.search(words):
        return ErrorKind.KEY_REFUSED
    if _CONTEXT_FULL.search(words):
        return ErrorKind.CONTEXT_FULL
    if _OVERLOAD.search(words):
        return ErrorKind.OVERLOADED
    if status is None:
        return ErrorKind.BAD_REQUEST if _INVALID.search(words) else ErrorKind.SERVER_ERROR
    if status in (408, 409, 424, 499) or (status >= 500 and status != 501):
        return ErrorKind.SERVER_ERROR
    return {403: ErrorKind.KEY_REFUSED, 413: ErrorKind.BODY_TOO_LARGE}.get(status, ErrorKind.BAD_REQUEST)


def _rate_limit_kind(words: str, delay_s: float | None) -> ErrorKind:
    if _LONG_QUOTA.search(words) or (delay_s or 0) > MAX_WAIT_S:
        return ErrorKind.QUOTA_SPENT
    sizes = _LIMIT_AND_REQUESTED.search(words)
    return ErrorKind.OVER_RATE_LIMIT if sizes and int(sizes[2]) > int(sizes[1]) else ErrorKind.THROTTLED


def retry_delay(headers: Mapping[str, str], text: str) -> float | None:
    """The seconds that the provider asks a caller to wait, in a header or else in its message."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if (value := headers.get(name)) and (seconds := _header_seconds(value)) is not None:
            return max(0.0, seconds / per_second)
    if not (delay := _DELAY.search(text)):
        return None
    parts = re.findall(r"([\d.]+) ?(ms|mil|h|m|s)", delay[1].lower())
    return sum(float(amount) * _SECONDS_IN[unit] for amount, unit in parts)


def message_in(text: str) -> str:
    """The provider's own sentence in an error body, an HTML page's title, or else the whole body."""
    error = _error_in(_json_or_text(text))
    if isinstance(error, dict):
        metadata = error.get("metadata")
        # A router's own message says only that its upstream failed.
        upstream = metadata.get("raw") if isinstance(metadata, dict) else None
        return ": ".join(str(part) for part in (error.get("message"), upstream) if part) or text
    return _page_text(error) if isinstance(error, str) and _HTML_PAGE.match(error) else str(error)


def _page_text(page: str) -> str:
    """Describe a proxy's HTML error page by its title or first heading."""
    heading = _HTML_HEADING.search(page)
    return f'an HTML page, "{html.unescape(heading[1]).strip()}"' if heading else "an HTML page"


def _header_seconds(value: str) -> float | None:
    try:
        return float(value) if math.isfinite(float(value)) else None
    except ValueError:
        try:
            return parsedate_to_datetime(value).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _error_in(body: Any) -> Any:
    # Vertex puts a stream's error in a list.
    body = body[0] if isinstance(body, list) and body else body
    return body.get("error") or body if isinstance(body, dict) else body


def _status_inside(body: Any) -> int | None:
    """The status that an error inside a 200 would have had."""
    error = _error_in(body)
    codes = (error.get("code"), error.get("status")) if isinstance(error, dict) else ()
    return next((int(code) for code in map(str, codes) if re.fullmatch(r"[45]\d\d", code)), None)


def _error_strings(body: Any) -> Iterator[str]:
    """Every string in an error's body, without what it quotes of the conversation."""
    pending = [body]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value[: quoted.end()] if (quoted := _QUOTATION.search(value)) else value
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += [key if key in _QUOTING_FIELDS else item for key, item in value.items()]
