"""The `Sandbox` protocol, on a trial's container and on its sidecars."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence

from windtunnel_core.errors import AttemptError, InputError
from windtunnel_core.files.tree import Tree
from windtunnel_core.outcomes import Cause
from windtunnel_core.sandbox import Command, HarnessProgram, Process, Sandbox, SandboxInfo, SandboxSpec
from windtunnel_runner.sandboxes.docker.container import DockerContainer
from windtunnel_runner.sandboxes.docker.images import ImageCache, StoredImage
from windtunnel_runner.sandboxes.docker.run_options import SIDECAR, TRIAL, isolation_options
from windtunnel_runner.sandboxes.remote.console import OomCheckedProcess
from windtunnel_runner.sandboxes.remote.image import (
    copied_program,
    path_with_harness,
    probe_image,
    try_harness,
)
from windtunnel_runner.sandboxes.remote.relay import GatewayRelay
from windtunnel_runner.sandboxes.remote.shell import (
    HARNESS_ROOT,
    LINUX_FOLDERS,
    ExecRequest,
    GatewayProtocolFactory,
)
from windtunnel_runner.sandboxes.remote.transfers import FileTransfers

_LAST_SWEEP_S = 60


class _InContainer(ABC):
    """What a trial's container and a sidecar have in common."""

    # These are set by `_open`.
    _transfers: FileTransfers
    _path: str

    def __init__(self, spec: SandboxSpec, images: Callable[[], Awaitable[ImageCache]]) -> None:
        self._spec = spec
        self._images = images
        self._container: DockerContainer | None = None
        self._relay: GatewayRelay | None = None
        self._sidecars: dict[str, _Sidecar] = {}
        self._removal: asyncio.Task[None] | None = None

    @property
    def removed(self) -> bool:
        return bool(self._removal and self._removal.done())

    async def start(self) -> SandboxInfo:
        try:
            return await self._start(await self._images())
        except BaseException as error:
            await self._remove()
            if isinstance(error, InputError):
                raise AttemptError(Cause.IMAGE_UNAVAILABLE, str(error)) from error
            raise

    async def exec(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        interactive: bool = False,
    ) -> Process:
        console = self._running().console
        if self._relay and not console.closed:
            await self._relay.until_ready()
        environment = {**console.shell.environment(self._path), **(env or {})}
        request = ExecRequest(command, environment, cwd or LINUX_FOLDERS.workspace, interactive)
        return OomCheckedProcess(await console.start_command(request), console)

    async def upload(self, folder: str, tree: Tree) -> None:
        self._running()
        await self._transfers.upload(folder, tree)

    async def download(self, folder: str, *, known: Tree | None = None) -> Tree:
        self._running()
        return await self._transfers.download(folder, known)

    async def stop(self, *, keep_files: bool = False) -> bool:
        container = None if self._removal else self._container
        if container and keep_files:
            return await container.console.sweep()
        try:
            return bool(container and await container.console.last_sweep(_LAST_SWEEP_S))
        finally:
            await self._remove()

    def sidecar(self, name: str) -> Sandbox:
        return self._sidecars[name]

    @abstractmethod
    async def _start(self, images: ImageCache) -> SandboxInfo: ...

    async def _open(
        self,
        images: ImageCache,
        stored: StoredImage,
        options: Sequence[str],
        harness: HarnessProgram | None = None,
        gateway: GatewayProtocolFactory | None = None,
    ) -> SandboxInfo:
        if self._removal:
            raise AttemptError(Cause.SANDBOX_FAILED, "the sandbox has been stopped")
        self._container = container = DockerContainer(images.engine, self._spec, stored)
        await container.start(options)
        known = images.probed.get((stored.id, harness))
        image = known or await probe_image(container.console, stored.name, harness)
        self._transfers = FileTransfers(container.console, image.checksum_program)
        self._path = path_with_harness(image, harness, None)
        if harness and not known and copied_program(harness) in image.programs:
            await try_harness(self, container.console, image, harness)
        images.probed[stored.id, harness] = image
        if gateway:
            self._relay = await GatewayRelay.open(container.console, gateway, image.programs)
        if container.console.closed:
            raise container.console.closed
        container.in_use = True
        return SandboxInfo(
            workspace=LINUX_FOLDERS.workspace,
            home=LINUX_FOLDERS.home,
            temp=LINUX_FOLDERS.temp,
            support=LINUX_FOLDERS.support,
            path=self._path,
            gateway_url=self._relay.url if self._relay else None,
            os="linux",
            arch=stored.arch,
            node=images.engine.node,
            image=stored.name,
            image_digest=f"sha256:{stored.id}",
            resources=container.enforced,
        )

    def _running(self) -> DockerContainer:
        if self._container is None or self._removal:
            raise AttemptError(Cause.SANDBOX_FAILED, "the sandbox is not running")
        return self._container

    async def _remove(self) -> None:
        self._removal = self._removal or asyncio.create_task(self._tear_down())
        await asyncio.shield(self._removal)

    async def _tear_down(self) -> None:
        if self._relay:
            await self._relay.close()
        # Podman keeps a container whose network another still uses.
        await asyncio.gather(*(sidecar._remove() for sidecar in self._sidecars.values()))
        if self._container:
            await self._container.remove()


class DockerSandbox(_InContainer):
    """A trial's container, with no network but its own loopback."""

    def __init__(self, spec: SandboxSpec, images: Callable[[], Awaitable[ImageCache]]) -> None:
        super().__init__(spec, images)
        self._sidecars = {sidecar.name: _Sidecar(self, sidecar.name) for sidecar in spec.sidecars}

    async def _start(self, images: ImageCache) -> SandboxInfo:
        spec = self._spec
        needed = await images.for_sandbox(spec)
        # The container's name would tell the agent which trial it is in.
        options = [*isolation_options(spec.run, TRIAL), "--hostname=sandbox"]
        if volume := needed.harness_volume:
            options.append(f"--volume={volume}:{HARNESS_ROOT}:ro")
        return await self._open(images, needed.image, options, spec.harness, spec.gateway)


class _Sidecar(_InContainer):
    """A container that shares the trial's loopback, and nothing else."""

    def __init__(self, trial: DockerSandbox, name: str) -> None:
        super().__init__(trial._spec, trial._images)
        self._trial = trial
        self._name = name

    async def _start(self, images: ImageCache) -> SandboxInfo:
        image = (await images.for_sandbox(self._spec)).sidecars[self._name]
        network = f"container:{self._trial._running().name}"
        return await self._open(images, image, isolation_options(self._spec.run, SIDECAR, network=network))
