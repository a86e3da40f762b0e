import subprocess
from dataclasses import replace

import pytest

from windtunnel_core.conversation import Message, Request, ToolDefinition
from windtunnel_core.errors import InputError
from windtunnel_runner.scripted.player import play
from windtunnel_runner.scripted.script import parse_script


def tool(name, *fields, **options):
    return ToolDefinition(name, parameters={"properties": dict.fromkeys(fields)}, **options)


BASH, SKILL = tool("bash", "command"), tool("skill", "name")


def converse(steps, tools=(BASH,), system="", prompts=("Go",), result="ok", keep_ids=True, turns=10):
    """Each call's name and arguments, and each answer, as a harness's loop would get them."""
    script, history, played = parse_script(f"steps: {steps}", "s.yaml"), [Message("system", system)], []
    for prompt in prompts:
        history.append(Message("user", prompt))
        for _ in range(turns):
            reply = play(script, Request("m", history, list(tools))).answer
            calls = tuple(call if keep_ids else replace(call, id="other") for call in reply.tool_calls)
            history.append(Message("assistant", reply.text, calls))
            played.append((calls[0].name, *calls[0].arguments.values()) if calls else reply.text)
            if not calls:
                break
            history.append(Message("tool", result, call_id=calls[0].id))
    return played


@pytest.mark.parametrize("keep_ids", [True, False])
def test_each_step_plays_once_and_a_follow_up_goes_on(keep_ids):
    steps = "[{shell: a}, {shell: a}, {say: One}, {when: {prompt: More}, shell: b}]"
    played = converse(steps, prompts=("Go", "More"), keep_ids=keep_ids)
    assert played == [("bash", "a"), ("bash", "a"), "One", ("bash", "b"), "Done."]


def test_conditions_read_only_what_the_request_shows():
    steps = (
        "[{shell: look}, {when: {sees: [x1, x2], lacks: x3}, say: Seen}, {when: {prompt: x1}, say: Asked}]"
    )
    assert converse(steps, system="x1", result="x2")[-1] == "Seen"
    assert converse(steps, system="x1", result="x2 x3")[-1] == "Done."
    assert converse(steps, prompts=["x1"])[-1] == "Asked"
    assert converse(steps, [BASH, ToolDefinition("t", "x1 x2")])[-1] == "Seen"
    assert converse(steps, [BASH, ToolDefinition("t", "x1 x2", deferred=True)])[-1] == "Done."


def test_repeat_never_ends_and_a_side_call_is_not_played():
    assert converse("[{shell: a, repeat: true}]", turns=5) == [("bash", "a")] * 5
    assert converse("[{shell: a}, {say: Hello}]", tools=()) == ["Done."]


@pytest.mark.parametrize(
    ("listing", "asked"),
    [
        ("- style: Our style", "style"),
        ("- style", "style"),
        ("- kit:style: Our style", "kit:style"),
        ("<skill><name>style</name></skill>", "style"),
        ("<available_skills>\nMore skills: one, style, two\n</available_skills>", "style"),
        ("- style-guide: Like style", None),
        ("- style:other: A plugin's skill", None),
    ],
)
def test_a_skill_is_loaded_only_where_it_is_listed(listing, asked):
    assert converse("[{skill: style}]", [SKILL], listing)[0] == (("skill", asked) if asked else "Done.")
    assert converse("[{skill: style}]", [SKILL], prompts=[listing]) == ["Done."]


def test_codex_reads_a_skill_as_a_file():
    listing = "- `r0` = `/h/my skills`\n- style: (file: r0/style/SKILL.md)"
    played = converse("[{skill: style}]", [tool("exec_command", "cmd")], listing)
    assert played[0] == ("exec_command", "cat '/h/my skills/style/SKILL.md'")


MCP = "[{mcp: {server: docs, tool: find, arguments: {q: a}}}]"


@pytest.mark.parametrize(
    "name", ["mcp__docs__find", "mcp__plugin_kit_docs__find", "mcp_docs_find", "docs-find", "docs_find"]
)
def test_an_mcp_tool_is_called_by_the_harness_own_name(name):
    assert converse(MCP, [BASH, tool(name)]) == [(name, "a"), "Done."]
    assert converse(MCP, [BASH, tool(f"{name}_all")], prompts=[name]) == ["Done."]


def test_a_deferred_tool_is_searched_for_once():
    played = converse(MCP, [tool("ToolSearch")], "Deferred:\nmcp__docs__find")
    assert played == [("ToolSearch", "select:mcp__docs__find", 1), "Done."]


def test_a_refused_write_is_done_through_the_shell_with_its_text_intact(tmp_path):
    steps = """[{write: {path: a b/c, content: "it's $HOME %s\\n"}}]"""
    tools = [BASH, tool("create", "path", "file_text")]
    native, (_, command), _ = converse(steps, tools, "Working directory: /w", result="Path already exists")
    subprocess.run(["sh", "-c", command], cwd=tmp_path, check=True)
    assert native == ("create", "/w/a b/c", (tmp_path / "a b/c").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("shel: ls", "did you mean `shell`"),
        ("{say: a, shell: b}", "own step"),
        ("delay_s: 1", "does nothing"),
        ("write: {path: a}", "add `content:`"),
        ("error: {status: 200}", "400"),
        ("{say: a, when: {sees: {a: b}}}", "wrong type"),
    ],
)
def test_a_bad_script_is_refused_by_line(step, message):
    with pytest.raises(InputError, match=message) as raised:
        parse_script(f"\ufeffsteps:\r\n  - say: Hello\r\n  - {step}\r\n", "s.yaml")
    assert str(raised.value).startswith("s.yaml:3: ")
