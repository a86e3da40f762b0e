import shutil
import subprocess
import sys

import pytest

from tests.support.host_contract import program
from windtunnel_core.errors import AttemptError, InputError
from windtunnel_core.sandbox import SandboxSpec
from windtunnel_runner.sandboxes import open_kind
from windtunnel_runner.sandboxes.local.bubblewrap import bubblewrap_problem

only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")


def test_an_unknown_kind_is_refused_with_the_choices():
    with pytest.raises(InputError, match=r"(?s)'jail'.*local, process"):
        open_kind("jail")


def test_the_table_of_kinds_imports_none_of_them():
    script = "import sys, windtunnel_runner.sandboxes; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], encoding="utf-8").split()
    assert not {"psutil", "kubernetes", "windtunnel_runner.sandboxes.local.sandbox"} & set(imported)


@only_on_linux
async def test_a_missing_bubblewrap_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"(?s)not installed.*apt install bubblewrap"):
        await open_kind("local").check(SandboxSpec(run="r", name="t"))


@only_on_linux
async def test_a_blocked_bubblewrap_is_reported_in_its_own_words(tmp_path, monkeypatch):
    program(tmp_path / "bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "setting up uid map" in bubblewrap_problem()
    kind = open_kind("local")
    sandbox = kind.create(SandboxSpec(run="r", name="t"))
    with pytest.raises(AttemptError, match="setting up uid map"):
        await sandbox.start()
    await sandbox.stop()
    await kind.close()


@pytest.mark.skipif(bubblewrap_problem() is not None, reason="needs a working bubblewrap")
async def test_a_mount_that_vanishes_while_bubblewrap_starts_fails_nothing(tmp_path, monkeypatch):
    once = tmp_path / "fails-once"
    fail = f"/bin/rm {once} && echo 'bwrap: Unable to apply mount flags' >&2 && exit 1"
    program(tmp_path / "bwrap", f'[ -e {once} ] && {fail}; exec {shutil.which("bwrap")} "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    once.touch()
    assert bubblewrap_problem() is None
    once.touch()
    kind = open_kind("local")
    sandbox = kind.create(SandboxSpec(run="r", name="t"))
    await sandbox.start()
    await sandbox.stop()
    await kind.close()
    assert not once.exists()
