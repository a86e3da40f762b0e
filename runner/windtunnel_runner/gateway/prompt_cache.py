"""Have Claude cache the start of a prompt once, for all the questions that are asked about it.

A judge's questions about one attempt start with the same material and are asked at the same time. Claude
caches only up to a mark, and only once a reply has begun, so each question would pay to write it again.
"""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager, suppress

from windtunnel_runner.gateway.ledger import WaitClock
from windtunnel_runner.gateway.protocols.base import Json
from windtunnel_runner.gateway.providers import Route, is_claude
from windtunnel_runner.gateway.upstreams.signed_thinking import with_cache_marks

_MAX_WAIT_S = 30
"""A first call that takes longer may be stuck, and the others go ahead without it."""


def needs_cache_marks(route: Route) -> bool:
    """Whether the model caches only what is marked, and is reached by a route that takes marks."""
    model = route.access
    return model.script_path is None and is_claude(model.model) and "chat" not in route.protocols


def with_prefix_mark(messages: list[Json], prefix: str) -> list[Json]:
    """The history with its usual cache marks, and one more where `prefix` ends in its first user message."""
    index = next(index for index, message in enumerate(messages) if message["role"] == "user")
    shared: Json = {"type": "text", "text": prefix}
    rest = {"type": "text", "text": messages[index]["content"].removeprefix(prefix)}
    marked = with_cache_marks(
        [*messages[:index], {"role": "user", "content": [shared, rest]}, *messages[index + 1 :]]
    )
    shared["cache_control"] = {"type": "ephemeral"}
    return marked


class CacheWrites:
    """The prefixes that one worker's calls are writing to a cache just now."""

    def __init__(self) -> None:
        self._written: dict[Hashable, asyncio.Event] = {}

    @asynccontextmanager
    async def turn(self, prefix: Hashable, clock: WaitClock) -> AsyncIterator[None]:
        """Let the first call with this prefix go alone. Those that come meanwhile wait for it to end."""
        if written := self._written.get(prefix):
            with clock.waiting(), suppress(TimeoutError):
                await asyncio.wait_for(written.wait(), _MAX_WAIT_S)
            yield
            return
        self._written[prefix] = asyncio.Event()
        try:
            yield
        finally:
            self._written.pop(prefix).set()
