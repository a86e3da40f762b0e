"""Turn a bug fix into a scenario: its parent is the workspace, and its tests are the criterion."""

import os
import posixpath
import re
import shlex
import subprocess
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from windtunnel_core.errors import InputError
from windtunnel_core.files.git import GitError, repository_of
from windtunnel_core.files.tree import Tree, TreeEntry, under
from windtunnel_core.importers.case_files import relative_to

FIXES_FOLDER = "windtunnel-fixes"
MAX_CHANGED_FILES = 500

_TEST = re.compile(
    r"(?:^|/)(?:tests?|specs?|__tests__|__snapshots__|testdata)/"
    r"|(?:^|/)(?:test_[^/]*|tests?\.py|conftest\.py)$"
    r"|[._-](?:test|spec)s?\.\w+$|[a-z]Tests?\.(?:java|kt|cs|php)$"
)
_PYTHON_TEST = re.compile(r"(?:^|/)(?:test[^/]*|[^/]*_test)\.py$")
_NODE_TEST = re.compile(r"\.[cm]?[jt]sx?$")
_TRAILER = re.compile(r"^(?:[A-Z]\w*(?:-\w+)+: .*|\(cherry picked from .*)$\n?", re.MULTILINE)


@dataclass(frozen=True)
class FixScenario:
    """A scenario made from a bug fix, with the files that it needs."""

    scenario: dict[str, Any]
    folder: str
    files: Tree
    """The hidden tests and the patch, to be written to `folder`."""


@dataclass(frozen=True)
class GuessedCommand:
    """A command that probably runs some tests, and the setup that it needs."""

    command: str
    setup: list[str] = field(default_factory=list)


def scenario_from_commit(
    rev: str, project_folder: Path, base: Path, extensions: Collection[Path]
) -> FixScenario:
    """Build a scenario from the commit `rev`, with paths relative to `base`."""
    repository = _find_repository(project_folder)
    try:
        commit = (
            _git(repository, "rev-parse", "--verify", "--end-of-options", f"{rev}^{{commit}}")
            .decode()
            .strip()
        )
    except InputError:
        raise _error(f"{repository} has no commit {rev[:80]!r}", "give one that `git log` shows") from None
    parents = _git(repository, "rev-list", "--parents", "-n1", commit).decode().split()[1:]
    if not parents:
        raise _error(
            f"{rev} has no parent to start from", "give a later commit, or run `git fetch --unshallow`"
        )
    parent = parents[0]
    tests, code = _split_changes(repository, parent, commit)
    # A workspace leaves these out, so no patch could change them.
    code = [path for path in code if not _is_within(repository, path, extensions)]
    if not tests:
        raise _error(
            f"{rev} adds or changes no test, so nothing could grade it", "give a fix that came with a test"
        )
    if not code:
        raise _error(f"{rev} changes only tests, so there is nothing to fix", "give the commit with the fix")
    project = os.fsdecode(_git(repository, "ls-tree", "-r", "-z", "--name-only", commit)).split("\0")
    if (guess := _guess_test_command(tests, project)) is None:
        raise _error(f"no command is known to run {next(iter(tests))}", "add a Makefile with a `test` target")
    patch = _git(
        repository, "--literal-pathspecs", "diff-tree", "-p", "--binary", parent, commit, "--", *code
    )
    message = _git(repository, "log", "-1", "--no-show-signature", "--format=%B", commit).decode(
        errors="replace"
    )
    subject, _, body = message.partition("\n")
    name, folder = f"fix-{commit[:8]}", f"{FIXES_FOLDER}/{commit[:8]}"
    scenario = {
        "id": name,
        "prompt": f"Make this change in the project: {subject}\n{_TRAILER.sub('', body)}".strip(),
        "workspace": {"git": relative_to(repository, base), "rev": parent},
        **({"setup": guess.setup} if guess.setup else {}),
        "hidden": f"{folder}/hidden",
        "criteria": [{"id": "tests", "run": f'cp -Rf "$WINDTUNNEL_HIDDEN"/. . && {guess.command}'}],
        "samples": {"good": [{"id": "real-fix", "patch": f"{folder}/fix.patch"}]},
    }
    return FixScenario(scenario, folder, under("hidden", tests) | {"fix.patch": TreeEntry("file", patch)})


def _guess_test_command(tests: Tree, project: Collection[str]) -> GuessedCommand | None:
    """Guess the command that runs `tests`. `project` lists every file of the repository."""
    if python := sorted(filter(_PYTHON_TEST.search, tests)):
        # Without a TestCase in it, unittest would pass a file having run nothing.
        plain = all(
            b"TestCase" in tests[path].data and not re.search(rb"pytest|^def test", tests[path].data, re.M)
            for path in python
        )
        start = "PYTHONPATH=src " if any(path.startswith("src/") for path in project) else ""
        return GuessedCommand(
            f"{start}python3 -m {'unittest' if plain else 'pytest -q'} {_shell_words(python)}"
        )
    if folders := {posixpath.dirname(f"./{path}") for path in tests if path.endswith("_test.go")}:
        return GuessedCommand(f"go test {_shell_words(folders)}", ["go mod download"])
    if node := list(filter(_NODE_TEST.search, tests)):
        if "package.json" not in project:
            return GuessedCommand(f"node --test {_shell_words(node)}")
        return GuessedCommand(
            f"npm test -- {_shell_words(node)}",
            ["npm ci" if "package-lock.json" in project else "npm install"],
        )
    if specs := [path for path in tests if path.endswith("_spec.rb")]:
        return GuessedCommand(f"bundle exec rspec {_shell_words(specs)}", ["bundle install"])
    by_file = {
        "Cargo.toml": GuessedCommand("cargo test --offline", ["cargo fetch"]),
        "pom.xml": GuessedCommand("mvn -q -o test", ["mvn -q -fn test"]),
        "gradlew": GuessedCommand("./gradlew --offline test", ["./gradlew --no-daemon testClasses"]),
    }
    if guess := next((guess for name, guess in by_file.items() if name in project), None):
        return guess
    if scripts := sorted(path for path in tests if path.endswith(".sh")):
        return GuessedCommand(" && ".join(f"bash {_shell_words([path])}" for path in scripts))
    if any(map(_PYTHON_TEST.search, project)):  # the fix changed only the tests' data
        return GuessedCommand("python3 -m pytest -q")
    return GuessedCommand("make test") if "Makefile" in project else None


def _shell_words(paths: Collection[str]) -> str:
    return shlex.join(f"./{path}" if path.startswith("-") else path for path in sorted(paths))


def _find_repository(project_folder: Path) -> Path:
    for folder in (project_folder, Path.cwd()):
        try:
            return repository_of(folder)
        except GitError:
            continue
    raise _error(
        f"neither {project_folder} nor this folder is in a git repository", "run it in the one with the fix"
    )


def _split_changes(repository: Path, parent: str, commit: str) -> tuple[Tree, list[str]]:
    """Return the changed tests as the commit leaves them, and the paths of the other changed files."""
    parts = os.fsdecode(_git(repository, "diff-tree", "-r", "-z", "--no-renames", parent, commit)).split("\0")
    if len(parts) // 2 > MAX_CHANGED_FILES:
        raise _error(f"it changes more than {MAX_CHANGED_FILES} files", "give a commit that fixes one bug")
    tests: Tree = {}
    code = []
    for status, path in zip(parts[::2], parts[1::2], strict=False):
        old_mode, mode, _, blob, _ = status.lstrip(":").split()
        if _TEST.search(path) and mode.startswith("100"):
            tests[path] = TreeEntry("file", _git(repository, "cat-file", "blob", blob), mode == "100755")
        elif not _TEST.search(path) and "160000" not in (old_mode, mode):  # submodules are not fetched
            code.append(path)
    return tests, code


def _is_within(repository: Path, path: str, folders: Collection[Path]) -> bool:
    return any(
        (repository / path).is_relative_to(folder) for folder in folders if repository in folder.parents
    )


def _git(repository: Path, *arguments: str) -> bytes:
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")}
    done = subprocess.run(
        ["git", *arguments], cwd=repository, env=env, stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode:
        raise _error(" ".join(done.stderr.decode(errors="replace").split())[:300], "check the repository")
    return done.stdout


def _error(what: str, fix: str) -> InputError:
    return InputError(f"--from-commit: {what}", fix)
