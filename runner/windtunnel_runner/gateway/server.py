"""The HTTP face that a harness takes for its provider."""

import asyncio
import hashlib
import hmac
import time
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from aiohttp import web

from windtunnel_core.conversation import Request
from windtunnel_core.outcomes import Cause
from windtunnel_runner.gateway.delivery import CallerDisconnected
from windtunnel_runner.gateway.ledger import ConversationTooLarge
from windtunnel_runner.gateway.pipeline import CallFailed, CallPipeline
from windtunnel_runner.gateway.protocols import chat
from windtunnel_runner.gateway.protocols.base import (
    MALFORMED,
    ApiFormat,
    Json,
    JsonTooLarge,
    ParseCache,
    dump_json,
    load_json,
)
from windtunnel_runner.gateway.protocols.endpoints import Endpoint, endpoint_at, keys_offered, stream_error
from windtunnel_runner.gateway.upstreams.call import ModelCall

# MERGED http_recipient:
# Write one call's answer to a harness, and keep the connection alive while the call waits.


KEEP_ALIVE_S = 10.0
"""The longest silence in a stream. Until then the headers wait too, so that a quick error has its status."""
WHOLE_KEEP_ALIVE_S = 30.0
"""The same for a reply that is not streamed, which has no way to carry an error after its headers."""

_COMMENT = b": keep-alive\n\n"
# Google's clients stall or fail on a comment, and skip a blank line.
_KEEP_ALIVES = {"messages": b'event: ping\ndata: {"type": "ping"}\n\n', "gemini": b"\n"}


class HttpRecipient:
    """The harness's end of one model call."""

    def __init__(self, http: web.BaseRequest, call: ModelCall) -> None:
        self.response: web.StreamResponse | None = None
        """Set once the status is decided."""
        self.has_content = False
        """More than keep-alives has been sent."""
        self._http = http
        self._silence_s = KEEP_ALIVE_S if call.request.stream else WHOLE_KEEP_ALIVE_S
        # JSON may start with white space.
        self._keep_alive = _KEEP_ALIVES.get(call.endpoint.api.NAME, _COMMENT) if call.request.stream else b" "
        self._headers = {"content-type": "text/event-stream" if call.request.stream else "application/json"}
        self._written_at = time.monotonic()
        self._writing = asyncio.Lock()

    @asynccontextmanager
    async def kept_alive(self) -> AsyncIterator[None]:
        """Send the headers, and then keep-alives, whenever nothing else has been sent for a while."""
        task = asyncio.create_task(self._fill_silences())
        try:
            yield
        finally:
            task.cancel()

    async def send_whole(self, content: bytes, headers: Mapping[str, str]) -> None:
        """Send all of the answer."""
        if self.response is None:
            self.response = web.Response(body=content, headers={**headers, **self._headers})
        else:
            await self.send_piece(content, headers)

    async def send_piece(self, content: bytes, headers: Mapping[str, str]) -> None:
        """Send whole events, so that a keep-alive never lands inside one."""
        self.has_content = True
        await self._write(content, headers)

    def break_off(self) -> None:
        """End the response so that no client can take it for a complete one."""
        if self._http.transport:
            self._http.transport.close()

    async def _fill_silences(self) -> None:
        with suppress(CallerDisconnected):  # the server then cancels the call
            while not isinstance(self.response, web.Response):
                if (left_s := self._written_at + self._silence_s - time.monotonic()) > 0:
                    await asyncio.sleep(left_s)
                else:
                    await self._write(self._keep_alive, {})

    async def _write(self, content: bytes, headers: Mapping[str, str]) -> None:
        try:
            async with self._writing:
                if self.response is None:
                    self.response = web.StreamResponse(headers={**headers, **self._headers})
                    await self.response.prepare(self._http)
                await self.response.write(content)
                self._written_at = time.monotonic()
        except ConnectionError:
            raise CallerDisconnected from None


# MERGED request_body:
# Read the bodies of one session's requests, within limits.


MAX_REQUEST_BYTES = 32 << 20
MAX_HELD_BYTES = 128 << 20
"""Over all of a session's requests that are under way."""

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class BodyRefused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class RequestBodies:
    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def read(self, http: web.BaseRequest) -> AsyncIterator[bytes]:
        pieces, size = [], 0
        try:
            async for piece in _body_chunks(http):
                pieces.append(piece)
                size += len(piece)
                self._held += len(piece)
                _check_size(size)
                if self._held > MAX_HELD_BYTES:
                    what = f"This trial's open requests hold more than {MAX_HELD_BYTES >> 20} MiB."
                    raise BodyRefused(429, f"{what} Send fewer at once.")
            pieces = [b"".join(pieces)]
            yield pieces[0]
        finally:
            self._held -= size


async def _body_chunks(http: web.BaseRequest) -> AsyncIterator[bytes]:
    """Expanded here, since aiohttp would go on expanding a body after it was refused."""
    _check_size(http.content_length or 0)
    encoding = http.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise BodyRefused(415, f"The encoding {encoding[:40]!r} is not supported. Use gzip, or none.")
    if http.headers.get("expect", "").lower() == "100-continue" and http.transport:
        http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    expander = None if encoding == "identity" else zlib.decompressobj(_GZIP_OR_ZLIB)
    async for chunk in http.content.iter_any():
        _check_size(http.content.total_bytes)
        try:
            yield expander.decompress(chunk, MAX_REQUEST_BYTES + 1) if expander else chunk
        except zlib.error as error:
            raise BodyRefused(400, f"The request is not valid {encoding}: {error}") from None


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise BodyRefused(
            413, f"The request is over {MAX_REQUEST_BYTES >> 20} MiB. Send less of the history."
        )


# MERGED model_api:
# The HTTP face that a harness takes for its provider.


_JSON = "application/json"


class ModelApi:
    def __init__(self, token: str, relay: CallPipeline) -> None:
        self._token = token.encode()
        self._relay = relay
        self._recall = ParseCache()
        self._bodies = RequestBodies()
        self._undelivered: dict[bytes, CallFailed] = {}
        """The last error that came too late for its status, by request. Asking again gets it at once."""
        self._too_long: tuple[Request, CallFailed] | None = None
        """The last streamed request that proved too long after its headers, in its unstreamed form."""

    async def handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if http.method == "HEAD":
            return web.Response()
        endpoint = endpoint_at(http.path) if http.method == "POST" else None
        api = endpoint.api if endpoint else chat
        keys = keys_offered(http.headers, http.query)
        if not any(hmac.compare_digest(key.encode(errors="replace"), self._token) for key in keys):
            return _error_response(api, 401, "This key is not the token of this trial.")
        if http.method == "GET" and http.path.endswith("/models"):
            models = [{"id": route.name, "object": "model"} for route in self._relay.routes]
            return web.json_response({"object": "list", "data": models})
        if endpoint is None:
            return _error_response(
                api, 404, f"Windtunnel's gateway does not serve {http.method} {http.path[:200]}."
            )
        try:
            async with self._bodies.read(http) as raw:
                return await self._call(http, endpoint, raw)
        except BodyRefused as refusal:
            return _error_response(api, refusal.status, str(refusal))

    async def _call(self, http: web.BaseRequest, endpoint: Endpoint, raw: bytes) -> web.StreamResponse:
        try:
            body = load_json(raw)
            request = endpoint.parse_request(body, self._recall)
            call = ModelCall(endpoint, body, request, raw, http.headers, http.query)
        except JsonTooLarge as error:
            return _error_response(
                endpoint.api, 400, f"The request is past a limit: {error}. Send less, or flatten it."
            )
        except MALFORMED as error:
            return _error_response(
                endpoint.api, 400, f"This is no {endpoint.api.NAME} request: {error!r:.200}"
            )
        if endpoint.model and call.request.stream and http.query.get("alt") != "sse":
            return _error_response(endpoint.api, 400, "Streams are served only with ?alt=sse.")
        if endpoint.count_field:
            return web.Response(body=await self._relay.count_tokens(call), content_type=_JSON)
        return await self._answer(http, call, raw)

    async def _answer(self, http: web.BaseRequest, call: ModelCall, raw: bytes) -> web.StreamResponse:
        api, recipient = call.endpoint.api, HttpRecipient(http, call)
        if self._undelivered and (refusal := self._undelivered.pop(_digest(raw), None)):
            return _failure_response(api, refusal)
        # Claude Code asks again without a stream, and compacts only if that call's status is an error.
        too_long, self._too_long = self._too_long, None
        if too_long and too_long[0] == call.request:
            return _failure_response(api, too_long[1])
        try:
            async with recipient.kept_alive():
                await self._relay.answer(call, recipient)
        except CallFailed as refusal:
            if recipient.response is None:
                return _failure_response(api, refusal)
            with suppress(CallerDisconnected):
                await self._fail_after_headers(call, raw, recipient, refusal)
        except ConversationTooLarge as error:
            if not self._relay.stopped.done():
                self._relay.stopped.set_result(error)
            return _error_response(api, 400, f"Windtunnel: {error.detail}")
        except CallerDisconnected:
            return web.Response(status=499)
        assert recipient.response is not None
        return recipient.response

    async def _fail_after_headers(
        self, call: ModelCall, raw: bytes, recipient: HttpRecipient, refusal: CallFailed
    ) -> None:
        api, is_partial = call.endpoint.api, recipient.has_content
        error = _error_object(api, refusal)
        if not call.request.stream:
            # Clients take any complete 200 for a reply, whereas they ask again after a broken one.
            self._undelivered = {_digest(raw): refusal}
            await recipient.send_piece(dump_json({"error": error}), {})
        elif not is_partial or refusal.error.cause is not Cause.PROVIDER_FAILED:
            if refusal.error.cause is Cause.CONTEXT_LIMIT:
                self._too_long = replace(call.request, stream=False), refusal
            await recipient.send_piece(stream_error(api, error), {})
        # A stream that broke must look broken, or the harness would take a part for the whole.
        if is_partial or not call.request.stream:
            recipient.break_off()


def _digest(raw: bytes) -> bytes:
    return hashlib.sha256(raw).digest()


def _failure_response(api: ApiFormat, refusal: CallFailed) -> web.Response:
    if refusal.body is None:
        return _error_response(api, refusal.status, f"Windtunnel: {refusal.error.detail}")
    return web.Response(status=refusal.status, body=refusal.body.encode(), content_type=_JSON)


def _error_object(api: ApiFormat, refusal: CallFailed) -> Json:
    """The provider's own error object, or else one that holds its words."""
    message = refusal.body or f"Windtunnel: {refusal.error.detail}"
    with suppress(*MALFORMED):
        if isinstance(error := load_json(message.encode())["error"], dict):
            return error
    return dict(api.render_error(refusal.status, message)["error"])


def _error_response(api: ApiFormat, status: int, message: str) -> web.Response:
    return web.Response(status=status, body=dump_json(api.render_error(status, message)), content_type=_JSON)
