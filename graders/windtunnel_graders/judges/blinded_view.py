"""An attempt as a judge may see it. Nothing reaches a judge but through here."""

import difflib
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from windtunnel_core.files.changes import is_tool_output
from windtunnel_core.files.tree import Tree, TreeEntry
from windtunnel_core.grading import JudgeInput
from windtunnel_core.trajectory import TrajectoryCall, TrajectoryStep
from windtunnel_graders.judges.masks import masks_for
from windtunnel_graders.tool_calls import is_tool_search, only_reads_skills, paths_read, shown_name
from windtunnel_graders.wording import storable
from windtunnel_graders.workspace import changes, is_binary, text_of

# MERGED steps:
# A trajectory without what the harness and the extensions put into it.


_INJECTED = re.compile(
    r"<(system[-_]\w+|\w+_(?:context|instructions|datetime)|INSTRUCTIONS|skill|reminder)\b[^>\n]{0,200}>"
)
_REMINDER = re.compile(r"<(system[-_]reminder)>")
_INJECTED_MESSAGE = ("Base directory for this skill", "# AGENTS.md instructions")


@dataclass(frozen=True)
class AttemptEvent:
    """Something that the user or the agent did. Its texts are not masked yet."""

    title: str
    text: str
    result: str | None = None
    call: TrajectoryCall | None = None


def events(material: JudgeInput) -> list[AttemptEvent]:
    found = [AttemptEvent("user", material.prompt)]
    results = {id(call): result for call, result in material.trajectory.calls()}
    turn_ended = False
    told: list[TrajectoryStep] = []
    for step in material.trajectory.steps:
        if step.source == "user" and turn_ended:
            told.append(step)
        if step.source != "agent":
            continue
        found += _follow_ups(told, material.prompt)
        told, turn_ended = [], not step.tool_calls
        calls = [
            call for call in step.tool_calls or () if not _only_loads_extension(call, material.blinding.paths)
        ]
        # What the agent says as it loads a skill is about the skill.
        if step.message.strip() and (calls or turn_ended):
            found.append(AttemptEvent("agent", step.message))
        found += (_call_event(call, results[id(call)]) for call in calls)
    return found


def _follow_ups(told: list[TrajectoryStep], prompt: str) -> Iterator[AttemptEvent]:
    """A harness may ask for a title first, so the prompt and what is put ahead of it can come late."""
    start = max((index + 1 for index, step in enumerate(told) if prompt.strip() in step.message), default=0)
    for step in told[start:]:
        text = _without_tags(_INJECTED, step.message).strip()
        if text and not text.startswith(_INJECTED_MESSAGE):
            yield AttemptEvent("user", text)


def _without_tags(opening: re.Pattern[str], text: str) -> str:
    kept, position = [], 0
    while found := opening.search(text, position):
        end = text.find(f"</{found[1]}>", found.end())
        if end < 0:
            break
        kept.append(text[position : found.start()])
        position = end + len(found[1]) + 3
    return "".join(kept) + text[position:]


def _only_loads_extension(call: TrajectoryCall, paths: Collection[str]) -> bool:
    """A call that does anything more than read an extension stays, or a judge could miss what it did."""
    if only_reads_skills(call) or is_tool_search(call):
        return True
    named = [path for path in paths if path in (call.extra.subject or "")]
    return bool(named) and any(f"/{path}/" in f"/{read}/" for read in paths_read(call) for path in named)


def _call_event(call: TrajectoryCall, result: str | None) -> AttemptEvent:
    action = call.extra
    if action.kind == "shell" and action.subject:
        text = f"$ {action.subject}"
    else:
        text = "\n".join(
            [shown_name(call), *(f"{key}: {_as_text(value)}" for key, value in call.arguments.items())]
        )
    title = "agent's tool call, which failed" if action.failed else "agent's tool call"
    return AttemptEvent(title, text, result and _without_tags(_REMINDER, result), call)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


# MERGED view:
# An attempt as a judge may see it. Nothing reaches a judge but through here.


_MAX_DIFFED_LINES = 3000
"""Past this many lines between the first and the last change, matching them up takes too long."""
_CONTEXT_LINES = 3


class BlindedView:
    def __init__(self, material: JudgeInput, question: str = "") -> None:
        self.material = material
        self.masks = masks_for(material.blinding)
        # These are the same in every arm, and a judge has to be able to find in the work what they ask for.
        self._common = f"{material.prompt}\n{question}"
        self.events = events(material)
        self._changes = changes(material.before, material.after)

    def mask(self, text: str, limit: int | None = None) -> str:
        return self.masks.cover(text, common=self._common, limit=limit)

    def name(self, path: str) -> str:
        """On one line, whatever the agent called it."""
        return " ".join(self.mask(storable(path)).splitlines())

    def step(self, number: int, limit: int | None = None) -> str:
        """Counted from 1. Its text is indented, so that nothing in it can pass for another step."""
        event = self.events[number - 1]
        parts = [f"[{number}] {event.title}", self._indented(event.text, limit)]
        if event.result is not None:
            parts += [f"[{number}] result", self._indented(event.result, limit)]
        return "\n".join(parts)

    def _indented(self, text: str, limit: int | None) -> str:
        lines = self.mask(text, limit).splitlines()
        cut = [f"[{len(text) - limit:,} more characters]"] if limit and len(text) > limit else []
        return "\n".join([*(f"  {line}" for line in lines), *cut])

    @cached_property
    def changed(self) -> dict[str, str]:
        """How each file changed, by its real path."""
        return {path: how for path, how in self._changes.items() if not is_tool_output(path)}

    @cached_property
    def paths(self) -> dict[str, str]:
        """The real path for each that is shown. It includes deleted files."""
        everything = sorted(self.material.after.keys() | self._changes.keys())
        shown: dict[str, str] = {}
        for path in everything:
            if path in self._changes or not self.is_extensions(path):
                name = self.name(path)
                while name in shown:  # two spellings of one masked name
                    name += "~"
                shown[name] = path
        return shown

    def is_extensions(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{own.rstrip('/')}/") for own in self.material.blinding.paths)

    def file(self, path: str, tree: Tree) -> str:
        return self._mask_file(path, _content(tree.get(path)))

    def diff(self, path: str, limit: int | None = None) -> str:
        old, new = (_content(tree.get(path)) for tree in (self.material.before, self.material.after))
        if self.is_extensions(path):  # lines of context would be the extension's, too few to be recognised
            old, new = self.mask(old), self.mask(new)
        body = _diff(old.splitlines(), new.splitlines())
        cut = f"\n[{len(body) - limit:,} more characters]" if limit and len(body) > limit else ""
        how = self._changes.get(path, "unchanged")
        return f"{how}: {self.name(path)}\n{self._mask_file(path, body, limit)}{cut}"

    def _mask_file(self, path: str, text: str, limit: int | None = None) -> str:
        """Where an extension quotes the project, the words are the project's."""
        original = "" if self.is_extensions(path) else _content(self.material.before.get(path))
        return self.masks.cover(text, common=f"{self._common}\n{original}", limit=limit)

    @cached_property
    def services(self) -> dict[str, str]:
        """Each one's state, not masked yet, by the name that is shown."""
        return {self.name(name): state for name, state in self.material.services.items()}


def _content(entry: TreeEntry | None) -> str:
    if entry is None or entry.kind == "folder":
        return ""
    if entry.kind == "link":
        return f"(a link to {text_of(entry.data)})"
    return f"(a binary file of {len(entry.data):,} bytes)" if is_binary(entry.data) else text_of(entry.data)


def _diff(old: list[str], new: list[str]) -> str:
    head = max(_common_prefix_length(old, new) - _CONTEXT_LINES, 0)
    old, new = old[head:], new[head:]
    tail = max(_common_prefix_length(old[::-1], new[::-1]) - _CONTEXT_LINES, 0)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    if not old or not new or max(len(old), len(new)) > _MAX_DIFFED_LINES:
        return "\n".join([f"@@ {head + 1}", *(f"-{line}" for line in old), *(f"+{line}" for line in new)])
    lines = []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES):
        lines.append(f"@@ {head + group[0][3] + 1}")
        for kind, old_start, old_end, new_start, new_end in group:
            lines += [f"{' ' if kind == 'equal' else '-'}{line}" for line in old[old_start:old_end]]
            lines += [f"+{line}" for line in new[new_start:new_end] if kind != "equal"]
    return "\n".join(lines)


def _common_prefix_length(old: list[str], new: list[str]) -> int:
    """How many lines the two start with in common."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(old), len(new)))
