"""Model calls in one form, whichever protocol carried them."""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from windtunnel_core.usage import Usage


class StopReason(StrEnum):
    """Why a model's reply ended, in one vocabulary for every provider."""

    END = "end"
    TOOL_CALLS = "tool_calls"
    CUT_SHORT = "cut_short"
    """It reached a limit on output or context."""
    REFUSED = "refused"
    """The provider's filter, or the model's own, stopped it for its content."""
    ERROR = "error"
    """The provider failed while writing it. The gateway asks again, so no such reply is recorded."""
    OTHER = "other"
    """The provider gave another reason, or none."""


_FINISH_REASONS = {
    StopReason.END: "stop end_turn stop_sequence completed complete eos eos_token",
    StopReason.TOOL_CALLS: "tool_calls tool_call tool_use function_call",
    StopReason.CUT_SHORT: "length max_tokens max_output_tokens max_messages model_length incomplete "
    "model_context_window_exceeded reasoning_deadline_exceeded",
    StopReason.REFUSED: "content_filter content_filtered refusal guardrail_intervened safety recitation "
    "blocklist prohibited_content spii model_armor image_safety image_prohibited_content image_recitation "
    "sensitive error_toxic",
    StopReason.ERROR: "error failed cancelled abort network_error insufficient_system_resource",
}
_BY_FINISH_REASON = {word: reason for reason, words in _FINISH_REASONS.items() for word in words.split()}


def stop_reason_of(finish_reason: object) -> StopReason:
    """Translate a provider's `finish_reason` into a `StopReason`."""
    return _BY_FINISH_REASON.get(str(finish_reason).lower(), StopReason.OTHER)


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """A tool that a request offers to the model."""

    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    namespace: str | None = None
    """The group that it is declared in, in the Responses protocol."""
    deferred: bool = False
    """The model is not shown it until it searches for it."""
    hosted: bool = False
    """The provider runs it, as with web search."""
    free_form: bool = False
    """It takes text, not JSON."""
    namespace_description: str = ""
    """What the model is told of its group, such as an MCP server's instructions."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: dict[str, Any]
    """Free-form input is under "input". Arguments that are no JSON object are under "unparsed"."""
    namespace: str | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """A message of the history. Each tool result is a message of its own."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    """The call that a tool result answers."""
    is_error: bool | None = None
    """None where the protocol cannot say."""


@dataclass(frozen=True, slots=True)
class Request:
    """All that the model was shown in one call. The system prompt comes first among the messages."""

    model: str
    messages: list[Message]
    tools: list[ToolDefinition] = field(default_factory=list)
    stream: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    """What the model answered in one call."""

    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    reasoning: str = ""
    finish_reason: str | None = None
    """The provider's own word for why the reply ended."""
    model: str | None = None
    id: str | None = None
    fingerprint: str | None = None
    """What the server says of its own build, in Chat Completions."""
    message: dict[str, Any] | None = None
    """The reply as its provider wants it back, reasoning included. Only `Session.complete` sets it."""
    refused: bool = False
    """The provider marked the reply as a refusal elsewhere than in `finish_reason`."""
    billed_usd: float | None = None
    """What the provider says that it charged for the call."""

    @property
    def stop_reason(self) -> StopReason:
        """Why the reply ended, in the words that all providers share."""
        reason = StopReason.REFUSED if self.refused else stop_reason_of(self.finish_reason)
        return StopReason.TOOL_CALLS if reason == StopReason.END and self.tool_calls else reason

    def as_message(self) -> dict[str, Any]:
        """The Chat Completions message that stands for this reply in the history of the next call."""
        if self.message is not None:
            return self.message
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in self.tool_calls
        ]
        if not calls:
            return {"role": "assistant", "content": self.text}
        return {"role": "assistant", "content": self.text or None, "tool_calls": calls}


@dataclass(frozen=True, slots=True)
class Exchange:
    """One model call that was answered."""

    request: Request
    reply: Reply
    model: str
    """As the suite names it."""
    started_at: float
    """Seconds since the epoch."""
    finished_at: float
    cost_usd: float | None = None
    translated: bool = False
