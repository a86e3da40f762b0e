"""Windtunnel's own small agent. Its loop runs in the worker, and its tools in the sandbox."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from windtunnel_core.call_matching import CallIds
from windtunnel_core.conversation import ToolCall
from windtunnel_core.extensions.loadout import Loadout
from windtunnel_core.extensions.skill import SKILL_FILE, Skill, skills_in
from windtunnel_core.formats.text import decode_text
from windtunnel_core.records import ListingLevel
from windtunnel_core.sandbox_commands import BoundedOutput, run_command
from windtunnel_core.trajectory import Action
from windtunnel_runner.extensions.mcp_servers import connect_servers
from windtunnel_runner.harnesses.base import Feature, HarnessContext, Installation
from windtunnel_runner.harnesses.builtin_mcp import McpTools
from windtunnel_runner.harnesses.cli_config import instruction_file, instruction_files, skill_files
from windtunnel_runner.harnesses.tool_names import ToolTable, action_of

VERSION = "1"
"""Raise it when the agent behaves differently, so that one run never mixes the two."""
MAX_TOOL_OUTPUT_BYTES = 30_000
COMMAND_TIMEOUT_S = 300

_SKILLS = ".agents/skills"
_PROJECT_SKILLS = (".claude/skills", _SKILLS)
_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md")
_TOOLS: ToolTable = {"bash": ("shell", "command"), "skill": ("skill", "name")}
_ROLE = (
    "You are a coding agent. Use the bash tool to do the user's task in the current folder. "
    "When it is done, reply with a short summary."
)


class Builtin:
    """The `builtin` harness, which needs no CLI."""

    name = "builtin"
    program = None
    features: frozenset[Feature] = frozenset(
        {"skills", "instructions", "system_prompt", "stdio", "http", "sse", "follow_up"}
    )
    usual_listings: Mapping[Literal["skill", "mcp"], ListingLevel] = {}

    def install(self, context: HarnessContext) -> Installation:
        return Installation(
            home=skill_files(context.loadout, _SKILLS),
            workspace=instruction_files(context.loadout, context.workspace, _INSTRUCTIONS),
        )

    def agent(self, context: HarnessContext) -> "BuiltinAgent":
        return BuiltinAgent(context)

    def action(self, call: ToolCall, loadout: Loadout) -> Action:
        return action_of(call, _TOOLS)


class BuiltinAgent:
    """A loop that calls the model and runs its tools: a shell, a loader of skills, and MCP tools."""

    def __init__(self, context: HarnessContext) -> None:
        self._context = context
        self._skills: dict[str, tuple[Skill, str]] = {}
        for folder in _PROJECT_SKILLS:
            for skill in skills_in(context.workspace, folder):
                self._skills[skill.name] = skill, f"{context.info.workspace}/{folder}/{skill.name}"
        for skill in context.loadout.skills:
            self._skills[skill.name] = skill, f"{context.info.home}/{_SKILLS}/{skill.name}"
        shell = "PowerShell" if context.info.os == "windows" else "shell"
        self._tools = [_function_tool("bash", f"Run a {shell} command in the project's folder.", "command")]
        if self._skills:
            self._tools.append(_function_tool("skill", "Load the instructions of a listed skill.", "name"))
        self._messages: list[dict[str, Any]] = []
        self._ids = CallIds()

    async def respond(self, prompt: str) -> None:
        context = self._context
        # As in the CLIs, servers start afresh for a follow-up.
        async with connect_servers(
            context.loadout.mcp_servers, context.sandbox, context.session
        ) as connections:
            mcp = McpTools(connections, context.target.model)
            if not self._messages:
                self._messages.append({"role": "system", "content": self._system_prompt(mcp)})
            self._messages.append({"role": "user", "content": prompt})
            await self._run_turn(mcp)

    async def _run_turn(self, mcp: McpTools) -> None:
        session, tools = self._context.session, self._tools + mcp.definitions
        while True:
            body = {"model": session.model_name, "messages": list(self._messages), "tools": tools}
            reply = await session.complete(body)
            self._messages.append(reply.as_message())
            if not reply.tool_calls:
                self._context.log.add(f"{reply.text}\n".encode(errors="replace"))
                return
            for call in reply.tool_calls:
                self._context.log.add(f"> {call.name} {json.dumps(call.arguments)}\n".encode())
                unique_id = self._ids.next(call)
                succeeded, result = await self._call_tool(call, unique_id, mcp)
                self._context.call_failed[unique_id] = not succeeded
                self._context.log.add(f"{result}\n".encode(errors="replace"))
                self._messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    def _system_prompt(self, mcp: McpTools) -> str:
        context = self._context
        parts = [_ROLE, *(text.strip() for text in context.loadout.system_prompts), *mcp.instructions]
        if self._skills:
            listing = (f"- {name}: {skill.description}" for name, (skill, _) in sorted(self._skills.items()))
            parts.append("\n".join(["Load a skill with the skill tool when it fits the task:", *listing]))
        installed = instruction_files(context.loadout, context.workspace, _INSTRUCTIONS)
        name, instructions = instruction_file(installed or context.workspace, _INSTRUCTIONS)
        if instructions:
            text = decode_text(instructions, "replace", keep_line_ends=True)
            parts.append(f"Follow the project's {name}:\n{text}")
        return "\n\n".join(parts)

    async def _call_tool(self, call: ToolCall, unique_id: str, mcp: McpTools) -> tuple[bool, str]:
        if action := mcp.action(call.name):
            self._context.call_actions[unique_id] = action
            succeeded, result = await mcp.call(call.name, call.arguments)
            shown = BoundedOutput(MAX_TOOL_OUTPUT_BYTES)
            shown.add(result.encode(errors="replace"))
            return succeeded, shown.text()
        if call.name not in (tool["function"]["name"] for tool in self._tools):
            return False, f"There is no tool named {call.name}."
        argument = _TOOLS[call.name][1]
        value = call.arguments.get(argument)
        if not isinstance(value, str) or "\0" in value:
            return False, f'The arguments must be {{"{argument}": "<text>"}}.'
        return await self._run_shell(value) if call.name == "bash" else self._load_skill(value)

    async def _run_shell(self, command: str) -> tuple[bool, str]:
        done = await run_command(
            self._context.sandbox,
            command.encode(errors="replace").decode(),
            timeout_s=COMMAND_TIMEOUT_S,
            env=self._context.env,
            limit_bytes=MAX_TOOL_OUTPUT_BYTES,
        )
        if done.exit_code == 0:
            return True, done.output or "(no output)"
        timed_out = done.exit_code is None
        ending = f"Stopped after {COMMAND_TIMEOUT_S} s" if timed_out else f"Exit code {done.exit_code}"
        return False, f"{done.output}\n{ending}".lstrip()

    def _load_skill(self, name: str) -> tuple[bool, str]:
        if name not in self._skills:
            return False, f"There is no skill named {name}."
        skill, folder = self._skills[name]
        files = f"\n\nThe skill's files are in {folder}." if skill.files.keys() != {SKILL_FILE} else ""
        return True, (skill.body.strip() or "(empty)") + files


def _function_tool(name: str, description: str, argument: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}
