"""Where a workspace comes from, and the paths that overrule what an input holds by default."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Discriminator, Field, Tag

from windtunnel_core.suite.expectations import OneOrMore
from windtunnel_core.suite.fields import Section, Text, Word, invalid

MAX_PATTERNS = 200
MAX_PATTERN_CHARACTERS = 500


def _check_pattern(written: str) -> str:
    pattern = written.replace("\\", "/").removeprefix("./").strip("/")
    if ".." in pattern.split("/") or pattern in ("", "."):
        raise invalid(f"{written[:100]!r} is not inside the folder", "write a path from the folder's root")
    if len(pattern) > MAX_PATTERN_CHARACTERS:
        raise invalid(f"it has more than {MAX_PATTERN_CHARACTERS} characters", "shorten it")
    return pattern


PathPatterns = Annotated[
    list[Annotated[Word, AfterValidator(_check_pattern)]], Field(max_length=MAX_PATTERNS), OneOrMore
]


class FolderSource(Section):
    """A workspace that is a folder on the disk."""

    path: Text
    """The folder."""
    include: PathPatterns = []
    """Paths or globs to bring along although they are left out by default, as git-ignored files are."""
    exclude: PathPatterns = []
    """Paths or globs to leave out."""


class GitSource(Section):
    """A workspace that is one revision of a repository."""

    git: Text
    """A URL, or the path of a repository."""
    rev: Word
    """A commit, tag or branch. Later history is left out."""
    include: PathPatterns = []
    """Paths to bring along although they are left out by default, as eval files are."""
    exclude: PathPatterns = []
    """Paths or globs to leave out, also of the history."""


def _form_of(value: object) -> str:
    if not isinstance(value, dict | BaseModel):
        return "as text"
    return "as a revision" if {"git", "rev"} & dict(value).keys() else "as a folder"


Workspace = Annotated[
    Annotated[Text, Tag("as text")]
    | Annotated[FolderSource, Tag("as a folder")]
    | Annotated[GitSource, Tag("as a revision")],
    Discriminator(_form_of),
]


def workspace_folder(workspace: str | FolderSource | GitSource | None) -> str | None:
    """The path of a workspace that is a folder on the disk, as the suite gives it."""
    if isinstance(workspace, FolderSource):
        return workspace.path
    return workspace if isinstance(workspace, str) else None
