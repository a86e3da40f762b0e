"""Why a model's reply ended, in one vocabulary for every provider."""

from enum import StrEnum


class StopReason(StrEnum):
    """Why a reply ended."""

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
    """Translate a provider's own word for why a reply ended."""
    return _BY_FINISH_REASON.get(str(finish_reason).lower(), StopReason.OTHER)
