"""What a kind's sidecars must do. The server needs `python3`, or else busybox's `httpd`."""

import os
import socket

import pytest

from tests.support.sandbox_contract import (
    Greeter,
    Sandboxes,
    fetch,
    four_folders,
    heartbeat,
    is_beating,
    output,
    run,
    sleeper,
    wait_for_file,
)
from windtunnel_core.errors import AttemptError
from windtunnel_core.files.tree import text_file
from windtunnel_core.sandbox import SidecarSpec

_PYTHON_SERVER = (
    "import http.server as h, socketserver as s, sys; "
    "s.TCPServer(('127.0.0.1', int(sys.argv[1])), h.SimpleHTTPRequestHandler).serve_forever()"
)


def serve_folder(port):
    return (
        f'if command -v python3 >/dev/null; then exec python3 -c "{_PYTHON_SERVER}" {port}; '
        f"else exec httpd -f -p 127.0.0.1:{port}; fi 2>/dev/null"
    )


def usable_port(info):
    if not info.host_network:
        return 8080
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


async def serve_page(sidecar, info, text):
    port = usable_port(info)
    await sidecar.upload(info.workspace, {"page": text_file(text)})
    await sidecar.exec(serve_folder(port))
    url = f"http://127.0.0.1:{port}/page"
    await output(sidecar, f"until {fetch(url)}; do sleep 0.1; done")
    return url


class WithSidecar(Sandboxes):
    @pytest.fixture
    async def started(self, create):
        sandbox = create(gateway=Greeter, sidecars=[SidecarSpec("orders")])
        return sandbox, await sandbox.start()

    @pytest.fixture
    async def beside(self, sandbox):
        sidecar = sandbox.sidecar("orders")
        return sidecar, await sidecar.start()


class SidecarContract(WithSidecar):
    async def test_a_sidecar_has_its_own_folders_and_no_gateway(self, sandbox, info, beside):
        sidecar, its = beside
        assert sandbox.sidecar("orders") is sidecar
        assert its.gateway_url is None
        await output(sandbox, "echo agent > file")
        for folder in four_folders(its):
            assert await sidecar.download(folder) == {}
            await output(sidecar, "echo sidecar > file", cwd=folder)
        assert await sandbox.download(info.workspace) == {"file": text_file("agent\n")}
        assert await sandbox.download(info.home) == {}

    async def test_a_sidecar_stays_reachable_when_the_sandboxs_processes_end(self, sandbox, info, beside):
        url = await serve_page(*beside, "three orders")
        assert await sandbox.stop(keep_files=True) is False
        for _ in range(2):
            assert await output(sandbox, fetch(url)) == "three orders"
            await output(sandbox, "sleep 600 &")
            assert await sandbox.stop(keep_files=True) is True
        assert await output(sandbox, fetch(url)) == "three orders"
        assert await output(sandbox, fetch(f"{info.gateway_url}/")) == "hello /"

    async def test_stopping_a_sidecar_spares_the_sandbox(self, sandbox, beside):
        sidecar, _ = beside
        await sandbox.exec(heartbeat("agent"))
        await sidecar.exec(heartbeat("service"))
        await wait_for_file(sidecar, "service")
        assert await sidecar.stop(keep_files=True) is True
        assert not await is_beating(sidecar, "service")
        await sidecar.stop()
        await output(sandbox, "rm -f agent")
        await wait_for_file(sandbox, "agent")

    async def test_a_sidecar_ends_with_its_sandbox(self, sandbox, beside):
        sidecar, _ = beside
        await sidecar.exec(sleeper("pid"))
        await sandbox.stop()
        with pytest.raises(AttemptError):
            await run(sidecar, "true")
        assert await sidecar.stop() is False

    async def test_each_trial_reaches_its_own_sidecar(self, create, sandbox, beside):
        other = create(sidecars=[SidecarSpec("unused"), SidecarSpec("orders")])
        await other.start()
        theirs = await serve_page(other.sidecar("orders"), await other.sidecar("orders").start(), "theirs")
        ours = await serve_page(*beside, "ours")
        assert await output(sandbox, fetch(ours)) == "ours"
        assert await output(other, fetch(theirs)) == "theirs"


class SidecarIsolationContract(WithSidecar):
    """For the kinds that isolate. Never run it against one that does not: it signals every process."""

    async def test_a_sidecars_files_and_processes_are_out_of_sight(self, sandbox, beside):
        sidecar, its = beside
        for folder in four_folders(its):
            await sidecar.upload(folder, {"theirs": text_file("x")})
        await sidecar.exec(sleeper("pid"), env={"WHOSE": "the-sidecar"})
        await wait_for_file(sidecar, "pid")
        search = ["find", *four_folders(its), "-name", "theirs"]
        assert len((await output(sidecar, search)).splitlines()) == 4
        assert "theirs" not in (await run(sandbox, search)).output
        assert "the-sidecar" not in (await run(sandbox, "cat /proc/[0-9]*/environ")).output

    async def test_killing_every_process_inside_spares_the_sidecar(self, sandbox, beside):
        url = await serve_page(*beside, "still here")
        assert (await output(sandbox, "readlink /proc/self/ns/pid")).strip() != os.readlink(
            "/proc/self/ns/pid"
        )
        await run(sandbox, "kill -9 -1")
        await sandbox.stop(keep_files=True)
        assert await output(sandbox, fetch(url)) == "still here"

    async def test_a_sidecar_has_no_capabilities_and_a_read_only_system(self, beside):
        sidecar, _ = beside
        assert (await output(sidecar, "grep CapEff /proc/self/status")).split() == ["CapEff:", "0" * 16]
        assert (await run(sidecar, ["mkdir", "/bin/made-by-a-sidecar"])).exit_code == 1
