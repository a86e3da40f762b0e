"""Run commands and move files in one container of a pod."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from windtunnel_core.errors import AttemptError
from windtunnel_core.sandbox import Command, HarnessProgram, Process, SandboxInfo
from windtunnel_runner.sandboxes.kubernetes import pod_status
from windtunnel_runner.sandboxes.kubernetes.pod_lifecycle import Pod
from windtunnel_runner.sandboxes.remote.console import Console, OomCheckedProcess
from windtunnel_runner.sandboxes.remote.exec_stream import ExecSocket
from windtunnel_runner.sandboxes.remote.image import ProbedImage, path_with_harness, probe_image
from windtunnel_runner.sandboxes.remote.shell import (
    ExecRequest,
    PosixShell,
    PowerShell,
)
from windtunnel_runner.sandboxes.remote.transfers import FileTransfers

_LAST_SWEEP_S = 15


class PodContainer:
    """One container of a pod: the trial's own, or a sidecar."""

    # These are set by `probe`.
    image: ProbedImage
    transfers: FileTransfers
    _path: str

    def __init__(self, pod: Pod, name: str) -> None:
        self._pod = pod
        self._name = name
        self.console = Console(self, PowerShell() if pod.os == "windows" else PosixShell())
        self._watching = asyncio.create_task(self._fail_commands_when_lost())

    async def probe(self, harness: HarnessProgram | None = None, harness_image: str | None = None) -> None:
        self.image = await probe_image(self.console, self._pod.image_of(self._name), harness)
        self.transfers = FileTransfers(self.console, self.image.checksum_program)
        self._path = path_with_harness(self.image, harness, harness_image)

    def info(self, gateway_url: str | None) -> SandboxInfo:
        pod, folders = self._pod.latest, self.console.shell.folders
        # As admitted, since a cluster's policies may have changed the request.
        admitted = next(each for each in pod["spec"]["containers"] if each["name"] == self._name)
        image_id = pod_status.container_status(pod, self._name).get("imageID", "")
        return SandboxInfo(
            workspace=folders.workspace,
            home=folders.home,
            temp=folders.temp,
            support=folders.support,
            path=self._path,
            gateway_url=gateway_url,
            os=self._pod.os,
            arch=self.image.arch,
            node=pod["spec"]["nodeName"],
            image=self.image.name,
            image_digest=image_id.rpartition("@")[2] or None,
            resources={
                f"{kind}.{name}": amount
                for kind in ("requests", "limits")
                for name, amount in admitted["resources"].get(kind, {}).items()
            },
        )

    async def exec(
        self, command: Command, env: Mapping[str, str] | None, cwd: str | None, interactive: bool
    ) -> Process:
        shell = self.console.shell
        environment = {**shell.environment(self._path), **(env or {})}
        process = await self.console.start_command(
            ExecRequest(command, environment, cwd or shell.folders.workspace, interactive)
        )
        return process if self._pod.os == "windows" else OomCheckedProcess(process, self.console)

    async def last_sweep(self) -> bool:
        return await self.console.last_sweep(_LAST_SWEEP_S)

    async def close(self) -> None:
        self._watching.cancel()
        await self.console.close()

    async def connect(self, argv: Sequence[str]) -> ExecSocket:
        return await self._pod.connect(self._name, argv)

    def failure(self) -> AttemptError | None:
        return self._pod.failure(self._name)

    async def explain(self, wait_s: float) -> AttemptError | None:
        """Why a command broke off. A pod's status trails what happened to it by some seconds."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                return await self._pod.until_failure(self._name)
        await self._pod.refresh()
        return self.failure()

    def out_of_memory(self) -> AttemptError:
        return self._pod.out_of_memory()

    async def _fail_commands_when_lost(self) -> None:
        self.console.fail(await self._pod.until_failure(self._name))
