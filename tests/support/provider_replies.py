"""A provider whose every answer a test writes out, and replies in the shapes that the providers document."""

import inspect
import itertools
import json
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer

USAGE = {"prompt_tokens": 900, "completion_tokens": 9, "total_tokens": 909}


@asynccontextmanager
async def server_of(answer):
    """`answer(path, body)` gives a body or a response. The server has `url`, and `calls` of (path, body)."""

    async def handle(http):
        server.calls.append((http.path, body := await http.json()))
        result = answer(http.path, body)
        result = await result if inspect.iscoroutine(result) else result
        return result if isinstance(result, web.StreamResponse) else web.json_response(result)

    app = web.Application(client_max_size=1 << 24)
    app.router.add_post("/{path:.*}", handle)
    async with TestServer(app, host="127.0.0.1") as server:
        server.calls, server.url = [], f"http://127.0.0.1:{server.port}"
        yield server


def in_turn(*answers):
    """Gives these answers one after another, and the last for ever."""
    remaining = itertools.chain(answers, itertools.repeat(answers[-1]))
    return lambda path, body: next(remaining)


def refusal(message, status=400):
    return web.json_response({"error": {"message": message, "type": "invalid_request_error"}}, status=status)


def chat_call(name="bash", arguments=None, **fields):
    function = {"name": name, "arguments": json.dumps(arguments or {"command": "ls"})}
    return {"id": "call_a1", "type": "function", "function": function, **fields}


def chat_reply(content=None, *, usage=USAGE, **fields):
    message = {"role": "assistant", "content": content, **fields}
    choice = {
        "index": 0,
        "message": message,
        "finish_reason": "tool_calls" if "tool_calls" in fields else "stop",
    }
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "served"}
    return head | {"choices": [choice], "usage": usage}


def responses_reply(*items):
    usage = {
        "input_tokens": 900,
        "input_tokens_details": {"cached_tokens": 512},
        "output_tokens": 9,
        "output_tokens_details": {"reasoning_tokens": 4},
        "total_tokens": 909,
    }
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "served", "status": "completed"}
    return head | {"output": list(items), "usage": usage}


def responses_text(text):
    part = {"type": "output_text", "text": text, "annotations": []}
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
