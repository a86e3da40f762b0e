"""One model call as it came, and an upstream's answer to it."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field

from windtunnel_core.conversation import Reply, Request
from windtunnel_runner.gateway.protocols.endpoints import Endpoint
from windtunnel_runner.gateway.protocols.json_text import Json
from windtunnel_runner.gateway.upstreams.claude import SignedThinking


@dataclass(frozen=True)
class Call:
    endpoint: Endpoint
    body: Json
    request: Request
    raw: bytes | None = None
    """The body's own bytes, where it came over HTTP."""
    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)
    thinking: SignedThinking = field(default_factory=SignedThinking)
    """That of the session's earlier replies."""


@dataclass(frozen=True)
class Answer:
    """In the caller's protocol. An upstream raises `Fault` for anything but a success."""

    content: bytes | AsyncIterator[bytes]
    """A whole JSON reply, or a stream of events."""
    headers: Mapping[str, str] = field(default_factory=dict)
    translated: bool = False
    original: Callable[[], Reply | None] = lambda: None
    """Gives the provider's own reply, once a translation of it has been read."""
