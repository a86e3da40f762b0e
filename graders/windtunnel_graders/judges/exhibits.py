"""What is shown of an attempt at first, within a fixed size."""

import re
from dataclasses import dataclass

from windtunnel_core.grading import JudgeInput
from windtunnel_graders.judges.blinded_view import BlindedView
from windtunnel_graders.judges.masks import NAME_MASK, TEXT_MASK, is_everyday
from windtunnel_graders.wording import storable

# MERGED overview:
# What is shown of an attempt at first, within a fixed size.


_MAX_TASK_CHARS, _MAX_ANSWER_CHARS, _MAX_STEPS_CHARS, _MAX_CHANGES_CHARS, _MAX_SERVICES_CHARS = (
    6000,
    4000,
    8000,
    10_000,
    3000,
)
_MIN_STEP_CHARS = 500
_MAX_FILE_NAMES = 60


@dataclass(frozen=True)
class Exhibit:
    title: str
    """Our words, as is `rest`."""
    text: str
    """Graded content."""
    rest: str | None = None
    """If the text was cut short, how a judge reads the remainder."""


def task_exhibit(view: BlindedView, scale: int = 1) -> Exhibit:
    return _cut_exhibit(
        "The task that the agent was given",
        view,
        view.material.prompt,
        _MAX_TASK_CHARS * scale,
        "read_step 1",
    )


def work_exhibits(view: BlindedView, scale: int = 1) -> list[Exhibit]:
    said = [number for number, event in enumerate(view.events, 1) if event.title == "agent"]
    answer = view.events[said[-1] - 1].text if said else ""
    exhibits = [
        _steps_exhibit(view, scale),
        _changes_exhibit(view, _MAX_CHANGES_CHARS * scale),
        _cut_exhibit(
            "The agent's last message",
            view,
            answer,
            _MAX_ANSWER_CHARS * scale,
            f"read_step {said[-1] if said else 1}",
        ),
    ]
    for name, state in view.services.items():
        room = max(_MAX_SERVICES_CHARS * scale // len(view.services), 300)
        shown = _cut_exhibit("A service's name and final state", view, state, room, "read_service")
        exhibits.append(Exhibit(shown.title, f"{name}\n{shown.text}", shown.rest))
    return exhibits


def _cut_exhibit(title: str, view: BlindedView, text: str, limit: int, tool: str) -> Exhibit:
    rest = f"{len(text) - limit:,} more characters: use {tool}." if len(text) > limit else None
    return Exhibit(title, view.mask(text, limit), rest)


def _steps_exhibit(view: BlindedView, scale: int) -> Exhibit:
    """Taken from both ends, since the middle of a long run says least."""
    count = len(view.events)
    limit = max(_MIN_STEP_CHARS * scale, _MAX_STEPS_CHARS * scale // (2 * count))
    shown: dict[int, str] = {}
    room = _MAX_STEPS_CHARS * scale
    for turn in range(count - 1):
        number = count - turn // 2 if turn % 2 == 0 else 2 + turn // 2
        if room <= 0:
            break
        shown[number] = view.step(number, limit)
        room -= len(shown[number])
    notes = []
    if left_out := [number for number in range(2, count + 1) if number not in shown]:
        shown[left_out[0]] = f"[steps {left_out[0]} to {left_out[-1]} are left out]"
        notes.append(
            f"Steps {left_out[0]} to {left_out[-1]} of {count} are left out: use list_steps or search_steps."
        )
    if any(max(len(event.text), len(event.result or "")) > limit for event in view.events[1:]):
        notes.append("Long steps are shortened: use read_step.")
    text = "\n".join(shown[number] for number in sorted(shown))
    return Exhibit("The steps that followed the task", text, " ".join(notes) or None)


def _changes_exhibit(view: BlindedView, room: int) -> Exhibit:
    paths = list(view.changed)
    share = max(room // max(len(paths), 1), room // 8)
    diffs, shortened = [], False
    for path in paths:
        if room <= 0:
            break
        diffs.append(view.diff(path, share))
        shortened = shortened or diffs[-1].endswith(" more characters]")
        room -= len(diffs[-1])
    rest = paths[len(diffs) :]
    diffs += [f"{view.changed[path]}: {view.name(path)}" for path in rest[:_MAX_FILE_NAMES]]
    notes = ["Long changes are shortened."] if shortened else []
    if rest:
        notes.append(f"The changes to {len(rest):,} of {len(paths):,} files are left out.")
    how = f'{" ".join(notes)} Use list_files, and read_file with version "diff".' if notes else None
    return Exhibit("The changes to the files", "\n".join(diffs), how)


# MERGED blinding:
# The blinded attempt as a person marks it, and what blinding could not hide.


_SHEET_SCALE = 10
"""A person has no tools to read on with, and so gets this many times a judge's overview."""
_SPEAKS_OF_EXTENSION = re.compile(
    r"\b(?:skills?|plugins?|MCP|AGENTS\.md|CLAUDE\.md|GEMINI\.md)\b", re.IGNORECASE
)
_SKILL_PATH = re.compile(r"[/\\]skills[/\\]")


def sheet_view(material: JudgeInput, question: str = "") -> str:
    view = BlindedView(
        material, "\n".join([question, *_names_in_project_paths(BlindedView(material)).values()])
    )
    sections = []
    for exhibit in [task_exhibit(view, _SHEET_SCALE), *work_exhibits(view, _SHEET_SCALE)]:
        body = "\n".join(f"  {line}" for line in (exhibit.text or "(nothing)").splitlines())
        cut = "\nCut short. The stored attempt has the rest, which is not blinded." if exhibit.rest else ""
        sections.append(f"{exhibit.title}:\n{body}{cut}")
    return storable("\n\n".join(sections))


def giveaways(material: JudgeInput) -> list[str]:
    """What may still tell a judge this attempt's arm. The wording is fixed, so that they can be counted."""
    view = BlindedView(material)
    said = "\n".join(view.mask(event.text) for event in view.events if event.title == "agent")
    calls = [event for event in view.events if event.call]
    shown = "\n".join(view.mask(f"{event.text}\n{event.result or ''}") for event in calls)
    diffs = "\n".join(map(view.diff, view.changed))
    written = "\n".join(line for line in diffs.splitlines() if line.startswith(("+", "added")))
    in_every_arm = {*view.masks.names_in(material.prompt), *_names_in_project_paths(view)}

    def has_mask(text: str) -> bool:
        return TEXT_MASK in text or not in_every_arm.issuperset(re.findall(rf"{NAME_MASK}\d+", text))

    everyday = "|".join(re.escape(name) for name in material.blinding.names if is_everyday(name))
    signs = {
        "the agent's messages hold masked names or text": has_mask(said),
        "the agent's messages speak of a skill, server or instruction file": _SPEAKS_OF_EXTENSION.search(
            said
        ),
        "tool calls or their results hold masked names or text": has_mask(shown),
        "the agent called MCP tools": any(event.call and event.call.extra.kind == "mcp" for event in calls),
        "a command names a skill's folder": any(_SKILL_PATH.search(event.text) for event in calls),
        "the agent's changes hold a masked name": has_mask(written.replace(TEXT_MASK, "")),
        "the agent's changes copy an extension's text, which the judge cannot read": TEXT_MASK in written,
        "the agent changed a file that an extension put there": any(map(view.is_extensions, view.changed)),
        "a service's state holds masked names or text": any(
            has_mask(view.mask(s)) for s in view.services.values()
        ),
        "the agent quotes a name that is too ordinary to mask": everyday
        and re.search(rf"[`'\"](?:{everyday})[`'\"]", said),
    }
    return [sign for sign, seen in signs.items() if seen]


def _names_in_project_paths(view: BlindedView) -> dict[str, str]:
    """The names that the project's own paths hold, as CHANGELOG.md holds `changelog`, by their masks."""
    own = [
        path
        for path in view.material.before
        if not (view.is_extensions(path) or _SKILL_PATH.search(f"/{path}"))
    ]
    return view.masks.names_in("\n".join(own))
