"""Native calls in the shared vocabulary, where a real run cannot easily bring the case about."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from windtunnel_core.conversation import Exchange, Message, Reply, Request, ToolCall
from windtunnel_core.extensions.loadout import Loadout, McpServer, Plugin
from windtunnel_core.suite.target import Target
from windtunnel_runner.harnesses.base import HarnessContext
from windtunnel_runner.harnesses.cli import CliState
from windtunnel_runner.harnesses.registry import harness_for, harness_named

LOADOUT = Loadout(
    mcp_servers=tuple(McpServer(name, "stdio", "x") for name in ("my", "my_docs", "a.b", "mcp_x", "p__q")),
    plugins=(Plugin("my-kit", "/kit", ("db",)),),
)
PATCH = (
    "*** Begin Patch\n*** Update File: a.py\n@@\n+*** Add File: no\n*** Add File: b c.py\n+x\n*** End Patch"
)


@pytest.mark.parametrize(
    ("harness", "name", "namespace", "expected"),
    [
        ("claude-code", "mcp__a_b__find", None, ("a.b", "find")),
        ("claude-code", "mcp__p__q__find", None, ("p__q", "find")),
        ("claude-code", "mcp__plugin_my-kit_db__run__it", None, ("db", "run__it")),
        ("claude-code", "mcp__own__find", None, ("own", "find")),
        ("codex", "exec_command", "mcp__my_docs", ("my_docs", "exec_command")),
        ("gemini", "mcp_my_docs_find_it", None, ("my_docs", "find_it")),
        ("gemini", "mcp_my_find", None, ("my", "find")),
        ("gemini", "mcp_x_find", None, ("mcp_x", "find")),
        ("copilot", "my_docs-find-it", None, ("my_docs", "find-it")),
        ("copilot", "web-search", None, (None, None)),
        ("opencode", "my_docs_find", None, ("my_docs", "find")),
        ("opencode", "read_file", None, (None, None)),
    ],
)
def test_an_mcp_call_has_the_servers_own_name(harness, name, namespace, expected):
    action = harness_named(harness).action(ToolCall("1", name, {}, namespace), LOADOUT)
    assert (action.server, action.tool) == expected
    assert action.kind == ("mcp" if expected[0] else "other")


@pytest.mark.parametrize(("harness", "field"), [("codex", "input"), ("opencode", "patchText")])
def test_a_patch_writes_each_file_that_it_names(harness, field):
    action = harness_named(harness).action(ToolCall("1", "apply_patch", {field: PATCH}), LOADOUT)
    assert (action.kind, action.subject) == ("write", "a.py\nb c.py")


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("run_shell_command", {"command": "ls"}, ("shell", "ls")),
        ("skill", {"skill": "money"}, ("skill", "money")),
        ("skill", {"name": "money"}, ("skill", "money")),
        ("think", {}, ("other", None)),
    ],
)
def test_a_templated_cli_knows_the_other_harnesses_tools(name, arguments, expected):
    harness = harness_for(Target(harness="command", model="openai/x", command={"run": "x"}))
    action = harness.action(ToolCall("1", name, arguments), LOADOUT)
    assert (action.kind, action.subject) == expected


@given(
    st.sampled_from(["claude-code", "codex", "gemini", "copilot", "opencode"]), st.text(), st.text(min_size=1)
)
def test_any_name_for_a_tool_or_a_server_is_only_text(harness, tool, server):
    loadout = Loadout(mcp_servers=(McpServer(server, "stdio", "x"),))
    action = harness_named(harness).action(ToolCall("1", tool, {"command": 3}), loadout)
    assert action.subject is None
    assert action.kind != "mcp" or tool.endswith(action.tool)


def replay(harness, *happenings):
    """Each happening is a call that the model makes, a result or a request that it is shown, or an event."""
    session = SimpleNamespace(exchanges=[])
    seen = CliState(HarnessContext(None, Loadout(), None, None, session, {}, {}))
    for happening in happenings:
        if isinstance(happening, ToolCall):
            session.exchanges.append(Exchange(Request("", []), Reply("", (happening,)), "", 0, 0))
        elif isinstance(happening, Message):
            session.exchanges.append(Exchange(Request("", [happening]), Reply(""), "", 0, 0))
        elif isinstance(happening, Request):
            session.exchanges.append(Exchange(happening, Reply(""), "", 0, 0))
        else:
            harness_named(harness).read_event(happening, seen)
    harness_named(harness).settle(seen)
    return seen.context


def ran(number, command, status="completed"):
    item = {"id": f"item_{number}", "type": "command_execution", "command": f"/bin/bash -lc {command}"}
    return {"type": "item.completed", "item": item | {"status": status}}


def script(name, source):
    return ToolCall(name, "exec", {"input": source})


def inner_calls(context):
    return {
        key: [(c.extra.subject, c.extra.failed) for c in calls] for key, calls in context.inner_calls.items()
    }


def test_codex_tells_two_runs_of_one_command_apart():
    first, second = (ToolCall(name, "exec_command", {"cmd": "make test"}) for name in "ab")
    context = replay("codex", first, second, ran(1, "'make test'", "failed"), ran(2, "'make test'"))
    assert context.call_failed == {"a": True, "b": False}


def test_a_command_that_was_still_running_has_not_failed_or_succeeded():
    call, shown = ToolCall("a", "exec_command", {"cmd": "serve"}), Message("tool", "Running", call_id="a")
    assert replay("codex", call, ran(1, "serve", "in_progress"), shown).call_failed == {}


def test_a_script_has_the_calls_that_it_computed_and_not_those_that_it_skipped():
    loop = script(
        "a", "for (const n of [1, 2]) await tools.exec_command({cmd: `echo ${n}`}); if (0) run('rm')"
    )
    later = script("b", "await tools.exec_command({cmd: 'ls'})")
    context = replay("codex", loop, ran(1, "'echo 1'"), ran(2, "'echo 2'", "failed"), later, ran(3, "ls"))
    assert inner_calls(context) == {"a": [("echo 1", False), ("echo 2", True)], "b": [("ls", False)]}


def test_an_event_that_is_read_late_or_early_still_finds_its_script():
    scripts = [script(name, f'await tools.exec_command({{cmd: "{name}"}})') for name in "abc"]
    context = replay("codex", *scripts[:2], ran(1, "a"), ran(2, "b"), ran(3, "c"), scripts[2])
    assert inner_calls(context) == {name: [(name, False)] for name in "abc"}


def test_gemini_calls_without_ids_still_get_their_own_results():
    bare = ToolCall("run_shell_command", "run_shell_command", {"command": "make"})
    happenings, history = [], []
    for name, text in (("synth_1", "Output: no\nExit Code: 2"), ("synth_2", "Output: yes")):
        history += [Message("assistant", "", (ToolCall(name, bare.name, bare.arguments),))]
        history += [Message("tool", text, call_id=name)]
        happenings += [bare, Request("", list(history))]
    assert list(replay("gemini", *happenings).call_failed.values()) == [True, False]
