"""Podman with a store of the tests' own, and images made from this machine's files."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import psutil
import pytest

from windtunnel_core.sandbox import SandboxSpec

BUSYBOX = "localhost/busybox:1"

# A virtual machine may lack systemd, and the right to raise a limit to Podman's default.
_CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=8192:8192"]
[network]
network_config_dir = "{folder}/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "{folder}/tmp"
"""
_STORAGE_CONF = """
[storage]
driver = "overlay"
graphroot = "{folder}/root"
runroot = "{folder}/run"
[storage.options]
additionalimagestores = {others}
"""


def spec(**fields):
    return SandboxSpec(**{"run": "test", "name": "trial", **fields})


class Podman:
    def __init__(self, folder, also):
        self.folder = folder
        others = json.dumps([str(also)] if also else [])
        for name, text in (("containers", _CONTAINERS_CONF), ("storage", _STORAGE_CONF), ("registries", "")):
            (folder / f"{name}.conf").write_text(text.format(folder=folder, others=others), encoding="utf-8")
        self.environ = {
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
            "WINDTUNNEL_DOCKER_ENGINE": "podman",
            "WINDTUNNEL_DOCKER_IMAGE": BUSYBOX,
            "WINDTUNNEL_DOCKER_HARNESS_IMAGE": "",
        }

    def __call__(self, *arguments, data=None):
        done = subprocess.run(
            ["podman", *arguments], input=data, capture_output=True, env=os.environ | self.environ
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def containers(self):
        return json.loads(self("ps", "--all", "--format=json"))

    def volumes(self):
        return self("volume", "ls", "--quiet").split()

    def make_image(self, name, files=None, *, programs=(), options=()):
        """BusyBox, with `files` as executable text, and `programs` of this machine with their libraries."""
        archive = io.BytesIO()
        applets = subprocess.check_output(["busybox", "--list"], encoding="utf-8").split()
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            for path, source in {"bin/busybox": shutil.which("busybox"), **dict(programs)}.items():
                tar.add(source, path)
                for library in _libraries(source):
                    tar.add(library)
            for applet in set(applets) - {"busybox"}:
                link = tarfile.TarInfo(f"bin/{applet}")
                link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                tar.addfile(link)
            for path, text in (files or {}).items():
                member = tarfile.TarInfo(path)
                member.size, member.mode = len(text.encode()), 0o755
                tar.addfile(member, io.BytesIO(text.encode()))
        self("import", "--quiet", *options, "-", name, data=archive.getvalue())
        return name


def _libraries(program):
    listed = subprocess.run(["ldd", program], capture_output=True, encoding="utf-8").stdout
    return [word for word in listed.split() if word.startswith("/")]


def _users_of(folder):
    """Only this store's own processes name its folder."""
    processes = psutil.process_iter(["cmdline"])
    return [each for each in processes if str(folder) in " ".join(each.info["cmdline"] or ())]


@contextlib.contextmanager
def private_store(also=None):
    """`also` is another store, whose images it reads."""
    if missing := [name for name in ("podman", "runc", "busybox") if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}: run infra/install-tools")
    if os.geteuid() != 0:
        pytest.skip("the tests' own Podman store needs root")
    folder = Path(tempfile.mkdtemp(prefix="wt-podman-", dir="/var/tmp"))  # Podman refuses a long path
    podman = Podman(folder, also)
    try:
        yield podman
    finally:
        podman("rm", "--all", "--force", "--depend")
        # Podman tidies up in the background, and after an exec through its service lingers for five minutes.
        for process in psutil.wait_procs(_users_of(folder), timeout=5)[1]:
            with contextlib.suppress(psutil.Error):
                process.kill()
        subprocess.run(["umount", "--lazy", folder / "root" / "overlay"], capture_output=True)
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def store():
    with private_store() as podman:
        podman.make_image(BUSYBOX)
        yield podman


@pytest.fixture
def podman(store, monkeypatch):
    for name, value in store.environ.items():
        monkeypatch.setenv(name, value)
    return store
