"""The HTTP face that a harness takes for its provider."""

import hashlib
import hmac
from contextlib import suppress
from dataclasses import replace

from aiohttp import web

from windtunnel_core.conversation import Request
from windtunnel_core.outcomes import Cause
from windtunnel_runner.gateway.delivery import CallerLeft
from windtunnel_runner.gateway.http_recipient import HttpRecipient
from windtunnel_runner.gateway.ledger import ConversationTooLarge
from windtunnel_runner.gateway.protocols import chat
from windtunnel_runner.gateway.protocols.endpoints import Endpoint, endpoint_at, keys_offered
from windtunnel_runner.gateway.protocols.errors import stream_error
from windtunnel_runner.gateway.protocols.json_text import Json, JsonTooLarge, dump_json, load_json
from windtunnel_runner.gateway.protocols.recall import Recall
from windtunnel_runner.gateway.protocols.wire import MALFORMED, Wire
from windtunnel_runner.gateway.relay import Relay, Unanswered
from windtunnel_runner.gateway.request_body import BodyRefused, RequestBodies
from windtunnel_runner.gateway.upstreams.call import Call

_JSON = "application/json"


class ModelApi:
    def __init__(self, token: str, relay: Relay) -> None:
        self._token = token.encode()
        self._relay = relay
        self._recall = Recall()
        self._bodies = RequestBodies()
        self._undelivered: dict[bytes, Unanswered] = {}
        """The last error that came too late for its status, by request. Asking again gets it at once."""
        self._too_long: tuple[Request, Unanswered] | None = None
        """The last streamed request that proved too long after its headers, in its unstreamed form."""

    async def handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if http.method == "HEAD":
            return web.Response()
        endpoint = endpoint_at(http.path) if http.method == "POST" else None
        wire = endpoint.wire if endpoint else chat
        keys = keys_offered(http.headers, http.query)
        if not any(hmac.compare_digest(key.encode(errors="replace"), self._token) for key in keys):
            return _error(wire, 401, "This key is not the token of this trial.")
        if http.method == "GET" and http.path.endswith("/models"):
            models = [{"id": route.name, "object": "model"} for route in self._relay.routes]
            return web.json_response({"object": "list", "data": models})
        if endpoint is None:
            return _error(wire, 404, f"Windtunnel's gateway does not serve {http.method} {http.path[:200]}.")
        try:
            async with self._bodies.read(http) as raw:
                return await self._call(http, endpoint, raw)
        except BodyRefused as refusal:
            return _error(wire, refusal.status, str(refusal))

    async def _call(self, http: web.BaseRequest, endpoint: Endpoint, raw: bytes) -> web.StreamResponse:
        try:
            body = load_json(raw)
            request = endpoint.parse_request(body, self._recall)
            call = Call(endpoint, body, request, raw, http.headers, http.query)
        except JsonTooLarge as error:
            return _error(
                endpoint.wire, 400, f"The request is past a limit: {error}. Send less, or flatten it."
            )
        except MALFORMED as error:
            return _error(endpoint.wire, 400, f"This is no {endpoint.wire.NAME} request: {error!r:.200}")
        if endpoint.model and call.request.stream and http.query.get("alt") != "sse":
            return _error(endpoint.wire, 400, "Streams are served only with ?alt=sse.")
        if endpoint.count_field:
            return web.Response(body=await self._relay.count_tokens(call), content_type=_JSON)
        return await self._answer(http, call, raw)

    async def _answer(self, http: web.BaseRequest, call: Call, raw: bytes) -> web.StreamResponse:
        wire, recipient = call.endpoint.wire, HttpRecipient(http, call)
        if self._undelivered and (refusal := self._undelivered.pop(_digest(raw), None)):
            return _refusal(wire, refusal)
        # Claude Code asks again without a stream, and compacts only if that call's status is an error.
        too_long, self._too_long = self._too_long, None
        if too_long and too_long[0] == call.request:
            return _refusal(wire, too_long[1])
        try:
            async with recipient.kept_alive():
                await self._relay.answer(call, recipient)
        except Unanswered as refusal:
            if recipient.response is None:
                return _refusal(wire, refusal)
            with suppress(CallerLeft):
                await self._fail_after_headers(call, raw, recipient, refusal)
        except ConversationTooLarge as error:
            if not self._relay.stopped.done():
                self._relay.stopped.set_result(error)
            return _error(wire, 400, f"Windtunnel: {error.detail}")
        except CallerLeft:
            return web.Response(status=499)
        assert recipient.response is not None
        return recipient.response

    async def _fail_after_headers(
        self, call: Call, raw: bytes, recipient: HttpRecipient, refusal: Unanswered
    ) -> None:
        wire, is_partial = call.endpoint.wire, recipient.has_content
        error = _error_in(wire, refusal)
        if not call.request.stream:
            # Clients take any complete 200 for a reply, whereas they ask again after a broken one.
            self._undelivered = {_digest(raw): refusal}
            await recipient.send_piece(dump_json({"error": error}), {})
        elif not is_partial or refusal.error.cause is not Cause.PROVIDER_FAILED:
            if refusal.error.cause is Cause.CONTEXT_LIMIT:
                self._too_long = replace(call.request, stream=False), refusal
            await recipient.send_piece(stream_error(wire, error), {})
        # A stream that broke must look broken, or the harness would take a part for the whole.
        if is_partial or not call.request.stream:
            recipient.break_off()


def _digest(raw: bytes) -> bytes:
    return hashlib.sha256(raw).digest()


def _refusal(wire: Wire, refusal: Unanswered) -> web.Response:
    if refusal.body is None:
        return _error(wire, refusal.status, f"Windtunnel: {refusal.error.detail}")
    return web.Response(status=refusal.status, body=refusal.body.encode(), content_type=_JSON)


def _error_in(wire: Wire, refusal: Unanswered) -> Json:
    """The provider's own error object, or else one that holds its words."""
    message = refusal.body or f"Windtunnel: {refusal.error.detail}"
    with suppress(*MALFORMED):
        if isinstance(error := load_json(message.encode())["error"], dict):
            return error
    return dict(wire.render_error(refusal.status, message)["error"])


def _error(wire: Wire, status: int, message: str) -> web.Response:
    return web.Response(status=status, body=dump_json(wire.render_error(status, message)), content_type=_JSON)
