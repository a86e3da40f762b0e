"""Connect to an extension's MCP servers, and describe what they offer."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from windtunnel_core.conversation import ToolDefinition
from windtunnel_core.extensions.loadout import McpServer
from windtunnel_core.sandbox import Sandbox

if TYPE_CHECKING:
    from windtunnel_runner.extensions.mcp_client import McpConnection
    from windtunnel_runner.gateway.session import Session

START_TIMEOUT_S = 120
"""How long a server has to start, whether an agent CLI waits for it or Windtunnel does."""


@dataclass(frozen=True)
class McpOffer:
    """The tools and instructions that an MCP server gives in its handshake."""

    tools: tuple[ToolDefinition, ...]
    instructions: str = ""


McpOffers = Mapping[str, Mapping[str, McpOffer]]
"""By extension, and then by server."""


@asynccontextmanager
async def connect_servers(
    servers: Sequence[McpServer], sandbox: Sandbox, session: "Session"
) -> AsyncIterator[list["McpConnection"]]:
    """Start servers, and stop them on exit. Raises `AttemptError`, with its output, if one fails to start."""
    if not servers:
        yield []
        return
    # The first import of the SDK takes seconds, which would stall every other trial on this loop.
    client = await asyncio.to_thread(import_module, "windtunnel_runner.extensions.mcp_client")
    connections = [client.McpConnection(server, sandbox, session) for server in servers]
    try:
        for connection in connections:
            await connection.ready(START_TIMEOUT_S)
        yield connections
    finally:
        await asyncio.gather(*(connection.close() for connection in connections))
