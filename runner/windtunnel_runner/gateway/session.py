"""One attempt's, or one judge's, use of the gateway."""

import asyncio
import os
import secrets
from collections.abc import Callable, Collection, Mapping
from typing import Any, cast
from urllib.parse import urlsplit

from aiohttp import web

from windtunnel_core.conversation import Exchange, Reply, Request
from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.environment import Network
from windtunnel_core.usage import Spend
from windtunnel_runner.gateway.ledger import SpendMeter
from windtunnel_runner.gateway.model_client import ModelClient
from windtunnel_runner.gateway.pipeline import CallFailed, CallPipeline, SessionAccess
from windtunnel_runner.gateway.prompt_cache import CacheWrites, needs_cache_marks, with_prefix_mark
from windtunnel_runner.gateway.protocols.base import ParseCache
from windtunnel_runner.gateway.protocols.endpoints import Endpoint
from windtunnel_runner.gateway.proxy.policy import Destination
from windtunnel_runner.gateway.proxy.server import (
    ESTABLISHED,
    PROXY_USER,
    Proxy,
    ProxyRequest,
    error_response,
)
from windtunnel_runner.gateway.rate_limit import LocalRateLimiter, RateLimiter
from windtunnel_runner.gateway.retries import ProviderHealth, RetryPolicy
from windtunnel_runner.gateway.server import ModelApi
from windtunnel_runner.gateway.upstreams.call import ModelCall
from windtunnel_runner.gateway.upstreams.send import Upstreams

# MERGED connection:
# One socket from a sandbox, which its first request shows to be for a model or for the proxy.


MAX_HEAD_BYTES = 64 << 10
MAX_CONNECTIONS = 512


class SessionConnections:
    """Those of one session."""

    def __init__(self, model_api: Callable[[], asyncio.Protocol], proxy: Proxy) -> None:
        self.model_api = model_api
        self.proxy = proxy
        self.own_addresses: set[Destination] = set()
        self.transports: set[asyncio.Transport] = set()
        self.tasks: set[asyncio.Task[object]] = set()
        self.closed = False

    def track(self, task: asyncio.Task[object]) -> None:
        if task not in self.tasks:
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)

    async def close(self) -> None:
        self.closed = True
        for transport in list(self.transports):
            transport.abort()
        tasks: Collection[asyncio.Task[object]] = self.tasks - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class SandboxConnection(asyncio.Protocol):
    def __init__(self, connections: SessionConnections) -> None:
        self._all = connections
        self._head = b""
        self._inner: asyncio.Protocol | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self._all.closed or len(self._all.transports) >= MAX_CONNECTIONS:
            transport.close()
        else:
            self._all.transports.add(self._transport)

    def data_received(self, data: bytes) -> None:
        if self._inner:
            self._inner.data_received(data)
            return
        self._head += data
        head, end, rest = self._head.partition(b"\r\n\r\n")
        if self._head.partition(b" ")[2].startswith(b"/"):
            self._hand_over(self._all.model_api(), self._head)
        elif end:
            self._proxy(head, rest)
        elif len(self._head) > MAX_HEAD_BYTES or not self._head[:1].isalpha():
            self._refuse()

    def _proxy(self, head: bytes, rest: bytes) -> None:
        try:
            request = ProxyRequest.parse(head)
        except ValueError:
            self._refuse()
            return
        if request.destination not in self._all.own_addresses:
            reader = asyncio.StreamReader()

            def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                self._all.track(asyncio.create_task(self._all.proxy.serve(request, (reader, writer))))

            self._hand_over(asyncio.StreamReaderProtocol(reader, serve), rest)
        # A client that ignores NO_PROXY asks the proxy for the gateway itself.
        elif request.method == "CONNECT":
            self._transport.write(ESTABLISHED)
            self._hand_over(self._all.model_api(), rest)
        else:
            self._hand_over(self._all.model_api(), request.forwarded(request.path) + rest)

    def _refuse(self) -> None:
        self._transport.write(
            error_response(400, "This is neither a model call nor a request for an HTTP proxy.")
        )
        self._transport.close()

    def _hand_over(self, inner: asyncio.Protocol, data: bytes) -> None:
        self._inner, self._head = inner, b""
        inner.connection_made(self._transport)
        if data:
            inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received() if self._inner else None

    def pause_writing(self) -> None:
        if self._inner:
            self._inner.pause_writing()

    def resume_writing(self) -> None:
        if self._inner:
            self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._all.transports.discard(self._transport)
        if self._inner:
            self._inner.connection_lost(exc)


# MERGED session:
# One attempt's, or one judge's, use of the gateway.


class Session:
    def __init__(
        self,
        relay: CallPipeline,
        environ: Mapping[str, str],
        cache_writes: CacheWrites,
        on_close: Callable[["Session"], None],
    ) -> None:
        self.token = f"wt-{secrets.token_hex(20)}"
        """Stands in for the provider's key, in this session alone."""
        self.model_name = relay.main.name
        """What a harness should ask for."""
        self.stopped = relay.stopped
        """Gets a result when the attempt must end now."""
        self.client = ModelClient(relay.main, self.send)
        self._relay = relay
        self._cache_writes = cache_writes
        self._on_close = on_close
        self._recall = ParseCache()
        self._api = ModelApi(self.token, relay)
        self._proxy = Proxy(self.token, environ)
        server = web.Server(self._handle, handler_cancellation=True, access_log=None, auto_decompress=False)
        self._connections = SessionConnections(server, self._proxy)

    def expect_substitution(self) -> None:
        """Serve the main model under whatever name the harness's first call with tools asks for.

        Agent CLIs swap some names for those of newer models, which the suite did not ask to measure.
        """
        self._relay.may_substitute = True

    def connection(self) -> asyncio.BaseProtocol:
        """Serves one socket that the sandbox has accepted."""
        return SandboxConnection(self._connections)

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if task := asyncio.current_task():
            self._connections.track(task)
        return await self._api.handle(http)

    def proxy_env(self, gateway_url: str) -> dict[str, str]:
        url = urlsplit(gateway_url)
        host = url.hostname or ""
        self._connections.own_addresses.add(Destination(host, url.port or 80))
        proxy = f"http://{PROXY_USER}:{self.token}@{url.netloc}"
        direct = ",".join(dict.fromkeys(["localhost", "127.0.0.1", "::1", host]))
        variables = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct}
        return variables | {name.upper(): value for name, value in variables.items()}

    async def complete(self, body: dict[str, Any]) -> Reply:
        """A Chat Completions call from inside the worker. `model` defaults to the session's.

        Add the reply to the history with `Reply.as_message`. To edit the history for a later call, replace a
        message: one that was changed in place is not seen.

        A further field, `shared_prefix`, may give the start of the first user message, if other
        conversations start the same way. No provider is sent it.
        """
        body, route = dict(body), self._relay.main
        prefix = body.pop("shared_prefix", None)
        if not (prefix and needs_cache_marks(route)):
            return await self.client.complete(body)
        body["messages"] = with_prefix_mark(body["messages"], prefix)
        if any(message["role"] == "assistant" for message in body["messages"]):
            return await self.client.complete(body)
        key = (route.limiter_key, route.name, repr(body.get("tools")), prefix)
        async with self._cache_writes.turn(key, self._relay.clock):
            return await self.client.complete(body)

    async def send(self, endpoint: Endpoint, body: dict[str, Any]) -> tuple[Reply, bytes]:
        """A call in any protocol from inside the worker: its reply, and the bytes that came."""
        closed = AttemptError(Cause.INTERRUPTED, "the attempt ended before its model call did")
        if self._connections.closed:
            raise closed
        request = endpoint.parse_request(body, self._recall)
        call, received = (
            ModelCall(endpoint, body, request, query={"alt": "sse"} if endpoint.model else {}),
            _BufferRecipient(),
        )
        task = asyncio.create_task(self._relay.answer(call, received))
        self._connections.track(task)
        try:
            return await task, bytes(received.content)
        except CallFailed as refusal:
            raise refusal.error from None
        except asyncio.CancelledError:
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
            raise closed from None

    @property
    def network(self) -> Network:
        return self._proxy.network

    @network.setter
    def network(self, network: Network) -> None:
        self._proxy.change_network(network)

    @property
    def refused_hosts(self) -> list[str]:
        """Since `network` was last set."""
        return self._proxy.refused_hosts

    @property
    def exchanges(self) -> list[Exchange]:
        return self._relay.ledger.exchanges

    @property
    def first_request(self) -> Request | None:
        """Even if it was never answered."""
        return self._relay.ledger.first_request

    @property
    def spend(self) -> Spend:
        return self._relay.ledger.spend

    @property
    def waited_s(self) -> float:
        """Wall-clock time so far in rate limits, failed tries and backoff."""
        return self._relay.clock.seconds

    @property
    def unanswered_s(self) -> float:
        """How long the provider has been at the oldest call that it has not finished."""
        now = self._relay.clock.now()
        return now - min(self._relay.tries_since, default=now)

    @property
    def failure(self) -> AttemptError | None:
        """The provider's last error or refusal, unless a call has succeeded since."""
        return self._relay.failure or self._relay.refusal

    @property
    def refusals(self) -> int:
        """How many calls the provider has refused for their content."""
        return self._relay.refusals

    async def close(self) -> None:
        """End its connections and calls. What it recorded can still be read."""
        self._on_close(self)
        await self._connections.close()


class _BufferRecipient:
    """A recipient that keeps what it is sent."""

    def __init__(self) -> None:
        self.content = bytearray()

    async def send_piece(self, content: bytes, headers: Mapping[str, str]) -> None:
        self.content += content

    send_whole = send_piece


class Gateway:
    def __init__(
        self,
        limiter: RateLimiter | None = None,
        environ: Mapping[str, str] = os.environ,
        retries: RetryPolicy | None = None,
        meter: SpendMeter | None = None,
    ) -> None:
        self.meter = meter or SpendMeter()
        self.health = ProviderHealth()
        self._limiter = limiter or LocalRateLimiter()
        self._environ = environ
        self._retries = retries or RetryPolicy()
        self._upstreams = Upstreams(environ, self._retries)
        self._cache_writes = CacheWrites()
        self._sessions: set[Session] = set()

    def session(self, access: SessionAccess) -> Session:
        """Call it on the event loop that will serve the session."""
        relay = CallPipeline(
            access, self._environ, self._upstreams, self._limiter, self._retries, self.health, self.meter
        )
        session = Session(relay, self._environ, self._cache_writes, self._sessions.discard)
        self._sessions.add(session)
        return session

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions))
        await self._upstreams.close()
