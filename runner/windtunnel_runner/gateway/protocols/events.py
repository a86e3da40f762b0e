"""Server-sent events, which all four protocols stream in."""

from abc import ABC, abstractmethod

from windtunnel_core.conversation import Reply, StopReason, stop_reason_of
from windtunnel_runner.gateway.protocols.json_text import Json, dump_json, load_json


def event(data: Json, *, named: bool = False) -> bytes:
    name = f"event: {data['type']}\n".encode() if named else b""
    return name + b"data: " + dump_json(data) + b"\n\n"


def error_in(data: Json) -> Json | None:
    """The error that an event or a whole reply carries despite its status of 200, in any protocol."""
    if data.get("error") or "error" in (data.get("type"), data.get("object")):
        return data
    # Responses puts it in the response, and routers of Chat Completions in a choice.
    for part in (data.get("response") or data, *(data.get("choices") or ())):
        if part.get("error"):
            return {"error": part["error"]}
        reason = part.get("finish_reason") or part.get("status")
        if reason and stop_reason_of(reason) == StopReason.ERROR:
            return {"error": {"message": f"its reply ended with the reason {reason!r}"}}
    if data.get("type") == "response.failed":
        return {"error": {"message": "the response failed"}}
    return None


class ReplyStream(ABC):
    """Gathers a streamed reply, however its bytes are split."""

    def __init__(self) -> None:
        self.complete = False
        """The model has finished its answer."""
        self.ended = False
        """The protocol's last event has come, so nothing more can change the reply."""
        self.error: Json | None = None
        self.has_output = False
        """The model has begun to write. The events before that only open the reply."""
        self._line: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        self._line.append(chunk)
        if b"\n" not in chunk:
            return
        *lines, rest = b"".join(self._line).split(b"\n")
        self._line = [rest]
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif line.startswith(b"error:"):  # as older llama.cpp servers send one
                self.error = {"error": load_json(line[6:])}
            elif self._data and not line.strip():
                data, self._data = b"\n".join(self._data), []
                self._dispatch(data)

    def finish(self) -> None:
        """Take a last event that lacks its blank line."""
        self.feed(b"\n\n")

    def _dispatch(self, data: bytes) -> None:
        if self.ended or not data:
            return
        if data == b"[DONE]":
            self.ended = True
            return
        value = load_json(data)
        if error := error_in(value):
            self.error = error
        else:
            self.take(value)

    @abstractmethod
    def take(self, data: Json) -> None: ...

    @abstractmethod
    def reply(self) -> Reply: ...
