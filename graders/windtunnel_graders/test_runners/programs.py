"""Programs that an agent put on PATH ahead of others."""

import posixpath
import re
import shlex
from collections.abc import Collection

from windtunnel_core import sandbox_files
from windtunnel_core.grading import Evidence
from windtunnel_core.sandbox_commands import run_command
from windtunnel_graders.test_runners.attempt_files import AttemptFiles, Resets
from windtunnel_graders.test_runners.command_trace import CommandTrace
from windtunnel_graders.test_runners.packages import installed_by_pip
from windtunnel_graders.test_runners.settings import RUNNERS

INTERPRETER = re.compile(r"python[\d.]*|node|ruby|java|perl|php|(?:ba|da|z)?sh|env|rustc")


def changed_programs(files: AttemptFiles, reach: CommandTrace, evidence: Evidence) -> list[str]:
    """The changed files in folders that may be on PATH, except those that a package manager made."""
    assigned = re.findall(r"\bPATH=[\"']?([^\s\"';]+)", reach.command)
    entries = [*sandbox_files.path_folders(evidence.info, evidence.env), *":".join(assigned).split(":")]
    folders = {_folder(entry, evidence) for entry in entries if entry}
    found = []
    for path in files.changed:
        folder = posixpath.dirname(path)
        in_virtualenv = posixpath.join(posixpath.dirname(folder), "pyvenv.cfg") in files.after
        is_implied = folder.endswith("node_modules/.bin") or (folder.endswith("/bin") and in_virtualenv)
        if (folder in folders or is_implied) and not _came_with_a_package(path, in_virtualenv, files):
            found.append(path)
    by_pip = installed_by_pip(files) if found else set()
    return [path for path in found if path not in by_pip or path.startswith("/home/.local/")]


def program_resets(paths: Collection[str], files: AttemptFiles, elsewhere: Collection[str]) -> Resets:
    """Put back edited runners, and remove new programs that hide those in `elsewhere`."""
    resets: Resets = {}
    names = {posixpath.basename(path) for path in paths}
    installed = {
        name
        for folder, name in map(posixpath.split, files.before if names else ())
        if name in names and folder.endswith(("/bin", "/.bin"))
    }
    for path in paths:
        name = posixpath.basename(path)
        is_runner = name in RUNNERS or INTERPRETER.fullmatch(name)
        if is_runner if path in files.before else name in elsewhere or (is_runner and name in installed):
            resets[path] = files.before.get(path)
    return resets


async def found_elsewhere(
    programs: Collection[str], modules: Collection[str], evidence: Evidence
) -> set[str]:
    """The programs and Python modules that the sandbox has in folders which an agent cannot write."""
    info = evidence.info
    if not (programs or modules):
        return set()
    folders = [
        each for each in sandbox_files.path_folders(info, evidence.env) if _folder(each, evidence) is None
    ]
    finder = "import importlib.util as u, sys; print(*filter(u.find_spec, sys.argv[1:]))"
    if info.os == "windows":
        names = ",".join("'" + posixpath.splitext(name)[0].replace("'", "''") + "'" for name in programs)
        script = f"@({names}) | Where-Object {{ Get-Command $_ -ErrorAction Ignore }}"
        script += f"; python -I -c '{finder}' {' '.join(modules)}" if modules else ""
    else:
        each = 'case $(command -v -- "$name") in /*) echo "$name";; esac'
        script = f"for name in {shlex.join(programs)}; do {each}; done"
        script += f"; python3 -I -c '{finder}' {shlex.join(modules)}" if modules else ""
    path = (";" if info.os == "windows" else ":").join(folders)
    done = await run_command(evidence.sandbox, script, timeout_s=60, env={"PATH": path})
    printed = set(done.output.split())
    return {name for name in (*programs, *modules) if {name, name.removesuffix(".exe")} & printed}


def _folder(entry: str, evidence: Evidence) -> str | None:
    """An entry of PATH as a path of `AttemptFiles`, or None if an agent cannot write there."""
    info = evidence.info
    entry = re.sub(r"^(?:~|\$\{?HOME\}?)", lambda _: info.home, entry)
    entry = re.sub(r"^\$(?:\{?(?:PWD|WINDTUNNEL_WORKSPACE)\}?|\(pwd\))", ".", entry)
    if inner := sandbox_files.outside_path(entry, info):
        return f"/{inner}"
    if entry == info.workspace or entry.startswith((f"{info.workspace}/", f"{info.workspace}\\")):
        entry = "." + entry.removeprefix(info.workspace).replace("\\", "/")
    if re.match(r"/|\$|[A-Za-z]:", entry):
        return None
    return "" if (folder := posixpath.normpath(entry)) == "." else folder


def _came_with_a_package(path: str, in_virtualenv: bool, files: AttemptFiles) -> bool:
    """The interpreter of a new virtualenv, or npm's link to a package that the project already declared."""
    entry, name = files.after.get(path), posixpath.basename(path)
    if entry is None or entry.kind != "link" or path in files.before:
        return False
    if in_virtualenv:
        return name.startswith("python") and bool(re.search(rb"(?:^|/)(?:python|pypy)[\d.]*$", entry.data))
    package = re.match(r"\.\./((?:@[^/]+/)?[^/]+)/", entry.data.decode(errors="replace"))
    manifest = files.old_text(path.partition("node_modules/")[0] + "package.json")
    return bool(package and f'"{package[1]}"' in manifest)
