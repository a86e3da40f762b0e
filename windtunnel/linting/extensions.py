"""Read each extension as a run would, and lint what its files show."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

from windtunnel.linting.findings import Notes
from windtunnel.linting.front_matter import lint_plugin, lint_prompt, lint_skills
from windtunnel_core.errors import InputError
from windtunnel_core.inputs.extensions import extension_path, read_extension
from windtunnel_core.inputs.profiles import check_variables
from windtunnel_core.inputs.selection import Reason
from windtunnel_core.inputs.sources import Source
from windtunnel_core.inputs.withheld import extension_rules
from windtunnel_core.loadout import Loadout
from windtunnel_core.plugin import SERVERS
from windtunnel_core.skill import SKILL_FILE
from windtunnel_core.suite.load import SuiteFile
from windtunnel_core.text_file import decode_text
from windtunnel_core.tree import Tree, as_stored

OFFLINE = "--offline was given"


@dataclass
class Extensions:
    """Of those that could be read, by name."""

    stored: dict[str, Tree] = field(default_factory=dict)
    loadouts: dict[str, Loadout] = field(default_factory=dict)
    servers: dict[str, dict[str, tuple[Notes, int]]] = field(default_factory=dict)
    """For each MCP server, its notes and the line on which it is configured."""
    notes: list[Notes] = field(default_factory=list)


def lint_extensions(file: SuiteFile, *, offline: bool) -> Extensions:
    found = Extensions()
    for name, extension in file.suite.extensions.items():
        notes = Notes("extension", str(file.path), name)
        found.notes.append(notes)
        line = file.source.line(("extensions", name))
        if offline and is_remote(file, extension.git):
            notes.skip(line, f"the extension {name}", f"it is in a remote repository, and {OFFLINE}")
            continue
        rules = extension_rules(file, name, {file.path: Reason.ANSWERS})
        source = Source(file, ("extensions", name, extension.kind), extension.rev, extension.git, rules)
        written = extension_path(extension)
        if not extension.rev:
            source.existing(written)  # a wrong path is a mistake in the suite, not in a surface
        try:
            stored, warnings = read_extension(source, name)
            loadout = Loadout.of(extension, stored)
            warnings += check_variables(file, name, loadout)
        except InputError as error:
            notes.refuse(error, "extension")
        else:
            found.stored[name], found.loadouts[name] = stored, loadout
            for warning in warnings:
                what, _, fix = warning.partition("; ")
                notes.add(line, "mcp-config", what, fix or "change the server's configuration")
        with suppress(InputError):  # reported above
            found.notes += _lint_files(source, name, written, found)
    return found


def is_remote(file: SuiteFile, repository: str | None) -> bool:
    return repository is not None and not file.locate(repository).is_dir()


def _lint_files(source: Source, name: str, written: str, found: Extensions) -> list[Notes]:
    kind, label = source.file.suite.extensions[name].kind, source.label(written)
    loadout = found.loadouts.get(name, Loadout())
    notes: list[Notes] = []
    config, text = label, ""
    if kind == "skill":
        folder = as_stored(source.file.locate(written).name)
        for skill in (*loadout.skills, *loadout.supplied_skills):
            notes.append(lint_prompt(f"{label}/{SKILL_FILE}", skill.files[SKILL_FILE], "skill", folder)[0])
    elif kind == "files":
        notes += lint_skills(label, loadout.files)
    elif kind == "mcp":
        text = source.text(source.text_file(written), written)
    elif kind == "plugin":
        files = source.folder(written)
        notes += lint_plugin(label, files)
        config = notes[0].file
        if SERVERS in files and loadout.mcp_servers:
            config, text = f"{label}/{SERVERS}", decode_text(files[SERVERS].data)
    for server in loadout.mcp_servers:
        match = re.search(rf"(?<![\w-]){re.escape(server.name)}[\"']?\s*[:\]]", text)
        notes.append(Notes("mcp server", config, f"{server.name} of {name}"))
        line = text.count("\n", 0, match.start()) + 1 if match else 1
        found.servers.setdefault(name, {})[server.name] = notes[-1], line
    return notes
