"""The agents that Windtunnel drives, by the name that a suite gives them."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, cast

from windtunnel_core.errors import InputError
from windtunnel_core.formats.validation import suggest
from windtunnel_core.suite.target import Target
from windtunnel_runner.harnesses.base import Harness

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

ENTRY_POINT_GROUP = "windtunnel.harnesses"
COMMAND = "command"
HARNESSES = {
    "builtin": "windtunnel_runner.harnesses.builtin:Builtin",
    "claude-code": "windtunnel_runner.harnesses.claude_code:ClaudeCode",
    "codex": "windtunnel_runner.harnesses.codex:Codex",
    "gemini": "windtunnel_runner.harnesses.gemini:Gemini",
    "copilot": "windtunnel_runner.harnesses.copilot:Copilot",
    "opencode": "windtunnel_runner.harnesses.opencode:OpenCode",
}


def harness_for(target: Target) -> Harness:
    if target.harness == COMMAND and target.command:
        from windtunnel_runner.harnesses.command import TemplatedCli

        return TemplatedCli(target.command)
    return harness_named(target.harness)


@cache
def harness_named(name: str) -> Harness:
    """Any but `command`, which is nothing without its target. Raises `InputError` if there is none."""
    if name in HARNESSES:
        module, _, attribute = HARNESSES[name].partition(":")
        return cast(Harness, getattr(import_module(module), attribute)())
    if name == COMMAND:
        what = "the `command` harness has nothing to run"
        raise InputError(what, 'add `command: {run: [PROGRAM, "{prompt}"]}` to the target')
    added = _entry_points()
    if name not in added.names:
        raise InputError(f"there is no harness {name!r}", suggest(name, [*HARNESSES, COMMAND, *added.names]))
    try:
        return cast(Harness, added[name].load()())
    except Exception as error:
        what = f"the harness {name!r} cannot be loaded from {added[name].value}: {error!r}"
        raise InputError(what, "repair or reinstall the package that adds it") from None


def _entry_points() -> "EntryPoints":
    # It reads every installed package's metadata, so the harnesses above are found without it.
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)
