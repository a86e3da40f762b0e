"""What a session's calls showed the model, and what they spent."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from windtunnel_core.conversation import Exchange, Message, Reply, Request, ToolDefinition
from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_core.usage import Spend
from windtunnel_runner.gateway.protocols.base import Recall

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
        self._recall = Recall()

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
            self._characters += _size(part)
        return found

    def _check_size(self) -> None:
        if self._characters > MAX_CONVERSATION_CHARACTERS:
            what = f"its conversation passed {MAX_CONVERSATION_CHARACTERS:,} characters"
            raise ConversationTooLarge(Cause.RESOURCE_LIMIT, what)

    def add(self, exchange: Exchange) -> None:
        self.exchanges.append(exchange)
        self._characters += _size(exchange.reply)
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


def _size(part: Message | ToolDefinition | Reply) -> int:
    if isinstance(part, ToolDefinition):
        return len(repr(part))
    reasoning = part.reasoning if isinstance(part, Reply) else ""
    return _PART_OVERHEAD + len(part.text) + len(reasoning) + len(repr(part.tool_calls))
