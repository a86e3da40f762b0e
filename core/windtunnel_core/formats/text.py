"""Read a user's text file, however it was saved."""

import codecs
from pathlib import Path

from windtunnel_core.errors import InputError


def decode_text(data: bytes) -> str:
    """UTF-8, or UTF-16 with its byte order mark, with every line ending as a newline."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if utf16 else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, *, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", "check the path", path) from None
    if len(data) > max_bytes:
        raise InputError(f"it is larger than {max_bytes / 2**20:g} MiB", "split it, or shorten it", path)
    try:
        return decode_text(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError("it is not UTF-8 text", "save it as UTF-8", path, line) from None
