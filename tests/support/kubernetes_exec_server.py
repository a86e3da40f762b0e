"""A stand-in for a pod's exec endpoint, which runs commands on this machine and can break on demand.

It stands in only for what a real pod cannot give: PowerShell, and a stream that fails at a chosen byte.
"""

import asyncio
import contextlib
import json
import os
import signal

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_runner.sandboxes.remote.console import Console
from windtunnel_runner.sandboxes.remote.exec_stream import EXEC_PROTOCOL
from windtunnel_runner.sandboxes.remote.shell import ContainerFolders


class HangUp(Exception):
    """Raised by a tamperer: report success and close, as the real fault does."""


class ExecServer:
    def __init__(self):
        self.tamper = lambda channel, data: data
        self.urls = []
        self.running = set()

    async def connect(self, argv):
        return await self.session.ws_connect(
            self.server.make_url("/"), params=[("command", word) for word in argv], protocols=[EXEC_PROTOCOL]
        )

    def failure(self):
        return None

    async def explain(self, wait_s):
        return None

    def out_of_memory(self):
        return AttemptError(Cause.RESOURCE_LIMIT, "out of memory")

    async def handle(self, request):
        self.urls.append(str(request.url))
        socket = web.WebSocketResponse(protocols=[EXEC_PROTOCOL])
        await socket.prepare(request)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            *request.query.getall("command"), **pipes, env=self.environment, start_new_session=True
        )
        answering = asyncio.create_task(self.answer(socket, process))
        try:
            async for message in socket:
                if message.data == b"\xff\x00":
                    process.stdin.close()
                else:
                    process.stdin.write(self.tamper(0, message.data[1:]))
        finally:
            answering.cancel()
            process.stdin.close()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            self.running.add(asyncio.create_task(reap(process, answering)))
        return socket

    async def answer(self, socket, process):
        async def forward(channel, stream):
            while data := await stream.read(1 << 16):
                if data := self.tamper(channel, data):
                    await socket.send_bytes(bytes([channel]) + data)

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(forward(1, process.stdout))
                group.create_task(forward(2, process.stderr))
        except* (HangUp, ConnectionError):
            pass
        with contextlib.suppress(ConnectionError):
            await socket.send_bytes(b"\x03" + json.dumps({"status": "Success"}).encode())
        await socket.close()


async def reap(process, answering):
    await asyncio.wait([answering])
    await process.communicate()


def folders_under(root):
    paths = [root / name for name in ("work space", "home", "temp", "support", "private")]
    for path in paths:
        path.mkdir()
    return ContainerFolders(*map(str, paths))


@contextlib.asynccontextmanager
async def local_console(shell):
    """Never sweep with it: that would end this machine's processes."""
    host = ExecServer()
    host.environment = {
        "PATH": os.environ["PATH"],
        "HOME": shell.folders.private,
        "LANG": "C.UTF-8",
        "POWERSHELL_TELEMETRY_OPTOUT": "1",
        "POWERSHELL_UPDATECHECK": "Off",
    }
    application = web.Application()
    application.router.add_get("/", host.handle)
    async with TestServer(application) as host.server, aiohttp.ClientSession() as host.session:
        console = Console(host, shell)
        try:
            yield console, host
        finally:
            await console.close()
            while len(host.urls) > len(host.running):
                await asyncio.sleep(0.01)
            await asyncio.gather(*host.running)
