"""An extension's files, in the form in which they are stored."""

import posixpath
from collections.abc import Mapping
from pathlib import Path

from windtunnel_core.inputs.servers import read_mcp, read_plugin
from windtunnel_core.inputs.sources import Source
from windtunnel_core.loadout import TEXT_FILE, Loadout
from windtunnel_core.plugin import MANIFEST
from windtunnel_core.skill import SKILL_FILE, read_skill
from windtunnel_core.suite.extension import Extension
from windtunnel_core.suite.load import SuiteFile
from windtunnel_core.tree import Entry, Tree, as_stored, under

_WINDOWS_PROGRAMS = (".exe", ".cmd", ".bat", ".ps1")


def extension_path(extension: Extension) -> str:
    """The file or folder that makes up an extension. A skill or plugin may be named by its main file."""
    path = extension.path.replace("\\", "/")
    main = {"skill": SKILL_FILE, "plugin": MANIFEST}.get(extension.kind)
    if main and f"/{path}".lower().endswith(f"/{main}".lower()):
        return path[: -len(main)].rstrip("/") or "."
    return extension.path


def extension_folder(file: SuiteFile, extension: Extension) -> Path | None:
    """The folder on this machine that an extension's files come from, at any revision."""
    written = extension.root if extension.mcp else extension_path(extension)
    if written is None:
        return None
    folder = (file.locate(extension.git) / written).resolve() if extension.git else file.locate(written)
    return folder if folder.is_dir() else None


def shipped_files(file: SuiteFile, loadouts: Mapping[str, Loadout]) -> dict[Path, Tree]:
    """The files that the extensions install, by the folder that they come from. Servers' roots are apart."""
    shipped: dict[Path, Tree] = {}
    for name, extension in file.suite.extensions.items():
        if not extension.mcp and (folder := extension_folder(file, extension)):
            loadout = loadouts[name]
            shipped.setdefault(folder, {}).update(
                loadout.skills[0].files
                if loadout.skills and extension.skill
                else loadout.root or loadout.files
            )
    return shipped


def read_extension(source: Source, name: str) -> tuple[Tree, list[str]]:
    """An extension's files, with warnings of what could not be carried over."""
    file, extension = source.file, source.file.suite.extensions[name]
    written = extension_path(extension)
    match extension.kind:
        case "skill":
            return _read_skill(source, written), []
        case "mcp":
            return read_mcp(source, name, extension)
        case "plugin":
            return read_plugin(source, name, written)
        case "files":
            return _read_files(source, written), []
        case "bin":
            return _read_programs(source, extension), []
    text = source.text_file(written)
    if not source.text(text, written).strip():
        raise file.error(source.place, f"{written} is empty, which would look like a tie", "write its text")
    return {TEXT_FILE: text}, []


def _read_skill(source: Source, written: str) -> Tree:
    source.refuse_larger(f"{written}/{SKILL_FILE}")
    files = source.folder(written)
    spelling = next((path for path in sorted(files) if path.lower() == SKILL_FILE.lower()), None)
    if spelling is None:
        nested = sorted(posixpath.dirname(path) for path in files if path.endswith("/" + SKILL_FILE))
        fix = (
            f"name the skill's own folder, such as {written}/{nested[0]}"
            if nested
            else "name a skill's folder"
        )
        raise source.file.error(source.place, f"{written} has no {SKILL_FILE}", fix)
    files[SKILL_FILE] = files.pop(spelling)
    source.text(files[SKILL_FILE], f"{written}/{spelling}")
    return under(read_skill(as_stored(source.file.locate(written).name), files).name, files)


def _read_files(source: Source, written: str) -> Tree:
    found = source.read(written)
    if isinstance(found, Entry):
        return {posixpath.basename(written.replace("\\", "/")): found}
    if all(entry.kind == "folder" for entry in found.values()):
        raise source.file.error(
            source.place, f"{written} holds no file, which would look like a tie", "add one"
        )
    return found


def _read_programs(source: Source, extension: Extension) -> Tree:
    files = {path: _runnable(path, entry) for path, entry in _read_files(source, extension.path).items()}
    programs = [path for path, entry in files.items() if entry.executable or entry.kind == "link"]
    if not extension.install and all("/" in path for path in programs):
        fix = "name the folder that holds the programs, start scripts with `#!`, or build them in `install`"
        raise source.file.error(source.place, f"{extension.path} holds no program", fix)
    return files


def _runnable(path: str, entry: Entry) -> Entry:
    """Windows keeps no executable bit, and a script with its line endings runs nowhere else."""
    if entry.kind == "file" and entry.data.startswith(b"#!"):
        is_crlf = entry.data.partition(b"\n")[0].endswith(b"\r")
        return Entry("file", entry.data.replace(b"\r\n", b"\n") if is_crlf else entry.data, True)
    is_program = entry.data.startswith(b"\x7fELF") or path.lower().endswith(_WINDOWS_PROGRAMS)
    return entry._replace(executable=True) if entry.kind == "file" and is_program else entry
