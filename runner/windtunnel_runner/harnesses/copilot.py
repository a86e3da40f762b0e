"""GitHub's Copilot CLI, with the gateway as its own provider and so with no GitHub login."""

from typing import Any

from windtunnel_core.files.tree import Tree
from windtunnel_core.trajectory import Action
from windtunnel_runner.harnesses.base import HarnessContext
from windtunnel_runner.harnesses.cli import CliHarness, CliState, Launch, gateway_url, npm_program
from windtunnel_runner.harnesses.cli_config import (
    json_file,
    launchable_servers,
    mcp_server_entry,
    native_protocol,
    system_prompt_files,
)
from windtunnel_runner.harnesses.tool_names import McpNaming, ToolTable


class Copilot(CliHarness):
    """The `copilot` harness, which runs `copilot` offline."""

    name = "copilot"
    program = npm_program(name, "copilot", "@github/copilot")
    features = CliHarness.features | {"system_prompt", "stdio", "http", "sse", "plugins"}
    skills_folder = ".copilot/skills"
    instruction_names = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md")
    tools: ToolTable = {
        "bash": ("shell", "command"),
        "powershell": ("shell", "command"),
        "view": ("read", "path"),
        "create": ("write", "path"),
        "edit": ("write", "path"),
        "skill": ("skill", "skill"),
    }
    mcp_naming = McpNaming("", "-", distinct=False)

    def home_files(self, context: HarnessContext) -> Tree:
        servers = {
            server.name: mcp_server_entry(server) | {"tools": ["*"]} for server in launchable_servers(context)
        }
        files = {".copilot/mcp-config.json": json_file({"mcpServers": servers})} if servers else {}
        return files | system_prompt_files(context.loadout, ".copilot/copilot-instructions.md")

    def launch(self, context: HarnessContext, prompt: str, conversation: str | None) -> Launch:
        command = ["copilot", "--output-format", "json", "--allow-all", "--no-ask-user", "--no-auto-update"]
        for plugin in context.loadout.plugins:
            command += ["--plugin-dir", plugin.folder]
        if conversation:
            command.append(f"--resume={conversation}")
        protocol = native_protocol(context.target)
        env = {
            "COPILOT_PROVIDER_TYPE": "anthropic" if protocol == "messages" else "openai",
            "COPILOT_PROVIDER_BASE_URL": gateway_url(context) + ("" if protocol == "messages" else "/v1"),
            "COPILOT_PROVIDER_API_KEY": context.session.token,
            "COPILOT_MODEL": context.session.model_name,
            "COPILOT_OFFLINE": "true",
            "COPILOT_ALLOW_ALL": "true",  # also trusts the project's own settings, even on resuming
        }
        if protocol == "responses":
            env["COPILOT_PROVIDER_WIRE_API"] = "responses"
        return Launch([*command, *context.target.args], env, stdin=prompt)

    def read_event(self, event: dict[str, Any], state: CliState) -> None:
        data = event.get("data") or {}
        if event["type"] == "result":
            state.conversation = event["sessionId"]
            state.error = state.error if event.get("exitCode") else None
        elif event["type"] == "session.error":
            state.error = data["message"]
        elif event["type"] == "tool.execution_start":
            server = data.get("mcpServerName")
            action = Action(kind="mcp", server=server, tool=data["mcpToolName"]) if server else None
            state.calls.started(data["toolCallId"], data.get("arguments"), action)
        elif event["type"] == "tool.execution_complete":
            failed = not data["success"] or bool((data.get("shellExecution") or {}).get("exitCode"))
            result = (data.get("result") or {}).get("content") or (data.get("error") or {}).get("message")
            state.calls.ended(data["toolCallId"], failed=failed, result=str(result or ""))
