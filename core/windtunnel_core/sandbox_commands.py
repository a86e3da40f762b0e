"""Run one command in a sandbox to its end, in bounded time and memory."""

import asyncio
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from windtunnel_core.errors import AttemptError
from windtunnel_core.files.changes import TreeChanges, is_tool_output
from windtunnel_core.files.tree import Tree
from windtunnel_core.outcomes import Cause
from windtunnel_core.sandbox import Command, Sandbox, SandboxInfo
from windtunnel_core.sandbox_files import OUTSIDE_FOLDERS, SYSTEM_PATH

# MERGED commands:
# Run one command in a sandbox to its end, in bounded time and memory.


MAX_OUTPUT_BYTES = 64 << 10


class BoundedOutput:
    """Keeps the start and the end of a stream, and says how much of the middle is missing."""

    def __init__(self, limit_bytes: int = MAX_OUTPUT_BYTES) -> None:
        self._half = limit_bytes // 2
        self._head, self._tail = bytearray(), bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = len(self._tail) - self._half
        if excess > 0:
            del self._tail[:excess]
            self._dropped += excess

    def text(self) -> str:
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")


@dataclass(frozen=True)
class CommandResult:
    exit_code: int | None
    """None when it ran out of time and was killed."""
    output: str
    """Both streams, as they arrived."""


async def run_command(
    sandbox: Sandbox,
    command: Command,
    *,
    timeout_s: float | None,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    limit_bytes: int = MAX_OUTPUT_BYTES,
) -> CommandResult:
    process = await sandbox.exec(command, env=env, cwd=cwd)
    output = BoundedOutput(limit_bytes)
    try:
        async with asyncio.timeout(timeout_s):
            while piece := await process.read():
                output.add(piece[1])
            return CommandResult(await process.wait(), output.text())
    except TimeoutError:
        await process.kill()
        return CommandResult(None, output.text())


# MERGED restore:
# Write and remove files in a sandbox, in its workspace and outside it.


_PATHS_PER_LINE = 200


async def apply_changes(sandbox: Sandbox, info: SandboxInfo, changes: TreeChanges) -> None:
    """Apply changes: delete files, upload the rest, and date them so that a build sees them as new."""
    outside = changes.outside or TreeChanges({}, [])
    deleted = [f"{info.workspace}/{path}" for path in changes.deleted]
    deleted += [getattr(info, folder) + f"/{rest}" for folder, rest in map(_split, outside.deleted)]
    if deleted:
        done = await run_command(sandbox, _removal_script(deleted, info.os), timeout_s=600)
        if done.exit_code != 0:
            raise AttemptError(Cause.SANDBOX_FAILED, f"cannot restore the workspace: {done.output}")
    uploads: dict[str, Tree] = {"workspace": changes.written} | {folder: {} for folder in OUTSIDE_FOLDERS}
    for path, entry in outside.written.items():
        folder, rest = _split(path)
        uploads[folder][rest] = entry
    for folder, tree in uploads.items():
        if tree:
            await sandbox.upload(getattr(info, folder), tree)
    if info.os != "windows" and (script := _touch_script(changes.written)):
        done = await run_command(sandbox, script, timeout_s=600, cwd=info.workspace)
        if done.exit_code != 0:
            raise AttemptError(Cause.SANDBOX_FAILED, f"cannot restore the workspace: {done.output}")


def _touch_script(written: Tree) -> str:
    """A script that makes the files newer than the rest, and text newer than binaries.

    Trees hold no times, and `make` would take a stale object for current.
    """
    own = {path: e.data for path, e in written.items() if e.kind == "file" and not is_tool_output(path)}
    binaries = [path for path, data in own.items() if b"\0" in data[:8000]]
    texts = sorted(own.keys() - set(binaries))
    if not own:
        return ""
    groups = (
        "\n".join(f"touch -c -- {line} || exit" for line in _quoted_batches(paths))
        for paths in (binaries, texts)
    )
    return f"{SYSTEM_PATH}\n" + "\nsleep 0.02 2>/dev/null || sleep 1\n".join(filter(None, groups))


def _quoted_batches(paths: list[str]) -> list[str]:
    return [shlex.join(paths[at : at + _PATHS_PER_LINE]) for at in range(0, len(paths), _PATHS_PER_LINE)]


def _split(path: str) -> tuple[str, str]:
    folder, _, rest = path.partition("/")
    return folder, rest


def _removal_script(paths: list[str], os: str) -> str:
    if os == "windows":
        quoted = ",".join("'" + path.replace("'", "''") + "'" for path in paths)
        each = "if (Test-Path -LiteralPath $path) { Remove-Item -Recurse -Force -LiteralPath $path }"
        return f"foreach ($path in @({quoted})) {{ {each} }}"
    # An agent may have taken the write permission from a folder.
    remove = """remove() { rm -rf -- "$@" 2>/dev/null || {
        for path; do chmod u+rwx "${path%/*}"; [ -L "$path" ] || chmod -R u+rwX "$path"; done 2>/dev/null
        rm -rf -- "$@"; }; }"""
    return "\n".join([SYSTEM_PATH, remove, *(f"remove {line} || exit" for line in _quoted_batches(paths))])
