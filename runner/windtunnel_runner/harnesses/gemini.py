"""Google's Gemini CLI."""

import re
from typing import Any

from windtunnel_core.extensions.loadout import McpServer
from windtunnel_core.files.tree import Tree, is_contained
from windtunnel_runner.gateway.providers import helper_access
from windtunnel_runner.harnesses.base import HarnessContext
from windtunnel_runner.harnesses.cli import CliHarness, CliState, Launch, gateway_url, npm_program
from windtunnel_runner.harnesses.cli_config import (
    helper_names,
    json_file,
    launchable_servers,
    mcp_server_entry,
    project_setting,
    system_prompt_files,
)
from windtunnel_runner.harnesses.tool_names import McpNaming, ToolTable

_SETTINGS = ".gemini/settings.json"
_FAILED_COMMAND = re.compile(r"^(Exit Code: -?[1-9]\d*|Signal: \w+)$", re.M)
_SIDE_JOB_MODELS = (
    "flash-lite",
    "gemini-3-flash-preview",
    "gemini-3-pro-preview",
    "gemini-3.1-flash-lite",
    "gemini-3.5-flash",
    "gemini-2.5-flash",
    "gemini-2.5-flash-lite",
)
"""The models that the CLI picks by itself, to look for loops, mend edits and compress the history."""


class Gemini(CliHarness):
    """The `gemini` harness, which runs `gemini --yolo`."""

    name = "gemini"
    program = npm_program(name, "gemini", "@google/gemini-cli")
    features = CliHarness.features | {"system_prompt", "stdio", "http", "sse"}
    skills_folder = ".gemini/skills"
    instruction_names = ("GEMINI.md",)
    tools: ToolTable = {
        "run_shell_command": ("shell", "command"),
        "read_file": ("read", "file_path"),
        "read_many_files": ("read", "include"),
        "write_file": ("write", "file_path"),
        "replace": ("write", "file_path"),
        "activate_skill": ("skill", "name"),
    }
    mcp_naming = McpNaming("mcp_", "_")

    def instruction_names_in(self, workspace: Tree) -> list[str]:
        chosen = project_setting(workspace, _SETTINGS, "context", "fileName")
        names = chosen if isinstance(chosen, list) else [chosen]
        usable = [name for name in names if isinstance(name, str) and is_contained(name)]
        return usable or list(self.instruction_names)

    def home_files(self, context: HarnessContext) -> Tree:
        settings = {
            "modelConfigs": {"customOverrides": _side_job_overrides(context)},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "mcpServers": {server.name: _server_entry(server) for server in launchable_servers(context)},
        }
        # Its own variable for a system prompt replaces the whole, whereas this file is added to the end.
        user_context = f".gemini/{self.instruction_names_in(context.workspace)[0]}"
        return {_SETTINGS: json_file(settings)} | system_prompt_files(context.loadout, user_context)

    def launch(self, context: HarnessContext, prompt: str, conversation: str | None) -> Launch:
        command = ["gemini", "--model", context.session.model_name]
        command += ["--output-format", "stream-json", "--yolo"]
        if conversation:
            command += ["--resume", conversation]
        env = {
            "GOOGLE_GEMINI_BASE_URL": gateway_url(context),
            "GEMINI_API_KEY": context.session.token,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",  # or it ignores the project's own settings
            "GEMINI_CLI_NO_RELAUNCH": "true",  # or it starts a second time, with more memory
        }
        return Launch([*command, *context.target.args], env, stdin=prompt)

    def read_event(self, event: dict[str, Any], state: CliState) -> None:
        if event["type"] == "init":
            state.conversation = event["session_id"]
        elif event["type"] == "result" and event["status"] != "success":
            state.error = event["error"]["message"]

    def settle(self, state: CliState) -> None:
        """Find failed commands by their results' text, since the events call every command a success."""
        for matched in state.context.tool_calls():
            if matched.call.name == "run_shell_command" and (result := matched.result):
                ending = "\n".join(result.text.splitlines()[-5:])
                state.context.call_failed[matched.id] = bool(
                    result.is_error or _FAILED_COMMAND.search(ending)
                )


def _side_job_overrides(context: HarnessContext) -> list[dict[str, Any]]:
    """Give each side job to the helper that it names, or else to the first helper or the main model."""
    target, main = context.target, context.session.model_name
    # With its provider in front, a name is not one that the CLI swaps for a newer model's.
    full_names = (helper_access(target, name).model for name in target.helper_models)
    helpers = dict(zip(helper_names(target), full_names, strict=True))
    fallback = next(iter(helpers.values()), main)
    return [
        {"match": {"model": name}, "modelConfig": {"model": helpers.get(name, fallback)}}
        for name in _SIDE_JOB_MODELS
        if name != main
    ]


def _server_entry(server: McpServer) -> dict[str, Any]:
    entry = mcp_server_entry(server)
    return {key: value for key, value in entry.items() if (key, value) != ("type", "stdio")}
