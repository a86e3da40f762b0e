"""What an agent did to its workspace."""

import json
from dataclasses import dataclass

from windtunnel_core.archive import pack, unpack
from windtunnel_core.line_diff import hunks
from windtunnel_core.tree import Entry, Tree, ancestry, text_file, under

MAX_DIFFED_BYTES = 512 << 10
"""A larger file is only named in the patch. The archive always holds it whole."""
MAX_PATCH_BYTES = 8 << 20

_NOISE = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", "node_modules", ".venv"}


def is_noise(path: str) -> bool:
    """Whether tools write there by themselves, so that a reader of the diff would not want it."""
    return not _NOISE.isdisjoint(path.split("/"))


@dataclass(frozen=True)
class Changes:
    written: Tree
    deleted: list[str]
    """Files, links and whole folders that are gone. No path in it lies below another."""
    outside: "Changes | None" = None
    """Changes to the files of `windtunnel_core.outside`. They are stored for grading, and are in no patch."""

    @classmethod
    def between(cls, before: Tree, after: Tree) -> "Changes":
        written = {path: entry for path, entry in after.items() if before.get(path) != entry}
        missing = before.keys() - after.keys()
        remaining = {part for path in after for part in ancestry(path)} if missing else set()
        tops = (next((part for part in ancestry(path) if part not in remaining), path) for path in missing)
        return cls(written, sorted(set(tops)))

    def applied_to(self, before: Tree) -> Tree:
        gone = set(self.deleted_files(before))
        return {path: entry for path, entry in before.items() if path not in gone} | self.written

    def deleted_files(self, before: Tree) -> list[str]:
        deleted = set(self.deleted)
        return [path for path in before if deleted and not deleted.isdisjoint(ancestry(path))]

    def packed(self) -> bytes:
        tree = under("workspace", self.written) | {"deleted.json": text_file(json.dumps(self.deleted))}
        if self.outside:
            tree |= under("outside", self.outside.written)
            tree["deleted-outside.json"] = text_file(json.dumps(self.outside.deleted))
        return pack(tree)

    @classmethod
    def unpacked(cls, archive: bytes) -> "Changes":
        tree = unpack(archive)

        def part(folder: str, deleted: str) -> tuple[Tree, list[str]]:
            written = {p.removeprefix(folder): entry for p, entry in tree.items() if p.startswith(folder)}
            return written, json.loads(tree[deleted].data)

        outside = cls(*part("outside/", "deleted-outside.json")) if "deleted-outside.json" in tree else None
        return cls(*part("workspace/", "deleted.json"), outside)

    def patch(self, before: Tree) -> bytes:
        """A diff that `git apply` reads."""
        patch = bytearray()
        paths = sorted(path for path in (*self.written, *self.deleted_files(before)) if not is_noise(path))
        for done, path in enumerate(paths):
            if len(patch) > MAX_PATCH_BYTES:
                return bytes(patch) + f"# {len(paths) - done:,} more files are in changes.tar.gz\n".encode()
            old, new = _without_folder(before.get(path)), _without_folder(self.written.get(path))
            if old and new and old.kind != new.kind:
                patch += _file_patch(path, old, None) + _file_patch(path, None, new)
            elif old or new:
                patch += _file_patch(path, old, new)
        return bytes(patch)


def _without_folder(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.kind != "folder" else None


def _mode(entry: Entry) -> str:
    return "120000" if entry.kind == "link" else "100755" if entry.executable else "100644"


def _quoted(path: str) -> str:
    raw = path.encode(errors="surrogateescape")
    escaped = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in raw)
    return path if escaped == path and " " not in path else f'"{escaped}"'


def _file_patch(path: str, old: Entry | None, new: Entry | None) -> bytes:
    old_name, new_name = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    header = f"diff --git {old_name} {new_name}\n"
    if old and new and _mode(old) != _mode(new):
        header += f"old mode {_mode(old)}\nnew mode {_mode(new)}\n"
    elif new and not old:
        header, old_name = header + f"new file mode {_mode(new)}\n", "/dev/null"
    elif old and not new:
        header, new_name = header + f"deleted file mode {_mode(old)}\n", "/dev/null"
    sides = old.data if old else b"", new.data if new else b""
    if sides[0] != sides[1] and any(len(data) > MAX_DIFFED_BYTES or b"\0" in data for data in sides):
        return f"{header}Binary files {old_name} and {new_name} differ\n".encode()
    body = b"".join(hunks(*sides)) if sides[0] != sides[1] else b""
    return (f"{header}--- {old_name}\n+++ {new_name}\n" if body else header).encode() + body
