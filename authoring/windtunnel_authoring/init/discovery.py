"""Find the extensions at a path, and the eval files and trigger sets that belong to them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from windtunnel_core.errors import InputError
from windtunnel_core.extensions.loadout import MANIFEST, SERVERS
from windtunnel_core.formats.text import read_text
from windtunnel_core.formats.yaml_file import MAX_BYTES
from windtunnel_core.importers.case_files import relative_to, skill_file_in, skill_name_of
from windtunnel_core.importers.cases import usable_name
from windtunnel_core.importers.convert import EmptyEvalFile, ImportedEvals, import_file
from windtunnel_core.mcp_config import SANDBOX_VARIABLES, read_config, variables_in
from windtunnel_core.store.base import RUNS_FOLDER
from windtunnel_core.suite.extension import Kind

MAX_DEPTH = 5
MAX_FOLDERS = 20_000
CLIENT_FOLDERS = {
    ".claude",
    ".agents",
    ".codex",
    ".cursor",
    ".gemini",
    ".github",
    ".copilot",
    ".opencode",
    ".vscode",
}

_NOT_SEARCHED = {
    "node_modules",
    "venv",
    "vendor",
    "site-packages",
    "__pycache__",
    "fixtures",
    "evals",
    RUNS_FOLDER,
}
_MCP_FILES = (SERVERS, "mcp.json", "mcp_config.json", "claude_desktop_config.json", "gemini-extension.json")
_CLIENT_SETTINGS = {".gemini": ["settings.json"], ".codex": ["config.toml"]}
_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")
_EVAL_SUFFIXES = (".json", ".jsonc", ".json5", ".jsonl", ".ndjson", ".yaml", ".yml", ".csv", ".tsv")
_EVAL_FILE_NAME = re.compile(r"eval|trigger", re.IGNORECASE)


@dataclass(frozen=True)
class FoundExtension:
    """An extension that was found on disk."""

    name: str
    kind: Kind
    path: Path
    root: Path | None = None
    secrets: list[str] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return self.path if self.kind in ("skill", "plugin") else self.path.parent

    def fields(self, base: Path) -> dict[str, object]:
        """Return the extension's entry in a suite, with paths relative to `base`."""
        fields: dict[str, object] = {self.kind: relative_to(self.path, base)}
        fields |= {"root": relative_to(self.root, base)} if self.root else {}
        return fields | ({"secrets": self.secrets} if self.secrets else {})


def find_extensions(path: Path, notes: list[str]) -> list[FoundExtension]:
    """Find skills, plugins and MCP configurations or, failing those, one instruction file."""
    if path.is_file():
        return [_extension_of_file(path)]
    found = list(_search(path, notes))
    files = (path / name for name in _INSTRUCTION_FILES if (path / name).is_file())
    return found or [_instructions(file) for file in files][:1]


def _extension_of_file(file: Path) -> FoundExtension:
    if file.as_posix().endswith(f"/{MANIFEST}"):
        return _plugin(file.parent.parent)
    if file.name.lower() == "skill.md" or file.stem.lower() == "evals":
        if skill := next(filter(skill_file_in, file.parents[:2]), None):
            return _skill(skill)
        raise InputError("it is in no skill's folder", "give the path of the extension that it tests", file)
    return _instructions(file) if file.suffix.lower() in (".md", ".mdc", ".txt") else _mcp_config(file)


def _search(root: Path, notes: list[str]) -> Iterator[FoundExtension]:
    for count, (name, children, _) in enumerate(os.walk(root)):
        folder = Path(name)
        if count >= MAX_FOLDERS:
            notes.append(f"The search stopped after {MAX_FOLDERS:,} folders. Give the extension's own path.")
            return
        if (folder / MANIFEST).is_file() or skill_file_in(folder):
            children.clear()
            try:
                yield _plugin(folder) if (folder / MANIFEST).is_file() else _skill(folder)
            except InputError as error:
                if folder == root:
                    raise
                notes.append(f"Passed over {error.problems[0].file}: {error.problems[0].what}.")
            continue
        for file in (*_MCP_FILES, *_CLIENT_SETTINGS.get(folder.name, ())):
            try:
                if (folder / file).is_file():
                    yield _mcp_config(folder / file)
            except InputError as error:
                if file in _MCP_FILES:  # a client's settings need not name a server
                    notes.append(f"Passed over {folder / file}: {error.problems[0].what}.")
        is_deepest = len(folder.relative_to(root).parts) >= MAX_DEPTH
        children[:] = [] if is_deepest else sorted(filter(_is_searched, children))


def _is_searched(name: str) -> bool:
    return name in CLIENT_FOLDERS or not (name.startswith(".") or name in _NOT_SEARCHED)


def _skill(folder: Path) -> FoundExtension:
    return FoundExtension(usable_name(skill_name_of(folder) or "") or "skill", "skill", folder)


def _plugin(folder: Path) -> FoundExtension:
    secrets = _mcp_config(folder / SERVERS).secrets if (folder / SERVERS).is_file() else []
    return FoundExtension(usable_name(folder.name) or "plugin", "plugin", folder, secrets=secrets)


def _instructions(file: Path) -> FoundExtension:
    return FoundExtension(usable_name(file.stem.lower()) or "instructions", "instructions", file)


def _mcp_config(file: Path) -> FoundExtension:
    servers = read_config(read_text(file, max_bytes=MAX_BYTES), str(file), "server").servers
    project = file.parent.parent if file.parent.name in CLIENT_FOLDERS else file.parent
    texts = [text for server in servers for text in server.texts]
    needed = [name for name, is_needed in variables_in("\n".join(texts)).items() if is_needed]
    words = (text.removeprefix("${workspaceFolder}/") for text in texts)
    is_local = any(
        os.path.isfile(project / word) and (project / word).is_relative_to(project) for word in words
    )
    return FoundExtension(
        usable_name(servers[0].name if len(servers) == 1 else "") or "servers",
        "mcp",
        file,
        project if is_local else None,
        [name for name in needed if name not in SANDBOX_VARIABLES and name.isidentifier()],
    )


def find_evals(
    extension: FoundExtension, project: Path | None, base: Path, notes: list[str]
) -> dict[Path, ImportedEvals]:
    """Import an extension's eval files, and those of `project` if it holds no other extension."""
    folders = [extension.folder]
    if extension.kind == "plugin":
        folders += sorted(extension.path.glob("skills/*/"))
    if project:
        folders += [project, project / "evals" / extension.name]
    found = {}
    for path in dict.fromkeys(path for folder in folders for path in _eval_candidates(folder)):
        try:
            found[path] = import_file(path, base, skill=extension.path if extension.kind == "skill" else None)
        except InputError as error:
            # A starter scenario in place of the user's own evals would hide the mistake in them.
            if path.stem.lower() == "evals" and not isinstance(error, EmptyEvalFile):
                raise
            notes.append(f"Passed over {relative_to(path, base)}: {error.problems[0].what}.")
    return found


def _eval_candidates(folder: Path) -> Iterator[Path]:
    for child in sorted(folder.glob("*")):
        is_apart = child.name.lower() in ("evals", "eval")
        for path in sorted(child.glob("*")) if is_apart or child.name == "tests" else [child]:
            if path.suffix.lower() in _EVAL_SUFFIXES and path.is_file():
                # Beside the evals, a table is more likely their input than a list of prompts.
                is_document = is_apart and path.suffix.lower() not in (".csv", ".tsv")
                if is_document or _EVAL_FILE_NAME.search(path.stem):
                    yield path
