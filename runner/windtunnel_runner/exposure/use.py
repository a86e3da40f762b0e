"""Whether the agent used an extension's servers, files or programs. `skill_uses` decides for its skills."""

import ntpath
import posixpath
import re
from collections.abc import Collection, Iterable

from windtunnel_core.extensions.loadout import Loadout
from windtunnel_core.extensions.skill import SKILL_FILE, Skill, read_skill, same_server
from windtunnel_core.extensions.skill_use import (
    MIN_SHOWN_SHARE,
    KnownSkills,
    all_lines,
    distinctive_lines,
    shown_share,
)
from windtunnel_core.files.tree import Tree, text_file
from windtunnel_core.formats.text import decode_text
from windtunnel_core.shell.reader import invocations
from windtunnel_runner.exposure.model_view import ModelView

MAX_COMPARED_BYTES = 256 << 10


def known_skills(installed: Iterable[Loadout], workspace: Tree) -> KnownSkills:
    """The skills of a profile's stored loadouts, and those of the workspace before they are installed."""
    loadouts = list(installed)
    joined = Loadout.joined(loadouts)
    commands = [item for each in loadouts if each.plugin_parts for item in each.plugin_parts.commands]
    project = skills_among({path: entry for path, entry in workspace.items() if path not in joined.files})
    own = [*joined.skills, *commands, *skills_among(joined.files)]
    return KnownSkills(own, joined.supplied_skills, project)


def skills_among(files: Tree) -> list[Skill]:
    """The skills at any depth, without their other files."""
    texts = texts_of({path: entry for path, entry in files.items() if path.endswith(f"/{SKILL_FILE}")})
    return [read_skill(path.split("/")[-2], {SKILL_FILE: text_file(text)}) for path, text in texts.items()]


def used_names(view: ModelView) -> list[str]:
    """The skills and servers that the agent called for, in order."""
    skills = [(use.call, use.name) for use in view.skill_uses if use.call is not None]
    servers = [(index, call.extra.server or "") for index, (call, _) in enumerate(view.calls)]
    return list(dict.fromkeys(name for _, name in sorted(skills + servers) if name))


def was_delegated_to(agent: Skill, view: ModelView) -> bool:
    return any(
        str(call.arguments.get(key)).rpartition(":")[2] == agent.name
        for call, _ in view.calls
        for key in ("subagent_type", "agent_type")
    )


def was_called(server: str, view: ModelView) -> bool:
    """Whether the agent called an MCP server. A call that failed still shows that the agent chose it."""
    return any(call.extra.kind == "mcp" and same_server(server, call.extra.server) for call, _ in view.calls)


def texts_of(files: Tree) -> dict[str, str]:
    return {
        path: decode_text(entry.data[:MAX_COMPARED_BYTES], "replace")
        for path, entry in files.items()
        if entry.kind == "file" and entry.data.strip() and b"\0" not in entry.data[:MAX_COMPARED_BYTES]
    }


def was_read(files: Tree, view: ModelView) -> bool:
    """Whether a tool showed part of a file under its name, or most of it in any way, or the agent ran it."""
    texts = texts_of(files)
    for (call, _), result in zip(view.calls, view.results, strict=True):
        if not result or call.extra.kind == "write":
            continue
        asked = str(call.arguments)
        for path, text in texts.items():
            is_asked_for = posixpath.basename(path) in asked
            lines = distinctive_lines(text) or (all_lines(text) if is_asked_for else ())
            if is_asked_for or path in result:
                if any(line in result for line in lines):
                    return True
            elif (
                len(result) >= MIN_SHOWN_SHARE * sum(map(len, lines))
                and shown_share(lines, result) >= MIN_SHOWN_SHARE
            ):
                return True
    return was_run([posixpath.basename(path) for path in files], view)


def was_run(programs: Collection[str], view: ModelView) -> bool:
    names = {*programs, *(re.sub(r"\.(exe|cmd|bat|ps1)$", "", name) for name in programs)}
    return any(
        call.extra.kind == "shell" and _invoked(call.extra.subject or "", names) for call, _ in view.calls
    )


def _invoked(command: str, names: Collection[str]) -> bool:
    parts = invocations(command) if any(name in command for name in names) else ()
    run = (word for part in parts for word in (*part.words[:1], part.script, part.module) if word)
    return any(ntpath.basename(word) in names for word in run)  # it splits at either kind of slash
