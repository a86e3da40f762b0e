import os
import shutil
import subprocess
import sys

import pytest

from tests.support.host_contract import HostContract, children_with, launcher, until
from tests.support.sandbox_contract import (
    IsolationContract,
    SandboxContract,
    Sandboxes,
    four_folders,
    output,
    run,
)
from tests.support.sidecar_contract import SidecarContract, SidecarIsolationContract
from windtunnel_core.errors import AttemptError
from windtunnel_runner.sandboxes import open_kind
from windtunnel_runner.sandboxes.local.bubblewrap import bubblewrap_problem

pytestmark = pytest.mark.skipif(bubblewrap_problem() is not None, reason="needs a working bubblewrap")


@pytest.fixture
async def kind():
    kind = open_kind("local")
    yield kind
    await kind.close()


class TestContract(SandboxContract):
    pass


class TestIsolation(IsolationContract):
    pass


class TestSidecars(SidecarContract, SidecarIsolationContract):
    pass


class TestOnTheHost(HostContract):
    pass


class TestBubblewrap(Sandboxes):
    async def test_commands_have_namespaces_of_their_own(self, sandbox):
        for name in ("user", "pid", "net", "ipc", "uts", "mnt"):
            inside = await output(sandbox, ["readlink", f"/proc/self/ns/{name}"])
            assert inside.strip() != os.readlink(f"/proc/self/ns/{name}")

    async def test_the_user_and_the_machine_are_made_up(self, sandbox):
        seen = await output(sandbox, "id -un; uname -n; getent ahosts localhost")
        assert seen.split()[:3] == ["agent", "sandbox", "127.0.0.1"]
        assert (await run(sandbox, "test -e /etc/shadow")).exit_code == 1
        assert (await output(sandbox, "grep NoNewPrivs /proc/self/status")).split()[1] == "1"

    async def test_the_hosts_folders_of_other_trials_are_out_of_sight(self, create, sandbox):
        await create().start()
        found = await run(sandbox, "find / -maxdepth 3 -name 'windtunnel-*-sandbox.*' 2>/dev/null")
        assert found.output == ""

    async def test_the_hosts_devices_can_be_used_but_not_changed(self, sandbox):
        await output(sandbox, "echo > /dev/null")
        assert (await run(sandbox, "chmod 666 /dev/null")).exit_code == 1

    async def test_terminals_and_shared_memory_are_each_trials_own(self, create, sandbox):
        other = create()
        await other.start()
        look = "ls /dev/pts /dev/shm | xargs"
        await output(sandbox, "echo x > /dev/shm/mine; exec 5<>/dev/ptmx; sleep 600 &")
        assert await output(sandbox, look) == "/dev/pts: 0 ptmx /dev/shm: mine\n"
        assert await output(other, look) == "/dev/pts: ptmx /dev/shm:\n"

    async def test_nothing_that_trials_share_can_be_written(self, sandbox, info):
        mounts = [line.split() for line in (await output(sandbox, "cat /proc/mounts")).splitlines()]
        on_top = {path: options.split(",") for _, path, _, options, *_ in mounts}
        writable = {path for path, options in on_top.items() if "rw" in options}
        devices = {f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty")}
        assert writable - devices == {*four_folders(info), "/tmp", "/proc", "/dev/pts", "/dev/shm"}

    async def test_the_first_process_is_closed_to_commands(self, sandbox):
        assert (await run(sandbox, "readlink /proc/1/fd/0")).exit_code == 1

    async def test_finished_orphans_do_not_count_as_running(self, sandbox):
        await output(
            sandbox, "(sleep 0.05 & echo $! > pid); while [ -e /proc/$(cat pid) ]; do sleep 0.05; done"
        )
        assert await sandbox.stop(keep_files=True) is False

    async def test_a_sandbox_killed_from_outside_is_never_an_exit_code(self, sandbox):
        process = await sandbox.exec("sleep 600")
        (copy,) = children_with("launcher_program", launcher())
        (bubblewrap,) = children_with("--unshare-user", copy)
        bubblewrap.children()[0].kill()
        with pytest.raises(AttemptError):
            await process.wait()
        await until(lambda: not bubblewrap.is_running())
        with pytest.raises(AttemptError):
            await sandbox.exec("true")


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("unshare"), reason="needs root and unshare")
def test_it_all_holds_without_root():
    """In a user namespace, because another account may be unable to read this checkout or its Python."""
    unprivileged = ["unshare", "--user", "--map-user=4321", "--map-group=4321"]
    tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow", __file__]
    done = subprocess.run([*unprivileged, *tests], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
