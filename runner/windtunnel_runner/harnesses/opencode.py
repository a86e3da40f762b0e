"""The OpenCode CLI."""

import re
from dataclasses import replace
from typing import Any

from windtunnel_core.extensions.loadout import McpServer
from windtunnel_core.files.tree import FOLDER, Tree, TreeEntry, text_file
from windtunnel_runner.extensions.mcp_servers import START_TIMEOUT_S
from windtunnel_runner.harnesses.base import HarnessContext, Installation
from windtunnel_runner.harnesses.cli import CliHarness, CliState, Launch, gateway_url, npm_program
from windtunnel_runner.harnesses.cli_config import (
    helper_names,
    json_file,
    launchable_servers,
    native_protocol,
    project_setting,
    system_prompt_files,
)
from windtunnel_runner.harnesses.tool_names import McpNaming, ToolTable, action_of, server_names

_FOLDER = ".config/opencode"
_SYSTEM_PROMPT = f"{_FOLDER}/system-prompt.md"
_PROJECT_CONFIGS = ("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc")
_SCHEMA = b'{\n  "$schema": "https://opencode.ai/config.json",'
_PROVIDER = "windtunnel"
_CLIENTS = {
    "chat": "@ai-sdk/openai-compatible",
    "responses": "@ai-sdk/openai",
    "messages": "@ai-sdk/anthropic",
    # Google's client gives calls new ids, so that their results and events would match nothing.
    "gemini": "@ai-sdk/openai-compatible",
}
_SWITCHED_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
# Without these it fetches its library for plugin authors from npm, at every start.
_AS_IF_INSTALLED = {
    f"{_FOLDER}/node_modules": FOLDER,
    f"{_FOLDER}/package-lock.json": json_file(
        {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    ),
}
# It downloads ripgrep to here if PATH has none, and without one every skill fails to load.
_RIPGREP = ".cache/opencode/bin/rg"
_RIPGREP_STAND_IN = """#!/bin/sh
case "$*" in *--files*'!**/SKILL.md'*) exec find . -name .git -prune -o -type f ! -name SKILL.md -print;; esac
echo 'ripgrep is not installed. Use grep or find in the shell.' >&2
exit 127
"""


class OpenCode(CliHarness):
    """The `opencode` harness, which runs `opencode run`."""

    name = "opencode"
    program = npm_program(name, "opencode", "opencode-ai")
    features = CliHarness.features | {"system_prompt", "stdio", "http", "sse"}
    skills_folder = f"{_FOLDER}/skills"
    instruction_names = ("AGENTS.md", "CLAUDE.md")
    tools: ToolTable = {
        "bash": ("shell", "command"),
        "read": ("read", "filePath"),
        "write": ("write", "filePath"),
        "edit": ("write", "filePath"),
        "skill": ("skill", "name"),
    }
    mcp_naming = McpNaming("", "_", distinct=False)

    def install(self, context: HarnessContext) -> Installation:
        """OpenCode adds `$schema` to a project's settings. Adding it first keeps it out of the diff."""
        files, marked = super().install(context), {}
        for path in _PROJECT_CONFIGS:
            entry = context.workspace.get(path)
            if entry and entry.kind == "file" and not project_setting(context.workspace, path, "$schema"):
                marked[path] = TreeEntry("file", re.sub(rb"\A\s*\{", _SCHEMA, entry.data), entry.executable)
        return replace(files, workspace=files.workspace | marked)

    def home_files(self, context: HarnessContext) -> Tree:
        models = [context.session.model_name, *helper_names(context.target)]
        client = _CLIENTS[native_protocol(context.target)]
        # Under the proxy's own address, it would send proxied requests down a model call's connection.
        origin = gateway_url(context).replace("//127.0.0.1:", "//localhost:")
        options = {"baseURL": f"{origin}/v1", "apiKey": context.session.token}
        system_prompt = system_prompt_files(context.loadout, _SYSTEM_PROMPT)
        config = {
            "model": f"{_PROVIDER}/{models[0]}",
            "small_model": f"{_PROVIDER}/{models[:2][-1]}",
            "enabled_providers": [_PROVIDER],
            "provider": {_PROVIDER: {"npm": client, "options": options, "models": {m: {} for m in models}}},
            "share": "disabled",
            "instructions": [f"{context.info.home}/{path}" for path in system_prompt],
            "mcp": {server.name: _server_entry(server) for server in launchable_servers(context)},
        }
        files = {
            f"{_FOLDER}/opencode.json": json_file(config),
            _RIPGREP: text_file(_RIPGREP_STAND_IN, executable=True),
        }
        return files | _AS_IF_INSTALLED | system_prompt

    def launch(self, context: HarnessContext, prompt: str, conversation: str | None) -> Launch:
        command = ["opencode", "run", "--model", f"{_PROVIDER}/{context.session.model_name}"]
        command += ["--format", "json", "--auto"]
        # Without a title, it spends a model call on one.
        command += ["--session", conversation] if conversation else ["--title", "Trial"]
        env = {f"OPENCODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF}
        return Launch([*command, *context.target.args], env, stdin=prompt)

    def read_event(self, event: dict[str, Any], state: CliState) -> None:
        state.conversation = state.conversation or event.get("sessionID")
        if event["type"] == "error":
            state.error = (event["error"].get("data") or {}).get("message") or event["error"]["name"]
        elif event["type"] == "step_finish" and state.error:  # as after compacting a full context
            state.error, state.recovered = None, True
        elif event["type"] == "tool_use":
            part, result = event["part"], event["part"]["state"]
            # It hands a call that it cannot make sense of to a tool of this name, which succeeds.
            failed = result["status"] == "error" or part["tool"] == "invalid"
            exited_badly = part["tool"] == "bash" and (result.get("metadata") or {}).get("exit", 0) != 0
            state.calls.started(part["callID"], result.get("input"))
            state.calls.ended(part["callID"], failed=failed or exited_badly)

    def settle(self, state: CliState) -> None:
        """Also recognise the project's own MCP servers, since nothing in a tool's name marks it as theirs."""
        super().settle(state)
        context, servers = state.context, server_names(state.context.loadout)
        for path in _PROJECT_CONFIGS:
            servers |= {name: name for name in project_setting(context.workspace, path, "mcp") or ()}
        for matched in context.tool_calls():
            context.call_actions[matched.id] = action_of(matched.call, self.tools, self.mcp_naming, servers)


def _server_entry(server: McpServer) -> dict[str, Any]:
    waiting = {"timeout": START_TIMEOUT_S * 1000}
    if server.transport == "stdio":
        command = [server.command, *server.args]
        return {"type": "local", "command": command, "environment": dict(server.env), **waiting}
    return {"type": "remote", "url": server.url, "headers": dict(server.headers), "oauth": False, **waiting}
