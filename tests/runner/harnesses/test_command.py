"""The `command` harness, with a user's own script as the agent."""

import json

import pytest
from pydantic import ValidationError

from tests.provider import MockProvider
from tests.support.harness_conformance import SKILL
from tests.support.harness_launch import started
from windtunnel_core.extensions.loadout import Loadout, McpServer
from windtunnel_core.files.tree import text_file
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.target import CommandTemplate, Target
from windtunnel_runner.sandboxes.local.bubblewrap import bubblewrap_problem

needs_sandbox = pytest.mark.skipif(bool(bubblewrap_problem()), reason="needs bubblewrap")

PROMPT = '-x "it\'s" $(touch pwned) {token} {model}\n你好'
SCRIPT = "steps: [{call: {name: terminal, arguments: {line: ls}}}]"
AGENT = """
import json, os, sys, urllib.request

def read(path):
    return open(path, encoding="utf-8").read() if os.path.isfile(path) else path

tools = [{"type": "function", "function": {"name": "terminal"}}]
body = {"model": sys.argv[1], "messages": [{"role": "user", "content": "Go."}], "tools": tools}
url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
request = urllib.request.Request(url, json.dumps(body).encode(), {"Authorization": "Bearer " + key})
urllib.request.urlopen(request)
got = {"arguments": [read(word) for word in sys.argv[2:]], "input": sys.stdin.read()}
json.dump(got, open("got.json", "w"))
sys.exit("It broke." if os.environ.get("BREAK") else 0)
"""


def target(*arguments, env=None, args=(), **fields):
    command = {"run": ["python3", "{script}", "{model}", *arguments], "script": AGENT, **fields}
    return Target(harness="command", model="openai/gpt-4o", command=command, env=env or {}, args=args)


async def run(target, *prompts, loadout=None, workspace=None):
    with MockProvider(SCRIPT) as provider:
        async with started(target, provider) as rig:
            await rig.install(loadout or Loadout(), workspace or {})
            endings = [await rig.ask(prompt) for prompt in prompts]
            after = await rig.workspace()
            return endings[-1], json.loads(after.get("got.json", text_file("null")).data), rig


@needs_sandbox
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--message={prompt}"], {"arguments": [f"--message={PROMPT}"], "input": ""}),
        (["{prompt_file}"], {"arguments": [PROMPT], "input": ""}),
        ([], {"arguments": [], "input": PROMPT}),
    ],
)
async def test_the_prompt_stays_text(words, expected):
    ending, got, _ = await run(target(*words), PROMPT)
    assert (ending.cause, got) == (Cause.FINISHED, expected)


@needs_sandbox
async def test_extensions_go_where_the_template_says():
    places = {"skills": "~/.mine/skills", "instructions": "RULES.md", "mcp_config": ".mine/mcp.json"}
    files = (
        "{home}/.mine/skills/money/SKILL.md",
        "RULES.md",
        "{system_prompt_file}",
        "{home}/.mine/mcp.json",
    )
    server = McpServer("docs", "http", url="http://127.0.0.1:1/mcp")
    loadout = Loadout((SKILL,), ("Added.",), ("Be brief.",), (server,))
    _, got, _ = await run(
        target(*files, **places), "Go.", loadout=loadout, workspace={"RULES.md": text_file("Own.")}
    )
    skill, rules, system_prompt, servers = got["arguments"]
    assert (skill.encode(), rules, system_prompt) == (
        SKILL.files["SKILL.md"].data,
        "Own.\n\nAdded.\n",
        "Be brief.\n",
    )
    assert json.loads(servers)["mcpServers"]["docs"]["url"] == server.url


@needs_sandbox
async def test_a_follow_up_runs_the_resume_command_with_the_targets_args():
    resume = "python3 {script} {model} --continue {prompt}"
    _, got, _ = await run(target("{prompt}", resume=resume, args=["--fast"]), "First.", "Second.")
    assert got["arguments"] == ["--continue", "Second.", "--fast"]


@needs_sandbox
async def test_its_tools_join_the_shared_vocabulary():
    _, _, rig = await run(target(tools={"terminal": {"kind": "shell", "argument": "line"}}), "Go.")
    assert [(call.extra.kind, call.extra.subject) for call, _ in rig.trajectory().calls()] == [
        ("shell", "ls")
    ]


@needs_sandbox
async def test_an_error_exit_is_a_crash_with_its_last_words():
    ending, _, _ = await run(target(env={"BREAK": "1"}), "Go.")
    assert (ending.cause, ending.detail) == (Cause.AGENT_CRASHED, "python3 exited with 1: It broke.")


@needs_sandbox
async def test_a_prompt_too_long_for_an_argument_is_not_the_agents_failure():
    ending, _, _ = await run(target("{prompt}"), "long " * 30_000)
    assert ending.cause == Cause.SETUP_FAILED
    assert "{prompt_file}" in ending.detail


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"run": "agent {promt}"}, "no placeholder"),
        ({"run": "agent 'open"}, "not closed"),
        ({"run": "agent {prompt} | tee log"}, "no shell reads"),
        ({"run": ["bash", "-c", "agent '{prompt}'"]}, "prompt as code"),
        ({"run": ["bash", "-c", "{prompt}"]}, "prompt as code"),
        ({"run": "{script}", "script": "x"}, "start with a program"),
        ({"run": "python3 {script}"}, "has no text"),
        ({"run": "agent", "script": "x"}, "nothing runs it"),
        ({"run": ""}, "at least 1"),
        ({"run": "agent", "skills": "../skills"}, "relative path"),
        ({"run": "agent", "mcp_config": "/etc/mcp.json"}, "relative path"),
    ],
)
def test_a_bad_template_is_refused(fields, complaint):
    with pytest.raises(ValidationError, match=complaint):
        CommandTemplate(**fields)


def test_json_and_shell_variables_are_no_placeholders():
    words = ["sh", "-c", 'agent --config \'{"a": 1}\' "${name}" "$0"', "{prompt}"]
    assert CommandTemplate(run=words).run == words
