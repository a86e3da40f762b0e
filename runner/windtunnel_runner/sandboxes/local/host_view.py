"""What a `local` trial sees of the host's files, as arguments for bubblewrap."""

import contextlib
import glob
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from windtunnel_runner.sandboxes.local.bubblewrap import AGENT_ID
from windtunnel_runner.sandboxes.local.folders import HostFolders
from windtunnel_runner.sandboxes.local.toolchains import (
    base_interpreter,
    holds_user_files,
    installation,
    search_path,
    toolchain_variables,
)

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
_SYSTEM_SETTINGS = (
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/ld-musl-*", "/etc/os-release"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates/extracted"),
    *("/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/ca-trust/extracted", "/etc/crypto-policies"),
    *("/etc/java*", "/etc/maven", "/etc/fonts", "/etc/protocols"),
)
# Their thousands of links stay within the system, and are not worth following.
_DISTRIBUTION_PROGRAMS = (Path("/usr/bin"), Path("/usr/sbin"), Path("/bin"), Path("/sbin"))
_CREDENTIAL_FILES = (".condarc", "etc/npmrc", "pip.conf")
_PROJECT_FOLDERS = ("/usr/src", "/usr/local/src")
_FOLDERS = {"workspace": "/workspace", "home": "/home/agent", "temp": "/tmp", "support": "/windtunnel"}
_MAX_LINKS = 40


class HostView:
    """The system and the toolchains that a trial sees, read-only, and the private paths that it does not."""

    def __init__(self, harness_program: str | None, private: Sequence[str]) -> None:
        self._private = {Path(os.path.realpath(path)) for path in private}
        self._shown: set[Path] = set()
        self._links: dict[Path, str] = {}
        self._installations: dict[Path, bool] = {}
        for pattern in (*_SYSTEM, *_SYSTEM_SETTINGS):
            self._shown.update(self._resolve(Path(found)) for found in glob.glob(pattern))
        system = set(self._shown)
        entries = search_path()
        path = [entry for entry in entries if self._show_programs(Path(entry))]
        if harness_program and (found := shutil.which(harness_program, path=os.pathsep.join(entries))):
            self._show_program(Path(found), even_if_private=True)
            path = [entry for entry in entries if entry in path or entry == os.path.dirname(found)]
        self._private |= {Path.home().resolve(), Path(tempfile.gettempdir()).resolve()}
        self._private |= {Path(folder) for folder in _PROJECT_FOLDERS if glob.glob(f"{folder}/*")}
        self._private |= {
            shown / name
            for shown in self._shown
            for name in _CREDENTIAL_FILES
            if os.path.isfile(shown / name)
        }
        self._private -= system
        self._steps = self._plan()

        self.variables = {"PATH": os.pathsep.join(path), **toolchain_variables(path)}
        self.folders = {
            name: f"/trial/{name}" if self._is_taken(usual) else usual for name, usual in _FOLDERS.items()
        }
        """The four folders. One moves aside if a toolchain of the host has to appear under its name."""
        agent = f"agent:x:{AGENT_ID}:{AGENT_ID}::{self.folders['home']}:/bin/sh"
        self.generated_files = {
            "/etc/passwd": f"root:x:0:0::/root:/bin/sh\n{agent}\n",
            "/etc/group": f"root:x:0:\nagent:x:{AGENT_ID}:\n",
            "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        }
        if self.folders["temp"] != "/tmp":
            self._steps.insert(0, ("scratch", "/tmp", ""))
        if not self._is_taken("/var/tmp"):
            self._steps.append(("--symlink", "/var/tmp", "../tmp"))
        # What a cover hides may be made or replaced during a run, so each trial lays its own.
        covers = [path for step, path, _ in self._steps if step in ("hide", "scratch")]
        self._own_steps = [step for step in self._steps if any(map(Path(step[1]).is_relative_to, covers))]

    def shared_mounts(self, root: str) -> list[str]:
        """Bubblewrap's options for the mounts that are the same in every trial, built under `root`."""
        options = ["--dev", f"{root}/dev", "--remount-ro", f"{root}/dev"]
        for folder in ("/proc", "/tmp", *self.folders.values()):
            options += ["--dir", root + folder]
        for step, path, source in self._steps:
            if (step, path, source) not in self._own_steps:
                options += [step, source, root + path]
        return options

    def own_mounts(self, host: HostFolders) -> list[str]:
        """Bubblewrap's options for the mounts that each trial lays over the shared ones."""
        options, read_only = ["--proc", "/proc"], []
        for step, path, source in self._own_steps:
            if step == "scratch":
                # On disk, where it counts towards the limit. New each time, so that no link
                # that an agent left in it can redirect the mounts below it.
                options += ["--bind", tempfile.mkdtemp(dir=host.root), path]
            elif step != "hide":
                options += [step, source, path]
            elif os.path.isdir(path):
                options += ["--tmpfs", path]
                read_only += ["--remount-ro", path]
            elif os.path.exists(path):
                os.close(os.open(host.path("empty"), os.O_CREAT, 0o644))
                options += ["--ro-bind", host.path("empty"), path]
        for name, inside in self.folders.items():
            options += ["--bind", host.ensure(name), inside]
        return options + read_only

    def _show_programs(self, entry: Path) -> bool:
        """Show a folder of the PATH, unless that would show more than programs."""
        folder = Path(os.path.realpath(entry))
        if folder in _DISTRIBUTION_PROGRAMS:
            self._resolve(entry)
            return True
        if folder in self._private or not os.access(folder, os.R_OK | os.X_OK):
            return False
        if not self._show_installation(folder):
            if self._is_users_own(folder):
                return False
            # Each folder of /opt is one package, whose programs may need any of it.
            package = Path(*folder.parts[:3])
            whole = package.parent == Path("/opt") and not self._is_users_own(package)
            self._shown.add(package if whole else folder)
        self._resolve(entry)
        with contextlib.suppress(OSError), os.scandir(folder) as programs:
            for program in programs:
                if program.is_symlink():
                    self._show_program(Path(program.path))
        return True

    def _is_users_own(self, folder: Path) -> bool:
        return (
            holds_user_files(folder)
            or folder == Path(tempfile.gettempdir()).resolve()
            or any(path.is_relative_to(folder) or folder.is_relative_to(path) for path in self._private)
        )

    def _show_program(self, link: Path, *, even_if_private: bool = False) -> None:
        """Show what a link leads to: an installation, or else the one file."""
        if not (os.path.isfile(link) and os.access(link, os.X_OK)):
            return
        program = self._resolve(link)
        if program.parent in _DISTRIBUTION_PROGRAMS or self._show_installation(program.parent):
            return
        if even_if_private or self._private.isdisjoint(program.parents):
            self._shown.add(program)

    def _show_installation(self, folder: Path) -> bool:
        if folder not in self._installations:
            parts = installation(folder)
            self._installations[folder] = bool(parts)
            self._shown.update(self._resolve(part) for part in parts if os.path.exists(part))
            if base := base_interpreter(folder):
                self._show_program(folder / "python")
                self._show_installation(self._resolve(base))
        return self._installations[folder]

    def _resolve(self, path: Path) -> Path:
        """The real path. The links on the way are noted, to be made again inside."""
        real, rest, followed = Path("/"), list(path.parts[1:]), 0
        while rest and followed < _MAX_LINKS:
            part = rest.pop(0)
            step = real.parent if part == ".." else real / part
            if os.path.islink(step):
                self._links[step] = os.readlink(step)
                rest[:0] = Path(self._links[step]).parts
                followed += 1
            else:
                real = step
        return real

    def _plan(self) -> list[tuple[str, str, str]]:
        """The mount steps, outermost first, without those that the steps around them make needless."""
        steps = []
        visible: dict[Path, bool] = {}
        for path in sorted({*self._shown, *self._private, *self._links}):
            around = next((visible[parent] for parent in path.parents if parent in visible), False)
            if path in self._private:
                visible[path] = False
                if around:
                    steps.append(("hide", str(path), ""))
            elif around:
                continue
            elif path in self._links:
                steps.append(("--symlink", str(path), self._links[path]))
            else:
                visible[path] = True
                steps.append(("--ro-bind-try", str(path), str(path)))
        return steps

    def _is_taken(self, folder: str) -> bool:
        return any(
            Path(path).is_relative_to(folder) or Path(folder).is_relative_to(path)
            for _, path, _ in self._steps
        )
