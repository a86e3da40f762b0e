"""Two hooks into LiteLLM, where it has no setting that covers every provider.

One hook is under LiteLLM's HTTP clients. The other is around `acompletion`, which each of its bridges between
protocols calls. Both act only for the task that is inside `hooked`.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import httpx

from windtunnel_core.conversation import Reply
from windtunnel_runner.gateway.delivery import ReplySize
from windtunnel_runner.gateway.protocols import chat, gemini, messages, responses
from windtunnel_runner.gateway.protocols.base import (
    MALFORMED,
    ApiFormat,
    Json,
    JsonTooLarge,
    ReplyStream,
    error_in,
    load_json,
)
from windtunnel_runner.gateway.provider_errors import ProviderError, ProviderUnreachable
from windtunnel_runner.gateway.providers import load_litellm

SendRequest = Callable[[httpx.Request], Awaitable[httpx.Response]]

_EVENTS = "text/event-stream"
_JSON_LINES = "application/x-ndjson"
_API_BY_PATH: dict[str, ApiFormat] = {
    r"/chat/completions$": chat,
    r"/responses$": responses,
    r"/messages$|/anthropic/models/.+[rR]awPredict$|claude.*/invoke$": messages,
    r"[gG]enerateContent$": gemini,
}
# The body that LiteLLM gets is expanded, and may differ in length.
_STALE_HEADERS = ("content-encoding", "content-length")


class ProviderTap:
    """Reads a provider's own bytes on their way to LiteLLM, for one try at a call.

    LiteLLM reads a reply of any size, invents usage and endings that a stream lacks, and rewrites errors. The
    tap applies the gateway's limits first, and keeps what the provider really said.
    """

    def __init__(self, *, stream: bool, stand_in: SendRequest | None = None) -> None:
        """`stand_in` answers each request in the provider's place, so that nothing is sent."""
        self._stand_in = stand_in
        self.error: ProviderError | None = None
        """What went wrong with the last request, in the provider's own words."""
        self._wants_stream = stream
        self._whole: Reply | None = None
        self._reader: ReplyStream | None = None
        self._responses: list[httpx.Response] = []

    @property
    def used(self) -> bool:
        """False where LiteLLM called the provider from its compiled part, out of the tap's sight."""
        return bool(self._responses)

    def reply(self) -> Reply | None:
        """The provider's reply so far, if it is in one of the gateway's four protocols."""
        return self._reader.reply() if self._reader else self._whole

    async def exchange(self, request: httpx.Request, send: SendRequest) -> httpx.Response:
        """Send one of LiteLLM's requests, and return the response for it to read."""
        self.error = self._whole = self._reader = None
        try:
            self._responses.append(response := await (self._stand_in or send)(request))
        except httpx.TransportError as error:
            self.error = _connection_error(error)
            raise
        api = next((api for path, api in _API_BY_PATH.items() if re.search(path, request.url.path)), None)
        headers = httpx.Headers({k: v for k, v in response.headers.items() if k not in _STALE_HEADERS})
        kind = headers.get("content-type", "").partition(";")[0]
        if response.status_code == 200 and self._wants_stream and not (api and kind == "application/json"):
            self._reader = api.read_stream() if api else None
            chunks = self._streamed(response, events=kind == _EVENTS)
            body = self._guarded(_without_error_lines(chunks) if kind == _JSON_LINES else chunks)
        else:
            if response.status_code == 200 and self._wants_stream:
                headers["content-type"] = _EVENTS
            body = self._guarded(self._read_whole(response, api))
            return httpx.Response(response.status_code, headers=headers, content=await anext(body))
        return httpx.Response(200, headers=headers, content=body)

    async def close(self) -> None:
        """Hang up on the provider, so that it stops generating."""
        for response in self._responses:
            await response.aclose()

    async def _guarded(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Pass chunks on, and keep any failure as a `ProviderError` before LiteLLM can rewrite it."""
        try:
            async for chunk in chunks:
                yield chunk
        except ProviderError as error:
            self.error = error
        except httpx.RequestError as error:
            self.error = _connection_error(error)
        except JsonTooLarge as error:
            self.error = ProviderError(None, f"its answer is not a model's reply: {error}")
        except MALFORMED:
            self.error = ProviderError(None, "its reply was cut short, or is malformed")
        else:
            return
        raise self.error

    async def _streamed(self, response: httpx.Response, *, events: bool) -> AsyncIterator[bytes]:
        reader = self._reader
        async for chunk in _within_limits(response, events=events):
            if reader:
                reader.feed(chunk)
                _check_stream(reader, ended=reader.ended)
            yield chunk
        if reader:
            reader.finish()
            _check_stream(reader, ended=True)

    async def _read_whole(self, response: httpx.Response, api: ApiFormat | None) -> AsyncIterator[bytes]:
        content = b"".join([chunk async for chunk in _within_limits(response, events=False)])
        if response.status_code != 200:
            # LiteLLM gets it too, since it mends some requests and sends them again.
            self.error = ProviderError(
                response.status_code, content.decode(errors="replace"), response.headers
            )
        elif api:
            body = load_json(content)
            if error := error_in(body):
                raise ProviderError.from_body(error)
            with suppress(*MALFORMED):
                self._whole = api.parse_reply(body)
            if self._wants_stream:  # some servers never stream
                content = b"".join(api.render_stream(body))
        yield content


@dataclass
class LiteLlmHooks:
    """What one try at a call sees of LiteLLM's work, and changes in it."""

    tap: ProviderTap
    edit_request: Callable[[Json], Json]
    """Applied to LiteLLM's arguments once they are in Chat Completions form."""
    completions: list[Any] = field(default_factory=list)
    """What `acompletion` returned: replies or streams."""


_CURRENT: ContextVar[LiteLlmHooks | None] = ContextVar("litellm_hooks", default=None)


@asynccontextmanager
async def hooked(hooks: LiteLlmHooks) -> AsyncIterator[None]:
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
    if isinstance(value, dict):
        return value
    return dict(value.model_dump(mode="json", exclude_none=True, warnings=False))


async def _within_limits(response: httpx.Response, *, events: bool) -> AsyncIterator[bytes]:
    size = ReplySize(events=events, declared=int(response.headers.get("content-length", 0)))
    async for chunk in response.aiter_bytes():
        size.add(chunk)
        yield chunk


async def _without_error_lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Raise an error that Ollama sends as a line of its stream, which LiteLLM would call a bad request."""
    unfinished = bytearray()
    async for chunk in chunks:
        unfinished += chunk
        if b"\n" in chunk:
            *lines, unfinished = unfinished.split(b"\n")
            for line in filter(None, lines):
                if error := error_in(load_json(bytes(line))):
                    raise ProviderError.from_body(error)
        yield chunk


def _check_stream(reader: ReplyStream, *, ended: bool) -> None:
    if reader.error:
        raise ProviderError.from_body(reader.error)
    if ended and not reader.complete:
        raise ProviderError(None, "its stream ended before the reply did")


def _connection_error(error: httpx.RequestError) -> ProviderError:
    if isinstance(error, httpx.ProxyError):  # its text has the proxy's URL, with any password
        return ProviderUnreachable(None, "the worker's proxy refused the connection")
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return ProviderUnreachable(None, f"no connection: {error}")
    is_silent = isinstance(error, httpx.TimeoutException)
    return ProviderError(None, "it stopped sending" if is_silent else "its reply was cut short")
