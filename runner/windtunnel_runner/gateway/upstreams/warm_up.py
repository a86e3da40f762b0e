"""Do a worker's one-time work for a model before any agent's clock runs.

LiteLLM takes seconds to import, and its first call imports and builds more on the event loop. That stalls
every trial of the worker, so it cannot be excused call by call. The first call is therefore a made-up one.
"""

import asyncio
import logging

import httpx

from windtunnel_core.conversation import Reply
from windtunnel_core.suite.target import ModelAccess
from windtunnel_core.usage import Usage
from windtunnel_runner.gateway.call import ModelCall
from windtunnel_runner.gateway.prices import model_entry
from windtunnel_runner.gateway.protocols import chat, gemini, messages
from windtunnel_runner.gateway.protocols.base import ApiFormat, Json
from windtunnel_runner.gateway.protocols.endpoints import endpoint_at
from windtunnel_runner.gateway.provider_errors import ProviderError
from windtunnel_runner.gateway.providers import Route, is_claude, route_to
from windtunnel_runner.gateway.upstreams.litellm_hooks import hooked_litellm
from windtunnel_runner.gateway.upstreams.translated import send_translated
from windtunnel_runner.gateway.upstreams.translation_memory import TranslationMemory

_USER = [{"role": "user", "content": "Hello."}]
_REQUESTS: dict[str, tuple[str, Json]] = {
    "chat": ("/chat/completions", {"messages": _USER}),
    "messages": ("/messages", {"messages": _USER, "max_tokens": 100}),
    "responses": ("/responses", {"input": _USER}),
    "gemini": (
        "/models/any:streamGenerateContent",
        {"contents": [{"role": "user", "parts": [{"text": "Hello."}]}]},
    ),
}
_REPLY = Reply("Hello.", usage=Usage(input=1, cache_read=0, cache_write=0, output=1))
_NO_ADDRESS = "http://warm-up.invalid/v1"
_TIMEOUT_S = 60


async def warm_up(route: Route, protocol: str, *, stream: bool) -> None:
    """Load what calls to this route in this protocol need. It contacts nobody."""
    await asyncio.to_thread(model_entry, route.access.model)
    # A server of the user's own may turn out to lack Responses.
    passes_through = protocol in route.protocols and (protocol != "responses" or route.public)
    if passes_through or route.access.script_path is not None:
        return
    await asyncio.to_thread(hooked_litellm)
    model, api = _similar_model(route, protocol)
    path, fields = _REQUESTS[protocol]
    endpoint, body = endpoint_at(path), fields | {"model": model, "stream": stream}
    assert endpoint
    call = ModelCall(endpoint, body, endpoint.parse_request(body))

    async def respond(_: httpx.Request) -> httpx.Response:
        return httpx.Response(200, json=api.render_reply(_REPLY, call.request))

    similar = route_to(ModelAccess(model=model, base_url=_NO_ADDRESS), {})
    try:
        async with send_translated(similar, call, TranslationMemory(), _TIMEOUT_S, respond) as answer:
            if not isinstance(answer.content, bytes):
                async for _ in answer.content:
                    pass
    except ProviderError as error:  # real calls may still work
        logging.getLogger(__name__).warning("LiteLLM's warm-up failed: %s", error.message)


def _similar_model(route: Route, protocol: str) -> tuple[str, ApiFormat]:
    """A model that takes much the same path through LiteLLM, but looks for no cloud's credentials."""
    if is_claude(route.access.model) and protocol != "messages":
        return "anthropic/claude-sonnet-4-6", messages
    if route.provider in ("gemini", "vertex_ai") and protocol != "gemini":
        return "gemini/gemini-2.5-pro", gemini
    return "openai/gpt-4o", chat
