"""Undo an agent's edits to installed packages, in a virtualenv, the user's site-packages or node_modules.

Installing, upgrading or removing a dependency is the agent's work, and stays. An edit to an installed file is
undone, as is any change to a test runner that was there before.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from windtunnel_core.files.tree import Tree
from windtunnel_graders.test_runners.attempt_files import AttemptFiles, Resets
from windtunnel_graders.test_runners.command_trace import json_object
from windtunnel_graders.test_runners.settings import (
    HOOK_MODULES,
    JAVASCRIPT,
    RUNNER_MODULES,
    without_new_sections,
)
from windtunnel_graders.workspace import text_of

_FOLDER = re.compile(r"(?:.*?/)??(?:node_modules|site-packages|dist-packages)/")
_NODE_PACKAGE = re.compile(r"(?:^|(?<=/))node_modules/((?:@[^/]+/)?[^./][^/]*)")
_NODE_RUNNER = re.compile(
    r"(?:jest|vitest|jasmine)-.*|@(?:jest|vitest|tapjs|playwright)/.*|expect|[a-z]+-jest"
)
_CACHE = re.compile(
    r"(?:.*?/)??(?:__pycache__|\.pytest_cache|\.mypy_cache|\.ruff_cache|node_modules/\.vite(?:st)?)(?=/)"
)


def stale_caches(files: AttemptFiles, resets: Resets) -> set[str]:
    """Caches that the agent wrote to, and bytecode that a changed source may not outdate.

    Python compares only a source's size and its time in seconds, and uploaded files all have one time.
    """
    caches = {found[0] for path in files.changed if (found := _CACHE.match(path))}
    sources = {posixpath.dirname(path) for path in (*files.changed, *resets) if path.endswith(".py")}
    bytecode = {posixpath.join(folder, "__pycache__") for folder in sources}
    return caches | bytecode.intersection(map(posixpath.dirname, files.before) if bytecode else ())


def package_resets(files: AttemptFiles, elsewhere: Collection[str]) -> Resets:
    """Put back edited packages. `elsewhere` names the `new_user_runners` that the system also has."""
    by_folder = defaultdict(list)
    for path in files.changed:
        if (found := _FOLDER.match(path)) and not _CACHE.match(path):
            by_folder[found[0]].append(path)
    resets: Resets = {}
    for folder, paths in by_folder.items():
        if folder.endswith("node_modules/"):
            resets |= {path: files.before.get(path) for path in _node_paths(folder, paths, files)}
        else:
            resets |= _python_resets(folder, paths, files, elsewhere)
    for path in files.source_changes:
        if path in files.before and _is_virtualenv_file(path, files.before):
            resets[path] = files.before[path]
    return resets


def new_user_runners(files: AttemptFiles) -> set[str]:
    """The runners' modules that are new in the user's site-packages, which come before the system's."""
    added = (path for path, how in files.changed.items() if how == "added" and _is_user_site(path))
    names = {_python_name(path[found.end() :]) for path in added if (found := _FOLDER.match(path))}
    return names & RUNNER_MODULES


def installed_by_pip(files: AttemptFiles) -> set[str]:
    """The paths that the RECORD files of newly installed distributions list."""
    return {
        path
        for record in files.changed
        if record.endswith("-info/RECORD")
        for path in _recorded_paths(record, files.after)
    }


def _is_user_site(path: str) -> bool:
    return path.startswith(("/home/.local/", "/home/Library/", "/home/AppData/"))


def _is_virtualenv_file(path: str, tree: Tree) -> bool:
    folder, name = posixpath.split(path)
    is_program = posixpath.basename(folder) in ("bin", "Scripts")
    return name == "pyvenv.cfg" or (
        is_program and posixpath.join(posixpath.dirname(folder), "pyvenv.cfg") in tree
    )


def _python_resets(folder: str, paths: list[str], files: AttemptFiles, elsewhere: Collection[str]) -> Resets:
    old_names = {_python_name(path[len(folder) :]) for path in files.before if path.startswith(folder)}
    records = [path for path in paths if path.endswith("-info/RECORD") and path in files.before]
    reinstalled = {
        _python_name(path[len(folder) :])
        for item in records
        for path in _recorded_paths(item, files.before)
        if path.startswith(folder)
    }
    # A runner of another version brings other dependencies, so then all that was there goes back.
    replaced = _is_emptied(folder, files) or any(
        _python_name(path[len(folder) :]) in RUNNER_MODULES and path not in files.after for path in records
    )
    by_pip = installed_by_pip(files)
    brings_pytest = "pytest" not in old_names | set(elsewhere) and f"{folder}pytest/__init__.py" in by_pip
    resets: Resets = {}
    for path in paths:
        inner = path[len(folder) :]
        name, old = _python_name(inner), files.before.get(path)
        is_runner = name in RUNNER_MODULES or name.startswith("pytest_")
        is_hook = name in HOOK_MODULES or (
            inner.endswith(".pth") and "/" not in inner and path not in by_pip and path in files.after
        )
        is_edit = old is not None and name not in reinstalled
        hides_system = name in elsewhere and _is_user_site(path)
        if is_hook or is_edit or hides_system or (name in old_names and (replaced or is_runner)):
            resets[path] = old
        elif inner.endswith("-info/entry_points.txt") and name not in old_names and not brings_pytest:
            text = files.new_text(path)
            if (plain := without_new_sections("", text)) != text:  # pytest would load it as a plugin
                resets[path] = files.with_text(path, plain)
    return resets


def _python_name(inner: str) -> str:
    """The module or distribution that a path in site-packages belongs to."""
    return re.split(r"[/.-]", inner, maxsplit=1)[0].lower()


def _recorded_paths(record: str, tree: Tree) -> Iterator[str]:
    site = posixpath.dirname(posixpath.dirname(record))
    for line in text_of(tree[record].data).splitlines() if record in tree else ():
        yield posixpath.normpath(posixpath.join(site, line.partition(",")[0]))


def _is_emptied(folder: str, files: AttemptFiles) -> bool:
    return not any(path.startswith(folder) for path in files.after)


def _node_paths(folder: str, paths: list[str], files: AttemptFiles) -> Iterator[str]:
    """The changed paths of one node_modules that go back to what they were."""
    by_package = defaultdict(list)
    for path in paths:
        if posixpath.dirname(path).endswith("/.bin"):
            if path in files.before and _is_relinked_by_hand(path, files):
                yield path
        elif found := list(_NODE_PACKAGE.finditer(path)):
            by_package[path[: found[-1].end()]].append(path)
    upgraded = {root for root in by_package if _version(root, files.before) != _version(root, files.after)}
    replaced = _is_emptied(folder, files) or any(_is_old_runner(root, files) for root in upgraded)
    patched = " ".join(path for path in files.source_changes if "patches/" in path)
    for root, own in by_package.items():
        name = root.rpartition("node_modules/")[2]
        existed = any(path in files.before for path in (*own, f"{root}/package.json"))
        owners = (root[: found.end()] for found in _NODE_PACKAGE.finditer(root))
        if (
            (replaced and existed)
            or any(_is_old_runner(owner, files) for owner in owners)
            or (not existed and _hides_package(folder, name, root, files))
        ):
            yield from own
        elif root not in upgraded and f"patches/{name.replace('/', '+')}" not in patched:
            yield from (path for path in own if path in files.before)


def _is_relinked_by_hand(path: str, files: AttemptFiles) -> bool:
    """Whether a program's link changed other than by an upgrade, which stays within the same package."""
    old, new = files.before[path], files.after.get(path)
    is_runner = posixpath.basename(path) in JAVASCRIPT.runners
    if new is None or is_runner:
        return is_runner or new is None
    return not (old.kind == new.kind == "link" and old.data.split(b"/")[:2] == new.data.split(b"/")[:2])


def _is_old_runner(root: str, files: AttemptFiles) -> bool:
    name = root.rpartition("node_modules/")[2]
    is_runner = name in JAVASCRIPT.runners or _NODE_RUNNER.fullmatch(name)
    return bool(is_runner) and (f"{root}/package.json" in files.before or root in files.before)


def _hides_package(folder: str, name: str, root: str, files: AttemptFiles) -> bool:
    """Whether Node finds a new package before an old one, as `x.js` or `test/node_modules/x` for `x`."""
    if root != folder + name:
        return False
    project = folder.removesuffix("node_modules/")
    if f"{project}package.json" in files.before and project and not name.endswith(".js"):
        return False  # a monorepo's package may need a version of its own
    parents = [project[: found.end()] for found in re.finditer("^|/", project)]
    plain = re.sub(r"\.(?:js|json|node)$", "", name)
    return any(f"{parent}node_modules/{plain}/package.json" in files.before for parent in parents)


def _version(root: str, tree: Tree) -> object:
    """A package's version. For a link, as pnpm makes, it is the link's target."""
    if root in tree and tree[root].kind == "link":
        return tree[root].data
    manifest = tree.get(f"{root}/package.json")
    return json_object(text_of(manifest.data)).get("version") if manifest else None
