"""Hand an upstream's answer to the caller, and read the reply out of it on the way, within size limits."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace
from typing import Protocol

from windtunnel_core.conversation import Reply, StopReason
from windtunnel_runner.gateway.call import ModelCall, UpstreamAnswer
from windtunnel_runner.gateway.protocols.base import MALFORMED, ReplyStream, error_in, load_json
from windtunnel_runner.gateway.provider_errors import ErrorKind, ProviderError

MAX_REPLY_BYTES = 64 << 20
MAX_EVENT_BYTES = 8 << 20


class CallerDisconnected(Exception):
    """The caller hung up before it had the whole answer."""


class Recipient(Protocol):
    """Where an answer goes: a harness's socket, or a buffer in the worker."""

    async def send_whole(self, content: bytes, headers: Mapping[str, str]) -> None: ...

    async def send_chunk(self, content: bytes, headers: Mapping[str, str]) -> None: ...


class Delivery:
    """Passes one call's answer to its recipient, over one or more tries.

    The reply is recorded before its last bytes go out, since a harness may exit on reading them.
    """

    def __init__(
        self,
        call: ModelCall,
        recipient: Recipient,
        record: Callable[[Reply, UpstreamAnswer], None],
        redact: Callable[[str], str],
    ) -> None:
        self.reply: Reply | None = None
        self.begun = False
        """The caller has been sent part of the answer, so the call cannot be tried again."""
        self.has_output = False
        """The model had begun to write in the latest try."""
        self.hold = False
        """Pass a stream on only once it is whole, so that a break anywhere in it can be retried."""
        self._call = call
        self._recipient = recipient
        self._record = record
        self._redact = redact

    async def deliver(self, answer: UpstreamAnswer) -> Reply:
        """Pass on one try's answer, and return its reply. Raises `ProviderError` if there is none."""
        if isinstance(answer.content, bytes):
            await self._deliver_whole(answer, answer.content)
        else:
            await self._deliver_stream(answer, answer.content)
        assert self.reply is not None
        return self.reply

    async def _deliver_whole(self, answer: UpstreamAnswer, content: bytes) -> None:
        api = self._call.endpoint.api
        try:
            body = load_json(content)
            if error := error_in(body):
                raise ProviderError.from_body(error)
            reply = api.parse_reply(body)
            content = b"".join(api.render_stream(body)) if self._call.request.stream else content
        except MALFORMED:
            start = self._redact(content.decode(errors="replace"))[:200]
            raise ProviderError(None, f"its answer is not a model's reply: {start}") from None
        self.reply = _with_original(reply, answer)
        self._record(self.reply, answer)
        await self._recipient.send_whole(content, answer.headers)

    async def _deliver_stream(self, answer: UpstreamAnswer, chunks: AsyncIterator[bytes]) -> None:
        stream, held = self._call.endpoint.api.read_stream(), bytearray()
        try:
            async for chunk in chunks:
                held += chunk
                _feed_stream(stream, chunk)
                self.has_output = stream.has_output
                if stream.error:
                    break
                if stream.ended and stream.complete:
                    self._record_once(stream, answer)
                # Only whole events go on, so that an error can still be retried or redacted.
                search_from = max(len(held) - len(chunk) - 2, 0)
                end = max(held.rfind(b"\n\n", search_from) + 2, held.rfind(b"\n\r\n", search_from) + 3)
                if (stream.has_output or stream.complete) and end > 2 and not self.hold:
                    await self._send(bytes(held[:end]), answer)
                    del held[:end]
            else:
                _feed_stream(stream, None)
        except ProviderError:
            if not stream.complete:
                raise
        finally:
            if stream.complete and not stream.error:
                self._record_once(stream, answer)
        if stream.error:
            error = ProviderError.from_body(stream.error)
            # Codex compacts only for an error that it finds where the provider put it.
            if self.begun or error.for_the_harness:
                await self._send(self._redact(held.decode(errors="replace")).encode(), answer)
            raise error
        if not stream.complete:
            raise ProviderError(None, "its stream ended before the reply did")
        if held:
            await self._send(bytes(held), answer)

    def _record_once(self, stream: ReplyStream, answer: UpstreamAnswer) -> None:
        if self.reply is None:
            try:
                self.reply = _with_original(stream.reply(), answer)
            except MALFORMED as error:
                raise ProviderError(None, f"its stream is not a model's reply: {error!r}") from None
            self._record(self.reply, answer)

    async def _send(self, content: bytes, answer: UpstreamAnswer) -> None:
        self.begun = True
        await self._recipient.send_chunk(content, answer.headers)


def _with_original(reply: Reply, answer: UpstreamAnswer) -> Reply:
    """Restore from the provider's own reply what a translation loses: usage, refusals and failures."""
    original = answer.original() if answer.original else None
    if original is None:
        return reply
    if original.stop_reason == StopReason.ERROR:
        raise ProviderError(None, f"its reply ended with the reason {original.finish_reason!r}")
    return replace(
        reply,
        usage=original.usage,
        finish_reason=original.finish_reason or reply.finish_reason,
        fingerprint=original.fingerprint,
        refused=original.refused,
        billed_usd=original.billed_usd,
    )


def _feed_stream(stream: ReplyStream, chunk: bytes | None) -> None:
    try:
        if chunk is None:
            stream.finish()
        else:
            stream.feed(chunk)
    except MALFORMED:
        raise ProviderError(None, "its stream was cut short, or holds a malformed event") from None


class ReplySize:
    """Counts one reply's bytes as they arrive, and raises `ProviderError` once they pass a limit."""

    def __init__(self, *, events: bool, declared: int = 0) -> None:
        self._events = events
        self._declared = declared
        self._total = 0
        self._unfinished = 0

    def add(self, chunk: bytes) -> None:
        self._total += len(chunk)
        if max(self._total, self._declared) > MAX_REPLY_BYTES:
            raise _too_large(f"its reply is over {MAX_REPLY_BYTES >> 20} MiB")
        ends_event = b"\n\n" in chunk or b"\n\r\n" in chunk
        self._unfinished = len(chunk) + (0 if ends_event else self._unfinished)
        if self._events and self._unfinished > MAX_EVENT_BYTES:
            raise _too_large(f"one event of its stream is over {MAX_EVENT_BYTES >> 20} MiB")


def _too_large(what: str) -> ProviderError:
    return ProviderError(None, what, kind=ErrorKind.UNUSABLE_REPLY)
