"""The real CLIs on Claude, as Anthropic, the clouds and OpenRouter serve it."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

import pytest

from tests.support.harness_launch import started
from tests.support.hosted_providers import CLAUDE_HOSTS, Turn, hosting, output_limit
from windtunnel_core.extensions.loadout import Loadout, McpServer
from windtunnel_core.files.tree import text_file
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.target import Target
from windtunnel_runner.gateway import server as gateway_server
from windtunnel_runner.harnesses.registry import harness_named
from windtunnel_runner.sandboxes.local.bubblewrap import bubblewrap_problem

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SHELLS = {
    "builtin": lambda command: ("bash", {"command": command}),
    "claude-code": lambda command: ("Bash", {"command": command}),
    "codex": lambda command: ("exec_command", {"cmd": command}),
    "gemini": lambda command: ("run_shell_command", {"command": command}),
    "copilot": lambda command: ("bash", {"command": command, "description": "Run it"}),
    "opencode": lambda command: ("bash", {"command": command, "description": "Run it"}),
}
LOOKUP = "mcp__codes__look-up_code"
CLOUDS = ("bedrock", "vertex", "foundry")


@asynccontextmanager
async def working(harness, host, turns, *, with_server=False):
    """Run one prompt to its end, and give the rig and the provider."""
    program = harness_named(harness).program
    if program and not shutil.which(program.program):
        pytest.skip(f"needs `{program.install_hint}`")
    if problem := bubblewrap_problem():
        pytest.skip(problem)
    async with hosting(turns) as hosted:
        target = Target(id="target", harness=harness, **hosted.access(host).model_dump())
        async with started(target, hosted) as rig:
            source = (Path(__file__).parents[2] / "support/mcp_server.py").read_text(encoding="utf-8")
            await rig.sandbox.upload(rig.info.support, {"server.py": text_file(source)})
            server = McpServer("codes", "stdio", "python3", (f"{rig.info.support}/server.py", "codes", "0"))
            await rig.install(Loadout(mcp_servers=(server,) if with_server else ()), {})
            ending = await rig.ask("Do the task.")
            assert (ending.cause, hosted.refusals) == (Cause.FINISHED, []), ending
            yield rig, hosted


@cache
def claude_code_calls(host):
    """What the host received while Claude Code searched for a deferred tool and called it."""
    turns = [
        Turn(
            thinking="Find the tool.", calls=[("ToolSearch", {"query": f"select:{LOOKUP}", "max_results": 5})]
        ),
        Turn(thinking="Now call it.", calls=[(LOOKUP, {"key": "a"})]),
        Turn("Done."),
    ]

    async def run():
        async with working("claude-code", host, turns, with_server=True) as (_, hosted):
            return hosted.calls

    return asyncio.run(run())


def betas(call):
    return {*call.body.get("anthropic_beta", ()), *call.headers.get("anthropic-beta", "").split(",")} - {""}


@pytest.mark.parametrize("host", CLOUDS)
def test_claude_code_shows_a_clouds_claude_what_it_shows_anthropics(host):
    native, hosted = claude_code_calls("anthropic")[-1], claude_code_calls(host)[-1]
    for field in ("thinking", "max_tokens", "output_config"):
        assert hosted.body.get(field) == native.body.get(field)
    assert native.body["thinking"]

    def tools(call):
        return [(tool["name"], tool.get("defer_loading")) for tool in call.body["tools"]]

    assert tools(hosted) == tools(native)
    assert (LOOKUP, True) in tools(hosted)
    assert betas(hosted) & {"tool-search-tool-2025-10-19", "advanced-tool-use-2025-11-20"}
    assert "interleaved-thinking-2025-05-14" in betas(hosted) & betas(native)
    for part in ('"tool_reference"', '"cache_control"', '"signature"', "codes answers a"):
        assert json.dumps(hosted.body).count(part) == json.dumps(native.body).count(part) > 0
    assert hosted.usage["read"] > 0.9 * sum(hosted.usage.values())


@pytest.mark.parametrize(
    ("harness", "host"),
    [
        *((harness, host) for harness in ("builtin", "codex") for host in CLAUDE_HOSTS),
        ("claude-code", "openrouter"),
        ("gemini", "vertex"),
        ("copilot", "foundry"),
        ("opencode", "bedrock"),
    ],
)
async def test_every_harness_caches_its_history_and_sends_claudes_thinking_back(harness, host):
    shell = SHELLS[harness]
    turns = [
        Turn("Looking.", "I should look first.", [shell("seq 2000"), shell("echo one")]),
        Turn("", "Once more, to be sure.", [shell("echo two")]),
        Turn("Done."),
    ]
    async with working(harness, host, turns) as (rig, hosted):
        results = [result for _, result in rig.trajectory().calls()]
    assert all(word in result for word, result in zip(("2000", "one", "two"), results, strict=True))
    _, second, third = hosted.calls
    assert third.usage["read"] == second.usage["read"] + second.usage["write"] > 0
    assert output_limit(third) >= 32_000
    if host == "openrouter":  # the table has no price under this name
        assert rig.session.spend.unpriced_calls == 3
    else:  # a region may cost a tenth more
        assert rig.session.spend.usd == pytest.approx(hosted.claude_cost, rel=0.11)


@pytest.mark.parametrize(
    ("harness", "host"),
    [("claude-code", "openai"), ("claude-code", "bedrock"), ("copilot", "gemini"), ("opencode", "gemini")],
)
async def test_a_harness_compacts_for_a_full_context_that_is_reported_after_the_headers(
    monkeypatch, harness, host
):
    monkeypatch.setattr(gateway_server, "KEEP_ALIVE_S", 0.1)
    monkeypatch.setattr(gateway_server, "WHOLE_KEEP_ALIVE_S", 0.1)
    overflows, summaries = [], []

    def answer(call):
        text = json.dumps(call.body)
        history = call.body.get("messages") or call.body["contents"]
        if "SUMMARY-OF-WORK" in text:
            return Turn("Done.")
        if overflows and "summar" in json.dumps(history[-1]).lower():
            summaries.append(call)
            return Turn("SUMMARY-OF-WORK")
        if "TOOL-42" not in text:
            return Turn(calls=[SHELLS[harness]("echo TOOL-$((6*7))")])
        overflows.append(call)
        return Turn(
            error=(400, {"error": {"message": "Input is too long for requested model."}}), delay_s=0.4
        )

    async with working(harness, host, answer) as (rig, _):
        assert rig.trajectory().answer == "Done."
    assert summaries


@pytest.mark.parametrize("host", ["azure", "bedrock"])
async def test_codex_compacts_with_an_ordinary_call_that_is_counted(host):
    """For a custom provider, Codex uses neither `/responses/compact` nor a websocket."""
    turns = [
        Turn(calls=[SHELLS["codex"]("echo TOOL-$((6*7))")], usage={"fresh": 900_000}),
        Turn("SUMMARY-OF-WORK"),
        Turn("Done."),
    ]
    async with working("codex", host, turns) as (rig, hosted):
        assert (rig.trajectory().answer, len(rig.session.exchanges)) == ("Done.", 3)
    _, summary, after = (json.dumps(call.body) for call in hosted.calls)
    assert "TOOL-42" in summary
    assert "SUMMARY-OF-WORK" in after
    assert "TOOL-42" not in after
