"""A folder's contents as a value: what is uploaded to a sandbox, and downloaded from it."""

import hashlib
import itertools
import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

MAX_BYTES = 1 << 30
MAX_ENTRIES = 200_000
MAX_DEPTH = 100


class TreeEntry(NamedTuple):
    """A file, a symbolic link or an empty folder."""

    kind: Literal["file", "link", "folder"]
    data: bytes = b""
    """A file's content or a link's target."""
    executable: bool = False


FOLDER = TreeEntry("folder")

Tree = dict[str, TreeEntry]
"""Entries by relative path, with forward slashes. Only empty folders need an entry."""

DiskListing = dict[str, tuple[str, os.stat_result]]
"""A tree that is measured but not yet read: where each entry is on the disk, and its status."""

Item = TypeVar("Item")


class TreeTooLarge(Exception):
    """A folder or archive is past `MAX_BYTES`, `MAX_ENTRIES` or `MAX_DEPTH`."""


class SizeMeter:
    """Counts entries and bytes, and raises `TreeTooLarge` before content past a limit is read."""

    def __init__(self) -> None:
        self._bytes = self._entries = 0

    def add(self, path: str, size: int) -> None:
        self.count(path)
        self.weigh(path, size)

    def weigh(self, path: str, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_BYTES:
            raise TreeTooLarge(f"it holds more than {MAX_BYTES >> 20} MiB (passed at {path})")

    def count(self, path: str) -> None:
        self._entries += 1
        if self._entries > MAX_ENTRIES:
            raise TreeTooLarge(f"it holds more than {MAX_ENTRIES:,} files")
        if path.count("/") >= MAX_DEPTH:
            raise TreeTooLarge(f"its folders nest more than {MAX_DEPTH} deep")


def text_file(text: str, *, executable: bool = False) -> TreeEntry:
    return TreeEntry("file", text.encode(), executable)


def under(folder: str, tree: dict[str, Item]) -> dict[str, Item]:
    """Return a tree with a folder put in front of each path."""
    return {f"{folder}/{path}": entry for path, entry in tree.items()}


def contents_of(folder: str, tree: dict[str, Item]) -> dict[str, Item]:
    """Return what a tree holds below a folder, by paths from that folder. This undoes `under`."""
    prefix = f"{folder}/"
    return {path.removeprefix(prefix): entry for path, entry in tree.items() if path.startswith(prefix)}


def is_within(path: str, folder: str) -> bool:
    """Whether a path is this folder, or lies below it."""
    return f"{path}/".startswith(f"{folder}/")


def ancestry(path: str) -> list[str]:
    """Return each folder above a path, from the top down, and then the path itself."""
    return list(itertools.accumulate(path.split("/"), lambda folder, name: f"{folder}/{name}"))


def tree_digest(tree: Tree) -> str:
    digest = hashlib.sha256()
    for path, entry in sorted(tree.items()):
        digest.update(f"{entry.kind} {entry.executable:d} {len(entry.data)} ".encode())
        digest.update(path.encode(errors="surrogateescape") + b"\0")
        digest.update(entry.data)
    return digest.hexdigest()[:32]


def is_contained(path: str) -> bool:
    """Whether a tree's path stays inside the folder that the tree is written to."""
    parts = path.replace(os.sep, "/").split("/")
    return not os.path.splitdrive(path)[0] and all(part not in ("", ".", "..") for part in parts)


def read_tree(root: str | Path, *, known: Tree | None = None) -> Tree:
    """Read a folder without following links. Pipes, sockets and devices are left out.

    Entries equal to those in `known` are shared with it, so that only changes cost memory.
    """
    return read_listed(list_tree(root, SizeMeter()), known=known)


def read_listed(listing: DiskListing, *, known: Tree | None = None) -> Tree:
    """Read the entries that `list_tree` found."""
    tree: Tree = {}
    for path, (location, status) in listing.items():
        if stat.S_ISDIR(status.st_mode):
            entry = FOLDER
        elif stat.S_ISLNK(status.st_mode):
            entry = TreeEntry("link", os.fsencode(os.readlink(location)))
        else:
            with open(location, "rb", buffering=0) as file:
                entry = TreeEntry("file", file.read(), bool(status.st_mode & stat.S_IXUSR))
        tree[path] = known[path] if known and known.get(path) == entry else entry
    return tree


def list_tree(
    root: str | Path, meter: SizeMeter, *, skip: Callable[[str, bool], bool] | None = None
) -> DiskListing:
    """List files, links and empty folders. All are counted before any size is taken, which is slower.

    `skip` is called with each path and whether it is a folder.
    """
    locations: dict[str, str] = {}
    folders = [("", os.fspath(root))]
    while folders:
        prefix, folder = folders.pop()
        is_empty = True
        with os.scandir(folder) as children:
            for child in children:
                path = prefix + as_stored(child.name)
                is_folder = child.is_dir(follow_symlinks=False)
                if skip and skip(path, is_folder):
                    continue
                meter.count(path)
                is_empty = False
                if is_folder:
                    folders.append((path + "/", child.path))
                else:
                    locations[path] = child.path
        if prefix and is_empty:
            locations[prefix[:-1]] = folder
    listing: DiskListing = {}
    for path, location in locations.items():
        status = os.lstat(location)
        if stat.S_ISREG(status.st_mode):
            meter.weigh(path, status.st_size)
        if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
            listing[path] = location, status
    return listing


def write_tree(root: str | Path, tree: Tree) -> None:
    """Lay a tree over a folder. Whatever is in the way is replaced, and no link is followed."""
    root = os.fspath(root)
    os.makedirs(root, exist_ok=True)
    real_folders = {""}
    for path, entry in tree.items():
        if not is_contained(path):
            raise ValueError(f"{path!r} points outside its folder")
        if entry.kind == "folder":
            _make_folder(root, path, real_folders)
            continue
        _make_folder(root, path.rpartition("/")[0], real_folders)
        location = os.path.join(root, as_on_disk(path))
        try:
            _create(location, entry)
        except (FileExistsError, IsADirectoryError):
            _remove(location)
            real_folders = {""}  # what was removed may have been one of them
            _create(location, entry)


def as_stored(name: str) -> str:
    """Convert a file name to a tree's form: UTF-8 in any locale, so that digests match on every machine."""
    return name if name.isascii() else os.fsencode(name).decode(errors="surrogateescape")


def as_on_disk(path: str) -> str:
    """Convert a tree's path to this machine's form."""
    return path if path.isascii() else os.fsdecode(path.encode(errors="surrogateescape"))


def _create(location: str, entry: TreeEntry) -> None:
    if entry.kind == "link":
        os.symlink(os.fsdecode(entry.data), location)
        return
    mode = 0o755 if entry.executable else 0o644
    with open(location, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(entry.data)


def _make_folder(root: str, path: str, real_folders: set[str]) -> None:
    if path in real_folders:
        return
    _make_folder(root, path.rpartition("/")[0], real_folders)
    location = os.path.join(root, as_on_disk(path))
    try:
        os.mkdir(location)
    except FileExistsError:
        if not stat.S_ISDIR(os.lstat(location).st_mode):
            os.unlink(location)
            os.mkdir(location)
    real_folders.add(path)


def _remove(location: str) -> None:
    if stat.S_ISDIR(os.lstat(location).st_mode):
        shutil.rmtree(location)
    else:
        os.unlink(location)
