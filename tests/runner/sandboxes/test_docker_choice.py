"""Finding an engine, and choosing it. The clients are scripts, or Docker's own with no engine."""

import json
import shlex
import shutil
import subprocess

import pytest

from tests.support.docker_engine import spec
from tests.support.host_contract import program
from tests.support.suites import EXAMPLE, write_files
from windtunnel_core.errors import InputError
from windtunnel_core.suite.environment import Platform, Resources
from windtunnel_core.suite_file import load_suite
from windtunnel_runner.sandboxes import open_kind
from windtunnel_runner.sandboxes.docker.engine import DEFAULT_IMAGE, ContainerEngine, find_engine
from windtunnel_runner.sandboxes.docker.run_options import ContainerLimits
from windtunnel_runner.sandboxes.remote.console import STAYED_BELOW
from windtunnel_runner.sandboxes.select import choose_sandbox

DOCKER_CLIENT = shutil.which("docker")
DESKTOP = {"OSType": "linux", "Architecture": "aarch64", "NCPU": 4, "Name": "docker-desktop"} | dict.fromkeys(
    ("MemoryLimit", "CpuCfsQuota", "PidsLimit"), True
)
ROOTLESS = {"host": {"os": "linux", "arch": "amd64", "cpus": 8, "cgroupControllers": ["memory", "pids"]}}


@pytest.fixture(autouse=True)
def client(tmp_path, monkeypatch):
    """PATH holds only the clients that a test makes, and so no bubblewrap."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for name in ("SANDBOX", "DOCKER_ENGINE", "DOCKER_IMAGE"):
        monkeypatch.delenv(f"WINDTUNNEL_{name}", raising=False)

    def client(name, info, *, holds="nothing"):
        answers = f'info) echo {shlex.quote(json.dumps(info))} ;; image) [ "$4" = {holds} ] ;;'
        program(tmp_path / name, f'echo "$1" >> {tmp_path}/asked; case $1 in {answers} esac')

    return client


def choose(*, all_scripted):
    return choose_sandbox(None, all_scripted=all_scripted, suite=load_suite(EXAMPLE).suite)


@pytest.mark.parametrize("all_scripted", [True, False])
def test_an_engine_that_has_the_image_is_the_default_without_bubblewrap(client, all_scripted):
    client("docker", DESKTOP, holds=DEFAULT_IMAGE)
    assert choose(all_scripted=all_scripted) == ("docker", None)


def test_a_scripted_run_pulls_nothing_and_says_why_it_is_not_isolated(client, tmp_path):
    client("docker", DESKTOP)
    kind, notice = choose(all_scripted=True)
    assert kind == "process"
    assert "isolates nothing" in notice
    assert DEFAULT_IMAGE in notice
    assert (tmp_path / "asked").read_text(encoding="utf-8").split() == ["info", "image"]


def test_a_real_model_is_isolated_even_at_the_price_of_a_pull(client, monkeypatch):
    client("podman", ROOTLESS, holds=DEFAULT_IMAGE)
    monkeypatch.setenv("WINDTUNNEL_DOCKER_IMAGE", "example.test/mine:1")
    kind, notice = choose(all_scripted=False)
    assert kind == "docker"
    assert "podman pulls example.test/mine:1" in notice


def test_with_no_engine_only_a_scripted_run_goes_on():
    assert choose(all_scripted=True)[0] == "process"
    with pytest.raises(InputError, match=r"(?s)docker is not installed; podman is not.*--sandbox process"):
        choose(all_scripted=False)


@pytest.mark.skipif(DOCKER_CLIENT is None, reason="Docker's client is not installed")
def test_dockers_client_with_no_engine_is_passed_over(client, tmp_path):
    (tmp_path / "docker").symlink_to(DOCKER_CLIENT)
    with pytest.raises(InputError, match=r"`docker info` found no engine .*/none"):
        find_engine("docker")
    client("podman", ROOTLESS)
    assert find_engine(None).name == "podman"


@pytest.mark.parametrize("info", [{"ServerErrors": ["Cannot connect"], **DESKTOP}, {}, [], None, "text"])
def test_a_client_that_succeeds_without_describing_an_engine_is_passed_over(client, info):
    client("docker", info)
    assert choose(all_scripted=True)[0] == "process"
    with pytest.raises(InputError, match="found no engine"):
        find_engine(None)


async def test_the_engine_that_is_asked_for_is_the_only_one_tried(client, monkeypatch):
    client("docker", DESKTOP)
    monkeypatch.setenv("WINDTUNNEL_DOCKER_ENGINE", "podman")
    with pytest.raises(InputError, match=r"(?s)podman is not installed.*WINDTUNNEL_DOCKER_ENGINE"):
        await open_kind("docker").check(spec())


@pytest.mark.parametrize(
    ("info", "platform", "message"),
    [
        (DESKTOP, {"os": "macos"}, "asks for macos"),
        (DESKTOP, {"os": "windows"}, "(?s)asks for windows.*--sandbox kubernetes"),
        (DESKTOP | {"OSType": "windows"}, {}, "Switch it to Linux containers"),
        (DESKTOP, {"image": "--help"}, "not the name of an image"),
        (DESKTOP, {"image": "python 3"}, "not the name of an image"),
    ],
)
async def test_what_can_never_run_is_refused_before_any_pull(client, tmp_path, info, platform, message):
    client("docker", info)
    with pytest.raises(InputError, match=message):
        await open_kind("docker").check(spec(platform=Platform(**platform)))
    assert (tmp_path / "asked").read_text(encoding="utf-8").split() == ["info"]


def test_an_engine_is_asked_only_for_limits_that_it_can_set():
    wanted = Resources(cpus=6, memory_mb=512)
    desktop = ContainerEngine.from_info("docker", DESKTOP)
    assert desktop.arch == "arm64"
    assert "--cpus=4" in ContainerLimits.of(wanted, desktop).options()
    rootless = ContainerLimits.of(wanted, ContainerEngine.from_info("podman", ROOTLESS))
    assert rootless.options() == ["--memory=512m", "--memory-swap=512m", "--pids-limit=2048"]


def test_a_limit_that_the_engine_dropped_is_not_reported():
    limits = ContainerLimits.of(
        Resources(cpus=0.5, memory_mb=512), ContainerEngine.from_info("docker", DESKTOP)
    )
    assert limits.enforced({"cpu": "50000", "memory": "max", "pids": "4915"}) == {"limits.cpu": "500m"}
    assert limits.enforced({}) == {}


@pytest.mark.parametrize(
    ("files", "stayed_below"),
    [
        ({"memory.events": "max 0\noom 0\noom_kill 1\n"}, True),
        ({"memory.events": "max 31\noom 1\noom_kill 1\n"}, False),
        ({"memory/memory.max_usage_in_bytes": "100\n", "memory/memory.limit_in_bytes": "4096\n"}, True),
        ({"memory/memory.max_usage_in_bytes": "4096\n", "memory/memory.limit_in_bytes": "4096\n"}, False),
        ({}, False),
    ],
)
def test_a_kill_below_the_containers_memory_limit_is_told_from_one_at_it(tmp_path, files, stayed_below):
    write_files(tmp_path, files)
    done = subprocess.run(["/bin/sh", "-c", STAYED_BELOW, "sh", tmp_path], env={"PATH": "/usr/bin:/bin"})
    assert (done.returncode == 0) is stayed_below
