"""Errors in the forms that agent CLIs and the providers' client libraries act on."""

from windtunnel_runner.gateway.protocols.events import event
from windtunnel_runner.gateway.protocols.json_text import Json, dump_json
from windtunnel_runner.gateway.protocols.wire import Wire

_CONTEXT_FULL_CODE = "context_length_exceeded"
_OPENAI_WORDS = "Your input exceeds the context window of this model"
_CONTEXT_FULL_WORDS = {"messages": "prompt is too long", "chat": _OPENAI_WORDS, "responses": _OPENAI_WORDS}


def context_full_error(wire: Wire, message: str) -> Json:
    """Another provider's "the context is full", in the form that makes a harness compact its history."""
    words = _CONTEXT_FULL_WORDS.get(wire.NAME, "")
    body = wire.render_error(400, message if words in message else f"{words}: {message}")
    if wire.NAME in ("chat", "responses"):
        body["error"]["code"] = _CONTEXT_FULL_CODE
    return body


def stream_error(wire: Wire, error: Json) -> bytes:
    """The bytes that end a stream with `error`, the object that an error body holds under that name."""
    if wire.NAME == "gemini":  # Google's clients look for an error outside any event
        return dump_json({"error": error})
    if wire.NAME == "messages":
        return event({"type": "error", "error": error}, named=True)
    if wire.NAME == "chat":
        if error.get("code") == _CONTEXT_FULL_CODE:  # OpenCode reads the code only out of the message
            error = error | {"message": dump_json({"type": "error", "error": error}).decode()}
        return event({"error": error})
    # OpenAI sends both events. Its own clients raise on the first, and Codex reads the second.
    flat = {name: error.get(name) for name in ("code", "message", "param")}
    response = {"id": "resp_failed", "object": "response", "status": "failed", "output": [], "error": error}
    events: list[Json] = [
        {"type": "error", "sequence_number": 0, "error": error, **flat},
        {"type": "response.failed", "sequence_number": 1, "response": response},
    ]
    return b"".join(event(data, named=True) for data in events)
