"""The `local` sandbox: one bubblewrap per trial, which commands join through the launcher."""

import asyncio
import os
import shutil
import signal
from collections.abc import Sequence

from windtunnel_core.errors import AttemptError, InputError
from windtunnel_core.sandbox import Sandbox, SandboxSpec
from windtunnel_core.sandbox_commands import run_command
from windtunnel_runner.sandboxes.local.bubblewrap import bubblewrap_problem
from windtunnel_runner.sandboxes.local.folders import HostFolders
from windtunnel_runner.sandboxes.local.host_sandbox import HostSandbox, check_host
from windtunnel_runner.sandboxes.local.host_view import HostView
from windtunnel_runner.sandboxes.local.launcher import Launcher, LauncherJob, SpawnRequest
from windtunnel_runner.sandboxes.local.limits import LocalLimits, remove_abandoned_caps
from windtunnel_runner.sandboxes.local.namespaces import SharedMounts, TrialNamespaces
from windtunnel_runner.sandboxes.local.watchdog import Watchdog

_WITHOUT_BUBBLEWRAP = (
    "Install bubblewrap (apt install bubblewrap) and allow it unprivileged user namespaces, "
    "or choose another --sandbox."
)


class LocalKind:
    """Makes the `local` sandboxes of one worker."""

    name = "local"
    same_paths = True

    def __init__(self, private: Sequence[str] = ()) -> None:
        self._private = private
        self._launcher = Launcher()
        self._mounts: dict[str | None, SharedMounts] = {}

    async def check(self, spec: SandboxSpec) -> None:
        check_host(self.name, spec)
        if problem := await asyncio.to_thread(bubblewrap_problem):
            raise InputError(f"The local sandbox cannot be used: {problem}.", _WITHOUT_BUBBLEWRAP)
        sandbox = self.create(spec)
        try:
            await sandbox.start()
            program = spec.harness.program if spec.harness else "sh"
            found = await run_command(sandbox, ["sh", "-c", 'command -v "$0"', program], timeout_s=None)
        except AttemptError as error:
            raise InputError(error.detail, _WITHOUT_BUBBLEWRAP) from error
        finally:
            await sandbox.stop()
        if found.exit_code != 0:
            raise InputError(
                f"`{program}` cannot be found inside the sandbox, though it is at {shutil.which(program)}.",
                "Install it in a folder of its own, outside the suite, and put that folder on PATH.",
            )

    def create(self, spec: SandboxSpec) -> Sandbox:
        program = spec.harness.program if spec.harness else None
        if program not in self._mounts:
            self._mounts[program] = SharedMounts(self._launcher, HostView(program, self._private))
        return LocalSandbox(spec, self._mounts[program])

    async def clean(self, run: str | None) -> int:
        count = 0
        for folders in HostFolders.abandoned(self.name, run):
            await folders.remove()
            count += 1
        remove_abandoned_caps()
        return count

    async def close(self) -> None:
        for mounts in self._mounts.values():
            mounts.close()
        await self._launcher.close()


class LocalSandbox(HostSandbox):
    """A sandbox that bubblewrap isolates, and that a watchdog holds to its limits."""

    _host_network = False

    def __init__(self, spec: SandboxSpec, mounts: SharedMounts, owner: "LocalSandbox | None" = None) -> None:
        """A sidecar has an `owner`, whose network it joins."""
        super().__init__(LocalKind.name, spec, mounts.launcher)
        self._mounts, self._owner = mounts, owner
        self._limits = LocalLimits.of(spec.resources)
        self._namespaces: TrialNamespaces | None = None
        self._watchdog: Watchdog | None = None
        self._network: int | None = None
        """The network namespace, held open so that it outlasts a bubblewrap."""

    async def _open(self, folders: HostFolders) -> None:
        if self._owner:
            if self._owner._network is None:
                raise OSError("the sandbox that it belongs to is not running")
            self._network = os.dup(self._owner._network)
        self._paths = self._mounts.view.folders
        self._variables = dict(self._mounts.view.variables)
        self._enforced = self._limits.as_enforced()
        self._watchdog = Watchdog(self._limits, folders.root, lambda: self._namespaces)
        namespaces = await self._start_namespaces(folders)
        if self._network is None:
            self._network = namespaces.open_namespace("net")
        if self._spec.gateway:
            listener = await namespaces.listen()
            self._port = listener.getsockname()[1]
            self._gateway = await asyncio.get_running_loop().create_server(self._spec.gateway, sock=listener)
        if self._spec.sidecars:
            # Sidecars descend from this user namespace, so a command in it would have power over them.
            await self._end_namespaces()

    async def _resume(self, folders: HostFolders) -> None:
        assert self._watchdog
        self._watchdog.raise_if_passed()
        if self._namespaces is None:
            await self._start_namespaces(folders)
        self._watchdog.start_polling()

    async def _start_namespaces(self, folders: HostFolders) -> TrialNamespaces:
        self._namespaces = namespaces = TrialNamespaces(self._launcher)
        try:
            await namespaces.open(self._mounts, folders, self._limits, self._network)
        except BaseException:
            await self._end_namespaces()
            raise
        return namespaces

    def _launch(self, request: SpawnRequest, descriptors: Sequence[int]) -> LauncherJob:
        assert self._namespaces
        return self._namespaces.launcher.run(request, descriptors)

    def _new_sidecar(self, spec: SandboxSpec) -> Sandbox:
        return LocalSandbox(spec, self._mounts, self)

    def _is_lost(self) -> bool:
        return self._namespaces is not None and self._namespaces.processes() == 0

    async def _check_limits(self, exit_code: int | None) -> None:
        assert self._watchdog
        await self._watchdog.check(measure_disk=exit_code == 128 + signal.SIGXFSZ)
        self._watchdog.raise_if_passed()
        if exit_code == 128 + signal.SIGKILL:
            self._watchdog.raise_if_machine_ran_out()

    async def _end_processes(self, folders: HostFolders, *, final: bool) -> bool:
        if self._watchdog:
            self._watchdog.stop_polling()
        if self._namespaces is None:
            return False
        unfinished = any(not command.child.exit_code.done() for command in self._commands)
        processes = self._namespaces.processes()
        # Killing processes one by one can be outrun. Ending their namespace cannot, and the next
        # command gets a new one over the same folders and network.
        if final or unfinished or processes != 1:
            await self._end_namespaces()
        return unfinished or processes > 1

    async def _end_namespaces(self) -> None:
        namespaces, self._namespaces = self._namespaces, None
        if namespaces:
            await namespaces.end()

    def _close_network(self) -> None:
        super()._close_network()
        if self._network is not None:
            os.close(self._network)
            self._network = None
