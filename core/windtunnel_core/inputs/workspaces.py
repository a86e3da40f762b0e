"""A scenario's starting files."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from windtunnel_core.inputs import git
from windtunnel_core.inputs.folders import is_private, list_folder, relative_paths
from windtunnel_core.inputs.sources import Input, Source
from windtunnel_core.suite.workspace import GitSource
from windtunnel_core.tree import Listing, SizeMeter, list_tree, read_listed, text_file, tree_digest, under


def read_workspace(source: Source, workspace: str | GitSource, secret: Collection[Path]) -> Input:
    """`secret` is what the agent must not find in it, on the disk or in its history."""
    meter = SizeMeter()
    with source.blamed():
        if isinstance(workspace, GitSource):
            location = source.git_location(workspace.git)
            without = _tracked(secret, location, source)
            with git.as_workspace(location, workspace.rev, without=without) as (work, commit):
                tracked = list_tree(work, meter, skip=lambda path: path == ".git")
                files = {path: found for path, found in tracked.items() if not is_private(path)}
                return _with_history(files, work, commit, meter)
        folder = source.existing(workspace)
        if not folder.is_dir():
            raise source.file.error(source.place, f"{workspace} is a file", "name a folder")
        files = list_folder(folder, meter, without=secret)
        if (folder / ".git").exists():
            without = _tracked(secret, str(folder), source)
            # A repository with no commit has no history to keep.
            with suppress(git.GitError), git.as_workspace(str(folder), "HEAD", without=without) as checkout:
                return _with_history(files, *checkout, meter)
        return Input.of(read_listed(files))


def _tracked(secret: Collection[Path], location: str, source: Source) -> list[str]:
    root = git.local_copy(location, source.file.folder)
    return relative_paths(secret, root) if root else []


def _with_history(listed: Listing, checkout: Path, commit: str, meter: SizeMeter) -> Input:
    """The bytes of `.git` vary between fetches of one commit, so the commit stands for them in the digest."""
    history = under(".git", list_tree(checkout / ".git", meter))
    files = read_listed(listed)
    return Input(tree_digest(files | {".git": text_file(commit)}), files | read_listed(history))
