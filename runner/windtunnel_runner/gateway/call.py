"""What the gateway's parts hand to each other: one model call, and an upstream's answer to it."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field

from windtunnel_core.conversation import Reply, Request
from windtunnel_runner.gateway.protocols.base import Json
from windtunnel_runner.gateway.protocols.endpoints import Endpoint


@dataclass(frozen=True)
class ModelCall:
    """One model call as the caller made it, both in its own protocol and parsed."""

    endpoint: Endpoint
    body: Json
    request: Request
    raw: bytes | None = None
    """The body's own bytes, where it came over HTTP."""
    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class UpstreamAnswer:
    """A successful answer, in the caller's protocol. An upstream raises `ProviderError` for any other."""

    content: bytes | AsyncIterator[bytes]
    """A whole JSON reply, or a stream of events."""
    headers: Mapping[str, str] = field(default_factory=dict)
    translated: bool = False
    original: Callable[[], Reply | None] | None = None
    """For a translated answer, gives the provider's own reply once the content has been read."""
