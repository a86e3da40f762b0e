"""Match the calls that Codex reports with those on the wire. They share no id, only order and content."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from windtunnel_core.conversation import ToolCall
from windtunnel_core.trajectory import Action, Call
from windtunnel_runner.harnesses.base import Setting
from windtunnel_runner.harnesses.cli import Reported
from windtunnel_runner.harnesses.vocabulary import loosely

TOOL_ITEMS = ("command_execution", "file_change", "mcp_tool_call")

_REPORTED = ("exec_command", "shell_command", "apply_patch")
_SCRIPTS = ("exec", "wait")
"""Code mode's tools: one starts a script, and the other lets it go on."""
_REFUSAL = re.compile(
    r"Script (failed|error)|apply_patch verification failed|unsupported (custom tool )?call"
    r"|failed to parse function arguments|\w+ failed[: ]"
)


def match_to_wire(reports: Iterable[Reported], setting: Setting) -> None:
    wire = [(made.turn, replace(made.call, id=made.id)) for made in setting.wire_calls()]
    _note_refusals(setting)
    setting.inner_calls.clear()
    claimed: Counter[tuple[str, str]] = Counter()
    for report in reports:
        inner = _as_call(report.item)
        # Codex can start a call before the reply that holds it has ended.
        possible = [(turn, call) for turn, call in wire if turn <= report.after_exchanges]
        direct = (call for _, call in possible if call.name not in _SCRIPTS and not claimed[call.id, ""])
        if made := next((call for call in direct if _is_same(call, inner)), None):
            claimed[made.id, ""] += 1
            setting.call_actions[made.id] = inner.extra
            setting.call_failed.pop(made.id, None)
            if inner.extra.failed is not None:
                setting.call_failed[made.id] = inner.extra.failed
        elif script := _script_that_ran(inner, possible, report.after_exchanges, claimed):
            siblings = setting.inner_calls.setdefault(script.id, [])
            inner.tool_call_id = f"{script.id}.{len(siblings) + 1}"
            siblings.append(inner)


def _note_refusals(setting: Setting) -> None:
    """A call that Codex refuses never starts, and so has no event."""
    for made in setting.wire_calls():
        if made.result:
            refused = bool(_REFUSAL.match(made.result.text))
            has_event = made.call.name in _REPORTED or (made.call.namespace or "").startswith("mcp__")
            if refused or not has_event:
                setting.call_failed[made.id] = refused


def _script_that_ran(
    inner: Call, wire: list[tuple[int, ToolCall]], answered: int, claimed: Counter[tuple[str, str]]
) -> ToolCall | None:
    """The first that spells the call out and has not made it yet, or else the one that was running."""
    scripts = [(turn, call) for turn, call in wire if call.name in _SCRIPTS]
    sign = _sign(inner)
    for _, script in scripts:
        if len(re.findall(sign, _text(script))) > claimed[script.id, sign]:
            claimed[script.id, sign] += 1
            return script
    running = [call for turn, call in scripts if turn < answered] or [call for _, call in scripts]
    return running[-1] if running else None


def _sign(inner: Call) -> str:
    """A pattern for the call in a script's source."""
    action = inner.extra
    if action.kind == "mcp":
        return rf"mcp__{loosely(action.server or '')}__{loosely(action.tool or '')}\b"
    if action.kind == "write":
        names = (re.split(r"[/\\]", path)[-1] for path in (action.subject or "").split("\n"))
        return rf"File: [^\n]{{0,500}}?(?:{'|'.join(map(re.escape, names))})"
    command = action.subject or ""
    spellings = {command, json.dumps(command)[1:-1], json.dumps(command, ensure_ascii=False)[1:-1]}
    return rf"""["'`](?:{"|".join(map(re.escape, sorted(spellings)))})["'`]"""


def _is_same(call: ToolCall, inner: Call) -> bool:
    if inner.extra.kind == "shell":
        return inner.extra.subject in (call.arguments.get("cmd"), call.arguments.get("command"))
    if inner.extra.kind == "write":
        is_patch = call.name == "apply_patch" or "apply_patch" in _text(call)
        return is_patch and bool(re.search(_sign(inner), _text(call)))
    name = f"{call.namespace.removesuffix('__')}__{call.name}" if call.namespace else call.name
    return bool(re.fullmatch(_sign(inner), name)) and call.arguments == inner.arguments


def _text(call: ToolCall) -> str:
    return "\n".join(value for value in call.arguments.values() if isinstance(value, str))


def _as_call(item: dict[str, Any]) -> Call:
    failed = None if item["status"] == "in_progress" else item["status"] != "completed"
    arguments: dict[str, Any]
    if item["type"] == "command_execution":
        command = _without_shell(item["command"])
        name, arguments, action = "exec_command", {"cmd": command}, Action(kind="shell", subject=command)
    elif item["type"] == "file_change":
        paths = "\n".join(change["path"] for change in item["changes"])
        name, arguments = "apply_patch", {"changes": item["changes"]}
        action = Action(kind="write", subject=paths)
    else:
        name, arguments = f"mcp__{item['server']}__{item['tool']}", item.get("arguments") or {}
        action = Action(kind="mcp", server=item["server"], tool=item["tool"])
    action.failed = failed
    return Call(tool_call_id="", function_name=name, arguments=arguments, extra=action)


def _without_shell(command: str) -> str:
    """Codex reports `ls` as `/bin/bash -lc ls`."""
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    if len(words) < 3 or words[-2] not in ("-lc", "-c", "-Command", "/c"):
        return command
    # Codex's quoting escapes these inside double quotes, as a shell needs, and shlex leaves that in.
    quoted = re.sub(r"""'[^']*'|\\.|"(?:\\.|[^"\\])*\"""", _unescape_for_shlex, command, flags=re.S)
    return shlex.split(quoted)[-1]


def _unescape_for_shlex(part: re.Match[str]) -> str:
    if not part[0].startswith('"'):
        return part[0]
    return re.sub(r"\\(.)", lambda pair: pair[1] if pair[1] in "$`" else pair[0], part[0], flags=re.S)
