"""Send one try of a call: unchanged if the provider speaks its protocol, and otherwise translated."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import aiohttp

from windtunnel_runner.gateway.call import ModelCall, UpstreamAnswer
from windtunnel_runner.gateway.delivery import ReplySize
from windtunnel_runner.gateway.ledger import WaitClock
from windtunnel_runner.gateway.protocols.base import dump_json
from windtunnel_runner.gateway.protocols.endpoints import merge_fields, protocol_params
from windtunnel_runner.gateway.provider_errors import ProviderError, ProviderUnreachable
from windtunnel_runner.gateway.providers import Route
from windtunnel_runner.gateway.retries import RetryPolicy
from windtunnel_runner.gateway.upstreams.litellm_hooks import hooked_litellm
from windtunnel_runner.gateway.upstreams.translated import send_translated
from windtunnel_runner.gateway.upstreams.translation_memory import TranslationMemory
from windtunnel_runner.scripted.player import play
from windtunnel_runner.scripted.script import ErrorAction, Script

_MAX_ERROR_CHARACTERS = 64_000

# Only these headers are forwarded, so that a client's own credentials never are.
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


class Upstreams:
    """One worker's connections to providers."""

    def __init__(self, policy: RetryPolicy) -> None:
        self._policy = policy
        self._client: aiohttp.ClientSession | None = None
        self._litellm: object = None
        self._has_responses: dict[tuple[str | None, str], bool] = {}
        """Whether an OpenAI-compatible server has the Responses API, by address and model, once known."""

    def passes_through(self, route: Route, call: ModelCall) -> bool:
        """Whether the provider speaks the call's protocol, as far as is known."""
        protocol = call.endpoint.api.NAME
        lacking = protocol == "responses" and self._has_responses.get((route.base_url, route.name)) is False
        return protocol in route.protocols and not lacking

    @asynccontextmanager
    async def send(
        self, route: Route, call: ModelCall, memory: TranslationMemory, clock: WaitClock
    ) -> AsyncIterator[UpstreamAnswer]:
        """Make one try at a call. Leaving the context hangs up on the provider."""
        silence_s = self._policy.stream_silence_s if call.request.stream else self._policy.reply_silence_s
        async with AsyncExitStack() as stack:
            answer = None
            if self.passes_through(route, call):
                with self._detecting_responses(route, call):
                    answer = await stack.enter_async_context(self._pass_through(route, call, silence_s))
            if answer is None:
                with clock.waiting():  # importing LiteLLM takes seconds
                    self._litellm = self._litellm or await asyncio.to_thread(hooked_litellm)
                answer = await stack.enter_async_context(send_translated(route, call, memory, silence_s))
            yield answer

    @contextmanager
    def _detecting_responses(self, route: Route, call: ModelCall) -> Iterator[None]:
        """Suppress the error that shows an OpenAI-compatible server to have only Chat Completions."""
        server = (route.base_url, route.name)
        in_doubt = call.endpoint.path == "/responses" and not route.public
        try:
            yield
            if in_doubt:
                self._has_responses[server] = True
        except ProviderError as error:
            if not in_doubt or error.status not in (404, 405, 501) or self._has_responses.get(server):
                raise
            self._has_responses[server] = False

    @asynccontextmanager
    async def _pass_through(
        self, route: Route, call: ModelCall, silence_s: float
    ) -> AsyncIterator[UpstreamAnswer]:
        if self._client is None:
            connector = aiohttp.TCPConnector(limit=0)
            self._client = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        try:
            response = await self._client.post(
                f"{route.base_url}{call.endpoint.path.replace('{model}', route.name)}",
                params={name: value for name, value in call.query.items() if name in ("alt", "beta")},
                data=_request_body(route, call),
                headers=_request_headers(route, call),
                proxy=route.proxy,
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


async def answer_from_script(script: Script, call: ModelCall) -> UpstreamAnswer:
    """Answer as a provider would, with a script's next step."""
    api, turn = call.endpoint.api, play(script, call.request)
    await asyncio.sleep(turn.delay_s)
    if isinstance(turn.answer, ErrorAction):
        error = turn.answer
        headers = {} if error.retry_after is None else {"retry-after": str(error.retry_after)}
        body = dump_json(api.render_error(error.status, error.message))
        raise ProviderError(error.status, body.decode(), headers)
    return UpstreamAnswer(dump_json(api.render_reply(turn.answer, call.request)))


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
    """The harness's own bytes, unless the model's name or `params` change the request."""
    protocol = call.endpoint.api.NAME
    changes = {} if call.endpoint.count_field else protocol_params(protocol, route.name, route.access.params)
    if protocol != "gemini" and call.request.model != route.name:
        changes["model"] = route.name
    if protocol == "chat" and call.request.stream:
        changes.setdefault("stream_options", {"include_usage": True})
    body = merge_fields(call.body, changes)
    return call.raw if call.raw is not None and body == call.body else dump_json(body)
