"""Choose between passing a call through and translating it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp

from windtunnel_runner.gateway.ledger import WaitClock
from windtunnel_runner.gateway.protocols.base import dump_json
from windtunnel_runner.gateway.provider_errors import ProviderError, ProviderUnreachable
from windtunnel_runner.gateway.providers import Route
from windtunnel_runner.gateway.proxy.policy import outbound_proxy
from windtunnel_runner.gateway.retries import RetryPolicy
from windtunnel_runner.gateway.upstreams.call import (
    ModelCall,
    ReplySize,
    UpstreamAnswer,
    merge_fields,
    protocol_params,
)
from windtunnel_runner.gateway.upstreams.translated import TranslatedUpstream, for_litellm
from windtunnel_runner.scripted.player import play
from windtunnel_runner.scripted.script import ErrorAction, Script

# MERGED direct:
# Pass a call through to a provider that speaks its protocol.


_MAX_ERROR_CHARACTERS = 64_000

# Listed, so that no credential of the client's is ever among them.
_FEATURE_HEADERS = (
    "anthropic-beta",
    "anthropic-version",
    "openai-beta",
    "originator",
    "session-id",
    "thread-id",
    "user-agent",
    "x-app",
    "x-claude-code-",
    "x-codex-",
    "x-goog-api-client",
    "x-openai-",
    "x-session-",
    "x-stainless-",
)
_REPLY_HEADERS = ("request-id", "x-request-id", "x-codex-", "openai-model")


class DirectUpstream:
    def __init__(self, environ: Mapping[str, str], policy: RetryPolicy) -> None:
        self._environ = environ
        self._policy = policy
        self._client: aiohttp.ClientSession | None = None
        self._proxies: dict[str, str | None] = {}

    @asynccontextmanager
    async def send(self, route: Route, call: ModelCall) -> AsyncIterator[UpstreamAnswer]:
        if self._client is None:
            connector = aiohttp.TCPConnector(limit=0)
            self._client = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        url = f"{route.base_url}{call.endpoint.path.replace('{model}', route.name)}"
        if url not in self._proxies:
            self._proxies[url] = outbound_proxy(url, self._environ)
        silence_s = self._policy.stream_silence_s if call.request.stream else self._policy.reply_silence_s
        try:
            response = await self._client.post(
                url,
                params={name: value for name, value in call.query.items() if name in ("alt", "beta")},
                data=_request_body(route, call),
                headers=_request_headers(route, call),
                proxy=self._proxies[url],
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_connect=15, sock_read=silence_s),
            )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _connection_error(error) from None
        async with response:
            headers = {k: v for k, v in response.headers.items() if k.lower().startswith(_REPLY_HEADERS)}
            if response.status == 200 and call.request.stream and "json" not in response.content_type:
                yield UpstreamAnswer(_read_chunks(response, events=True), headers)
                return
            content = b"".join([chunk async for chunk in _read_chunks(response)])
            if response.status != 200:
                status = response.status if response.status >= 300 else None
                text = route.redact(content.decode(errors="replace"))[:_MAX_ERROR_CHARACTERS]
                raise ProviderError(status, text, response.headers)
            yield UpstreamAnswer(content, headers)

    async def close(self) -> None:
        if self._client is not None:
            await self._client.close()


async def _read_chunks(response: aiohttp.ClientResponse, *, events: bool = False) -> AsyncIterator[bytes]:
    size = ReplySize(events=events, declared=response.content_length or 0)
    try:
        async for chunk in response.content.iter_any():
            size.add(chunk)
            yield chunk
    except (aiohttp.ClientError, OSError) as error:
        raise _connection_error(error) from None


def _connection_error(error: Exception) -> ProviderError:
    if isinstance(error, aiohttp.SocketTimeoutError):
        return ProviderError(None, "it stopped sending")
    if isinstance(error, aiohttp.ClientPayloadError):
        return ProviderError(None, "its reply was cut short")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        # The error's own text has the proxy's URL, with any password.
        return ProviderUnreachable(None, f"the worker's proxy answered {error.status}")
    return ProviderUnreachable(None, f"no connection: {error or type(error).__name__}")


def _request_headers(route: Route, call: ModelCall) -> dict[str, str]:
    headers = {k.lower(): v for k, v in call.headers.items() if k.lower().startswith(_FEATURE_HEADERS)}
    headers["content-type"] = "application/json"
    if route.provider == "anthropic":
        headers.setdefault("anthropic-version", "2023-06-01")
    if route.key is None:
        return headers
    if route.provider == "openai" or route.key_variable == "ANTHROPIC_AUTH_TOKEN":
        return headers | {"authorization": f"Bearer {route.key}"}
    return headers | {"x-api-key" if route.provider == "anthropic" else "x-goog-api-key": route.key}


def _request_body(route: Route, call: ModelCall) -> bytes:
    changes = {} if call.endpoint.count_field else protocol_params(route, call.endpoint.api.NAME)
    if call.endpoint.api.NAME != "gemini" and call.request.model != route.name:
        changes["model"] = route.name
    if call.endpoint.api.NAME == "chat" and call.request.stream:
        changes.setdefault("stream_options", {"include_usage": True})
    body = merge_fields(call.body, changes)
    return call.raw if call.raw is not None and body == call.body else dump_json(body)


# MERGED choice:
# Choose between passing a call through and translating it.


# MERGED choice:
# Choose between passing a call through and translating it.


class Upstreams:
    """One worker's connections to providers."""

    def __init__(self, environ: Mapping[str, str], policy: RetryPolicy) -> None:
        self._direct = DirectUpstream(environ, policy)
        self._translated = TranslatedUpstream(policy)
        self._has_responses: dict[tuple[str | None, str], bool] = {}

    def passes_through(self, route: Route, call: ModelCall) -> bool:
        protocol = call.endpoint.api.NAME
        lacking = protocol == "responses" and self._has_responses.get((route.base_url, route.name)) is False
        return protocol in route.protocols and not lacking

    @asynccontextmanager
    async def send(self, route: Route, call: ModelCall, clock: WaitClock) -> AsyncIterator[UpstreamAnswer]:
        async with AsyncExitStack() as stack:
            answer = (
                await self._pass_through(route, call, stack) if self.passes_through(route, call) else None
            )
            if answer is None:
                with clock.waiting():
                    await self._translated.load()
                answer = await stack.enter_async_context(self._translated.send(for_litellm(route), call))
            yield answer

    async def _pass_through(
        self, route: Route, call: ModelCall, stack: AsyncExitStack
    ) -> UpstreamAnswer | None:
        """None where an OpenAI-compatible server turns out to have only Chat Completions."""
        server = (route.base_url, route.name)
        in_doubt = call.endpoint.path == "/responses" and not route.public
        try:
            answer = await stack.enter_async_context(self._direct.send(route, call))
        except ProviderError as fault:
            if not in_doubt or fault.status not in (404, 405, 501) or self._has_responses.get(server):
                raise
            self._has_responses[server] = False
            return None
        if in_doubt:
            self._has_responses[server] = True
        return answer

    async def close(self) -> None:
        await self._direct.close()


# MERGED scripted:
# Answer from a script.


async def answer_from_script(script: Script, call: ModelCall) -> UpstreamAnswer:
    api, turn = call.endpoint.api, play(script, call.request)
    await asyncio.sleep(turn.delay_s)
    if isinstance(turn.answer, ErrorAction):
        error = turn.answer
        headers = {} if error.retry_after is None else {"retry-after": str(error.retry_after)}
        raise ProviderError(
            error.status, dump_json(api.render_error(error.status, error.message)).decode(), headers
        )
    return UpstreamAnswer(dump_json(api.render_reply(turn.answer, call.request)))
