"""What a CLI is told of its target's models."""

import re
from typing import Literal

from windtunnel_core.suite.target import Target

Protocol = Literal["chat", "responses", "messages", "gemini"]

_ONLY_PROTOCOL: dict[str, Protocol] = {"claude-code": "messages", "codex": "responses", "gemini": "gemini"}


def native_protocol(target: Target) -> Protocol:
    """The one that a user of this model would set up, and that needs no translation."""
    provider, _, name = target.model.partition("/")
    if provider == "anthropic":
        return "messages"
    if provider == "gemini":
        return "gemini"
    return "responses" if provider == "openai" and re.match(r"gpt-([5-9]|\d\d(?!-))", name) else "chat"


def spoken_protocol(target: Target) -> Protocol | None:
    """The protocol in which the target's CLI streams its calls. None for `builtin`, which is no CLI."""
    if target.harness == "builtin":
        return None
    native = native_protocol(target)
    chosen = "chat" if (target.harness, native) == ("copilot", "gemini") else native
    return _ONLY_PROTOCOL.get(target.harness, chosen)


def helper_names(target: Target) -> list[str]:
    """As a harness asks the gateway for them."""
    return [helper.partition("/")[2] or helper for helper in target.helper_models]
