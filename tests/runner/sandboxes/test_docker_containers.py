"""What is particular to containers, on real Podman: limits, images, harnesses, faults and leftovers."""

import asyncio
import contextlib
import http.server
import json
import shutil
import subprocess
import sys
import threading

import pytest

from tests.support.docker_engine import BUSYBOX, spec
from tests.support.sandbox_contract import Greeter, fetch, four_folders, output, run
from tests.support.waiting import wait_until
from windtunnel_core.errors import AttemptError, InputError
from windtunnel_core.files.tree import text_file
from windtunnel_core.outcomes import Cause
from windtunnel_core.sandbox import HarnessProgram, SidecarSpec
from windtunnel_core.suite.environment import Platform, Resources
from windtunnel_runner.sandboxes import open_kind
from windtunnel_runner.sandboxes.docker import run_options
from windtunnel_runner.sandboxes.docker.container import DockerContainer
from windtunnel_runner.sandboxes.docker.engine import DockerSettings, find_engine
from windtunnel_runner.sandboxes.docker.factory import DockerKind
from windtunnel_runner.sandboxes.docker.images import StoredImage

pytestmark = pytest.mark.slow

AGENT = HarnessProgram("some-agent", "agent", "npm install -g some-agent")
DYING_WORKER = """
import asyncio, os
from windtunnel_core.sandbox import SandboxSpec, SidecarSpec
from windtunnel_runner.sandboxes import open_kind

async def work():
    sandbox = open_kind("docker").create(SandboxSpec(run="dead", name="t", sidecars=[SidecarSpec("db")]))
    await sandbox.start()
    await sandbox.sidecar("db").start()
    os._exit(0)

asyncio.run(work())
"""


@pytest.fixture
def engine(podman):
    return podman


@pytest.fixture
async def kind(engine):
    kind = open_kind("docker")
    yield kind
    await kind.close()
    assert engine.containers() == []
    assert [name for name in engine.volumes() if not name.startswith("windtunnel-harness-")] == []


async def started(kind, **fields):
    sandbox = kind.create(spec(**fields))
    return sandbox, await sandbox.start()


async def failure(sandbox, command):
    with pytest.raises(AttemptError) as raised:
        await run(sandbox, command)
    return raised.value


async def test_a_container_shares_nothing_with_the_host_and_is_recorded(engine, kind, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://me:dummy-password@proxy.test")
    resources = Resources(cpus=0.5, memory_mb=64, disk_mb=1)
    sandbox, info = await started(kind, gateway=Greeter, resources=resources)
    [container] = json.loads(engine("container", "inspect", engine.containers()[0]["Id"]))
    assert {mount["Type"] for mount in container["Mounts"]} == {"volume"}
    assert (info.image, info.image_digest) == (BUSYBOX, f"sha256:{container['Image']}")
    assert info.resources == {
        "limits.cpu": "500m",
        "limits.memory": "64Mi",
        "limits.processes": "2048",
        "file_size_mb": "1",
    }
    facts = (
        "id -u; hostname; ls /sys/class/net; grep -e CapBnd -e NoNewPrivs /proc/self/status | cut -f2; "
        "(head -c 2000000 /dev/zero > big; :) 2>/dev/null; wc -c < big; "
        "env | grep -i proxy; grep -c dummy-password /proc/1/environ; :"
    )
    assert (await output(sandbox, facts)).split() == ["1000", "sandbox", "lo", "0" * 16, "1", "1048576", "0"]

    error = await failure(sandbox, "tail /dev/zero")
    assert (error.cause, "64Mi" in error.detail) == (Cause.RESOURCE_LIMIT, True)


async def test_using_up_the_processes_is_a_resource_limit(engine, kind, monkeypatch):
    monkeypatch.setattr(run_options, "MAX_PROCESSES", 40)
    sandbox, _ = await started(kind)
    # A shell exits when it cannot fork, so the outer one begins again, and at last takes its own place.
    await sandbox.exec("sh -c 'while :; do sleep 600 & done' 2>/dev/null; sleep 600 & exec sleep 600")
    count = ("stats", "--no-stream", "--format={{.PIDs}}")
    await asyncio.to_thread(wait_until, lambda: int(engine(*count)) >= 39, "the limit")
    error = await failure(sandbox, "true")
    assert (error.cause, "40 processes" in error.detail) == (Cause.RESOURCE_LIMIT, True)


async def test_a_container_ends_by_itself(engine, kind):
    [image] = json.loads(engine("image", "inspect", BUSYBOX))
    stored = StoredImage(BUSYBOX, image["Id"], image["Architecture"])
    container = DockerContainer(find_engine("podman"), spec(lifetime_s=2), stored)
    with contextlib.suppress(AttemptError):  # a busy machine may take longer than that to start it
        await container.start(run_options.isolation_options("test", run_options.TRIAL))
    await asyncio.to_thread(engine, "wait", container.name)
    error = await container.explain(0)
    await container.remove()
    assert (error.cause, "lifetime of 2 s" in error.detail) == (Cause.SANDBOX_FAILED, True)


async def test_a_container_that_is_removed_under_a_command_is_not_the_agents_fault(engine, kind):
    sandbox, _ = await started(kind)
    process = await sandbox.exec("sleep 600")
    await asyncio.to_thread(engine, "rm", "--force", "--volumes", "--all")
    with pytest.raises(AttemptError, match=r"was removed|was ended") as raised:
        await process.wait()
    assert raised.value.cause == Cause.SANDBOX_FAILED


async def test_clean_removes_a_dead_workers_containers_and_no_others(engine, kind):
    sandbox, _ = await started(kind)
    await asyncio.to_thread(subprocess.run, [sys.executable, "-c", DYING_WORKER], check=True)
    assert len(engine.containers()) == 3
    assert await kind.clean("test") == 0
    assert await kind.clean(None) == 1
    assert len(engine.containers()) == 1
    assert await output(sandbox, "echo alive") == "alive\n"


async def test_folders_that_the_image_fills_and_gives_to_root_become_empty_and_the_agents(engine, kind):
    files = {f"{folder}/.old/file": "x" for folder in ("workspace", "home/agent", "tmp", "windtunnel")}
    changes = ["--change=ENTRYPOINT=/bin/false", "--change=USER=0", "--change=WORKDIR=/none"]
    image = engine.make_image("localhost/filled:1", files, options=changes)
    sandbox, info = await started(kind, platform=Platform(image=image))
    script = 'for folder; do ls -A "$folder"; : > "$folder/made" && stat -c %u "$folder"; done'
    assert (await output(sandbox, ["sh", "-c", script, "sh", *four_folders(info)])).split() == ["1000"] * 4


async def test_an_image_for_another_architecture_is_named(engine, kind):
    [other] = {"amd64", "arm64"} - {engine("image", "inspect", "--format={{.Architecture}}", BUSYBOX).strip()}
    with pytest.raises(InputError, match=f"(?s){BUSYBOX} is for linux/.*pull --platform linux/{other}"):
        await kind.check(spec(platform=Platform(arch=other)))
    image = engine.make_image("localhost/foreign:1", {"usr/bin/sh": "\x7fELF"}, options=[f"--arch={other}"])
    with pytest.raises(InputError, match=f"(?s){image} is for {other}.*emulation"):
        await kind.check(spec(platform=Platform(image=image)))


async def test_an_image_that_cannot_be_pulled_is_named(engine, kind):
    asked = []

    class EmptyRegistry(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200 if self.path == "/v2/" else 404)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), EmptyRegistry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        trust = f'[[registry]]\nlocation = "{address}"\ninsecure = true\n'
        (engine.folder / "registries.conf").write_text(trust, encoding="utf-8")
        platform = Platform(image=f"{address}/absent:1")
        with pytest.raises(InputError, match=f"does not have the image {address}/absent:1, and cannot pull"):
            await kind.check(spec(platform=platform))
        with pytest.raises(AttemptError) as raised:
            await started(kind, platform=platform)
        server.shutdown()
    assert raised.value.cause == Cause.IMAGE_UNAVAILABLE
    assert "/v2/absent/manifests/1" in asked


async def test_a_harness_comes_from_the_image_or_else_from_one_read_only_volume(engine, kind):
    with pytest.raises(InputError, match=r"(?s)has no `agent`.*npm install -g.*DOCKER_HARNESS_IMAGE"):
        await kind.check(spec(harness=AGENT))
    files = {
        "opt/windtunnel/runtime/bin/node": "#!/bin/sh\nexit 1",
        "opt/windtunnel/harnesses/some-agent/bin/agent": "#!/bin/sh\necho from the volume",
    }
    image = engine.make_image("localhost/harnesses:1", files)
    workers = [DockerKind(DockerSettings("podman", BUSYBOX, image)) for _ in range(2)]
    try:
        await asyncio.gather(*(worker.check(spec(harness=AGENT)) for worker in workers))
        await workers[0].check(spec(harness=HarnessProgram("busy", "httpd", "")))
        with pytest.raises(InputError, match=f"nor has {image}"):
            await workers[0].check(spec(harness=HarnessProgram("other", "other", "")))
        [volume] = engine.volumes()
        assert volume.startswith("windtunnel-harness-some-agent-")
        sandbox, _ = await started(workers[1], harness=AGENT)
        said = await output(sandbox, "agent; ls -A /opt/windtunnel; grep /opt/windtunnel /proc/mounts")
        assert said.startswith("from the volume\nharnesses\nruntime\n")
        assert " ro," in said
    finally:
        await asyncio.gather(*(worker.close() for worker in workers))


@pytest.mark.skipif(not shutil.which("docker"), reason="Docker's client is not installed")
async def test_dockers_client_drives_a_trial_through_podmans_service(engine, kind, monkeypatch):
    address = f"unix://{engine.folder}/api.sock"
    monkeypatch.setenv("DOCKER_HOST", address)
    monkeypatch.setenv("DOCKER_CONFIG", str(engine.folder))
    worker = DockerKind(DockerSettings("docker", BUSYBOX))
    with subprocess.Popen(["podman", "system", "service", "--time=0", address]) as service:
        try:
            wait_until((engine.folder / "api.sock").exists, "Podman's service")
            sandbox, info = await started(worker, gateway=Greeter, sidecars=[SidecarSpec("db")])
            await sandbox.sidecar("db").start()
            await sandbox.upload(info.workspace, {"in": text_file("x")})
            assert (await run(sandbox, f"{fetch(info.gateway_url + '/')} > out; exit 3")).exit_code == 3
            assert await sandbox.download(info.workspace) == {
                "in": text_file("x"),
                "out": text_file("hello /"),
            }
            assert await worker.clean(None) == 0
        finally:
            await worker.close()
            service.terminate()
