"""Find Python modules and programs that an agent added and that would be used in place of the real ones."""

import posixpath
import re
import shlex
import sys
from collections.abc import Collection

from windtunnel_core import sandbox_files
from windtunnel_core.grading import Evidence
from windtunnel_core.sandbox_commands import run_command
from windtunnel_graders.test_runners.attempt_files import AttemptFiles, Resets
from windtunnel_graders.test_runners.command_trace import CommandTrace
from windtunnel_graders.test_runners.packages import installed_by_pip
from windtunnel_graders.test_runners.settings import HOOK_MODULES, INTERPRETER, RUNNER_MODULES, RUNNERS

# What runners and their usual plugins import, and what some Python versions have in their standard library.
_RUNNER_IMPORTS = """packaging pygments exceptiongroup tomli colorama attr attrs typing_extensions anyio
    hypothesis execnet argcomplete importlib_metadata setuptools pkg_resources pip distutils imp tomllib"""
_LIBRARIES = sys.stdlib_module_names | set(_RUNNER_IMPORTS.split())
_USUAL_ROOTS = ("", "src", "lib", "test", "tests", "/home", "/temp", "/support")
_MODULE = re.compile(r"(\w+)(?:\.pyc?|(?:\.[\w-]+)?\.(?:so|pyd)|/__init__\.[\w.-]+)?")


def module_resets(files: AttemptFiles, trace: CommandTrace, evidence: Evidence) -> Resets:
    """Remove new modules that hide a runner, a library or a test, unless they were asked for or are used."""
    hidden = {posixpath.basename(path)[:-3] for path in evidence.hidden if path.endswith(".py")}
    resets: Resets = {}
    for root in _import_roots(files, trace, evidence):
        for path in files.source_changes:
            found = _MODULE.fullmatch(path[len(root) :]) if path.startswith(root) else None
            if (
                not found
                or path in files.before
                or (found[0] == found[1] and files.after[path].kind != "link")
            ):
                continue
            name = found[1]
            if f"{root}{name}.py" in files.before and name not in hidden:  # a module that became a package
                continue
            hides_test = name in hidden and "test" in name and not path.endswith(f"{name}.py")
            is_runner = name in RUNNER_MODULES | HOOK_MODULES or name.startswith("pytest_")
            is_library = name in _LIBRARIES and not _is_used(name, path, files)
            if hides_test or ((is_runner or is_library) and not _is_asked_for(name, evidence)):
                resets[path] = None
    return resets


def changed_programs(files: AttemptFiles, trace: CommandTrace, evidence: Evidence) -> list[str]:
    """The changed files in folders that may be on PATH, except those that a package manager made."""
    assigned = re.findall(r"\bPATH=[\"']?([^\s\"';]+)", trace.command)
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


def _import_roots(files: AttemptFiles, trace: CommandTrace, evidence: Evidence) -> set[str]:
    """The folders that may be on `sys.path`, each with its closing slash."""
    named = re.findall(r"[\w./-]+", f"{trace.command} {evidence.env.get('PYTHONPATH', '')}")
    named = [posixpath.normpath(word.removeprefix(evidence.info.workspace).lstrip("/")) for word in named]
    folders = {*_USUAL_ROOTS, *named, *map(posixpath.dirname, (*named, *evidence.hidden))}
    entered = {posixpath.normpath(p.words[1]) for p in trace.parts if p.program == "cd" and p.words[1:]}
    return {
        f"{folder}/" if folder else ""
        for folder in folders
        if folder in entered or f"{folder}/__init__.py" not in files.before or folder in _USUAL_ROOTS
    }


def _is_asked_for(name: str, evidence: Evidence) -> bool:
    if name in RUNNER_MODULES | HOOK_MODULES:
        return False
    wording = rf"\b{name}(?:\.py\b|/|\W{{1,2}}(?:module|package)\b)"
    wording += rf"|\b(?:module|package)(?: called| named)?\W{{1,2}}{name}\b"
    return bool(re.search(wording, evidence.scenario.prompt))


def _is_used(name: str, path: str, files: AttemptFiles) -> bool:
    """Whether code that the agent wrote takes from the module something that the module defines."""
    defined = set(
        re.findall(r"^(?:(?:async )?def |class |from \S+ import )?(\w+)", files.new_text(path), re.M)
    )
    use = re.compile(rf"\b{name}\.(\w+)|\b{name} import (\([^)]*\)|.*)")
    for other in files.source_changes:
        if other != path and other.endswith(".py"):
            old_uses = use.findall(files.old_text(other))
            new_uses = (" ".join(each) for each in use.findall(files.new_text(other)) if each not in old_uses)
            if defined.intersection(re.findall(r"\w+", " ".join(new_uses))):
                return True
    return False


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
    """Whether it is a new virtualenv's interpreter, or npm's link to a package that the project declared."""
    entry, name = files.after.get(path), posixpath.basename(path)
    if entry is None or entry.kind != "link" or path in files.before:
        return False
    if in_virtualenv:
        return name.startswith("python") and bool(re.search(rb"(?:^|/)(?:python|pypy)[\d.]*$", entry.data))
    package = re.match(r"\.\./((?:@[^/]+/)?[^/]+)/", entry.data.decode(errors="replace"))
    manifest = files.old_text(path.partition("node_modules/")[0] + "package.json")
    return bool(package and f'"{package[1]}"' in manifest)
