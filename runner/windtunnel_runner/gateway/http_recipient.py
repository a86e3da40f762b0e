"""Write one call's answer to a harness, and keep the connection alive while the call waits."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from windtunnel_runner.gateway.delivery import CallerLeft
from windtunnel_runner.gateway.upstreams.call import Call

KEEP_ALIVE_S = 10.0
"""The longest silence in a stream. Until then the headers wait too, so that a quick error has its status."""
WHOLE_KEEP_ALIVE_S = 30.0
"""The same for a reply that is not streamed, which has no way to carry an error after its headers."""

_COMMENT = b": keep-alive\n\n"
# Google's clients stall or fail on a comment, and skip a blank line.
_KEEP_ALIVES = {"messages": b'event: ping\ndata: {"type": "ping"}\n\n', "gemini": b"\n"}


class HttpRecipient:
    """The harness's end of one model call."""

    def __init__(self, http: web.BaseRequest, call: Call) -> None:
        self.response: web.StreamResponse | None = None
        """Set once the status is decided."""
        self.has_content = False
        """More than keep-alives has been sent."""
        self._http = http
        self._silence_s = KEEP_ALIVE_S if call.request.stream else WHOLE_KEEP_ALIVE_S
        # JSON may start with white space.
        self._keep_alive = (
            _KEEP_ALIVES.get(call.endpoint.wire.NAME, _COMMENT) if call.request.stream else b" "
        )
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
        with suppress(CallerLeft):  # the server then cancels the call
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
            raise CallerLeft from None
