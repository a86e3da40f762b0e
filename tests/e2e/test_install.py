"""Install Windtunnel as a user does, with no registry, and use it with the checkout gone."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support.suites import EXAMPLE, ROOT, write_suite
from tests.support.terminal import OFFLINE_PIP_FLAGS, Terminal, borrowing_environment, copy_checkout

PACKAGES = [ROOT / "windtunnel", *ROOT.glob("*/windtunnel_*")]

pytestmark = pytest.mark.slow


def built_wheel(checkout):
    dist = checkout.with_name("dist")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", dist], cwd=checkout, check=True
    )
    (wheel,) = dist.glob("*.whl")
    return str(wheel)


def git_url(checkout):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Add everything"]):
        subprocess.run(["git", *command], cwd=checkout, check=True)
    return f"git+{checkout.as_uri()}"


@pytest.fixture(scope="module", params=[built_wheel, git_url])
def installed(request, tmp_path_factory):
    """A terminal in a new environment that has Windtunnel, and that environment's site-packages."""
    folder = tmp_path_factory.mktemp("install")
    checkout, site = copy_checkout(folder / "checkout"), borrowing_environment(folder / "environment")
    terminal = Terminal(folder, folder / "home")
    terminal.run(". environment/bin/activate")
    assert terminal.run("python -c 'import windtunnel_core' 2>/dev/null || echo absent") == "absent\n"
    terminal.run(f"python -m pip install {OFFLINE_PIP_FLAGS} {shlex.quote(request.param(checkout))}")
    shutil.rmtree(checkout)
    terminal.run("cd")
    return terminal, site


def test_every_module_template_and_script_is_installed(installed):
    _, site = installed
    sources = {
        path.relative_to(package.parent)
        for package in PACKAGES
        for path in package.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    assert {".py", ".html", ".css", ".sh", ".ps1", ".js", ".typed"} <= {path.suffix for path in sources}
    assert [path for path in sources if not (site / path).is_file()] == []


def test_every_package_is_imported_from_the_installed_copy(installed):
    terminal, site = installed
    names = [package.name for package in PACKAGES]
    printed = terminal.run(f'python -c "for name in {names}: print(__import__(name).__file__)"')
    assert printed.splitlines() == [str(site / name / "__init__.py") for name in names]


def test_the_installed_command_plans_the_demo(installed):
    terminal, _ = installed
    shutil.copytree(EXAMPLE, terminal.home / "demo", ignore=shutil.ignore_patterns("windtunnel-runs"))
    assert json.loads(terminal.run("windtunnel plan demo --json 2>/dev/null"))["trials"]["planned"] == 50


@pytest.mark.parametrize("installed", [built_wheel], indirect=True)
def test_the_installed_command_runs_a_suite_and_renders_its_report(installed):
    terminal, _ = installed
    write_suite(terminal.home / "suite")
    terminal.run("windtunnel run suite --out out")
    assert json.loads((terminal.home / "out" / "report.json").read_bytes())["trials"]["passed"] == 1
    assert "<style" in (terminal.home / "out" / "report.html").read_text(encoding="utf-8")
