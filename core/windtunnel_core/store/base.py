"""What a folder and an S3 prefix have in common."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from windtunnel_core.errors import AttemptError, InputError
from windtunnel_core.outcomes import Cause


class StoreError(AttemptError):
    def __init__(self, detail: str) -> None:
        super().__init__(Cause.STORE_FAILED, detail)
        self.args = (detail,)


class DamagedFile(StoreError):
    """A file of a run is missing or cut short."""

    def __init__(self, location: str, key: str, fix: str) -> None:
        super().__init__(f"{location}/{key} is missing or damaged. Fix: {fix}.")
        self.key, self.args = key, (location, key, fix)


class Versioned(NamedTuple):
    data: bytes
    version: str


class Store(Protocol):
    """Objects by key. No reader ever sees part of one. Calls block, and may come from any thread."""

    @property
    def location(self) -> str:
        """What `open_store` needs to open it again, in another process."""

    def check(self) -> None:
        """Raise `InputError`, quickly, if it cannot be reached."""

    def create(self, key: str, data: bytes) -> bool:
        """Write an object once. False means that the key already holds something else."""

    def replace(self, key: str, data: bytes) -> None: ...

    def swap(self, key: str, data: bytes, version: str) -> bool:
        """Replace an object only if it is still at that version."""

    def get(self, key: str) -> bytes | None: ...

    def get_versioned(self, key: str) -> Versioned | None: ...

    def list(self, folder: str) -> Iterator[str]:
        """The keys below a folder, which ends in a slash or is empty, in any order."""


def local_folder(location: str) -> Path | None:
    return None if "://" in location else Path(location).expanduser().resolve()


def open_store(location: str) -> Store:
    if folder := local_folder(location):
        from windtunnel_core.store.folder import FolderStore

        return FolderStore(folder)
    if location.lower().startswith("s3://"):
        from windtunnel_core.store.s3 import S3Store

        return S3Store(location)
    raise InputError(
        f"{location} is no kind of store that Windtunnel knows", "give a folder or s3://BUCKET/PREFIX"
    )
