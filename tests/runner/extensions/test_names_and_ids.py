"""Each real harness, with call ids that repeat and with names that it has to rewrite."""

import shutil
from dataclasses import replace

import pytest

from tests.support.extension_trials import BODY, SERVER, config, run, skill, suite
from windtunnel_core.conversation import Message
from windtunnel_runner.gateway.upstreams import send

pytestmark = pytest.mark.slow
on_each_harness = pytest.mark.parametrize(
    "harness", ["builtin", "claude-code", "codex", "gemini", "copilot", "opencode"]
)


async def trial(folder, harness, extensions, files, steps, criteria):
    if harness != "builtin" and not shutil.which(harness.removesuffix("-code")):
        pytest.skip(f"{harness} is not installed")
    suite(
        folder,
        extensions,
        files,
        steps=steps,
        scenario={"criteria": [{"id": f"c{index}", **each} for index, each in enumerate(criteria)]},
        targets=[{"harness": harness, "model": "scripted/model.yaml"}],
        profiles={"baseline": [], "all": [*extensions]},
    )
    return (await run(folder, profiles=["all"]))["all"]


@on_each_harness
async def test_calls_with_one_id_keep_their_own_results(tmp_path, monkeypatch, harness):
    play, said = send.play, []

    def play_with_one_id(script, request):
        told = [message for message in request.messages if message.role in ("system", "user")]
        turn = play(script, replace(request, messages=told + said))
        said.append(Message("assistant", "", turn.answer.tool_calls))
        calls = tuple(replace(call, id="call_0") for call in turn.answer.tool_calls)
        return replace(turn, answer=replace(turn.answer, tool_calls=calls))

    monkeypatch.setattr(send, "play", play_with_one_id)
    steps = [{"shell": f"echo {word}$((1+1)); exit {code}"} for word, code in (("A", 0), ("B", 3), ("C", 0))]
    files = {"style/SKILL.md": skill()}
    ran = await trial(tmp_path, harness, {"it": {"skill": "style"}}, files, steps, [])
    seen = [
        (call.extra.failed, [word for word in ("A2", "B2", "C2") if word in (result or "")])
        for call, result in ran.trajectory.calls()
    ]
    # Claude Code runs a call whose id it has seen before, but leaves it out of the history.
    shown = [["A2"], [], []] if harness == "claude-code" else [["A2"], ["B2"], ["C2"]]
    assert seen == list(zip([False, True, False], shown, strict=True)), ran.record.detail


@on_each_harness
async def test_a_skill_and_a_tool_are_known_by_their_own_names(tmp_path, harness):
    tool = "ledger.entries.look-up"
    files = {
        "house-rules/SKILL.md": skill("House Rules"),
        "server/mcp.json": config("acme.books", env={"ONE_PAGE": "1"}),
        "server/server.py": SERVER.replace('"lookup"', f'"{tool}"'),
    }
    extensions = {"rules": {"skill": "house-rules"}, "books": {"mcp": "server/mcp.json", "root": "server"}}
    steps = [{"skill": "house-rules"}, {"mcp": {"server": "acme.books", "tool": tool}}]
    criteria = [{"tool_called": {"skill": name}} for name in ("house-rules", "House Rules")]
    criteria.append({"tool_called": {"server": "acme.books", "tool": tool, "succeeded": True}})
    ran = await trial(tmp_path, harness, extensions, files, steps, criteria)
    assert [grade.passed for grade in ran.grades] == [True] * 3, (ran.grades, ran.record.detail)
    for found in ran.record.extensions:
        assert found.selected and (found.listing == "full" or found.listing_is_default), found
    assert BODY.splitlines()[-1] in ran.trajectory.model_dump_json()


async def test_a_tool_whose_name_gemini_shortens_is_known_by_its_own(tmp_path, monkeypatch):
    server, tool = "the-accounting-departments-archive", "look_up_the_meaning_of_a_billing_code"
    play = send.play

    def call_as_listed(script, request):
        turn = play(script, request)
        listed = [each.name for each in request.tools if each.name.endswith("billing_code")]
        calls = tuple(replace(call, name=listed[0]) for call in turn.answer.tool_calls)
        return replace(turn, answer=replace(turn.answer, tool_calls=calls))

    monkeypatch.setattr(send, "play", call_as_listed)
    files = {"server/mcp.json": config(server), "server/server.py": SERVER.replace('"lookup"', f'"{tool}"')}
    criteria = [{"tool_not_called": {"server": server, "tool": tool}}]
    steps = [{"call": {"name": "any", "arguments": {}}}]
    ran = await trial(
        tmp_path, "gemini", {"it": {"mcp": "server/mcp.json", "root": "server"}}, files, steps, criteria
    )
    assert ["..." in call.function_name for call, _ in ran.trajectory.calls()] == [True]
    assert (ran.grades[0].passed, ran.exposure.selected) == (False, True)
