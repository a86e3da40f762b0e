"""A client of the Kubernetes API server: its credentials and its calls, with objects as plain JSON."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from windtunnel_core.errors import InputError
from windtunnel_runner.sandboxes.remote.exec_stream import EXEC_PROTOCOL, KubernetesApiError

_ACCOUNT_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

Json = dict[str, Any]

_REQUEST_TIMEOUT_S = 20.0
_RETRY_DELAYS_S = (0.2, 1, 3)
_WATCH_S = 45
_TOKEN_REUSE_S = 10


@dataclass(frozen=True)
class ClusterCredentials:
    """Which cluster to use, and as whom."""

    configuration: Any
    """The blocking client's `Configuration`. Only its loaders renew tokens that expire."""
    namespace: str
    in_cluster: bool
    source: str

    def authorization(self) -> str | None:
        """The Authorization header. It may block, to run a credential plug-in."""
        header: str | None = self.configuration.auth_settings().get("BearerToken", {}).get("value")
        return header and header.strip()


def load_credentials() -> ClusterCredentials:
    """Read a kubeconfig, or else the service account of the worker's pod."""
    from kubernetes import config
    from kubernetes.client import Configuration

    configuration = Configuration()
    # Keep only a kubeconfig's proxy. The environment's is left to aiohttp, which honours NO_PROXY.
    configuration.proxy = None
    # The client reads KUBECONFIG only once, when it is imported.
    named = os.environ.get("KUBECONFIG")
    files = named or os.path.expanduser("~/.kube/config")
    in_cluster = not named and not os.path.exists(files) and "KUBERNETES_SERVICE_HOST" in os.environ
    source = "this pod's service account" if in_cluster else f"the kubeconfig {files}"
    try:
        if in_cluster:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
            namespace = _ACCOUNT_NAMESPACE.read_text(encoding="utf-8").strip()
        else:
            config.load_kube_config(files, client_configuration=configuration, persist_config=False)  # type: ignore[no-untyped-call]
            namespace = config.list_kube_config_contexts(files)[1]["context"].get("namespace")  # type: ignore[no-untyped-call]
    except Exception as error:  # a malformed file raises whatever the loader trips over
        raise InputError(
            f"Kubernetes credentials could not be read from {source}: {error}",
            "Point KUBECONFIG at a file with which `kubectl get pods` works, or choose another --sandbox.",
        ) from error
    return ClusterCredentials(configuration, namespace or "default", in_cluster, source)


class KubernetesApi:
    """The calls that sandboxes make, in one namespace of one cluster."""

    @classmethod
    async def connect(cls, namespace: str | None) -> "KubernetesApi":
        # Importing the client takes seconds, and credentials may come from a program.
        return await asyncio.to_thread(lambda: cls(load_credentials(), namespace))

    def __init__(self, credentials: ClusterCredentials, namespace: str | None) -> None:
        from kubernetes.aio import client

        self.credentials = credentials
        self.namespace = namespace or credentials.namespace
        loaded = credentials.configuration
        self.server: str = loaded.host.rstrip("/")
        configuration = client.Configuration(host=self.server)
        for name in ("ssl_ca_cert", "cert_file", "key_file", "verify_ssl", "tls_server_name", "proxy"):
            setattr(configuration, name, getattr(loaded, name))
        try:
            self._client: Any = client.ApiClient(configuration)
        except OSError as error:
            raise InputError(
                f"The certificates that {credentials.source} names are unusable: {error}",
                "Fetch the cluster's credentials again.",
            ) from error
        self._core: Any = client.CoreV1Api(self._client)
        self._sockets: aiohttp.ClientSession | None = None
        self._authorization: str | None = None
        self._renew_at = 0.0
        self._renewing = asyncio.Lock()

    async def close(self) -> None:
        await self._client.close()
        if self._sockets:
            await self._sockets.close()

    async def create_pod(self, manifest: Json, *, dry_run: bool = False) -> Json:
        return await self._call(
            "create_namespaced_pod", self.namespace, manifest, dry_run="All" if dry_run else None
        )

    async def read_pod(self, name: str) -> Json | None:
        try:
            return await self._call("read_namespaced_pod", name, self.namespace)
        except KubernetesApiError as error:
            if error.status == 404:
                return None
            raise

    async def delete_pod(self, name: str) -> bool:
        """Remove a pod at once, and say whether it was there."""
        try:
            await self._call("delete_namespaced_pod", name, self.namespace, grace_period_seconds=0)
        except KubernetesApiError as error:
            if error.status == 404:
                return False
            raise
        return True

    async def list_pods(self, labels: str) -> Json:
        return await self._call("list_namespaced_pod", self.namespace, label_selector=labels)

    async def list_nodes(self) -> list[Json]:
        # Version 0 is answered from the server's cache.
        return list((await self._call("list_node", resource_version="0"))["items"])

    async def list_warnings(self, pod: str) -> list[str]:
        selector = f"involvedObject.name={pod},type=Warning"
        events = await self._call("list_namespaced_event", self.namespace, field_selector=selector)
        return [event.get("message", "") for event in events["items"]]

    async def watch_pods(self, labels: str, version: str) -> AsyncIterator[Json]:
        """Events since a version. The watch ends after a while, so a dead connection is soon noticed."""
        with _as_api_error():
            async with await self._open_watch(labels, version) as response:
                await _raise_for_status(response)
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise KubernetesApiError(
                            event["object"].get("code", 0), event["object"].get("message", "")
                        )
                    yield event

    async def try_watch(self, labels: str) -> None:
        with _as_api_error():
            async with await self._open_watch(labels, None) as response:
                await _raise_for_status(response)

    async def exec(self, pod: str, container: str, argv: Sequence[str]) -> aiohttp.ClientWebSocketResponse:
        if self._sockets is None:
            # Apart from the client's pool, which long commands would use up.
            connector = aiohttp.TCPConnector(limit=0, ssl=self._client.rest_client.ssl_context)
            self._sockets = aiohttp.ClientSession(connector=connector, trust_env=True)
        query = [("container", container), *((stream, "true") for stream in ("stdin", "stdout", "stderr"))]
        with _as_api_error():
            async with asyncio.timeout(_REQUEST_TIMEOUT_S):
                return await self._sockets.ws_connect(
                    f"{self.server}/api/v1/namespaces/{self.namespace}/pods/{pod}/exec",
                    params=[*query, *(("command", word) for word in argv)],
                    protocols=[EXEC_PROTOCOL],
                    headers=await self._headers(),
                    proxy=self._client.configuration.proxy,
                    server_hostname=self._client.configuration.tls_server_name,
                    timeout=aiohttp.ClientWSTimeout(ws_close=1),
                )

    async def _open_watch(self, labels: str, version: str | None) -> Any:
        return await self._core.list_namespaced_pod_without_preload_content(
            self.namespace,
            label_selector=labels,
            resource_version=version,
            watch=True,
            allow_watch_bookmarks=True,
            timeout_seconds=_WATCH_S,
            _request_timeout=_WATCH_S + 10.0,
            _headers=await self._headers(),
        )

    async def _call(self, operation: str, *arguments: object, **options: object) -> Json:
        # Without preloading, the client skips building its models, which costs more than the call.
        method = getattr(self._core, operation + "_without_preload_content")
        delays = iter(_RETRY_DELAYS_S)
        while True:
            try:
                with _as_api_error():
                    response = await method(
                        *arguments,
                        **options,
                        _request_timeout=_REQUEST_TIMEOUT_S,
                        _headers=await self._headers(),
                    )
                    async with response:
                        await _raise_for_status(response)
                        return dict(json.loads(await response.read()))
            except KubernetesApiError as error:
                if not error.is_transient or (delay := next(delays, None)) is None:
                    raise
                await asyncio.sleep(delay)

    async def _headers(self) -> dict[str, str]:
        async with self._renewing:
            if time.monotonic() >= self._renew_at:
                try:
                    self._authorization = await asyncio.to_thread(self.credentials.authorization)
                except Exception as error:  # each way of logging in has errors of its own
                    raise KubernetesApiError(401, f"the credentials could not be renewed: {error}") from error
                self._renew_at = time.monotonic() + _TOKEN_REUSE_S
        return {"Authorization": self._authorization} if self._authorization else {}


@contextlib.contextmanager
def _as_api_error() -> Iterator[None]:
    try:
        yield
    except aiohttp.WSServerHandshakeError as error:
        raise KubernetesApiError(
            error.status, f"the API server answered an exec with {error.status}"
        ) from error
    except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
        raise KubernetesApiError(0, str(error) or "the API server did not answer in time") from error


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if response.status < 300:
        return
    text = (await response.read()).decode(errors="replace")
    try:
        message = json.loads(text)["message"]
    except (ValueError, KeyError, TypeError):
        message = text[:300]
    raise KubernetesApiError(response.status, message)
