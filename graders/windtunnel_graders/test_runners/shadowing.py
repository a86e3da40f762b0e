"""New Python modules that an interpreter would import in place of its own, the runner's or a test."""

import posixpath
import re
import sys

from windtunnel_core.grading import Evidence
from windtunnel_graders.test_runners.attempt_files import AttemptFiles, Resets
from windtunnel_graders.test_runners.command_trace import CommandTrace
from windtunnel_graders.test_runners.settings import PYTHON

RUNNER_MODULES = PYTHON.runners | {"_pytest", "pluggy", "iniconfig", "py", "doctest", "xdist"}
HOOK_MODULES = frozenset({"sitecustomize", "usercustomize"})

# What runners and their usual plugins import, and what some Python versions have in their standard library.
_LIBRARIES = sys.stdlib_module_names | {
    *[
        "packaging",
        "pygments",
        "exceptiongroup",
        "tomli",
        "colorama",
        "attr",
        "attrs",
        "typing_extensions",
        "anyio",
        "hypothesis",
    ],
    *[
        "execnet",
        "argcomplete",
        "importlib_metadata",
        "setuptools",
        "pkg_resources",
        "pip",
        "distutils",
        "imp",
        "tomllib",
    ],
}
_USUAL_ROOTS = ("", "src", "lib", "test", "tests", "/home", "/temp", "/support")
_MODULE = re.compile(r"(\w+)(?:\.pyc?|(?:\.[\w-]+)?\.(?:so|pyd)|/__init__\.[\w.-]+)?")


def shadow_resets(files: AttemptFiles, reach: CommandTrace, evidence: Evidence) -> Resets:
    """Remove such modules, unless the prompt asks for them or the agent's code uses them."""
    hidden = {posixpath.basename(path)[:-3] for path in evidence.hidden if path.endswith(".py")}
    resets: Resets = {}
    for root in _import_roots(files, reach, evidence):
        for path in files.own_changes:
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


def _import_roots(files: AttemptFiles, reach: CommandTrace, evidence: Evidence) -> set[str]:
    """The folders that may be on `sys.path`, each with its closing slash."""
    named = re.findall(r"[\w./-]+", f"{reach.command} {evidence.env.get('PYTHONPATH', '')}")
    named = [posixpath.normpath(word.removeprefix(evidence.info.workspace).lstrip("/")) for word in named]
    folders = {*_USUAL_ROOTS, *named, *map(posixpath.dirname, (*named, *evidence.hidden))}
    entered = {posixpath.normpath(p.words[1]) for p in reach.parts if p.program == "cd" and p.words[1:]}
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
    for other in files.own_changes:
        if other != path and other.endswith(".py"):
            old_uses = use.findall(files.old_text(other))
            new_uses = (" ".join(each) for each in use.findall(files.new_text(other)) if each not in old_uses)
            if defined.intersection(re.findall(r"\w+", " ".join(new_uses))):
                return True
    return False
