"""The `process` sandbox: temporary folders and a clean environment, with no isolation."""

import asyncio
import os
from collections.abc import Sequence

from windtunnel_core.sandbox import Sandbox, SandboxSpec
from windtunnel_runner.sandboxes.local.command import SANDBOX_ID_VARIABLE, end_processes
from windtunnel_runner.sandboxes.local.folders import FOLDER_NAMES, HostFolders
from windtunnel_runner.sandboxes.local.host_sandbox import HostSandbox, check_host
from windtunnel_runner.sandboxes.local.launcher import Launcher, LauncherJob, SpawnRequest
from windtunnel_runner.sandboxes.local.toolchains import search_path, toolchain_variables


class ProcessKind:
    """Makes the `process` sandboxes of one worker."""

    name = "process"
    same_paths = False

    def __init__(self) -> None:
        self._launcher = Launcher()
        path = search_path()
        self._variables = {"PATH": os.pathsep.join(path), **toolchain_variables(path)}

    async def check(self, spec: SandboxSpec) -> None:
        check_host(self.name, spec)

    def create(self, spec: SandboxSpec) -> Sandbox:
        return ProcessSandbox(spec, self._launcher, self._variables)

    async def clean(self, run: str | None) -> int:
        count = 0
        for folders in HostFolders.abandoned(self.name, run):
            await end_processes({}, _sandbox_id(folders))
            await folders.remove()
            count += 1
        return count

    async def close(self) -> None:
        await self._launcher.close()


class ProcessSandbox(HostSandbox):
    """A sandbox whose commands are ordinary processes, which see all that the worker sees."""

    _host_network = True

    def __init__(self, spec: SandboxSpec, launcher: Launcher, variables: dict[str, str]) -> None:
        super().__init__(ProcessKind.name, spec, launcher)
        self._variables = dict(variables)
        self._leaders: set[LauncherJob] = set()
        self._used = False
        self._file_size_mb = spec.resources.disk_mb
        if self._file_size_mb is not None:
            self._enforced["file_size_mb"] = str(self._file_size_mb)

    async def _open(self, folders: HostFolders) -> None:
        self._paths = {name: folders.path(name) for name in FOLDER_NAMES}
        self._variables[SANDBOX_ID_VARIABLE] = _sandbox_id(folders)
        if self._spec.gateway:
            loop = asyncio.get_running_loop()
            self._gateway = await loop.create_server(self._spec.gateway, "127.0.0.1", 0)
            self._port = self._gateway.sockets[0].getsockname()[1]

    async def _resume(self, folders: HostFolders) -> None:
        self._used = True

    def _launch(self, request: SpawnRequest, descriptors: Sequence[int]) -> LauncherJob:
        child = self._launcher.run(request, descriptors)
        self._leaders.add(child)
        child.exit_code.add_done_callback(lambda _: self._forget_if_alone(child))
        return child

    def _forget_if_alone(self, leader: LauncherJob) -> None:
        """Forget a command that left no process behind, since its id may soon be reused."""
        try:
            if leader.pid is not None:
                os.killpg(leader.pid, 0)
        except OSError:
            self._leaders.discard(leader)

    def _new_sidecar(self, spec: SandboxSpec) -> Sandbox:
        return ProcessSandbox(spec, self._launcher, self._variables)

    def _is_lost(self) -> bool:
        return False

    async def _check_limits(self, exit_code: int | None) -> None:
        """Do nothing: the only limit, on file size, fails just the write that passes it."""

    async def _end_processes(self, folders: HostFolders, *, final: bool) -> bool:
        if not self._used:
            return False
        for leader in list(self._leaders):
            await asyncio.shield(leader.answered)
        sessions = {
            leader.pid: not leader.exit_code.done() or leader.exit_code.result() is None
            for leader in self._leaders
            if leader.pid is not None
        }
        self._leaders.clear()
        self._used = False
        return await end_processes(sessions, _sandbox_id(folders))


def _sandbox_id(folders: HostFolders) -> str:
    return os.path.basename(folders.root)
