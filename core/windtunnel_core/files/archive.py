"""Trees as tar archives."""

import gzip
import io
import tarfile
import zlib
from typing import IO, cast

from windtunnel_core.files.tree import (
    FOLDER,
    MAX_BYTES,
    MAX_ENTRIES,
    SizeMeter,
    Tree,
    TreeEntry,
    TreeTooLarge,
    is_contained,
)

# A fixed time keeps archives reproducible. It is after 1980, which zip-based build tools need.
_MODIFIED_AT = 1_000_000_000

MAX_HEADER_BYTES = 1 << 20
"""The limit on a long name or extended attributes, which `tarfile` reads whole."""
_GZIP = b"\x1f\x8b"
_BEST_GZIP_RATIO = 1032
_BUFFER_BYTES = 64 << 10
_BLOCK = tarfile.BLOCKSIZE
_EXTENDED_HEADERS = b"LKxXg"


def pack(tree: Tree, *, compress: bool = True) -> bytes:
    """Write a tree as a reproducible tar archive."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for path, entry in sorted(tree.items()):
            member = tarfile.TarInfo(path)
            member.mtime = _MODIFIED_AT
            member.mode = 0o755 if entry.executable or entry.kind == "folder" else 0o644
            if entry.kind == "file":
                member.size = len(entry.data)
            elif entry.kind == "link":
                member.type, member.linkname = tarfile.SYMTYPE, entry.data.decode(errors="surrogateescape")
            else:
                member.type = tarfile.DIRTYPE
            archive.addfile(member, io.BytesIO(entry.data))
    return gzip.compress(buffer.getvalue(), compresslevel=3, mtime=0) if compress else buffer.getvalue()


def unpack(archive: bytes | IO[bytes], *, known: Tree | None = None) -> Tree:
    """Read a plain or gzipped archive, in the same form as `read_tree` gives a folder."""
    if isinstance(archive, bytes):
        _check_declared_size(archive)
    source = io.BytesIO(archive) if isinstance(archive, bytes) else archive
    if source.read(len(_GZIP)) == _GZIP:
        source.seek(0)
        source = io.BufferedReader(cast(io.RawIOBase, gzip.GzipFile(fileobj=source)), _BUFFER_BYTES)
    try:
        source.seek(0)
        _check_limits(source)
        source.seek(0)
        return _read_members(source, known)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise tarfile.ReadError(str(error)) from error


def _check_declared_size(archive: bytes) -> None:
    """Refuse an archive by the expanded size in its gzip trailer, without expanding it."""
    size = int.from_bytes(archive[-4:], "little") if archive.startswith(_GZIP) else 0
    if MAX_BYTES + MAX_ENTRIES * 4 * _BLOCK < size <= len(archive) * _BEST_GZIP_RATIO:
        raise TreeTooLarge(f"it holds more than {MAX_BYTES >> 20} MiB, or is cut short")


def _check_limits(source: IO[bytes]) -> None:
    """Measure an archive from its headers alone. `tarfile` takes seconds to count that many files."""
    meter, extended = SizeMeter(), SizeMeter()
    while len(header := source.read(_BLOCK)) == _BLOCK and header[0]:
        try:
            size = int(header[124:136].rstrip(b"\0"), 8)
        except ValueError:
            return  # a size in another form, which `_read_members` measures
        if header[156] in _EXTENDED_HEADERS:
            if size > MAX_HEADER_BYTES:
                raise TreeTooLarge(f"a file's name or attributes take more than {MAX_HEADER_BYTES >> 20} MiB")
            extended.weigh("a long name", _BLOCK + max(size, 0))
        else:
            if not header.startswith(b"./\0"):
                meter.count("")
            if size > 0:
                meter.weigh(header[:100].partition(b"\0")[0].decode(errors="replace"), size)
        if size > 0:
            source.seek(size + -size % _BLOCK, io.SEEK_CUR)


def _read_members(source: IO[bytes], known: Tree | None) -> Tree:
    tree: Tree = {}
    parents: set[str] = set()
    meter = SizeMeter()
    with tarfile.open(fileobj=source, mode="r:", encoding="utf-8") as members:
        for member in members:
            path = member.name.removeprefix("./")
            if path == ".":
                continue
            if not is_contained(path):
                raise tarfile.TarError(f"{member.name!r} points outside the archive")
            meter.add(path, member.size)
            entry = _entry(members, member, tree)
            if entry is None:
                continue
            if member.islnk():  # it is a copy once the tree is written or packed
                meter.weigh(path, len(entry.data))
            tree[path] = known[path] if known and known.get(path) == entry else entry
            parents.add(path.rpartition("/")[0])
    return {path: entry for path, entry in tree.items() if entry != FOLDER or path not in parents}


def _entry(members: tarfile.TarFile, member: tarfile.TarInfo, earlier: Tree) -> TreeEntry | None:
    if member.isdir():
        return FOLDER
    if member.issym():
        return TreeEntry("link", member.linkname.encode(errors="surrogateescape"))
    if member.islnk():
        return earlier.get(member.linkname.removeprefix("./"))
    content = members.extractfile(member) if member.isreg() else None
    return None if content is None else TreeEntry("file", content.read(), bool(member.mode & 0o100))
