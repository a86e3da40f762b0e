"""Exposure from requests in the shapes that the agent CLIs send."""

import pytest

from tests.support.extension_trials import BODY, DESCRIPTION, skill
from windtunnel_core.conversation import Exchange, Message, Reply, Request, ToolCall, ToolDefinition
from windtunnel_core.extensions.loadout import Loadout, McpServer
from windtunnel_core.extensions.skill import read_skill
from windtunnel_core.files.tree import text_file
from windtunnel_core.suite.target import Target
from windtunnel_runner.exposure.contamination import find_contamination
from windtunnel_runner.exposure.model_view import ModelView
from windtunnel_runner.exposure.summary import exposure_of
from windtunnel_runner.exposure.use import known_skills
from windtunnel_runner.extensions.mcp_servers import McpOffer
from windtunnel_runner.harnesses.base import HarnessContext
from windtunnel_runner.harnesses.registry import harness_named
from windtunnel_runner.trial.transcript import transcribe

SKILL = Loadout(skills=(read_skill("style", {"SKILL.md": text_file(skill())}),))
SERVER = Loadout(mcp_servers=(McpServer("demo", "stdio", "x"),))
ABOUT = "Look up the meaning of a billing code."
OFFERS = {"it": {"demo": McpOffer((ToolDefinition("lookup", ABOUT),))}}


def wire(harness, told="", tools=(), call=None, prompt="invoices and exports", loadout=SERVER):
    """One answered model call: as much as a trigger trial has when it first asks."""
    messages = [Message("user", f"{told}\n{prompt}")]
    request = Request("m", messages, [ToolDefinition("shell"), *tools])
    exchanges = [Exchange(request, Reply("", (call,) if call else ()), "m", 0, 0)]
    session = type("Recorded", (), {"exchanges": exchanges, "refused_request": None})
    setting = HarnessContext(Target(harness=harness, model="a/m"), loadout, None, None, session, {}, {})
    adapter = harness_named(harness)
    trajectory = transcribe("a", prompt, adapter, None, setting, known_skills([SKILL], {}))
    return ModelView(trajectory, prompt, [request], adapter, OFFERS)


@pytest.mark.parametrize(
    ("harness", "told", "listing", "is_default"),
    [
        ("claude-code", f"- kit:style: {DESCRIPTION}", "full", False),
        ("claude-code", f"- style: {DESCRIPTION[:30]}…\n- other: x", "truncated", False),
        ("claude-code", "- style\n- other: x", "name_only", False),
        ("claude-code", "- style-guide: Good style.", "absent", False),
        ("codex", "- style: (file: r0/style/SKILL.md)", "name_only", True),
        ("gemini", f"<name>style</name>\n  <description>{DESCRIPTION}</description>", "full", False),
        ("copilot", "More skills: a, style, b\n</available_skills>", "name_only", False),
    ],
)
def test_a_skills_listing(harness, told, listing, is_default):
    found = exposure_of("it", SKILL, wire(harness, told), cut_short=False)
    assert (found.listing, found.listing_is_default, found.selected) == (listing, is_default, False)


@pytest.mark.parametrize(
    ("harness", "told", "tool", "listing", "is_default"),
    [
        ("claude-code", "Deferred tools:\nmcp__demo__lookup", None, "deferred", True),
        ("claude-code", "", ToolDefinition("mcp__plugin_kit_demo__lookup", ABOUT), "full", False),
        ("claude-code", "mcp__demo2__lookup", None, "absent", False),
        ("codex", "- mcp__demo: Codes are looked up.", None, "deferred", True),
        ("codex", "", ToolDefinition("lookup", ABOUT, namespace="mcp__demo"), "full", False),
        ("gemini", "", ToolDefinition("mcp_demo_lookup", ABOUT[:20]), "truncated", False),
        ("copilot", "", ToolDefinition("demo-lookup", ABOUT, deferred=True), "deferred", False),
        ("opencode", "", ToolDefinition("demo_lookup"), "name_only", False),
    ],
)
def test_a_servers_listing(harness, told, tool, listing, is_default):
    found = exposure_of("it", SERVER, wire(harness, told, [tool] if tool else []), cut_short=False)
    assert (found.listing, found.listing_is_default) == (listing, is_default)


def test_a_call_is_a_selection_before_its_result_is_known():
    seen = wire("claude-code", "- style", call=ToolCall("1", "Skill", {"skill": "kit:style"}))
    assert exposure_of("it", SKILL, seen, cut_short=True).selected is True
    assert exposure_of("it", SERVER, seen, cut_short=True).selected is None
    seen = wire("copilot", call=ToolCall("1", "demo-lookup", {}))
    assert exposure_of("it", SERVER, seen, cut_short=True).selected is True


def test_a_skill_is_supplied_by_a_prompt_that_invokes_it_and_not_by_a_project_that_it_quotes():
    assert exposure_of("it", SKILL, wire("claude-code", BODY, prompt="/style go"), cut_short=False).supplied
    assert not exposure_of("it", SKILL, wire("claude-code", BODY), cut_short=False).supplied


@pytest.mark.parametrize(("about", "found"), [(ABOUT, "it"), ("Look up a word in the dictionary.", None)])
def test_a_projects_own_server_is_a_stranger_only_with_the_same_tools(about, found):
    seen = wire("gemini", tools=[ToolDefinition("mcp_demo_lookup", about)])
    assert find_contamination(Loadout(), {"it": SERVER}, seen) == found


@pytest.mark.parametrize(
    ("command", "selected"),
    [
        ("cd src && A=1 timeout 5 acme list | jq .", True),
        ("ls\n/x/acme --help", True),
        ("bash -lc 'acme list'", True),
        ("uv run acme list", True),
        ("sudo -u dev python3 -u bin/acme", True),
        ("python3 mine.py acme", False),
        ('echo "ids: $(acme list)"', True),
        ("which acme; echo 'a; acme'; command -v acme", False),
        ("cat > notes <<EOF\nacme list\nEOF", False),
        ("acme-old list 'open", False),
    ],
)
def test_a_program_is_used_when_it_is_run(command, selected):
    seen = wire("builtin", call=ToolCall("1", "bash", {"command": command}))
    assert exposure_of("it", Loadout(programs=("acme",)), seen, cut_short=False).selected is selected
