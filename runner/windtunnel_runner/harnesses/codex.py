"""OpenAI's Codex CLI."""

import json
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from windtunnel_core.loadout import McpServer
from windtunnel_core.tree import Tree, text_file
from windtunnel_runner.harnesses.base import Installation, Setting
from windtunnel_runner.harnesses.cli import (
    CALL_TIMEOUT_MS,
    CliHarness,
    Events,
    Launch,
    Reported,
    gateway_url,
    npm_program,
)
from windtunnel_runner.harnesses.codex_calls import TOOL_ITEMS, match_to_wire
from windtunnel_runner.harnesses.layout import instruction_files
from windtunnel_runner.harnesses.mcp_config import START_TIMEOUT_S, servers_of
from windtunnel_runner.harnesses.vocabulary import Tools

_CONFIG = ".codex/config.toml"
_OVERRIDE = "AGENTS.override.md"
_KEY_VARIABLE = "WINDTUNNEL_GATEWAY_TOKEN"


class Codex(CliHarness):
    name = "codex"
    program = npm_program(name, "codex", "@openai/codex")
    features = CliHarness.features | {"system_prompt", "stdio", "http"}
    usual_listings = {"skill": "name_only", "mcp": "deferred"}
    skills_folder = ".agents/skills"
    instruction_names = ("AGENTS.md",)
    tools: Tools = {
        "exec_command": ("shell", "cmd"),
        "shell_command": ("shell", "command"),
        "view_image": ("read", "path"),
    }

    def install(self, setting: Setting) -> Installation:
        files = super().install(setting)
        if _OVERRIDE not in setting.workspace:
            return files
        return replace(files, workspace=instruction_files(setting.loadout, setting.workspace, [_OVERRIDE]))

    def home_files(self, setting: Setting) -> Tree:
        provider = {"name": "windtunnel", "base_url": f"{gateway_url(setting)}/v1", "env_key": _KEY_VARIABLE}
        waiting = {"stream_idle_timeout_ms": CALL_TIMEOUT_MS}  # it counts a keep-alive as silence
        servers = {name: {"env_vars": list(setting.env)} for name in _project_servers(setting.workspace)}
        config = {
            "model_provider": "windtunnel",
            "model_providers": {"windtunnel": provider | waiting | {"wire_api": "responses"}},
            "projects": {setting.info.workspace: {"trust_level": "trusted"}},
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            "features": {"plugins": False},  # or it fetches a catalogue of them
            "mcp_optional_startup_grace_ms": START_TIMEOUT_S * 1000,
            "mcp_servers": servers | {server.name: _entry(server) for server in servers_of(setting)},
        }
        if setting.loadout.system_prompts:
            config["developer_instructions"] = "\n\n".join(map(str.strip, setting.loadout.system_prompts))
        return {_CONFIG: text_file("".join(f"{key} = {_toml(value)}\n" for key, value in config.items()))}

    def launch(self, setting: Setting, prompt: str, conversation: str | None) -> Launch:
        command = ["codex", "exec", "--json", "--model", setting.session.model_name, "--skip-git-repo-check"]
        command += ["--dangerously-bypass-approvals-and-sandbox", *setting.target.args]
        command += ["resume", conversation, "-"] if conversation else []
        return Launch(command, {_KEY_VARIABLE: setting.session.token}, stdin=prompt)

    def read_event(self, event: dict[str, Any], seen: Events) -> None:
        if event["type"] == "thread.started":
            seen.conversation = event["thread_id"]
        elif event["type"] == "turn.failed":
            seen.error = event["error"]["message"]
        elif event["type"].startswith("item.") and (item := event["item"])["type"] in TOOL_ITEMS:
            key = (seen.launches, item["id"])
            first = seen.reported.get(key) or Reported(item, len(seen.setting.session.exchanges))
            kept = {
                name: value for name, value in item.items() if name not in ("aggregated_output", "result")
            }
            seen.reported[key] = replace(first, item=kept)

    def settle(self, seen: Events) -> None:
        match_to_wire(seen.reported.values(), seen.setting)


def _entry(server: McpServer) -> dict[str, Any]:
    waiting = {"required": True, "startup_timeout_sec": START_TIMEOUT_S}
    if server.transport == "stdio":
        return {"command": server.command, "args": server.args, "env": server.env, **waiting}
    return {"url": server.url, "http_headers": server.headers, **waiting}


def _project_servers(workspace: Tree) -> Iterator[str]:
    """Those that Codex starts itself, and would keep from the scenario's variables and the proxy."""
    try:
        servers = tomllib.loads(workspace[_CONFIG].data.decode("utf-8-sig"))["mcp_servers"]
        yield from (name for name, entry in servers.items() if "command" in entry)
    except (LookupError, ValueError, TypeError, AttributeError, RecursionError):
        return


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    # JSON's strings, arrays and numbers are TOML's too, but for surrogate pairs and a raw DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
