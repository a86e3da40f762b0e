"""The accounts of a session: its exchanges with the model, what they spent, and how long they waited."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from windtunnel_core.conversation import Exchange, Message, Reply, Request, ToolDefinition
from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.decision import Budget
from windtunnel_core.usage import Spend
from windtunnel_runner.gateway.protocols.base import ParseCache

MAX_CONVERSATION_CHARACTERS = 64_000_000
"""The limit for one session. History that a request repeats counts once."""
_PART_OVERHEAD = 100

_Part = TypeVar("_Part", Message, ToolDefinition)


class ConversationTooLarge(AttemptError):
    """A session has passed `MAX_CONVERSATION_CHARACTERS`."""


class Ledger:
    """One session's exchanges with the model, and their total spend."""

    def __init__(self, on_spend: Callable[[Spend], None]) -> None:
        self._on_spend = on_spend
        self.exchanges: list[Exchange] = []
        self.first_request: Request | None = None
        self.spend = Spend()
        self._messages: dict[object, Message] = {}
        self._tools: dict[object, ToolDefinition] = {}
        self._characters = 0
        self._cache = ParseCache()

    def note_request(self, request: Request) -> Request:
        """Count a request's size, and return a copy that shares its history with the earlier requests."""
        self._check_size()
        messages = self._cache(self._shared_message, request.messages)
        tools = [self._shared(self._tools, (tool.namespace, tool.name), tool) for tool in request.tools]
        self._check_size()
        request = replace(request, messages=messages, tools=tools)
        self.first_request = self.first_request or request
        return request

    def _shared_message(self, message: Message) -> Message:
        key = (message.role, message.text, str(message.call_id), *(call.id for call in message.tool_calls))
        return self._shared(self._messages, key, message)

    def _shared(self, known: dict[object, _Part], key: object, part: _Part) -> _Part:
        """The stored copy of a message or tool. Where calls have no ids, as with Gemini, keys can collide."""
        found = known.get(key)
        if found is not None and found != part:
            found = known.get(key := hashlib.sha256(ascii(part).encode()).digest())
        if found is None:
            found = known[key] = part
            self._characters += _characters_of(part)
        return found

    def _check_size(self) -> None:
        if self._characters > MAX_CONVERSATION_CHARACTERS:
            what = f"its conversation passed {MAX_CONVERSATION_CHARACTERS:,} characters"
            raise ConversationTooLarge(Cause.RESOURCE_LIMIT, what)

    def add(self, exchange: Exchange) -> None:
        """Record an answered call."""
        self.exchanges.append(exchange)
        self._characters += _characters_of(exchange.reply)
        usage, cost = exchange.reply.usage, exchange.cost_usd
        if usage is None:
            self.add_unmetered()
        else:
            self._charge(Spend(tokens=usage.total, usd=cost or 0.0, unpriced_calls=int(cost is None)))

    def add_unmetered(self) -> None:
        """Count a call that may have been charged for, but whose usage is unknown."""
        self._charge(Spend(unmetered_calls=1))

    def _charge(self, spend: Spend) -> None:
        self.spend += spend
        self._on_spend(spend)


def _characters_of(part: Message | ToolDefinition | Reply) -> int:
    if isinstance(part, ToolDefinition):
        return len(repr(part))
    reasoning = part.reasoning if isinstance(part, Reply) else ""
    return _PART_OVERHEAD + len(part.text) + len(reasoning) + len(repr(part.tool_calls))


class SpendMeter:
    """The spend of all the sessions of one gateway, against a budget. A subclass adds other workers'."""

    def __init__(self, budget: Budget | None = None) -> None:
        self.budget = budget or Budget()
        self.spend = Spend()

    def add(self, spend: Spend) -> None:
        """Count a call that has just ended."""
        self.spend += spend

    async def is_exhausted(self) -> bool:
        """Whether no further call may be sent."""
        return self.budget.is_reached_by(self.spend)


class WaitClock:
    """Adds up the time that an agent waited through no fault of its own."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.now = clock
        self._past_waits: list[tuple[float, float]] = []
        """Disjoint, and in order."""
        self._open_waits: list[float] = []

    @property
    def seconds(self) -> float:
        """The total so far, with waits in progress. Waits that overlap count once."""
        now = self.now()
        since = min(self._open_waits, default=now)
        return now - since + sum(min(end, since) - start for start, end in self._past_waits if start < since)

    def add_since(self, start: float) -> None:
        """Count time that is only now known to have been wasted."""
        while self._past_waits and self._past_waits[-1][1] >= start:
            start = min(start, self._past_waits.pop()[0])
        self._past_waits.append((start, self.now()))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        start = self.now()
        self._open_waits.append(start)
        try:
            yield
        finally:
            self._open_waits.remove(start)
            self.add_since(start)
