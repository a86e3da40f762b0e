"""Type a page's commands into a shell, in a scratch copy of the checkout."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import urllib.request
from pathlib import Path

from tests.support.markdown import blocks, missing_lines
from tests.support.suites import ROOT
from windtunnel_runner.sandboxes.local.bubblewrap import bubblewrap_problem

_CHECKOUT = (".gitignore", "Makefile", "pyproject.toml", "constraints.txt", "README.md")
_FOLDERS = ("examples", "windtunnel", "authoring", "cluster", "runner", "graders", "analysis", "core")
OFFLINE_PIP_FLAGS = (
    "--no-index --no-deps --no-build-isolation --ignore-installed --no-compile --no-cache-dir "
    "--disable-pip-version-check"
)
_DUMP = r"import os; print(*map('='.join, os.environ.items()), sep='\0', end='')"


def copy_checkout(folder):
    """Its .venv leads to the one that runs these tests, and is marked so that make installs nothing."""
    for name in _FOLDERS:
        shutil.copytree(
            ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "windtunnel-runs")
        )
    for name in _CHECKOUT:
        shutil.copy(ROOT / name, folder)
    programs = folder / ".venv" / "bin"
    programs.mkdir(parents=True)
    for name in ("activate", "windtunnel"):
        (programs / name).symlink_to(Path(sys.executable).with_name(name))
    for name in ("bin/uv", "installed"):
        (folder / ".venv" / name).touch()
    return folder


def borrowing_environment(folder):
    """Make a virtual environment that has this one's dependencies, and return its site-packages.

    Python reads no .pth file in a borrowed folder, so the editable Windtunnel is not among them.
    """
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")
    return site


def commands_in(block):
    """One a line, without comments, which two spaces set off. A backslash continues a line."""
    lines = (re.sub(r"(^|\s{2,})#.*", "", line) for line in block.replace("\\\n", "").splitlines())
    return [line for line in lines if line.strip()]


class Terminal:
    """The folder and the exported variables carry over from one command to the next."""

    def __init__(self, folder, home):
        home.mkdir()
        self.home, self._state = home, home.with_name("environ")
        # Only the system's programs, so that nothing but the page's own commands can provide `windtunnel`.
        path = f"{os.defpath}:/usr/local/bin"
        self.environ = {"PATH": path, "HOME": str(home), "PWD": str(folder), "LANG": "C.UTF-8"}
        if bubblewrap_problem():
            self.environ["WINDTUNNEL_SANDBOX"] = "process"
        self.viewed = None
        """The first page that `windtunnel view` served."""

    def follow(self, page, instead=None):
        """Run each `sh` block, and compare what it prints with the `text` block after it."""
        printed = ""
        for language, text in blocks(page):
            assert language in ("sh", "text", "yaml"), f"{page.name} has a block that no test reads:\n{text}"
            if language == "sh":
                printed = "".join(self._type(command, instead or {}) for command in commands_in(text))
            elif language == "text":
                assert not missing_lines(text, printed), f"{page.name} shows another output than:\n{printed}"

    def run(self, command):
        keep = f"{shlex.quote(sys.executable)} -ISc {shlex.quote(_DUMP)} > {shlex.quote(str(self._state))}"
        process = self._start(f"{command}\nstatus=$?; {keep}; exit $status", stderr=subprocess.STDOUT)
        printed = process.communicate()[0]
        assert process.returncode == 0, f"`{command}` exited with {process.returncode}:\n{printed}"
        assert "Traceback" not in printed, printed
        self.environ = dict(
            pair.split("=", 1) for pair in self._state.read_text(encoding="utf-8").split("\0")
        )
        return printed

    def _type(self, command, instead):
        if command in instead:
            return instead[command](self, command) or ""
        return self._view(command) if command.startswith("windtunnel view ") else self.run(command)

    def _view(self, command):
        """It serves until it is stopped."""
        with self._start(command) as process:
            try:
                url = process.stdout.readline().strip()
                assert url.startswith("http://127.0.0.1:"), f"`{command}` printed no URL"
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
                    self.viewed = response.read().decode()
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGTERM)
        return url

    def _start(self, script, **options):
        return subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", script],
            cwd=self.environ["PWD"],
            env=self.environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
            **options,
        )
