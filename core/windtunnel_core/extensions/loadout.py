"""An extension's stored files, sorted into the parts that a harness installs: skills, servers and so on."""

import json
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from windtunnel_core.errors import InputError
from windtunnel_core.extensions.skill import SKILL_FILE, Skill, read_skill, skills_in
from windtunnel_core.files.tree import Tree, TreeEntry, contents_of, is_within, text_file, under
from windtunnel_core.formats.json_file import parse_json
from windtunnel_core.formats.text import decode_text
from windtunnel_core.suite.extension import Extension

MANIFEST = ".claude-plugin/plugin.json"
SERVERS = ".mcp.json"

_BACKGROUND_PARTS = {"hooks": "hooks/hooks.json", "lspServers": ".lsp.json", "outputStyles": "output-styles"}

TEXT_FILE = "text.md"
"""The one file in the stored input of an extension that is only text."""
SERVERS_FILE = "servers.json"
"""In a stored input, the MCP servers in one shape, with their variables unexpanded."""
ROOT = "root"
"""In a stored input, the folder that goes into the sandbox, outside the workspace."""


@dataclass(frozen=True)
class PluginParts:
    """The parts of a Claude plugin that only a harness with plugin support can use."""

    name: str | None
    commands: tuple[Skill, ...]
    agents: tuple[Skill, ...]
    unseen: tuple[str, ...]
    """Hooks and the like, which act without being offered to the model."""

    @property
    def labels(self) -> list[str]:
        named = (("commands", self.commands), ("agents", self.agents))
        return [
            *self.unseen,
            *(f"{kind} ({', '.join(item.name for item in items)})" for kind, items in named if items),
        ]


def manifest_of(root: Tree, name: str = MANIFEST) -> dict[str, Any]:
    """Return a plugin's manifest, or an empty one. `name` is the file to blame in an error."""
    manifest = parse_json(decode_text(root[MANIFEST].data), name) if MANIFEST in root else {}
    if not isinstance(manifest, dict):
        raise InputError("it is not a mapping of fields", 'write {"name": "my-plugin"}', name)
    return manifest


def listed_paths(manifest: dict[str, Any], key: str) -> list[str]:
    """Return the paths under one key of a manifest, which may hold one path or a list."""
    value = manifest.get(key)
    items = value if isinstance(value, list) else [value]
    return [posixpath.normpath(item) for item in items if isinstance(item, str)]


def plugin_skills(root: Tree) -> tuple[Skill, ...]:
    skills: dict[str, Skill] = {}
    for folder in ("skills", *listed_paths(manifest_of(root), "skills")):
        if f"{folder}/{SKILL_FILE}" in root:
            parent, name = posixpath.split(folder)
            found = skills_in(under(folder, contents_of(folder, root)), parent) if name else []
        else:
            found = skills_in(root, folder)
        skills |= {skill.name: skill for skill in found}
    return tuple(skills.values())


def plugin_parts(root: Tree) -> PluginParts:
    manifest = manifest_of(root)
    name = manifest.get("name")
    return PluginParts(
        name if isinstance(name, str) and name else None,
        _read_prompts(root, ["commands", *listed_paths(manifest, "commands")]),
        _read_prompts(root, ["agents", *listed_paths(manifest, "agents")]),
        tuple(
            key
            for key, usual in _BACKGROUND_PARTS.items()
            if manifest.get(key) or any(is_within(path, usual) for path in root)
        ),
    )


def _read_prompts(root: Tree, folders: list[str]) -> tuple[Skill, ...]:
    """Read a plugin's commands or agents, which are Markdown with front matter, as skills are."""
    return tuple(
        read_skill(posixpath.basename(path).removesuffix(".md"), {SKILL_FILE: entry})
        for path, entry in sorted(root.items())
        if path.endswith(".md") and any(is_within(path, folder) for folder in folders)
    )


@dataclass(frozen=True)
class McpServer:
    """How to start or reach an MCP server. A harness gets it with variables and sandbox paths filled in."""

    name: str
    transport: Literal["stdio", "http", "sse"]
    command: str = ""
    args: tuple[str, ...] = ()
    """For a harness, `command` and `args` alone start the server, in its working folder."""
    env: Mapping[str, str] = field(default_factory=dict)
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    cwd: str = ""
    """The configured working folder. It is folded into `command` before a harness gets the server."""

    @property
    def texts(self) -> list[str]:
        """Every value that may hold a variable."""
        return [self.command, *self.args, *self.env.values(), self.url, *self.headers.values(), self.cwd]


@dataclass(frozen=True)
class Plugin:
    """A plugin installed whole. A harness with no plugin support gets only its skills and servers."""

    name: str
    folder: str
    """In the sandbox."""
    server_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Loadout:
    """What one extension, or a whole profile, puts into a harness."""

    skills: tuple[Skill, ...] = ()
    instructions: tuple[str, ...] = ()
    system_prompts: tuple[str, ...] = ()
    mcp_servers: tuple[McpServer, ...] = ()
    plugins: tuple[Plugin, ...] = ()

    # Windtunnel installs the remaining parts itself, so a harness can ignore them.
    supplied_skills: tuple[Skill, ...] = ()
    files: Tree = field(default_factory=dict)
    """Laid over the workspace."""
    root: Tree = field(default_factory=dict)
    """One extension's own folder."""
    programs: tuple[str, ...] | None = None
    """What one extension's folder adds to PATH, before any `install`. None unless it is a `bin`."""
    plugin_parts: PluginParts | None = None
    """None unless this is the loadout of a single plugin."""

    @property
    def offered_names(self) -> list[str]:
        """Its skills, under each of their names, and its servers, spelled as in `Record.offered`."""
        skills = (name for skill in (*self.skills, *self.supplied_skills) for name in skill.names)
        return [*(f"skill:{name}" for name in skills), *(f"mcp:{item.name}" for item in self.mcp_servers)]

    @classmethod
    def of(cls, extension: Extension, stored: Tree) -> "Loadout":
        """Sort one extension's stored files into their parts."""
        match extension.kind:
            case "skill" if extension.supply:
                skills = tuple(skills_in(stored))
                return cls(supplied_skills=skills, root=skills[0].files)
            case "skill":
                return cls(skills=tuple(skills_in(stored)))
            case "instructions":
                return cls(instructions=(decode_text(stored[TEXT_FILE].data),))
            case "system_prompt":
                return cls(system_prompts=(decode_text(stored[TEXT_FILE].data),))
            case "files":
                return cls(files=stored)
            case "bin":
                runnable = (
                    path for path, entry in stored.items() if entry.executable or entry.kind == "link"
                )
                return cls(root=stored, programs=tuple(sorted(path for path in runnable if "/" not in path)))
        root = contents_of(ROOT, stored)
        servers = tuple(
            McpServer(**fields | {"args": tuple(fields["args"])})
            for fields in json.loads(stored[SERVERS_FILE].data)
        )
        if extension.kind == "mcp":
            return cls(mcp_servers=servers, root=root)
        return cls(plugin_skills(root), mcp_servers=servers, root=root, plugin_parts=plugin_parts(root))

    @classmethod
    def joined(cls, loadouts: Iterable["Loadout"]) -> "Loadout":
        """Combine several extensions' loadouts into a profile's."""
        parts = list(loadouts)
        return cls(
            skills=tuple(skill for part in parts for skill in part.skills),
            instructions=tuple(text for part in parts for text in part.instructions),
            system_prompts=tuple(text for part in parts for text in part.system_prompts),
            mcp_servers=tuple(server for part in parts for server in part.mcp_servers),
            plugins=tuple(plugin for part in parts for plugin in part.plugins),
            supplied_skills=tuple(skill for part in parts for skill in part.supplied_skills),
            files={path: entry for part in parts for path, entry in part.files.items()},
        )


def servers_file(servers: Sequence[McpServer]) -> TreeEntry:
    return text_file(json.dumps([asdict(server) for server in servers], indent=1, sort_keys=True))
