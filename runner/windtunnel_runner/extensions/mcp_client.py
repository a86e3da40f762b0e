"""An MCP client, for a server in a sandbox or a remote one.

The SDK is slow to import, so other modules reach this one through `mcp_servers.connect_servers`.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp import Client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from windtunnel_core.conversation import ToolDefinition
from windtunnel_core.errors import AttemptError
from windtunnel_core.extensions.loadout import McpServer
from windtunnel_core.outcomes import Cause
from windtunnel_core.sandbox import Process, Sandbox
from windtunnel_core.sandbox_commands import BoundedOutput
from windtunnel_runner.gateway.proxy.server import PROXY_USER
from windtunnel_runner.gateway.session import Session

CALL_TIMEOUT_S = 300
MAX_TOOLS = 5000
_CLOSE_TIMEOUT_S = 10

MAX_MESSAGE_BYTES = 16 << 20
_EXIT_WAIT_S = 2


class McpConnection:
    """A connection to one MCP server.

    The SDK's client lives in a task of its own, since a failing transport cancels the task that it is in.
    """

    def __init__(self, server: McpServer, sandbox: Sandbox, session: Session) -> None:
        self.server = server
        self.tools: tuple[ToolDefinition, ...] = ()
        self.instructions = ""
        self._sandbox, self._session = sandbox, session
        self._output = BoundedOutput(2400)
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._serve())

    async def ready(self, timeout_s: float) -> None:
        """Wait for the handshake, which fills in `tools` and `instructions`."""
        either: list[asyncio.Future[Any]] = [self._client, self._task]
        await asyncio.wait(either, timeout=timeout_s, return_when="FIRST_COMPLETED")
        if self._client.done():
            return
        why = self._failure() if self._task.done() else f"no answer in {timeout_s} s"
        detail = f"the MCP server {self.server.name} failed to start ({why}): {self._output.text().strip()}"
        if refused := ", ".join(self._session.refused_hosts):
            detail += f"\nThe gateway refused {refused}; list it under the extension's `hosts`."
        raise AttemptError(Cause.EXTENSION_FAILED, detail.removesuffix(": "))

    async def call(self, tool: str, arguments: dict[str, Any]) -> tuple[bool, str]:
        """Call a tool. Returns whether the call worked, and the text that the model is shown."""
        if self._task.done():
            return False, f"The MCP server has stopped: {self._failure()}"
        try:
            result = await self._client.result().call_tool(tool, arguments, CALL_TIMEOUT_S)
        except Exception as error:  # whatever a server does wrong is the tool's result, as in any harness
            return False, f"The MCP call failed: {_reason(error)}"
        return not result.is_error, _text_of(result)

    async def close(self) -> None:
        self._closing.set()
        try:
            if self._client.done():
                await asyncio.wait([self._task], timeout=_CLOSE_TIMEOUT_S)
        finally:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    def _failure(self) -> str:
        error = None if self._task.cancelled() else self._task.exception()
        if error and isinstance(failure := _first_error(error), AttemptError):
            raise failure  # the sandbox's, not the server's
        return _reason(error) if error else "the connection closed"

    async def _serve(self) -> None:
        # Some servers crash on any first message but `initialize`, so the newer opening is tried second.
        try:
            await self._serve_in("legacy")
        except Exception as error:
            cause = _first_error(error)
            is_refusal = isinstance(cause, MCPError) and not isinstance(cause, ConnectionClosedError)
            if self._client.done() or not is_refusal:
                raise
            self._output = BoundedOutput(2400)
            await self._serve_in("auto")

    async def _serve_in(self, mode: str) -> None:
        server = self.server
        if server.url:
            transport = _http_transport(server, self._session, self._output)
        else:
            command = [server.command, *server.args]
            process = await self._sandbox.exec(command, env=server.env, interactive=True)
            transport = _stdio_transport(process, self._output)
        async with Client(transport, mode=mode, cache=None, validate_tool_results=False) as client:
            self.tools, self.instructions = await _tools_of(client), client.instructions or ""
            self._client.set_result(client)
            await self._closing.wait()


async def _tools_of(client: Client) -> tuple[ToolDefinition, ...]:
    tools: list[ToolDefinition] = []
    cursor = None
    while True:
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if error.code != types.METHOD_NOT_FOUND:
                raise
            return ()
        tools += [ToolDefinition(tool.name, tool.description or "", tool.input_schema) for tool in page.tools]
        if len(tools) > MAX_TOOLS:
            raise ValueError(f"it lists more than {MAX_TOOLS:,} tools")
        if not (cursor := page.next_cursor):
            return tuple(tools)


def _text_of(result: types.CallToolResult) -> str:
    parts = [
        getattr(getattr(block, "resource", block), "text", None)
        or f"[{block.type} {getattr(block, 'uri', '')}]"
        for block in result.content
        if getattr(block, "text", None) != ""
    ]
    if not parts and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(parts) or "(no output)"


def _first_error(error: BaseException) -> BaseException:
    return _first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _reason(error: BaseException) -> str:
    cause = _first_error(error)
    return " ".join(str(cause).split())[:600] or type(cause).__name__


@asynccontextmanager
async def _stdio_transport(process: Process, output: BoundedOutput) -> AsyncIterator[Any]:
    """Carry the SDK's messages over a process's pipes. Whatever else the server prints goes to `output`."""
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](0)
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage](0)

    async def deliver(line: bytearray) -> None:
        try:
            message = jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
        except ValueError:
            output.add(bytes(line) + b"\n")
        else:
            with suppress(anyio.BrokenResourceError):
                await to_client.send(SessionMessage(message))

    async def read() -> None:
        line = bytearray()
        with to_client:
            while piece := await process.read():
                stream, data = piece
                if stream == "stderr":
                    output.add(data)
                    continue
                *ends, rest = data.split(b"\n")
                for end in ends:
                    await deliver(line + end)
                    line.clear()
                line += rest
                if len(line) > MAX_MESSAGE_BYTES:
                    output.add(f"\n[it sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB]".encode())
                    return
            output.add(bytes(line) + f"\n[it exited with {await process.wait()}]".encode())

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
async def _http_transport(server: McpServer, session: Session, output: BoundedOutput) -> AsyncIterator[Any]:
    """Carry the SDK's messages through the session's proxy, so that the trial's network policy holds."""
    listener = await asyncio.get_running_loop().create_server(session.connection, "127.0.0.1", 0)
    proxy = f"http://{PROXY_USER}:{session.token}@127.0.0.1:{listener.sockets[0].getsockname()[1]}"

    async def note_refusal(response: httpx2.Response) -> None:
        if response.status_code >= 400 and response.status_code != 405:
            output.add(f"HTTP {response.status_code} {response.reason_phrase}\n".encode())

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
