"""The kubernetes sandbox's rate against a bare script that creates, uses and deletes the same pods.

Usage: python benchmarks/pods.py [--pods N] [--at-once N] [--rounds N] [--image IMAGE]
It works in the kubeconfig's namespace, or WINDTUNNEL_KUBERNETES_NAMESPACE. Exits with 1 below 80%.
"""

import argparse
import asyncio
import os
import secrets
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kubernetes import client, stream, watch

from windtunnel_core.files.archive import pack, unpack
from windtunnel_core.files.tree import text_file
from windtunnel_core.sandbox import SandboxSpec
from windtunnel_core.sandbox_commands import run_command
from windtunnel_core.suite.environment import Platform
from windtunnel_runner.sandboxes.kubernetes.api import load_credentials
from windtunnel_runner.sandboxes.kubernetes.factory import KubernetesKind
from windtunnel_runner.sandboxes.kubernetes.pod_manifest import pod_manifest
from windtunnel_runner.sandboxes.kubernetes.pod_settings import KubernetesSettings

GOAL = 0.8
TREE = {f"src/file-{number}.txt": text_file("line\n" * 200) for number in range(20)}
COMMANDS = ["ls src", "cat src/file-1.txt", "echo done > result"]
EXPECTED = {**TREE, "result": text_file("done\n")}


async def sandbox_trial(kind: KubernetesKind, spec: SandboxSpec) -> None:
    sandbox = kind.create(spec)
    try:
        info = await sandbox.start()
        await sandbox.upload(info.workspace, TREE)
        for command in COMMANDS:
            assert (await run_command(sandbox, command, timeout_s=None)).exit_code == 0
        assert await sandbox.download(info.workspace) == EXPECTED
    finally:
        await sandbox.stop()


def bare_trial(configuration: Any, namespace: str, manifest: dict[str, Any]) -> None:
    """The client as it comes, with nothing verified, probed or swept."""
    core, name = client.CoreV1Api(client.ApiClient(configuration)), manifest["metadata"]["name"]

    def run(command: str, data: bytes = b"") -> bytes:
        socket = stream.stream(
            core.connect_get_namespaced_pod_exec,
            name,
            namespace,
            container="trial",
            command=["sh", "-c", f"cd /workspace && {command}; exit $?"],
            stdin=bool(data),
            stdout=True,
            stderr=True,
            binary=True,
            _preload_content=False,
        )
        if data:
            socket.write_stdin(data)
            socket.close_channel(0)
        socket.run_forever()
        return socket.read_all() or b""

    core.create_namespaced_pod(namespace, manifest)
    try:
        events = watch.Watch().stream(
            core.list_namespaced_pod, namespace, field_selector=f"metadata.name={name}"
        )
        phase = next(phase for event in events if (phase := event["object"].status.phase) != "Pending")
        events.close()
        assert phase == "Running"
        run("tar -xf -", pack(TREE, compress=False))
        for command in COMMANDS:
            run(command)
        unpack(run("tar -cf - ."))
    finally:
        core.delete_namespaced_pod(name, namespace, grace_period_seconds=0)


async def seconds_for(trial: Callable[[], Awaitable[None]], pods: int, at_once: int) -> float:
    turns = asyncio.Semaphore(at_once)

    async def one() -> None:
        async with turns:
            await trial()

    began = time.perf_counter()
    await asyncio.gather(*(one() for _ in range(pods)))
    return time.perf_counter() - began


async def main(options: argparse.Namespace) -> int:
    settings, credentials = KubernetesSettings.read(os.environ), load_credentials()
    spec = SandboxSpec(run="benchmark", name="benchmark", platform=Platform(image=options.image))
    kind, threads = KubernetesKind(settings), ThreadPoolExecutor(options.at_once)
    namespace = settings.namespace or credentials.namespace

    def bare() -> Awaitable[None]:
        manifest = pod_manifest(spec, settings, f"bare-{secrets.token_hex(4)}", {})
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(threads, bare_trial, credentials.configuration, namespace, manifest)

    trials = {"bare": bare, "sandbox": lambda: sandbox_trial(kind, spec)}
    seconds = dict.fromkeys(trials, 0.0)
    try:
        await kind.check(spec)
        await asyncio.gather(*(trial() for trial in trials.values()))  # imports and image pulls
        for number in range(options.rounds):
            # Whichever goes second also pays for tearing down the other's last pods, so they take turns.
            for name in sorted(trials, reverse=bool(number % 2)):
                seconds[name] += await seconds_for(trials[name], options.pods, options.at_once)
    finally:
        await kind.close()
    for name, spent in seconds.items():
        print(f"{name:8} {60 * options.pods * options.rounds / spent:6.1f} pods a minute")
    ratio = seconds["bare"] / seconds["sandbox"]
    print(f"The sandbox runs at {ratio:.0%} of the bare rate; the goal is {GOAL:.0%}.")
    return 0 if ratio >= GOAL else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--pods", type=int, default=32, help="per side and round")
    parser.add_argument("--at-once", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--image", default="localhost/busybox:1")
    sys.exit(asyncio.run(main(parser.parse_args())))
