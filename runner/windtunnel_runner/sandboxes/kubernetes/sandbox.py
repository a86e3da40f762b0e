"""The `Sandbox` protocol on one pod, with the pod's way to the gateway."""

import asyncio
import contextlib
import ipaddress
import logging
import random
import socket
import weakref
from collections.abc import Awaitable, Callable, Mapping

from windtunnel_core.errors import AttemptError, InputError
from windtunnel_core.files.tree import Tree
from windtunnel_core.outcomes import Cause
from windtunnel_core.sandbox import Command, HarnessProgram, Process, Sandbox, SandboxInfo, SandboxSpec
from windtunnel_runner.sandboxes.kubernetes.api import Json
from windtunnel_runner.sandboxes.kubernetes.cluster import ClusterConnection
from windtunnel_runner.sandboxes.kubernetes.container import PodContainer
from windtunnel_runner.sandboxes.kubernetes.leftovers import HEARTBEAT_S
from windtunnel_runner.sandboxes.kubernetes.pod_lifecycle import Pod
from windtunnel_runner.sandboxes.kubernetes.pod_manifest import (
    TRIAL_CONTAINER,
    copies_harness,
    sidecar_container,
)
from windtunnel_runner.sandboxes.kubernetes.pod_settings import PREFIX
from windtunnel_runner.sandboxes.remote.console import Console
from windtunnel_runner.sandboxes.remote.exec_stream import KubernetesApiError
from windtunnel_runner.sandboxes.remote.image import copied_program, try_harness
from windtunnel_runner.sandboxes.remote.relay import GatewayRelay
from windtunnel_runner.sandboxes.remote.shell import GatewayProtocolFactory

_log = logging.getLogger(__name__)


class _InContainer:
    """What a trial's container and a sidecar have in common."""

    _container: PodContainer | None = None

    async def exec(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        interactive: bool = False,
    ) -> Process:
        await self._until_ready()
        return await self._started().exec(command, env, cwd, interactive)

    async def upload(self, folder: str, tree: Tree) -> None:
        await self._started().transfers.upload(folder, tree)

    async def download(self, folder: str, *, known: Tree | None = None) -> Tree:
        return await self._started().transfers.download(folder, known)

    async def _until_ready(self) -> None:
        """Wait for whatever the next command needs."""

    def _started(self) -> PodContainer:
        if self._container is None:
            raise AttemptError(Cause.SANDBOX_FAILED, "the sandbox is not running")
        return self._container


class KubernetesSandbox(_InContainer):
    """A trial's pod, with its sidecars as further containers."""

    def __init__(self, spec: SandboxSpec, connect: Callable[[], Awaitable[ClusterConnection]]) -> None:
        self._spec = spec
        self._connect = connect
        self._pod: Pod | None = None
        self._gateway: GatewayListener | GatewayRelay | None = None
        self._heartbeats: asyncio.Task[None] | None = None
        self._removal: asyncio.Task[None] | None = None
        self._sidecars = {
            sidecar.name: _Sidecar(self._running_pod, sidecar_container(index))
            for index, sidecar in enumerate(spec.sidecars)
        }

    async def start(self) -> SandboxInfo:
        try:
            return await self._start()
        except BaseException as error:
            await self._remove()
            if isinstance(error, InputError):
                raise AttemptError(Cause.SANDBOX_FAILED, str(error)) from error
            raise

    async def stop(self, *, keep_files: bool = False) -> bool:
        if self._container and keep_files and not self._removal:
            return await self._container.console.sweep()
        try:
            return bool(self._container and not self._removal and await self._container.last_sweep())
        finally:
            await self._remove()

    def sidecar(self, name: str) -> Sandbox:
        return self._sidecars[name]

    async def _start(self) -> SandboxInfo:
        spec, cluster = self._spec, await self._connect()
        settings = cluster.settings
        if self._removal:
            raise AttemptError(Cause.SANDBOX_FAILED, "the sandbox has been stopped")
        self._pod = pod = Pod(cluster, spec)
        await pod.start()
        self._container = container = PodContainer(pod, TRIAL_CONTAINER)
        self._heartbeats = asyncio.create_task(_send_heartbeats(container.console))
        await container.probe(
            spec.harness, settings.harness_image if copies_harness(spec, settings) else None
        )
        if spec.harness and copied_program(spec.harness) in container.image.programs:
            await self._try_harness_once(spec.harness, container, cluster)
        if spec.gateway and settings.gateway_host:
            self._gateway = GatewayListener(
                spec.gateway, settings.gateway_host, settings.gateway_ports, pod.latest
            )
        elif spec.gateway:
            self._gateway = await GatewayRelay.open(container.console, spec.gateway, container.image.programs)
        if container.console.closed:
            raise container.console.closed
        pod.mark_started()
        return container.info(self._gateway.url if self._gateway else None)

    async def _try_harness_once(
        self, harness: HarnessProgram, container: PodContainer, cluster: ClusterConnection
    ) -> None:
        pairing = (container.image.name, container.image.arch, harness.harness)
        if pairing not in cluster.working_harnesses:
            await try_harness(self, container.console, container.image, harness)
            cluster.working_harnesses.add(pairing)

    async def _until_ready(self) -> None:
        if isinstance(self._gateway, GatewayRelay) and not self._started().console.closed:
            await self._gateway.until_ready()

    def _running_pod(self) -> Pod:
        if self._pod is None or self._container is None or self._removal:
            raise AttemptError(Cause.SANDBOX_FAILED, "the sidecar's sandbox is not running")
        return self._pod

    async def _remove(self) -> None:
        self._removal = self._removal or asyncio.create_task(self._tear_down())
        await asyncio.shield(self._removal)

    async def _tear_down(self) -> None:
        if self._heartbeats:
            self._heartbeats.cancel()
        for part in (self._gateway, self._container, *self._sidecars.values()):
            if part:
                await part.close()
        if self._pod:
            try:
                await self._pod.remove()
            except KubernetesApiError as error:
                # A finished trial is not lost over this. The worker tries again when it closes.
                _log.warning("Pod %s could not be deleted: %s", self._pod.name, error)


class _Sidecar(_InContainer):
    """Another container of the pod. It idles from the pod's start, and goes with it."""

    def __init__(self, pod: Callable[[], Pod], container_name: str) -> None:
        self._pod = pod
        self._container_name = container_name

    async def start(self) -> SandboxInfo:
        self._container = container = PodContainer(self._pod(), self._container_name)
        await container.probe()
        return container.info(None)

    async def stop(self, *, keep_files: bool = False) -> bool:
        if self._container and keep_files:
            return await self._container.console.sweep()
        try:
            return bool(self._container and await self._container.last_sweep())
        finally:
            await self.close()

    def sidecar(self, name: str) -> Sandbox:
        raise KeyError(name)

    async def close(self) -> None:
        container, self._container = self._container, None
        if container:
            await container.close()


async def _send_heartbeats(console: Console) -> None:
    while not console.closed:
        await asyncio.sleep(HEARTBEAT_S)
        with contextlib.suppress(AttemptError):
            await console.run_script("pulse")


class GatewayListener:
    """Serves the gateway to one pod on a port of the worker, and hangs up on other pods."""

    def __init__(self, gateway: GatewayProtocolFactory, host: str, ports: range | None, pod: Json) -> None:
        self._gateway = gateway
        self._socket = _bind(host, ports)
        # A connection that leaves the pods' network takes the address of the pod's node.
        status = pod["status"]
        self._peers = {each["ip"] for key in ("podIPs", "hostIPs") for each in status.get(key, [])}
        self._transports: weakref.WeakSet[asyncio.Transport] = weakref.WeakSet()
        self._accepting = asyncio.create_task(self._accept())
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"

    async def close(self) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._socket.close()
        for transport in list(self._transports):
            transport.abort()

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                connection, (address, *_) = await loop.sock_accept(self._socket)
            except OSError:  # out of file descriptors, or the peer gave up
                await asyncio.sleep(0.1)
                continue
            # A service mesh's sidecar connects from loopback.
            if address not in self._peers and not ipaddress.ip_address(address).is_loopback:
                connection.close()
                continue
            with contextlib.suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                transport, _ = await loop.connect_accepted_socket(self._gateway, connection)
                self._transports.add(transport)


def _bind(host: str, ports: range | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # Workers on one machine share the range, and a random start keeps them out of each other's way.
    candidates = random.sample(ports, len(ports)) if ports else [0]
    for port in candidates:
        try:
            listener = socket.create_server(("", port), family=family)
        except OSError as error:
            reason = error.strerror
        else:
            listener.setblocking(False)
            return listener
    raise AttemptError(
        Cause.SANDBOX_FAILED,
        f"no port is free for the gateway ({reason}); each sandbox takes one of {PREFIX}GATEWAY_PORTS",
    )
