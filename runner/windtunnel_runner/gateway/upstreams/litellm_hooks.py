"""Two hooks into LiteLLM, for which it has no setting that covers every provider.

One is under its HTTP clients. The other is around `acompletion`, which each of its bridges between
protocols calls. Both act only for the task that is inside `hooked`.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import httpx

from windtunnel_runner.gateway.litellm_library import load_litellm
from windtunnel_runner.gateway.protocols.json_text import Json
from windtunnel_runner.gateway.upstreams.provider_tap import ProviderTap


@dataclass
class Hooks:
    """What one try at a call sees of LiteLLM's work, and changes in it."""

    tap: ProviderTap
    edit_request: Callable[[Json], Json]
    """Applied to LiteLLM's arguments once they are in Chat Completions form."""
    completions: list[Any] = field(default_factory=list)
    """What `acompletion` returned: replies or streams."""


_CURRENT: ContextVar[Hooks | None] = ContextVar("litellm_hooks", default=None)


@asynccontextmanager
async def hooked(hooks: Hooks) -> AsyncIterator[None]:
    """Apply `hooks` to this task's calls of LiteLLM, and close their connections at the end."""
    token = _CURRENT.set(hooks)
    try:
        yield
    finally:
        _CURRENT.reset(token)
        await hooks.tap.close()


@cache
def hooked_litellm() -> Any:
    """Import LiteLLM, with the hooks in place."""
    litellm = load_litellm()
    from litellm.llms.custom_httpx.aiohttp_transport import LiteLLMAiohttpTransport

    transport: Any = LiteLLMAiohttpTransport
    plain_request, plain_completion = transport.handle_async_request, litellm.acompletion

    async def handle_async_request(self: Any, request: httpx.Request) -> httpx.Response:
        send, hooks = partial(plain_request, self), _CURRENT.get()
        return await (hooks.tap.exchange(request, send) if hooks else send(request))

    async def acompletion(*args: Any, **fields: Any) -> Any:
        hooks = _CURRENT.get()
        completion = await plain_completion(*args, **(hooks.edit_request(fields) if hooks else fields))
        if hooks:
            hooks.completions.append(completion)
        return completion

    transport.handle_async_request, litellm.acompletion = handle_async_request, acompletion
    return litellm


def as_json(value: Any) -> Json:
    """One of LiteLLM's objects as JSON."""
    return (
        value if isinstance(value, dict) else value.model_dump(mode="json", exclude_none=True, warnings=False)
    )
