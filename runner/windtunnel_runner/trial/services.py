"""Start a scenario's services beside a sandbox, and read their final state."""

import asyncio
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from windtunnel_core.errors import AttemptError
from windtunnel_core.files.tree import Tree
from windtunnel_core.formats.text import decode_text
from windtunnel_core.outcomes import Cause
from windtunnel_core.sandbox import Process, Sandbox
from windtunnel_core.sandbox_commands import BoundedOutput, run_command
from windtunnel_core.suite.environment import Service, ports_of, sidecar_name, variable_prefix
from windtunnel_core.suite.fields import ShellCommand, command_for
from windtunnel_core.suite.scenario import Scenario
from windtunnel_runner.trial.context import RunningSandbox, WorkerContext

MAX_EXPORT_BYTES = 8 << 20
_EXPORT_TIMEOUT_S = 120
_SHOWN_BYTES = 2000
_FIRST_PAUSE_S, _MAX_PAUSE_S = 0.02, 0.5
_HOST = "127.0.0.1"

# An image may hold no program that can connect, but its shell can read the kernel's table. 0A is LISTEN.
_IS_LISTENING_SCRIPT = """for table in /proc/net/tcp /proc/net/tcp6; do
  [ -r $table ] && while read -r _ address _ state _; do
    case $address/$state in *:{port:04X}/0A) exit 0;; esac
  done < $table
done; exit 1"""


class RunningService:
    """One of a scenario's services, running in a sidecar of the trial's sandbox."""

    def __init__(self, scenario: Scenario, name: str, sidecar: Sandbox, port: int) -> None:
        self.name = name
        self._title = f"in {scenario.id}, the service {name}"
        self._service: Service = scenario.services[name]
        self._sidecar, self._port = sidecar, port
        self._os = ""
        self._env: dict[str, str] = {}
        self._output = BoundedOutput(_SHOWN_BYTES)
        self._exit: asyncio.Task[int | AttemptError] | None = None
        self._last_check = ""

    async def start(self, root: Tree, addresses: dict[str, str]) -> None:
        async with self._limits_as_setup_failures():
            info = await self._sidecar.start()
            self._os, self._env = info.os, addresses | {"PORT": str(self._port)} | self._service.env
            if root:
                await self._sidecar.upload(info.workspace, root)
            process = await self._sidecar.exec(self._command(self._service.run), env=self._env)
            self._exit = asyncio.create_task(self._follow(process))
            try:
                async with asyncio.timeout(self._service.ready_timeout_s):
                    await self._until_ready(info.host_network)
            except TimeoutError:
                waiting = self._last_check or f"nothing listens on its $PORT, {self._port}"
                what = f"was not ready after {self._service.ready_timeout_s:g} s ({waiting})"
                raise self._failure(what, self._output) from None

    async def export(self) -> str | None:
        async with self._limits_as_setup_failures():
            self._require_alive("during the trial")
            if self._service.export is None:
                return None
            process = await self._sidecar.exec(self._command(self._service.export), env=self._env)
            state, errors = bytearray(), BoundedOutput(_SHOWN_BYTES)
            try:
                async with asyncio.timeout(_EXPORT_TIMEOUT_S):
                    while piece := await process.read():
                        (state.extend if piece[0] == "stdout" else errors.add)(piece[1])
                        if len(state) > MAX_EXPORT_BYTES:
                            raise self._failure(f"exported more than {MAX_EXPORT_BYTES >> 20} MiB", errors)
                    code = await process.wait()
            except TimeoutError:
                raise self._failure(f"did not finish its export in {_EXPORT_TIMEOUT_S} s", errors) from None
            if code != 0:
                raise self._failure(f"has an export that exited with {code}", errors)
            return decode_text(bytes(state), "replace", keep_line_ends=True)

    async def _follow(self, process: Process) -> int | AttemptError:
        """Read the output to its end, since a server whose output nobody reads blocks."""
        try:
            while piece := await process.read():
                self._output.add(piece[1])
            return await process.wait()
        except AttemptError as error:
            return error

    async def _until_ready(self, host_network: bool) -> None:
        pause_s = _FIRST_PAUSE_S
        while not await self._is_ready(host_network):
            self._require_alive("before it was ready")
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 1.5, _MAX_PAUSE_S)

    async def _is_ready(self, host_network: bool) -> bool:
        ready = self._service.ready
        if ready is None and host_network:
            return await _accepts_connections(self._port)
        command = _IS_LISTENING_SCRIPT.format(port=self._port) if ready is None else self._command(ready)
        done = await run_command(self._sidecar, command, timeout_s=None, env=self._env, limit_bytes=400)
        if ready is not None:
            self._last_check = f"`{command}` exited with {done.exit_code} {done.output}".strip()
        return done.exit_code == 0

    def _require_alive(self, when: str) -> None:
        """Raise if the service has failed. A command that exits with 0 may have left a server running."""
        ending = self._exit.result() if self._exit and self._exit.done() else 0
        if isinstance(ending, AttemptError):
            raise ending
        if ending != 0:
            raise self._failure(f"exited with {ending} {when}", self._output)

    def _command(self, command: ShellCommand) -> str:
        text = command_for(command, self._os)
        if text is None:
            raise AttemptError(Cause.SETUP_FAILED, f"{self._title} lacks a command for {self._os}")
        return text

    def _failure(self, what: str, output: BoundedOutput) -> AttemptError:
        printed = output.text().strip()
        return AttemptError(Cause.SETUP_FAILED, f"{self._title} {what}" + (f": {printed}" if printed else ""))

    @asynccontextmanager
    async def _limits_as_setup_failures(self) -> AsyncIterator[None]:
        """Report a service's resource limit as a failed setup, since it is not the agent's fault."""
        try:
            yield
        except AttemptError as error:
            if error.cause != Cause.RESOURCE_LIMIT:
                raise
            raise self._failure(f"passed a limit ({error.detail})", self._output) from error


async def start_services(
    context: WorkerContext, running: RunningSandbox, scenario: Scenario
) -> list[RunningService]:
    """Start a scenario's services in order, and add their addresses to `running.env`.

    The services end with the sandbox.
    """
    ports = ports_of(scenario.services)
    if running.info.host_network:
        ports = dict(zip(ports, _free_ports(len(ports)), strict=True))
    addresses = {
        f"{variable_prefix(name)}_{suffix}": value
        for name, port in ports.items()
        for suffix, value in (("HOST", _HOST), ("PORT", str(port)), ("URL", f"http://{_HOST}:{port}"))
    }
    running.env.update(addresses | running.env)
    roots = context.plan.inputs.services.get(scenario.id, {})
    services = []
    for name, port in ports.items():
        services.append(RunningService(scenario, name, running.sandbox.sidecar(sidecar_name(name)), port))
        await services[-1].start(await context.input(roots.get(name)), addresses)
    return services


async def export_services(services: Sequence[RunningService]) -> dict[str, str]:
    """What each `export` prints, by service. Call it once the agent's processes are gone."""
    return {service.name: state for service in services if (state := await service.export()) is not None}


def _free_ports(count: int) -> list[int]:
    listeners = [socket.create_server((_HOST, 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


async def _accepts_connections(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection(_HOST, port)
    except OSError:
        return False
    writer.close()
    return True
