"""OpenAI's Codex CLI."""

import json
import re
import shlex
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from windtunnel_core.conversation import ToolCall
from windtunnel_core.extensions.loadout import McpServer
from windtunnel_core.files.tree import Tree, text_file
from windtunnel_core.formats.text import decode_text
from windtunnel_core.trajectory import Action, TrajectoryCall
from windtunnel_runner.extensions.mcp_servers import START_TIMEOUT_S
from windtunnel_runner.harnesses.base import HarnessContext
from windtunnel_runner.harnesses.cli import (
    CALL_TIMEOUT_MS,
    CliHarness,
    CliState,
    Launch,
    ReportedCall,
    gateway_url,
    npm_program,
)
from windtunnel_runner.harnesses.cli_config import launchable_servers
from windtunnel_runner.harnesses.tool_names import ToolTable, loose_name_pattern

_TOOL_ITEMS = ("command_execution", "file_change", "mcp_tool_call")

_TOOLS_WITH_EVENTS = ("exec_command", "shell_command", "apply_patch")
_CODE_MODE_TOOLS = ("exec", "wait")
"""Code mode's tools: one starts a script, and the other lets it go on."""
_REFUSAL = re.compile(
    r"Script (failed|error)|apply_patch verification failed|unsupported (custom tool )?call"
    r"|failed to parse function arguments|\w+ failed[: ]"
)

_CONFIG = ".codex/config.toml"
_OVERRIDE = "AGENTS.override.md"
_KEY_VARIABLE = "WINDTUNNEL_GATEWAY_TOKEN"


class Codex(CliHarness):
    """The `codex` harness, which runs `codex exec`."""

    name = "codex"
    program = npm_program(name, "codex", "@openai/codex")
    features = CliHarness.features | {"system_prompt", "stdio", "http"}
    usual_listings = {"skill": "name_only", "mcp": "deferred"}
    skills_folder = ".agents/skills"
    instruction_names = ("AGENTS.md",)
    tools: ToolTable = {
        "exec_command": ("shell", "cmd"),
        "shell_command": ("shell", "command"),
        "view_image": ("read", "path"),
    }

    def instruction_names_in(self, workspace: Tree) -> Sequence[str]:
        return [_OVERRIDE] if _OVERRIDE in workspace else self.instruction_names

    def home_files(self, context: HarnessContext) -> Tree:
        provider = {"name": "windtunnel", "base_url": f"{gateway_url(context)}/v1", "env_key": _KEY_VARIABLE}
        timeouts = {"stream_idle_timeout_ms": CALL_TIMEOUT_MS}  # it counts a keep-alive as silence
        servers = {name: {"env_vars": list(context.env)} for name in _project_servers(context.workspace)}
        config = {
            "model_provider": "windtunnel",
            "model_providers": {"windtunnel": provider | timeouts | {"wire_api": "responses"}},
            "projects": {context.info.workspace: {"trust_level": "trusted"}},
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            "features": {"plugins": False},  # or it fetches a catalogue of them
            "mcp_optional_startup_grace_ms": START_TIMEOUT_S * 1000,
            "mcp_servers": servers
            | {server.name: _server_entry(server) for server in launchable_servers(context)},
        }
        if context.loadout.system_prompts:
            config["developer_instructions"] = "\n\n".join(map(str.strip, context.loadout.system_prompts))
        return {_CONFIG: text_file("".join(f"{key} = {_toml(value)}\n" for key, value in config.items()))}

    def launch(self, context: HarnessContext, prompt: str, conversation: str | None) -> Launch:
        command = ["codex", "exec", "--json", "--model", context.session.model_name, "--skip-git-repo-check"]
        command += ["--dangerously-bypass-approvals-and-sandbox", *context.target.args]
        command += ["resume", conversation, "-"] if conversation else []
        return Launch(command, {_KEY_VARIABLE: context.session.token}, stdin=prompt)

    def read_event(self, event: dict[str, Any], state: CliState) -> None:
        if event["type"] == "thread.started":
            state.conversation = event["thread_id"]
        elif event["type"] == "turn.failed":
            state.error = event["error"]["message"]
        elif event["type"].startswith("item.") and (item := event["item"])["type"] in _TOOL_ITEMS:
            key = (state.launches, item["id"])
            first = state.reported.get(key) or ReportedCall(item, len(state.context.session.exchanges))
            kept = {k: v for k, v in item.items() if k not in ("aggregated_output", "result")}
            state.reported[key] = replace(first, item=kept)

    def settle(self, state: CliState) -> None:
        match_reported_calls(state.reported.values(), state.context)


def _server_entry(server: McpServer) -> dict[str, Any]:
    timeouts = {"required": True, "startup_timeout_sec": START_TIMEOUT_S}
    if server.transport == "stdio":
        return {"command": server.command, "args": server.args, "env": server.env, **timeouts}
    return {"url": server.url, "http_headers": server.headers, **timeouts}


def _project_servers(workspace: Tree) -> Iterator[str]:
    """The project's own local servers, to which Codex would not pass the scenario's variables or proxy."""
    try:
        servers = tomllib.loads(decode_text(workspace[_CONFIG].data))["mcp_servers"]
        yield from (name for name, entry in servers.items() if "command" in entry)
    except (LookupError, ValueError, TypeError, AttributeError, RecursionError):
        return


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    # JSON's strings, arrays and numbers are TOML's too, but for surrogate pairs and a raw DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def match_reported_calls(reports: Iterable[ReportedCall], context: HarnessContext) -> None:
    """Match the calls that Codex reports to the model's calls. They share no id, only order and content."""
    calls = [(matched.turn, replace(matched.call, id=matched.id)) for matched in context.tool_calls()]
    _note_refusals(context)
    context.inner_calls.clear()
    claimed: Counter[tuple[str, str]] = Counter()
    for report in reports:
        inner = _as_call(report.item)
        # Codex can start a call before the reply that holds it has ended.
        possible = [(turn, call) for turn, call in calls if turn <= report.after_exchanges]
        direct = (
            call for _, call in possible if call.name not in _CODE_MODE_TOOLS and not claimed[call.id, ""]
        )
        if matched := next((call for call in direct if _is_same_call(call, inner)), None):
            claimed[matched.id, ""] += 1
            context.call_actions[matched.id] = inner.extra
            context.call_failed.pop(matched.id, None)
            if inner.extra.failed is not None:
                context.call_failed[matched.id] = inner.extra.failed
        elif script := _script_that_ran(inner, possible, report.after_exchanges, claimed):
            siblings = context.inner_calls.setdefault(script.id, [])
            inner.tool_call_id = f"{script.id}.{len(siblings) + 1}"
            siblings.append(inner)


def _note_refusals(context: HarnessContext) -> None:
    """Mark the calls that Codex refused, which never start and so have no event."""
    for matched in context.tool_calls():
        if matched.result:
            refused = bool(_REFUSAL.match(matched.result.text))
            has_event = matched.call.name in _TOOLS_WITH_EVENTS or (matched.call.namespace or "").startswith(
                "mcp__"
            )
            if refused or not has_event:
                context.call_failed[matched.id] = refused


def _script_that_ran(
    inner: TrajectoryCall,
    calls: list[tuple[int, ToolCall]],
    after_exchanges: int,
    claimed: Counter[tuple[str, str]],
) -> ToolCall | None:
    """The script that made a call: the first with an unmatched copy in its source, or the one running."""
    scripts = [(turn, call) for turn, call in calls if call.name in _CODE_MODE_TOOLS]
    pattern = _source_pattern(inner)
    for _, script in scripts:
        if len(re.findall(pattern, _argument_text(script))) > claimed[script.id, pattern]:
            claimed[script.id, pattern] += 1
            return script
    running = [call for turn, call in scripts if turn < after_exchanges] or [call for _, call in scripts]
    return running[-1] if running else None


def _source_pattern(inner: TrajectoryCall) -> str:
    """A pattern that finds the call in a script's source."""
    action = inner.extra
    if action.kind == "mcp":
        return rf"mcp__{loose_name_pattern(action.server or '')}__{loose_name_pattern(action.tool or '')}\b"
    if action.kind == "write":
        names = (re.split(r"[/\\]", path)[-1] for path in (action.subject or "").split("\n"))
        return rf"File: [^\n]{{0,500}}?(?:{'|'.join(map(re.escape, names))})"
    command = action.subject or ""
    spellings = {command, json.dumps(command)[1:-1], json.dumps(command, ensure_ascii=False)[1:-1]}
    return rf"""["'`](?:{"|".join(map(re.escape, sorted(spellings)))})["'`]"""


def _is_same_call(call: ToolCall, inner: TrajectoryCall) -> bool:
    if inner.extra.kind == "shell":
        return inner.extra.subject in (call.arguments.get("cmd"), call.arguments.get("command"))
    if inner.extra.kind == "write":
        is_patch = call.name == "apply_patch" or "apply_patch" in _argument_text(call)
        return is_patch and bool(re.search(_source_pattern(inner), _argument_text(call)))
    name = f"{call.namespace.removesuffix('__')}__{call.name}" if call.namespace else call.name
    return bool(re.fullmatch(_source_pattern(inner), name)) and call.arguments == inner.arguments


def _argument_text(call: ToolCall) -> str:
    return "\n".join(value for value in call.arguments.values() if isinstance(value, str))


def _as_call(item: dict[str, Any]) -> TrajectoryCall:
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
    return TrajectoryCall(tool_call_id="", function_name=name, arguments=arguments, extra=action)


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
