"""One model call as it came, and an upstream's answer to it."""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from windtunnel_core.conversation import Reply, Request
from windtunnel_runner.gateway.protocols.base import Json
from windtunnel_runner.gateway.protocols.endpoints import Endpoint
from windtunnel_runner.gateway.provider_errors import ProviderError, ProviderErrorKind
from windtunnel_runner.gateway.providers import Route
from windtunnel_runner.gateway.upstreams.signed_thinking import SignedThinking
from windtunnel_runner.gateway.upstreams.tool_call_ids import ToolCallIds

# MERGED call:
# One model call as it came, and an upstream's answer to it.


@dataclass(frozen=True)
class ModelCall:
    endpoint: Endpoint
    body: Json
    request: Request
    raw: bytes | None = None
    """The body's own bytes, where it came over HTTP."""
    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)
    thinking: SignedThinking = field(default_factory=SignedThinking)
    """That of the session's earlier replies."""
    call_ids: ToolCallIds = field(default_factory=ToolCallIds)


@dataclass(frozen=True)
class UpstreamAnswer:
    """In the caller's protocol. An upstream raises `ProviderError` for anything but a success."""

    content: bytes | AsyncIterator[bytes]
    """A whole JSON reply, or a stream of events."""
    headers: Mapping[str, str] = field(default_factory=dict)
    translated: bool = False
    original: Callable[[], Reply | None] = lambda: None
    """Gives the provider's own reply, once a translation of it has been read."""


# MERGED reply_limits:
# The limits on the size of a provider's reply, whether it passes through or is translated.


MAX_REPLY_BYTES = 64 << 20
MAX_EVENT_BYTES = 8 << 20


class ReplySize:
    """Counts one reply's bytes as they arrive, and raises `ProviderError` once they pass a limit."""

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


def _too_large(what: str) -> ProviderError:
    return ProviderError(None, what, kind=ProviderErrorKind.UNUSABLE_REPLY)


# MERGED params:
# Lay a model's `params` over a request, under the names that the provider's protocol has for them.


# From the Chat Completions name to the field's path. An empty path is a setting that the protocol lacks.
_PARAM_PATHS: dict[str, dict[str, tuple[str, ...]]] = {
    "gemini": {
        "temperature": ("generationConfig", "temperature"),
        "seed": ("generationConfig", "seed"),
        "top_p": ("generationConfig", "topP"),
        "top_k": ("generationConfig", "topK"),
        "max_tokens": ("generationConfig", "maxOutputTokens"),
    },
    "responses": {
        "max_tokens": ("max_output_tokens",),
        "max_completion_tokens": ("max_output_tokens",),
        "reasoning_effort": ("reasoning", "effort"),
        "verbosity": ("text", "verbosity"),
        "seed": (),
    },
}
_OPENAI_REASONING_MODEL = re.compile(r"o\d|gpt-([5-9]|\d\d(?!-))")


def protocol_params(route: Route, protocol: str) -> Json:
    """The route's `params`, as fields of a request in `protocol`."""
    params: Json = dict(route.access.params)
    if protocol == "chat" and params.get("max_tokens") and _OPENAI_REASONING_MODEL.match(route.name):
        return {"max_completion_tokens": params["max_tokens"]} | params | {"max_tokens": None}
    for name, path in _PARAM_PATHS.get(protocol, {}).items():
        if name in params:
            value = params.pop(name)
            params = _with_field(params, path, value) if path else params
    return params


def _with_field(fields: Any, path: tuple[str, ...], value: Any) -> Json:
    known: Json = fields if isinstance(fields, dict) else {}
    return known | {path[0]: _with_field(known.get(path[0]), path[1:], value) if path[1:] else value}


def merge_fields(body: Any, changes: Json) -> Json:
    """`body` with `changes` applied. Mappings are merged, and a null removes its field."""
    merged = dict(body) if isinstance(body, dict) else {}
    for name, value in changes.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge_fields(merged.get(name), value) if isinstance(value, dict) else value
    return merged
