"""Read the path that one field of a suite names, and blame that field when it cannot be read."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from windtunnel_core.errors import InputError
from windtunnel_core.files import git
from windtunnel_core.files.tree import Tree, TreeEntry, TreeTooLarge, as_on_disk, tree_digest
from windtunnel_core.formats.text import decode_text
from windtunnel_core.formats.validation import suggest
from windtunnel_core.formats.yaml_file import KeyPath
from windtunnel_core.inputs.left_out import LeftOut, SelectionRules, read_file, relative_paths, select_files
from windtunnel_core.suite.environment import workspace_folder
from windtunnel_core.suite_file import SuiteFile

MAX_TEXT_BYTES = 2 << 20


@dataclass(frozen=True)
class InputTree:
    """Files that a trial is given, and the digest that stands for them in its id."""

    digest: str
    tree: Tree

    @classmethod
    def of(cls, tree: Tree) -> "InputTree":
        return cls(tree_digest(tree), tree)


@dataclass(frozen=True)
class InputSource:
    """Reads the files that one suite field names, from the disk or, with `rev`, from git."""

    file: SuiteFile
    key_path: KeyPath
    rev: str | None = None
    repository: str | None = None
    rules: SelectionRules = field(default_factory=SelectionRules)
    left_out: LeftOut = field(default_factory=dict)
    """Filled in as folders are read."""

    def read(self, written: str) -> TreeEntry | Tree:
        with self.blamed():
            if self.rev:
                return self._from_git(written, self.rev)
            return self._select(self.existing(written), self.rules)

    def label(self, written: str) -> str:
        """A file's name, for a message."""
        path = written if self.repository else str(self.file.locate(written))
        return f"{self.rev}:{path}" if self.rev else path

    def folder(self, written: str) -> Tree:
        found = self.read(written)
        if isinstance(found, TreeEntry):
            raise self.error(f"{written} is a file", "name a folder")
        return found

    def text_file(self, written: str) -> TreeEntry:
        self.refuse_larger(written)
        found = self.read(written)
        if not isinstance(found, TreeEntry):
            raise self.error(f"{written} is a folder", "name a file")
        self.text(found, written)
        return found

    def text(self, entry: TreeEntry, name: str) -> str:
        self._check_size(len(entry.data), name)
        try:
            return decode_text(entry.data)
        except UnicodeDecodeError:
            raise self.error(f"{name} is not UTF-8 text", "save it as UTF-8") from None

    def refuse_larger(self, written: str, max_bytes: int = MAX_TEXT_BYTES, fix: str = "shorten it") -> None:
        """Refuse a file on the disk that is too large, without reading it."""
        if not self.rev and os.path.isfile(path := self.file.locate(written)):
            self._check_size(os.path.getsize(path), written, max_bytes, fix)

    def _check_size(
        self, size: int, name: str, max_bytes: int = MAX_TEXT_BYTES, fix: str = "shorten it"
    ) -> None:
        if size > max_bytes:
            raise self.error(f"{name} is larger than {max_bytes >> 20} MiB", fix)

    def error(self, what: str, fix: str) -> InputError:
        """Make an error that names this field."""
        return self.file.error(self.key_path, what, fix)

    def existing(self, written: str) -> Path:
        path = self.file.locate(written)
        if not os.path.exists(path):
            near = sorted(os.listdir(path.parent)) if os.path.isdir(path.parent) else []
            fix = f"paths start at {self.file.folder}" + (f"; {suggest(path.name, near)}" if near else "")
            raise self.error(f"{written} does not exist", fix)
        if not (path.is_dir() or path.is_file()):
            raise self.error(f"{written} is not a file or a folder", "name one")
        return path

    def git_location(self, written: str) -> str:
        """A repository's URL, or its absolute path."""
        return written if ":" in written and written[1] != ":" else str(self.existing(written))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn an error in reading into an `InputError` that names this field."""
        try:
            yield
        except TreeTooLarge as error:
            fix = "point at a smaller folder, and fetch or build the rest in `setup`"
            raise self.error(f"it is too large: {error}", fix) from None
        except git.GitError as error:
            raise self.error(str(error), "check the repository and `rev`") from None
        except OSError as error:
            what = f"cannot read {error.filename}: {error.strerror}"
            raise self.error(what, "make it readable, or remove it") from None

    def _from_git(self, written: str, rev: str) -> TreeEntry | Tree:
        if self.repository:
            repository = self.git_location(self.repository)
            inner = posixpath.normpath(written.replace("\\", "/"))
            root = git.local_copy(repository, self.file.folder)
        else:
            path = self.file.locate(written)
            root = git.repository_of(path)
            repository, inner = str(root), path.relative_to(root).as_posix()
        with (
            git.Repositories() as repositories,
            repositories.checked_out(repository, rev, part=inner) as work,
        ):
            path = (work / inner).resolve()
            if not (path.is_relative_to(work) and path.exists()):
                raise self.error(f"{inner} does not exist at {rev}", "check the path and `rev`")
            return self._select(path, rules_for_checkout(work, self.rules, root), within=work)

    def _select(self, path: Path, rules: SelectionRules, within: Path | None = None) -> TreeEntry | Tree:
        if not path.is_dir():
            return read_file(path)
        selection = select_files(path, rules, follow_links=True, within=within)
        self.left_out.update(selection.left_out)
        return selection.tree


def rules_for_checkout(checkout: Path, rules: SelectionRules, repository: Path | None) -> SelectionRules:
    """Move the withheld paths of some rules from a repository's folder to its checkout."""
    inside = relative_paths(rules.withheld, repository) if repository else {}
    return replace(rules, withheld={checkout / as_on_disk(path): reason for path, reason in inside.items()})


def read_service_roots(file: SuiteFile, index: int) -> dict[str, Tree]:
    """Return the files that each service of a scenario starts from."""
    scenario, roots = file.suite.scenarios[index], {}
    for name, service in scenario.services.items():
        if service.root is None:
            continue
        source = InputSource(file, ("scenarios", index, "services", name, "root"))
        workspace = file.locate(workspace_folder(scenario.workspace) or ".")
        if file.locate(service.root) in (file.folder, workspace):
            what = "it is the suite's folder or the workspace, so its files cannot be kept from the agent"
            raise source.error(what, "keep the service's files in a folder of their own")
        roots[name] = source.folder(service.root)
    return roots
