"""What only a real CLI can show: a plugin loaded whole, and a skill that is read as a file."""

import shutil

import pytest

from tests.support.extension_trials import SERVER, config, run, skill, suite

pytestmark = pytest.mark.slow

LOOKUP = {"mcp": {"server": "demo", "tool": "lookup", "arguments": {"key": "R"}}}


async def trial(folder, harness, extensions, files, steps):
    if not shutil.which(harness.removesuffix("-code")):
        pytest.skip(f"{harness} is not installed")
    targets = [{"harness": harness, "model": "scripted/model.yaml"}]
    suite(
        folder,
        extensions,
        files,
        steps=steps,
        targets=targets,
        profiles={"baseline": [], "all": [*extensions]},
    )
    return (await run(folder, profiles=["all"]))["all"]


async def test_claude_code_loads_a_plugin_with_its_server_and_commands(tmp_path):
    files = {
        "kit/.claude-plugin/plugin.json": {"name": "kit", **config(args=["${CLAUDE_PLUGIN_ROOT}/server.py"])},
        "kit/skills/style/SKILL.md": skill(),
        "kit/commands/ship.md": "---\ndescription: Ship the current branch.\n---\nShip it.",
        "kit/server.py": SERVER,
    }
    ran = await trial(tmp_path, "claude-code", {"kit": {"plugin": "kit"}}, files, [LOOKUP])
    assert ran.exposure.selected and (ran.exposure.listing == "full" or ran.exposure.listing_is_default)
    assert "code R means" in ran.results[-1]


async def test_codex_selects_a_skill_by_reading_it_and_finds_a_program_in_its_login_shell(tmp_path):
    extensions = {"style": {"skill": "style"}, "cli": {"bin": "cli"}, "other": {"skill": "other"}}
    files = {"style/SKILL.md": skill(), "cli/acme": "#!/bin/sh\necho acme is here\n"}
    files["other/SKILL.md"] = skill("other", "For planning trips.", "Always pack light.")
    steps = [{"shell": "acme; echo other/SKILL.md"}, {"skill": "style"}]
    ran = await trial(tmp_path, "codex", extensions, files, steps)
    assert [found.selected for found in ran.record.extensions] == [True, True, False], ran.record.detail
    assert "acme is here" in ran.results[0]
