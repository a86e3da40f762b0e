"""Carry the MCP SDK's messages to a server in a sandbox, or through a session's proxy to a remote one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from windtunnel_core.errors import AttemptError
from windtunnel_core.extensions.loadout import McpServer
from windtunnel_core.sandbox import Process
from windtunnel_core.sandbox_commands import BoundedOutput
from windtunnel_runner.gateway import Session
from windtunnel_runner.gateway.proxy.server import PROXY_USER

MAX_MESSAGE_BYTES = 16 << 20
_EXIT_WAIT_S = 2


@asynccontextmanager
async def over_stdio(process: Process, said: BoundedOutput) -> AsyncIterator[Any]:
    """`said` gets all that the server prints besides its messages."""
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](0)
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage](0)

    async def deliver(line: bytearray) -> None:
        try:
            message = jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
        except ValueError:
            said.add(bytes(line) + b"\n")
        else:
            with suppress(anyio.BrokenResourceError):
                await to_client.send(SessionMessage(message))

    async def read() -> None:
        line = bytearray()
        with to_client:
            while piece := await process.read():
                stream, data = piece
                if stream == "stderr":
                    said.add(data)
                    continue
                *ends, rest = data.split(b"\n")
                for end in ends:
                    await deliver(line + end)
                    line.clear()
                line += rest
                if len(line) > MAX_MESSAGE_BYTES:
                    said.add(f"\n[it sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB]".encode())
                    return
            said.add(bytes(line) + f"\n[it exited with {await process.wait()}]".encode())

    async def write() -> None:
        async for item in from_client:
            await process.write(
                item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
            )

    tasks = [asyncio.create_task(read()), asyncio.create_task(write())]
    try:
        with incoming, outgoing, from_client:
            yield incoming, outgoing
    finally:
        try:
            # A server that is told to stop in the usual way gets to save what it has.
            with suppress(AttemptError):
                await process.close_input()
                await asyncio.wait(tasks[:1], timeout=_EXIT_WAIT_S)
                await process.kill()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
    if not tasks[0].cancelled() and (failure := tasks[0].exception()):
        raise failure


@asynccontextmanager
async def over_http(server: McpServer, session: Session, said: BoundedOutput) -> AsyncIterator[Any]:
    """The session's own proxy carries it, so the trial's network policy holds in the worker too."""
    listener = await asyncio.get_running_loop().create_server(session.connection, "127.0.0.1", 0)
    proxy = f"http://{PROXY_USER}:{session.token}@127.0.0.1:{listener.sockets[0].getsockname()[1]}"

    async def note_refusal(response: httpx2.Response) -> None:
        if response.status_code >= 400 and response.status_code != 405:
            said.add(f"HTTP {response.status_code} {response.reason_phrase}\n".encode())

    def client(*_: Any, **__: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers={name: value.strip() for name, value in server.headers.items() if value.strip()},
            proxy=proxy,
            timeout=httpx2.Timeout(30, read=None),
            limits=httpx2.Limits(max_keepalive_connections=0),
            event_hooks={"response": [note_refusal]},
        )

    try:
        if server.transport == "sse":
            async with sse_client(server.url, httpx_client_factory=client) as streams:
                yield streams
        else:
            async with client() as http, streamable_http_client(server.url, http_client=http) as streams:
                yield streams
    finally:
        listener.close()
