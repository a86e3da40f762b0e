"""Match tool results to the calls that they answer.

Some providers number their calls afresh in each reply, or give no ids, and some harnesses make up their own.
So a result belongs to a call by its position in the history, and an id only narrows the choice.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from windtunnel_core.conversation import Exchange, Message, ToolCall

_MAX_PENDING_REPLIES = 200
"""Only this many of the newest replies with unanswered calls can still get a result."""

_ResultWithCall = tuple[ToolCall | None, Message]
"""A result, with the history's copy of its call where the history has one."""


class CallIds:
    """Gives each tool call of an attempt a unique id, keeping the provider's id unless it was used before."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()

    def next(self, call: ToolCall) -> str:
        """The id of the next call."""
        unique = stem = call.id or "call"
        while unique in self._taken:
            self._repeats[stem] += 1
            unique = f"{stem}#{self._repeats[stem] + 1}"
        self._taken.add(unique)
        return unique


@dataclass(eq=False)
class MatchedCall:
    """A tool call that the model made, with its result once a request has shown it one."""

    id: str
    """Unique within the attempt, which `call.id` need not be."""
    call: ToolCall
    turn: int
    """The index of the exchange whose reply holds it."""
    result: Message | None = None


@dataclass(eq=False)
class _PendingReply:
    """A reply with calls that have no result yet."""

    calls: list[MatchedCall]
    shown: tuple[int, list[Message]]
    """The count of results in the reply's request, and the last result. If both repeat, no result is new."""


class CallMatcher:
    """Pairs tool calls with their results over an attempt's exchanges, where subagents may interleave."""

    def __init__(self) -> None:
        self.calls: list[MatchedCall] = []
        self._ids = CallIds()
        self._waiting: list[_PendingReply] = []
        self._known: dict[tuple[str | None, str], list[ToolCall | None]] = {}
        """For each result that was taken, by id and text, the copies of the calls that it came with."""
        self.turns = 0
        """How many exchanges it has followed."""

    def add(self, exchange: Exchange) -> None:
        """Take the results in an exchange's request, and then the calls in its reply."""
        results = [message for message in exchange.request.messages if message.role == "tool"]
        shown = len(results), results[-1:]
        if waiting := [reply for reply in self._waiting if reply.shown != shown]:
            self._take_results(exchange, len(results), waiting)
        calls = [MatchedCall(self._ids.next(call), call, self.turns) for call in exchange.reply.tool_calls]
        self.calls += calls
        self.turns += 1
        replies = (*self._waiting, _PendingReply(calls, shown))
        self._waiting = [each for each in replies if not all(c.result for c in each.calls)][
            -_MAX_PENDING_REPLIES:
        ]

    def _take_results(self, exchange: Exchange, results: int, waiting: list[_PendingReply]) -> None:
        """Give a request's newest results to the reply that they fit best. The latest reply wins a tie."""
        turns = _turns_from_last(exchange.request.messages)
        answers = next(turns, [])
        reply = max(reversed(waiting), key=lambda each: self._matched(answers, each)[0])
        # A harness may file one reply's calls as several turns.
        wanted = min(results - reply.shown[0], len(reply.calls))
        while len(answers) < wanted and (earlier := next(turns, None)):
            answers = earlier + answers
        for matched, (copy, result) in self._matched(answers, reply)[1]:
            matched.result = result
            self._known.setdefault((result.call_id, result.text), []).append(copy)

    def _matched(
        self, answers: list[_ResultWithCall], reply: _PendingReply
    ) -> tuple[list[int], list[tuple[MatchedCall, _ResultWithCall]]]:
        """Return how many results fit a reply's calls under each rule, strictest first, and the pairs."""
        open_calls, pairs, counts = [matched for matched in reply.calls if not matched.result], [], []
        for fits in _MATCH_RULES:
            left = []
            for copy, result in answers:
                is_taken = fits not in _EXACT_RULES and self._is_taken(copy, result, reply)
                matched = (
                    None if is_taken else next((c for c in open_calls if fits(c.call, copy, result)), None)
                )
                if matched:
                    open_calls.remove(matched)
                    pairs.append((matched, (copy, result)))
                else:
                    left.append((copy, result))
            counts.append(len(answers) - len(left))
            answers = left
        return counts, pairs

    def _is_taken(self, copy: ToolCall | None, result: Message, reply: _PendingReply) -> bool:
        """Whether a result already belongs to another call. Only an exact match overrules this."""
        was_seen = copy in self._known.get((result.call_id, result.text), ())
        return was_seen or any(_same_content(matched.call, copy, result) for matched in reply.calls)


def _same_content(call: ToolCall, copy: ToolCall | None, result: Message) -> bool:
    return copy is not None and (call.name, call.arguments) == (copy.name, copy.arguments)


def _same_id(call: ToolCall, copy: ToolCall | None, result: Message) -> bool:
    return call.id == (copy.id if copy else result.call_id or "")


def _same_call(call: ToolCall, copy: ToolCall | None, result: Message) -> bool:
    return _same_id(call, copy, result) and _same_content(call, copy, result)


def _same_tool(call: ToolCall, copy: ToolCall | None, result: Message) -> bool:
    """Match by tool name, for a call that has no id and whose copy has another id and other arguments."""
    return copy is not None and call.name == copy.name and call.id in ("", call.name)


_MatchRule = Callable[[ToolCall, ToolCall | None, Message], bool]
_EXACT_RULES: tuple[_MatchRule, ...] = (_same_call, _same_content)
_MATCH_RULES: tuple[_MatchRule, ...] = (*_EXACT_RULES, _same_id, _same_tool)


def _turns_from_last(messages: Sequence[Message]) -> Iterator[list[_ResultWithCall]]:
    """Yield each group of consecutive results in a history, paired with its calls, newest first."""
    copies: list[ToolCall] = []
    results: list[Message] = []
    for message in reversed(messages):
        if message.role == "tool":
            if copies:
                yield _pair_results(copies, results)
                copies, results = [], []
            results.insert(0, message)
        elif results:
            copies[:0] = message.tool_calls
    if results:
        yield _pair_results(copies, results)


def _pair_results(copies: list[ToolCall], results: list[Message]) -> list[_ResultWithCall]:
    """Pair results with calls from the end: a harness that keeps one result for an id keeps the last."""
    free, found = copies[::-1], []
    for result in reversed(results):
        named = (copy for copy in free if result.call_id in (copy.id, copy.name))
        if copy := next(named, None):
            free.remove(copy)
        found.append((copy, result))
    return [(copy or (free.pop(0) if free else None), result) for copy, result in found][::-1]
