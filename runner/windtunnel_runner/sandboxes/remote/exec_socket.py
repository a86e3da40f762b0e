"""The exec stream to a container: framed as Kubernetes frames it, whichever engine is behind it."""

import secrets
from typing import Protocol

import aiohttp

EXEC_PROTOCOL = "v5.channel.k8s.io"  # the first that can close a command's input

_LEAD = b"\x1e"
_MAX_NOTICE_BYTES = 200


class ExecSocket(Protocol):
    """The part of a websocket that commands use."""

    @property
    def protocol(self) -> str | None: ...

    async def send_bytes(self, frame: bytes, /) -> None: ...

    async def receive(self) -> aiohttp.WSMessage: ...

    async def ping(self) -> None: ...

    async def close(self) -> object: ...


class KubernetesApiError(Exception):
    """A refusal by the API server, or with status 0 a failure to reach it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_transient(self) -> bool:
        return self.status in (0, 429) or self.status >= 500


def new_marker() -> str:
    return secrets.token_hex(12)


class NoticeSplitter:
    """Separates one stream of a command's output from the notices that its wrapper mixes in.

    Kubernetes can cut a stream short and still report success, and it keeps an exec open for as long as a
    background child lives. So the wrapper says in the streams themselves that it started, that it is still
    there, and how the command exited. A notice is a marker, some words and a newline.
    """

    def __init__(self, marker: str) -> None:
        self._marker = _LEAD + marker.encode()
        self._held = b""

    def feed(self, data: bytes) -> list[bytes | list[str]]:
        """Pieces of output, and notices as their words, in order."""
        data, self._held = self._held + data, b""
        pieces: list[bytes | list[str]] = []
        while data:
            output, marker, rest = data.partition(self._marker)
            if not marker:
                lead = data.rfind(_LEAD, -len(self._marker))
                if lead >= 0 and self._marker.startswith(data[lead:]):
                    output, self._held = data[:lead], data[lead:]
                return [*pieces, output] if output else pieces
            if output:
                pieces.append(output)
            notice, newline, data = rest.partition(b"\n")
            if newline:
                pieces.append(notice.decode(errors="replace").split())
            elif len(notice) <= _MAX_NOTICE_BYTES:
                self._held = marker + notice
        return pieces
