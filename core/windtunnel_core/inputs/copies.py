"""Find copies of the extensions under test in a project, where the baseline would get them."""

import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress

from windtunnel_core.extensions.loadout import Loadout
from windtunnel_core.extensions.skill import SKILL_FILE, Skill, read_skill
from windtunnel_core.files.tree import Entry, Tree
from windtunnel_core.formats.text import decode_text

_MAX_TEXT_BYTES = 2 << 20
_MIN_LINE = 12
_MIN_SHARED_CHARACTERS = 20
_MIN_SHARE = 0.6
_TEXT_FILES = (".md", ".mdc", ".txt", ".json", ".toml", "rules")


class ExtensionCopies:
    """Matches a skill in any version, and an instruction file or MCP configuration as it is.

    A project's own documents are never copies, even where a skill quotes them whole: taking those from the
    baseline would show a lift that the skill's users would not see.
    """

    def __init__(self, loadouts: Iterable[Loadout] = (), configurations: Iterable[Entry] = ()) -> None:
        self._skills: list[Skill] = []
        texts = [decode_text(entry.data) for entry in configurations]
        for loadout in loadouts:
            self._skills += (*loadout.skills, *loadout.supplied_skills)
            if parts := loadout.plugin_parts:
                self._skills += (*parts.commands, *parts.agents)
            texts += (*loadout.instructions, *loadout.system_prompts)
        self._texts = {tuple(text.split()) for text in texts}

    def found_in(self, tree: Tree) -> Iterator[str]:
        """The paths of the copies: a skill's whole folder, or one file."""
        for path, entry in tree.items():
            if entry.kind != "file" or len(entry.data) > _MAX_TEXT_BYTES:
                continue
            if SKILL_FILE.lower() in path.lower() or path.endswith(_TEXT_FILES):
                with suppress(UnicodeDecodeError):
                    yield from self._copied_with(path, entry)

    def is_skill_folder(self, folder: str) -> bool:
        """Whether a folder has the name that a skill under test is installed by."""
        return any(posixpath.basename(folder) == skill.name for skill in self._skills)

    def _copied_with(self, path: str, entry: Entry) -> Iterator[str]:
        folder, _, name = path.rpartition("/")
        text, is_skill_file = decode_text(entry.data), name.lower() == SKILL_FILE.lower()
        if self._texts and tuple(text.split()) in self._texts:
            yield path
        # Editors' rules and slash commands are the other forms that a skill is kept in.
        if not (is_skill_file or text.lstrip().startswith("---") or "/commands/" in f"/{path}"):
            return
        for skill in self._skills:
            if _share_text(skill.body, text) or (
                is_skill_file
                and read_skill(posixpath.basename(folder), {SKILL_FILE: entry}).name == skill.name
            ):
                if is_skill_file and folder:
                    yield folder
                elif is_skill_file:
                    yield from (path, *skill.files)
                elif _is_for_agents(path, text, skill):
                    yield path


def _is_for_agents(path: str, text: str, skill: Skill) -> bool:
    """A documentation site's pages have front matter too."""
    in_agent_folder = any(part.startswith(".") for part in path.split("/")[:-1])
    return in_agent_folder or "skill" in path.lower() or f"name: {skill.name}" in text


def _share_text(body: str, other: str) -> bool:
    own, theirs = _lines(body), _lines(other)
    shared = sum(map(len, own & theirs))
    smaller = min(sum(map(len, own)), sum(map(len, theirs)))
    return shared >= max(_MIN_SHARE * smaller, min(_MIN_SHARED_CHARACTERS, sum(map(len, own))), 1)


def _lines(text: str) -> set[str]:
    """Short lines and headings, which unrelated skills share, are left out."""
    lines = (" ".join(line.split()) for line in text.splitlines())
    return {line for line in lines if len(line) >= _MIN_LINE and not line.startswith("#")}
