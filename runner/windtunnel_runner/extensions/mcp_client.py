"""A connection to one MCP server. The SDK is slow to import, so `connected` is the way in."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from windtunnel_core.conversation import ToolDefinition
from windtunnel_core.errors import AttemptError
from windtunnel_core.extensions.loadout import McpServer
from windtunnel_core.outcomes import Cause
from windtunnel_core.sandbox import Sandbox
from windtunnel_core.sandbox_commands import BoundedOutput
from windtunnel_runner.extensions.mcp_transports import over_http, over_stdio
from windtunnel_runner.gateway import Session
from windtunnel_runner.harnesses.cli_config import START_TIMEOUT_S

# MERGED offer:
# What an MCP server says of itself.


@dataclass(frozen=True)
class McpOffer:
    tools: tuple[ToolDefinition, ...]
    instructions: str = ""


McpOffers = Mapping[str, Mapping[str, McpOffer]]
"""By extension, and then by server."""

# MERGED mcp_client:
# A connection to one MCP server. The SDK is slow to import, so `connected` is the way in.


CALL_TIMEOUT_S = 300
MAX_TOOLS = 5000
_CLOSE_TIMEOUT_S = 10


class McpConnection:
    """The SDK's client lives in a task of its own, since a failing transport cancels the task it is in."""

    def __init__(self, server: McpServer, sandbox: Sandbox, session: Session) -> None:
        self.server, self.offer = server, McpOffer(())
        self._sandbox, self._session = sandbox, session
        self._said = BoundedOutput(2400)
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._serve())

    async def ready(self) -> None:
        either: list[asyncio.Future[Any]] = [self._client, self._task]
        await asyncio.wait(either, timeout=START_TIMEOUT_S, return_when="FIRST_COMPLETED")
        if self._client.done():
            return
        why = self._failure() if self._task.done() else f"no answer in {START_TIMEOUT_S} s"
        detail = f"the MCP server {self.server.name} failed to start ({why}): {self._said.text().strip()}"
        if refused := ", ".join(self._session.refused_hosts):
            detail += f"\nThe gateway refused {refused}; list it under the extension's `hosts`."
        raise AttemptError(Cause.EXTENSION_FAILED, detail.removesuffix(": "))

    async def call(self, tool: str, arguments: dict[str, Any]) -> tuple[bool, str]:
        """Whether it worked, and what the model is shown."""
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
            self._said = BoundedOutput(2400)
            await self._serve_in("auto")

    async def _serve_in(self, mode: str) -> None:
        server = self.server
        if server.url:
            transport = over_http(server, self._session, self._said)
        else:
            command = [server.command, *server.args]
            process = await self._sandbox.exec(command, env=server.env, interactive=True)
            transport = over_stdio(process, self._said)
        async with Client(transport, mode=mode, cache=None, validate_tool_results=False) as client:
            self.offer = McpOffer(await _tools_of(client), client.instructions or "")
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


# MERGED connecting:
# Start MCP servers, and hold them for a while.


if TYPE_CHECKING:
    from windtunnel_runner.gateway import Session


@asynccontextmanager
async def connect_servers(
    servers: Sequence[McpServer], sandbox: Sandbox, session: "Session"
) -> AsyncIterator[list["McpConnection"]]:
    """Raises `AttemptError` with what a server printed if it does not start."""
    if not servers:
        yield []
        return
    # The first import takes seconds, which every other trial on this loop would have to wait out.
    client = await asyncio.to_thread(import_module, "windtunnel_runner.extensions.mcp_client")
    connections = [client.McpConnection(server, sandbox, session) for server in servers]
    try:
        for connection in connections:
            await connection.ready()
        yield connections
    finally:
        await asyncio.gather(*(connection.close() for connection in connections))
