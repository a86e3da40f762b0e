"""Pass a call through to a provider that speaks its protocol."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp

from windtunnel_runner.gateway.protocols.json_text import dump_json
from windtunnel_runner.gateway.provider_errors import Fault, RetryPolicy, Unsent
from windtunnel_runner.gateway.providers import Route
from windtunnel_runner.gateway.proxy.policy import outbound_proxy
from windtunnel_runner.gateway.upstreams.call import Answer, Call, ReplySize, laid_over, protocol_params

_ERROR_CHARACTERS = 64_000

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
    async def send(self, route: Route, call: Call) -> AsyncIterator[Answer]:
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
                data=_body(route, call),
                headers=_headers(route, call),
                proxy=self._proxies[url],
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_connect=15, sock_read=silence_s),
            )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _broken(error) from None
        async with response:
            headers = {k: v for k, v in response.headers.items() if k.lower().startswith(_REPLY_HEADERS)}
            if response.status == 200 and call.request.stream and "json" not in response.content_type:
                yield Answer(_chunks(response, events=True), headers)
                return
            content = b"".join([chunk async for chunk in _chunks(response)])
            if response.status != 200:
                status = response.status if response.status >= 300 else None
                text = route.redact(content.decode(errors="replace"))[:_ERROR_CHARACTERS]
                raise Fault(status, text, response.headers)
            yield Answer(content, headers)

    async def close(self) -> None:
        if self._client is not None:
            await self._client.close()


async def _chunks(response: aiohttp.ClientResponse, *, events: bool = False) -> AsyncIterator[bytes]:
    size = ReplySize(events=events, declared=response.content_length or 0)
    try:
        async for chunk in response.content.iter_any():
            size.add(chunk)
            yield chunk
    except (aiohttp.ClientError, OSError) as error:
        raise _broken(error) from None


def _broken(error: Exception) -> Fault:
    if isinstance(error, aiohttp.SocketTimeoutError):
        return Fault(None, "it stopped sending")
    if isinstance(error, aiohttp.ClientPayloadError):
        return Fault(None, "its reply was cut short")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        # The error's own text has the proxy's URL, with any password.
        return Unsent(None, f"the worker's proxy answered {error.status}")
    return Unsent(None, f"no connection: {error or type(error).__name__}")


def _headers(route: Route, call: Call) -> dict[str, str]:
    headers = {k.lower(): v for k, v in call.headers.items() if k.lower().startswith(_FEATURE_HEADERS)}
    headers["content-type"] = "application/json"
    if route.provider == "anthropic":
        headers.setdefault("anthropic-version", "2023-06-01")
    if route.key is None:
        return headers
    if route.provider == "openai" or route.key_variable == "ANTHROPIC_AUTH_TOKEN":
        return headers | {"authorization": f"Bearer {route.key}"}
    return headers | {"x-api-key" if route.provider == "anthropic" else "x-goog-api-key": route.key}


def _body(route: Route, call: Call) -> bytes:
    changes = {} if call.endpoint.count_field else protocol_params(route, call.endpoint.wire.NAME)
    if call.endpoint.wire.NAME != "gemini" and call.request.model != route.name:
        changes["model"] = route.name
    if call.endpoint.wire.NAME == "chat" and call.request.stream:
        changes.setdefault("stream_options", {"include_usage": True})
    body = laid_over(call.body, changes)
    return call.raw if call.raw is not None and body == call.body else dump_json(body)
