"""Write and remove files in a sandbox, in its workspace and outside it."""

import shlex

from windtunnel_core.changes import Changes
from windtunnel_core.commands import run_command
from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_core.outside import FOLDERS, SYSTEM_PATH
from windtunnel_core.sandbox import Sandbox, SandboxInfo
from windtunnel_core.tree import Tree

_PATHS_PER_LINE = 200


async def restore(sandbox: Sandbox, info: SandboxInfo, changes: Changes) -> None:
    """Apply changes: one command for all deletions, and one upload for each folder that gets files."""
    outside = changes.outside or Changes({}, [])
    deleted = [f"{info.workspace}/{path}" for path in changes.deleted]
    deleted += [getattr(info, folder) + f"/{rest}" for folder, rest in map(_split, outside.deleted)]
    if deleted:
        done = await run_command(sandbox, _removal(deleted, info.os), timeout_s=600)
        if done.exit_code != 0:
            raise AttemptError(Cause.SANDBOX_FAILED, f"cannot restore the workspace: {done.output}")
    uploads: dict[str, Tree] = {"workspace": changes.written} | {folder: {} for folder in FOLDERS}
    for path, entry in outside.written.items():
        folder, rest = _split(path)
        uploads[folder][rest] = entry
    for folder, tree in uploads.items():
        if tree:
            await sandbox.upload(getattr(info, folder), tree)


def _split(path: str) -> tuple[str, str]:
    folder, _, rest = path.partition("/")
    return folder, rest


def _removal(paths: list[str], os: str) -> str:
    if os == "windows":
        quoted = ",".join("'" + path.replace("'", "''") + "'" for path in paths)
        each = "if (Test-Path -LiteralPath $path) { Remove-Item -Recurse -Force -LiteralPath $path }"
        return f"foreach ($path in @({quoted})) {{ {each} }}"
    # An agent may have taken the write permission from a folder.
    remove = """remove() { rm -rf -- "$@" 2>/dev/null || {
        for path; do chmod u+rwx "${path%/*}"; [ -L "$path" ] || chmod -R u+rwX "$path"; done 2>/dev/null
        rm -rf -- "$@"; }; }"""
    lines = (paths[start : start + _PATHS_PER_LINE] for start in range(0, len(paths), _PATHS_PER_LINE))
    return "\n".join([SYSTEM_PATH, remove, *(f"remove {shlex.join(line)} || exit" for line in lines)])
