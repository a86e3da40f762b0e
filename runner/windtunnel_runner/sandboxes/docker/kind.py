"""Makes the containers of one worker."""

import asyncio
import contextlib
import os
from collections.abc import Iterator

from windtunnel_core.errors import AttemptError, InputError
from windtunnel_core.sandbox import Sandbox, SandboxSpec
from windtunnel_runner.sandboxes.docker.engine import ContainerEngine, DockerSettings, Json, find_engine
from windtunnel_runner.sandboxes.docker.images import ImageCache
from windtunnel_runner.sandboxes.docker.run_options import ROLE_LABEL, RUN_LABEL, TRIAL, WORKER_LABEL
from windtunnel_runner.sandboxes.docker.sandbox import DockerSandbox
from windtunnel_runner.sandboxes.remote.worker_process import is_alive

# MERGED leftovers:
# Remove the containers that dead workers left.


_BATCH_SIZE = 100  # Windows limits a command line to 32,000 characters


async def remove_leftovers(engine: ContainerEngine, run: str | None) -> int:
    label = RUN_LABEL if run is None else f"{RUN_LABEL}={run}"
    listed = await _list(engine, label)
    left = [
        container
        for batch in _batches(listed)
        for container in await engine.inspect("container", *batch)
        if _is_abandoned(container, run)
    ]
    trials = [each["Id"] for each in left if each["Config"]["Labels"].get(ROLE_LABEL) == TRIAL]
    # Sidecars go first: Podman keeps a container whose network another still uses.
    for batch in [*_batches([each["Id"] for each in left if each["Id"] not in trials]), *_batches(trials)]:
        await engine.ask("rm", "--force", "--volumes", *batch)
    return len(set(trials) - set(await _list(engine, label))) if trials else 0


def _is_abandoned(container: Json, run: str | None) -> bool:
    alive = is_alive(container["Config"]["Labels"].get(WORKER_LABEL, ""))
    if alive is not None:
        return not alive
    # Its worker is out of sight. Whoever names a run holds its lease; otherwise its lifetime settles it.
    return run is not None or container["State"]["Status"] in ("exited", "stopped", "dead")


async def _list(engine: ContainerEngine, label: str) -> list[str]:
    return (await engine.run("ps", "--all", "--quiet", "--no-trunc", f"--filter=label={label}")).split()


def _batches(ids: list[str]) -> list[list[str]]:
    return [ids[start : start + _BATCH_SIZE] for start in range(0, len(ids), _BATCH_SIZE)]


# MERGED kind:
# Makes the containers of one worker.


class DockerKind:
    name = "docker"
    same_paths = True

    def __init__(self, settings: DockerSettings | None = None) -> None:
        self._settings = settings or DockerSettings.read(os.environ)
        self._images: ImageCache | None = None
        self._finding = asyncio.Lock()
        self._sandboxes: set[DockerSandbox] = set()

    async def check(self, spec: SandboxSpec) -> None:
        """This pulls what is missing, so that no trial waits for it."""
        images = await self._connect()
        with _as_input_error(images.engine):
            await images.ingredients(spec)

    def create(self, spec: SandboxSpec) -> Sandbox:
        sandbox = DockerSandbox(spec, self._connect)
        self._sandboxes = {sandbox, *(other for other in self._sandboxes if not other.removed)}
        return sandbox

    async def clean(self, run: str | None) -> int:
        engine = (await self._connect()).engine
        with _as_input_error(engine):
            return await remove_leftovers(engine, run)

    async def close(self) -> None:
        await asyncio.gather(*(sandbox.stop() for sandbox in self._sandboxes))
        if self._images:
            await self._images.close()

    async def _connect(self) -> ImageCache:
        async with self._finding:
            if self._images is None:
                engine = await asyncio.to_thread(find_engine, self._settings.engine)
                self._images = ImageCache(engine, self._settings)
            return self._images


@contextlib.contextmanager
def _as_input_error(engine: ContainerEngine) -> Iterator[None]:
    try:
        yield
    except AttemptError as error:
        raise InputError(error.detail, f"Restart the engine, until `{engine.name} ps` works.") from error
