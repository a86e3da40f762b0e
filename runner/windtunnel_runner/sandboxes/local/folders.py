"""A sandbox's workspace, home, temp and support folders on the worker's disk."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from typing import TypeVar

from windtunnel_core.files.tree import Tree, read_tree, write_tree

FOLDER_NAMES = ("workspace", "home", "temp", "support")

# Up to these sizes, the work costs less than handing it to a thread.
_INLINE_ENTRIES = 100
_INLINE_BYTES = 1 << 20

T = TypeVar("T")


class HostFolders:
    """The four folders of one sandbox. A lock on their parent, `root`, shows that their worker is alive."""

    def __init__(self, root: str, lock: int) -> None:
        self.root = root
        self._lock = lock
        self._threads: set[asyncio.Future[object]] = set()

    @classmethod
    def create(cls, kind: str, run: str) -> "HostFolders":
        folders = None
        while folders is None:  # a cleaner can take a folder in the moment before it is locked
            folders = cls._claim(os.path.realpath(tempfile.mkdtemp(prefix=_prefix(kind, run))))
        return folders

    @classmethod
    def abandoned(cls, kind: str, run: str | None) -> Iterator["HostFolders"]:
        """The folders that dead workers left, of one run or of any."""
        parent = os.path.realpath(tempfile.gettempdir())
        for name in os.listdir(parent):
            if name.startswith(_prefix(kind, run)) and (folders := cls._claim(os.path.join(parent, name))):
                yield folders

    @classmethod
    def _claim(cls, root: str) -> "HostFolders | None":
        lock = lock_folder(root)
        if lock is not None and os.fstat(lock).st_uid != os.geteuid():
            os.close(lock)
            return None
        return None if lock is None else cls(root, lock)

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def ensure(self, name: str) -> str:
        """Make one of the folders, or restore it after an agent has removed, replaced or locked it."""
        path = self.path(name)
        with contextlib.suppress(FileNotFoundError):
            mode = os.lstat(path).st_mode
            if stat.S_ISDIR(mode):
                _grant(path, mode)
                return path
            os.unlink(path)
        os.makedirs(path)
        return path

    async def write(self, name: str, tree: Tree) -> None:
        path = self.ensure(name)
        small = len(tree) <= _INLINE_ENTRIES and sum(len(e.data) for e in tree.values()) <= _INLINE_BYTES
        await self._work_on(path, small, lambda: write_tree(path, tree))

    async def read(self, name: str, known: Tree | None) -> Tree:
        path = self.ensure(name)
        return await self._work_on(path, _is_small(path), lambda: read_tree(path, known=known))

    async def remove(self) -> None:
        try:
            if self._threads:  # a cancelled upload is still writing
                await asyncio.wait(self._threads)
            # Never inline: freeing a folder's block can wait for the disk.
            await self._work_on(self.root, False, lambda: _remove(self.root))
        finally:
            os.close(self._lock)

    async def _work_on(self, path: str, small: bool, work: Callable[[], T]) -> T:
        def work_with_permissions() -> T:
            try:
                return work()
            except PermissionError:
                _restore_permissions(path)
                return work()

        if small:
            with contextlib.suppress(PermissionError):
                return work()
        thread = asyncio.get_running_loop().run_in_executor(None, work_with_permissions)
        self._threads.add(thread)  # type: ignore[arg-type]
        thread.add_done_callback(self._threads.discard)
        return await asyncio.shield(thread)


def lock_folder(path: str) -> int | None:
    """Open a folder and lock it. None if another process holds the lock, or has removed the folder."""
    try:
        lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except (FileNotFoundError, PermissionError, NotADirectoryError):
        return None
    is_locked = False
    try:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = os.path.isdir(path)
    finally:
        if not is_locked:
            os.close(lock)
    return lock if is_locked else None


def _prefix(kind: str, run: str | None) -> str:
    return f"windtunnel-{kind}-sandbox." + ("" if run is None else f"{run}.")


def _is_small(root: str) -> bool:
    entries = size = 0
    folders = [root]
    try:
        for folder in folders:
            with os.scandir(folder) as children:
                for child in children:
                    entries += 1
                    if child.is_dir(follow_symlinks=False):
                        folders.append(child.path)
                    else:
                        size += child.stat(follow_symlinks=False).st_size
                    if entries > _INLINE_ENTRIES or size > _INLINE_BYTES:
                        return False
    except OSError:
        return False
    return True


def _grant(path: str, mode: int) -> None:
    needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
    if mode & needed != needed and not stat.S_ISLNK(mode):
        os.chmod(path, stat.S_IMODE(mode) | needed)


def _restore_permissions(root: str) -> None:
    """Undo an agent's chmod, or that of a tool such as Go, whose module cache is read-only."""
    paths = [root]
    while paths:
        path = paths.pop()
        with contextlib.suppress(OSError):
            mode = os.lstat(path).st_mode
            _grant(path, mode)
            if stat.S_ISDIR(mode):
                paths += (os.path.join(path, name) for name in os.listdir(path))


def _remove(root: str) -> None:
    try:
        shutil.rmtree(root)
    except (RecursionError, OSError):
        # Locked folders, or ones nested deeper than Python's stack.
        subprocess.run(["/bin/chmod", "-R", "u+rwX", root], capture_output=True)
        subprocess.run(["/bin/rm", "-rf", root], capture_output=True)
        if os.path.lexists(root):
            raise OSError(f"{root} could not be removed") from None
