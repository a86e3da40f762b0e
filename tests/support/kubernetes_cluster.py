"""A namespace of the test cluster, with kubectl as an independent witness."""

import asyncio
import contextlib
import json
import os
import secrets
import subprocess
from dataclasses import replace

import pytest

from windtunnel_core.sandbox import SandboxSpec
from windtunnel_runner.sandboxes.kubernetes.factory import KubernetesKind
from windtunnel_runner.sandboxes.kubernetes.pod_settings import KubernetesSettings

BUSYBOX = "localhost/busybox:1"
DEBIAN = "localhost/windtunnel-trial:dev"
HARNESSES = "localhost/windtunnel-harnesses:dev"
_ADMINISTRATOR = os.environ.get("KUBECONFIG", "")  # tests log in as others


def kubectl(*arguments, document=None):
    text = None if document is None else json.dumps(document)
    done = subprocess.run(
        ["kubectl", "--kubeconfig", _ADMINISTRATOR, *arguments],
        input=text,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


async def until(condition):
    async with asyncio.timeout(180):
        while not (result := await asyncio.to_thread(condition)):
            await asyncio.sleep(0.3)
    return result


def require_images(*names):
    """A node's status lists the images that it holds."""
    held = kubectl("get", "nodes", "-o", "jsonpath={.items[*].status.images[*].names[*]}").split()
    if missing := [name for name in names if name not in held]:
        pytest.skip(f"the test cluster lacks {', '.join(missing)}: build them with infra/images/build")


class Namespace:
    """It enforces the `restricted` Pod Security Standard, so every test shows that our pods meet it."""

    def __init__(self):
        self.name = f"sandbox-test-{secrets.token_hex(4)}"
        self.settings = KubernetesSettings(namespace=self.name, image=BUSYBOX, image_pull_policy="Never")
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.add("Namespace", self.name, labels=labels)

    def kubectl(self, *arguments, document=None):
        return kubectl("--namespace", self.name, *arguments, document=document)

    def add(self, kind, name, *, api="v1", labels=None, **fields):
        metadata = {"name": name, "labels": labels}
        self.kubectl(
            "create", "-f", "-", document={"apiVersion": api, "kind": kind, "metadata": metadata, **fields}
        )

    def pods(self):
        return json.loads(self.kubectl("get", "pods", "-o", "json"))["items"]

    def only_pod(self):
        [pod] = self.pods()
        return pod["metadata"]["name"]

    @contextlib.asynccontextmanager
    async def kind(self, **settings):
        kind = KubernetesKind(replace(self.settings, **settings))
        try:
            yield kind
        finally:
            await kind.close()

    def remove(self):
        kubectl("delete", "namespace", self.name, "--wait=false")


def spec(**fields):
    return SandboxSpec(**{"run": "test", "name": "trial", **fields})


class InNamespace:
    @pytest.fixture
    def namespace(self):
        namespace = Namespace()
        yield namespace
        namespace.remove()

    @pytest.fixture
    def settings(self):
        return {}

    @pytest.fixture
    async def kind(self, namespace, settings):
        async with namespace.kind(**settings) as kind:
            yield kind
