"""All of a run's results in one object, since S3 takes minutes to list and fetch them one by one.

It is only a shortcut: deleting it changes no result.
"""

import gzip
import io
import zlib
from collections.abc import Set
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from windtunnel_core.history import Attempt, History
from windtunnel_core.outcomes import HANDLING
from windtunnel_core.records import FORMAT, StoredDocument

INDEX_KEY = "index.jsonl.gz"


class _Header(StoredDocument):
    changes: set[str]
    unsure: list[str]


class ResultIndex(NamedTuple):
    """The decoded index: every attempt that is known to be stored, by trial."""

    attempts: dict[str, list[Attempt]]
    unsure: list[str]
    """Trials to read from their own objects, which may differ from what the driver was told."""


def encode_index(history: History) -> bytes:
    is_sure = {trial: all(map(_was_stored, history.attempts(trial))) for trial in history.trial_ids}
    heading = _Header(changes=history.changes, unsure=[trial for trial in is_sure if not is_sure[trial]])
    line, packed = _line(), io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=3) as file:
        file.write(heading.model_dump_json().encode())
        for trial in filter(is_sure.get, is_sure):
            file.write(b"\n" + line.dump_json((trial, history.attempts(trial))))
    return packed.getvalue()


def decode_index(data: bytes, changes: Set[str]) -> ResultIndex | None:
    """Decode an index. Returns None if it is damaged, of a later format, or outdated by `changes`."""
    try:
        first, *lines = gzip.decompress(data).split(b"\n")
        heading = _Header.model_validate_json(first)
        if heading.format > FORMAT or heading.changes != changes:
            return None
        return ResultIndex(dict(map(_line().validate_json, lines)), heading.unsure)
    except (OSError, EOFError, zlib.error, ValidationError):
        return None


def _line() -> TypeAdapter[tuple[str, list[Attempt]]]:
    return TypeAdapter(tuple[str, list[Attempt]])


def _was_stored(attempt: Attempt) -> bool:
    """Whether an attempt is surely in the store. A worker reports an error even if storing it failed."""
    settled = attempt.record is not None and HANDLING[attempt.record.cause].settles
    return settled and all(map(attempt.is_graded, attempt.grades))
