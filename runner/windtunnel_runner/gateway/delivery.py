"""Hand one upstream answer to the caller, and read the reply out of it on the way."""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace
from typing import Protocol

from windtunnel_core.conversation import Reply, StopReason
from windtunnel_runner.gateway.protocols.base import MALFORMED, ReplyStream, dump_json, error_in, load_json
from windtunnel_runner.gateway.provider_errors import ProviderError
from windtunnel_runner.gateway.upstreams.call import ModelCall, UpstreamAnswer

# MERGED delivery:
# Hand one upstream answer to the caller, and read the reply out of it on the way.


class CallerDisconnected(Exception):
    """The caller hung up before it had the whole answer."""


class Recipient(Protocol):
    async def send_whole(self, content: bytes, headers: Mapping[str, str]) -> None: ...

    async def send_piece(self, content: bytes, headers: Mapping[str, str]) -> None: ...


class Delivery:
    """The reply is recorded before its last bytes go out, since a harness may exit on reading them."""

    def __init__(
        self,
        call: ModelCall,
        recipient: Recipient | None,
        record: Callable[[Reply, UpstreamAnswer], None],
        redact: Callable[[str], str],
    ) -> None:
        self.reply: Reply | None = None
        self.begun = False
        """The caller has read part of it, so the call cannot be tried again."""
        self.has_output = False
        """The model had begun to write in the latest try."""
        self.hold = False
        """Pass a stream on only once it is whole, so that a break anywhere in it can be retried."""
        self._call = call
        self._recipient = recipient
        self._record = record
        self._redact = redact

    async def deliver(self, answer: UpstreamAnswer) -> Reply:
        if isinstance(answer.content, bytes):
            await self._whole(answer, answer.content)
        else:
            await self._streamed(answer, answer.content)
        assert self.reply is not None
        return self.reply

    async def _whole(self, answer: UpstreamAnswer, content: bytes) -> None:
        api = self._call.endpoint.api
        try:
            body = load_json(content)
            if error := error_in(body):
                raise ProviderError(None, dump_json(error).decode())
            reply = api.parse_reply(body)
            content = b"".join(api.render_stream(body)) if self._call.request.stream else content
        except MALFORMED:
            start = self._redact(content.decode(errors="replace"))[:200]
            raise ProviderError(None, f"its answer is not a model's reply: {start}") from None
        self.reply = _with_original(reply, answer.original())
        self._record(self.reply, answer)
        if self._recipient:
            await self._recipient.send_whole(content, answer.headers)

    async def _streamed(self, answer: UpstreamAnswer, chunks: AsyncIterator[bytes]) -> None:
        stream, held = self._call.endpoint.api.read_stream(), bytearray()
        try:
            async for chunk in chunks:
                held += chunk
                _feed_stream(stream, chunk)
                self.has_output = stream.has_output
                if stream.error:
                    break
                if stream.ended and stream.complete:
                    self._settle(stream, answer)
                # Only whole events go on, so that an error can still be retried or redacted.
                new = max(len(held) - len(chunk) - 2, 0)
                whole = max(held.rfind(b"\n\n", new) + 2, held.rfind(b"\n\r\n", new) + 3)
                if (stream.has_output or stream.complete) and whole > 2 and not self.hold:
                    await self._send(bytes(held[:whole]), answer)
                    del held[:whole]
            else:
                _feed_stream(stream, None)
        except ProviderError:
            if not stream.complete:
                raise
        finally:
            if stream.complete and not stream.error:
                self._settle(stream, answer)
        if stream.error:
            fault = ProviderError(None, dump_json(stream.error).decode())
            # Codex compacts only for an error that it finds where the provider put it.
            if self.begun or fault.for_the_harness:
                await self._send(self._redact(held.decode(errors="replace")).encode(), answer)
            raise fault
        if not stream.complete:
            raise ProviderError(None, "its stream ended before the reply did")
        if held:
            await self._send(bytes(held), answer)

    def _settle(self, stream: ReplyStream, answer: UpstreamAnswer) -> None:
        if self.reply is None:
            try:
                self.reply = _with_original(stream.reply(), answer.original())
            except MALFORMED as error:
                raise ProviderError(None, f"its stream is not a model's reply: {error!r}") from None
            self._record(self.reply, answer)

    async def _send(self, content: bytes, answer: UpstreamAnswer) -> None:
        self.begun = True
        if self._recipient:
            await self._recipient.send_piece(content, answer.headers)


def _with_original(reply: Reply, original: Reply | None) -> Reply:
    """A translation loses parts of the usage, and calls refusals and failures a normal end."""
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


# MERGED inline_reasoning:
# Tell reasoning from the answer, where a server leaves both in a reply's text.


_REASONING_TAG_NAMES = "think|thinking|thought|seed:think"
_REASONING_TAG = re.compile(
    rf"(?P<open><(?:{_REASONING_TAG_NAMES})>|\[THINK\]|◁think▷)|(?P<close></(?:{_REASONING_TAG_NAMES})>|\[/THINK\]|◁/think▷)|```"
)
# An answer that only mentions the closing tag has a space or punctuation after it.
_ENDS_REASONING = re.compile(r"[ \t]*(\r?\n|\Z)|[\w{\[*#]|```")


def split_reasoning(reply: Reply) -> Reply:
    """Move what stands between `<think>` tags, or their like, from the reply's text to its reasoning.

    Tags inside a sentence or a code block are part of the answer.
    """
    text, answer, thoughts = reply.text, list[str](), list[str]()
    start, is_thinking, in_code, is_first = 0, False, False, True
    for tag in _REASONING_TAG.finditer(text):
        if is_thinking:
            if tag["close"]:
                thoughts.append(text[start : tag.start()])
                start, is_thinking = tag.end(), False
        elif tag[0] == "```":
            in_code = not in_code
        elif tag["open"]:
            is_first = False
            if not in_code and _opens_reasoning(text, start, tag):
                answer.append(text[start : tag.start()])
                start, is_thinking = tag.end(), True
        # Some chat templates write the opening tag themselves, so that the reply has only the closing one.
        elif is_first and not in_code and _ENDS_REASONING.match(text, tag.end()):
            thoughts.append(text[: tag.start()])
            start, is_first = tag.end(), False
    (thoughts if is_thinking else answer).append(text[start:])
    if not thoughts:
        return reply
    reasoning = "\n".join(filter(None, map(str.strip, [reply.reasoning, *thoughts])))
    return replace(reply, text="".join(answer).strip(), reasoning=reasoning)


def _opens_reasoning(text: str, start: int, tag: re.Match[str]) -> bool:
    """Whether the tag starts a line, or follows earlier reasoning that ended at `start`."""
    before = text[max(start, tag.start() - 20) : tag.start()]
    return not before.strip() or before.endswith("\n")
