"""The skill that an eval file belongs to, and the files that its cases name."""

import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from windtunnel_core.extensions.skill import SKILL_FILE, read_skill
from windtunnel_core.files.credentials import is_uncommitted_credential
from windtunnel_core.files.tree import text_file
from windtunnel_core.formats.text import read_text
from windtunnel_core.formats.yaml_file import MAX_BYTES
from windtunnel_core.importers.values import SourceFields, SourceValue

_LEVELS_TO_SKILL = 3
_STORAGE_FOLDERS = re.compile(r"\A(?:\.\./)*(?:evals?/)?(?:(?:files|fixtures|inputs)/)?", re.IGNORECASE)


def skill_file_in(folder: Path) -> Path | None:
    spellings = (folder / name for name in (SKILL_FILE, SKILL_FILE.lower(), "Skill.md"))
    return next(filter(os.path.isfile, spellings), None)


def skill_name_of(folder: Path) -> str | None:
    if (path := skill_file_in(folder)) is None:
        return None
    return read_skill(folder.name, {SKILL_FILE: text_file(read_text(path, max_bytes=MAX_BYTES))}).name


def relative_to(path: Path, base: Path) -> str:
    try:
        return Path(os.path.relpath(path, base)).as_posix()
    except ValueError:  # another drive
        return path.as_posix()


@dataclass(frozen=True)
class CaseFiles:
    """Finds the files that an eval file's cases name."""

    file: Path
    base: Path
    """The suite's folder, from which paths are written."""
    skill: Path | None

    @classmethod
    def of(cls, file: Path, base: Path, skill: Path | None = None) -> "CaseFiles":
        """Look for the skill around an eval file. `skill` is used where there is none."""
        file = file.resolve()
        return cls(file, base.resolve(), next(filter(skill_file_in, file.parents[:_LEVELS_TO_SKILL]), skill))

    def locate(self, value: SourceValue) -> Path | None:
        """Return the path that a case names. An eval file is untrusted, so it must be in its project."""
        written, folder = value.text().strip().replace("\\", "/").replace("\0", ""), self.file.parent
        is_apart = folder.name.lower() in ("evals", "eval", "tests")
        roots = [root for root in (self.skill, folder, folder.parent if is_apart else None) if root]
        roots += [root for root in self.file.parents if (root / ".git").exists()][:1]
        path = next((root / written for root in roots if os.path.exists(root / written)), None)
        if path is None:
            why = "does not exist"
        elif not any(map((path := path.resolve()).is_relative_to, roots)):
            why = "is outside the project"
        elif path == self.file or is_uncommitted_credential(path):
            why = "holds answers or keys"
        elif self.skill and path in (self.skill, skill_file_in(self.skill)):
            why = "is the skill itself, which the baseline must not get"
        else:
            return path
        value.remark(f"{written[:200]} {why}, so the case runs without it")
        return None

    def laid_files(self, listed: SourceValue, prompt: str) -> dict[str, object]:
        """Convert a case's list of files to a scenario's `files`."""
        if isinstance(listed.data, dict) and not SourceFields(listed).has("path", "source"):
            return {path: {"text": listed.child(path).text()} for path in listed.data}
        laid: dict[str, object] = {}
        for item in listed.items():
            source, destination, content = item, None, None
            if isinstance(item.data, dict):
                fields = SourceFields(item)
                content = fields.take("content", "contents", "text")
                destination = fields.text("dest", "destination", "target", "to")
                origin = fields.take("source", "src", "from")
                path = fields.take("path", "file", "name", "filename")
                if (named := origin or path) is None:
                    raise item.error("it names no file", "give it a `path`")
                source, destination = named, destination or (path.text() if origin and path else None)
                fields.close("files.")
            if content:
                laid[destination or source.text()] = {"text": content.text()}
            elif found := self.locate(source):
                destination = destination or _destination(source.text(), prompt)
                if destination in laid:
                    destination = source.text()
                laid[destination] = relative_to(found, self.base)
        return laid


def _destination(written: str, prompt: str) -> str:
    """Return the path that the prompt gives a file, or else its path without `evals/files` or the like."""
    path = posixpath.normpath(written.strip().replace("\\", "/"))
    name = posixpath.basename(path)
    words = (word.rstrip(".").removeprefix("./") for word in re.findall(r"[\w./:~-]+", prompt))
    said = [
        word for word in words if posixpath.basename(word) == name and not re.search(r"^[/~]|:|\.\.", word)
    ]
    fitting = [word for word in said if f"/{path}".endswith(f"/{word}")] or said
    if fitting and "." in name:
        return str(max(fitting, key=len))
    return name if os.path.isabs(path) else _STORAGE_FOLDERS.sub("", path)
