"""What a session's calls showed the model, and what they spent."""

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

# MERGED ledger:
# What a session's calls showed the model, and what they spent.


MAX_CONVERSATION_CHARACTERS = 64_000_000
"""Of one session. History that a request repeats counts once."""
_PART_OVERHEAD = 100

Part = TypeVar("Part", Message, ToolDefinition)


class ConversationTooLarge(AttemptError):
    pass


class Ledger:
    def __init__(self, on_spend: Callable[[Spend], None] = lambda _: None) -> None:
        self._on_spend = on_spend
        self.exchanges: list[Exchange] = []
        self.first_request: Request | None = None
        self.spend = Spend()
        self._messages: dict[object, Message] = {}
        self._tools: dict[object, ToolDefinition] = {}
        self._characters = 0
        self._recall = ParseCache()

    def note_request(self, request: Request) -> Request:
        """Every request repeats the history, so the one returned shares what earlier ones hold."""
        self._check_size()
        messages = self._recall(self._shared_message, request.messages)
        tools = [self._shared(self._tools, (tool.namespace, tool.name), tool) for tool in request.tools]
        self._check_size()
        request = replace(request, messages=messages, tools=tools)
        self.first_request = self.first_request or request
        return request

    def _shared_message(self, message: Message) -> Message:
        key = (message.role, message.text, str(message.call_id), *(call.id for call in message.tool_calls))
        return self._shared(self._messages, key, message)

    def _shared(self, known: dict[object, Part], key: object, part: Part) -> Part:
        """The quick key is not enough where calls have no ids of their own, as with Gemini."""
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
        self.exchanges.append(exchange)
        self._characters += _characters_of(exchange.reply)
        usage, cost = exchange.reply.usage, exchange.cost_usd
        if usage is None:
            self.add_unmetered()
        else:
            self._charge(Spend(tokens=usage.total, usd=cost or 0.0, unpriced_calls=int(cost is None)))

    def add_unmetered(self) -> None:
        self._charge(Spend(unmetered_calls=1))

    def _charge(self, spend: Spend) -> None:
        self.spend += spend
        self._on_spend(spend)


def _characters_of(part: Message | ToolDefinition | Reply) -> int:
    if isinstance(part, ToolDefinition):
        return len(repr(part))
    reasoning = part.reasoning if isinstance(part, Reply) else ""
    return _PART_OVERHEAD + len(part.text) + len(reasoning) + len(repr(part.tool_calls))


# MERGED meter:
# Count what model calls spend, and say when a budget is used up.


class SpendMeter:
    """The spend of all the sessions of one gateway. A subclass adds that of other workers."""

    def __init__(self, budget: Budget | None = None) -> None:
        self.budget = budget or Budget()
        self.spend = Spend()

    def add(self, spend: Spend) -> None:
        """Count a call that has just ended."""
        self.spend += spend

    async def is_exhausted(self) -> bool:
        """Whether no further call may be sent."""
        return self.budget.is_reached_by(self.spend)


# MERGED wait_clock:
# Time that the agent spent waiting through no fault of its own.


class WaitClock:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.now = clock
        self._spans: list[tuple[float, float]] = []
        """Disjoint, and in order."""
        self._open: list[float] = []

    @property
    def seconds(self) -> float:
        """Overlaps count once, and a wait in progress counts so far."""
        now = self.now()
        since = min(self._open, default=now)
        return now - since + sum(min(end, since) - start for start, end in self._spans if start < since)

    def add_since(self, start: float) -> None:
        """Count time that is only now known to have been wasted."""
        while self._spans and self._spans[-1][1] >= start:
            start = min(start, self._spans.pop()[0])
        self._spans.append((start, self.now()))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        start = self.now()
        self._open.append(start)
        try:
            yield
        finally:
            self._open.remove(start)
            self.add_since(start)
