"""A trajectory's tool calls, each with its result and the programs that it ran."""

from dataclasses import dataclass

from windtunnel_core.shell import Invocation, ShellReader
from windtunnel_core.trajectory import Call, Trajectory

_FOLDER_ARGUMENTS = ("workdir", "cwd", "dir_path", "directory")
_CONTENT_ARGUMENTS = ("content", "file_text")
_TYPED_INPUT = {"write_stdin": "chars", "write_bash": "input", "write_powershell": "input"}
"""Tools that type into a terminal that an earlier call opened, and the argument that holds the text."""


@dataclass(frozen=True)
class ParsedCall:
    """A tool call, with its shell text parsed in the light of the calls before it."""

    call: Call
    result: str | None
    commands: list[Invocation]


def parsed_calls(trajectory: Trajectory) -> list[ParsedCall]:
    """Each tool call in order."""
    reader, parsed = ShellReader(), []
    for call, result in trajectory.calls():
        action, commands = call.extra, []
        if action.kind == "shell":
            commands = reader.read(action.subject or "", _argument(call, *_FOLDER_ARGUMENTS))
        elif action.kind == "write" and action.subject and not action.failed:
            reader.note_file(action.subject, _argument(call, *_CONTENT_ARGUMENTS))
        elif call.function_name in _TYPED_INPUT:
            typed = _argument(call, _TYPED_INPUT[call.function_name]) or ""
            commands = reader.read(typed.replace("{enter}", "\n"))
        parsed.append(ParsedCall(call, result, commands))
    return parsed


def _argument(call: Call, *names: str) -> str | None:
    return next((value for name in names if isinstance(value := call.arguments.get(name), str)), None)
