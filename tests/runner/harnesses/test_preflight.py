"""The version that a target pins is the one that runs."""

import shutil

import pytest

from tests.provider import MockProvider
from tests.support.harness_launch import started
from windtunnel_core.errors import InputError
from windtunnel_core.suite.target import Target
from windtunnel_runner.preflight import checked_version, version_in
from windtunnel_runner.sandboxes.local.bubblewrap import bubblewrap_problem

needs_sandbox = pytest.mark.skipif(bool(bubblewrap_problem()), reason="needs bubblewrap")


@pytest.mark.parametrize(
    ("output", "version"),
    [
        ("2.1.358 (Claude Code)\n", "2.1.358"),
        ("GitHub Copilot CLI 1.0.102.\nRun 'copilot update' to check for updates.", "1.0.102"),
        (
            "WARNING: cannot use the folder /tmp/tmp9.3 for aliases\ncodex-cli 0.177.3-alpha.1",
            "0.177.3-alpha.1",
        ),
        ("usage: agent PROMPT", None),
    ],
)
def test_the_version_is_found_among_other_output(output, version):
    assert version_in(output) == version


async def version_of(**fields):
    target = Target(model="openai/gpt-4o", **fields)
    with MockProvider() as provider:
        async with started(target, provider) as rig:
            return await checked_version(target, rig.sandbox)


@pytest.mark.slow
@needs_sandbox
@pytest.mark.skipif(not shutil.which("codex"), reason="needs Codex")
async def test_another_version_is_refused_with_the_command_that_installs_the_pinned_one():
    installed = await version_of(harness="codex")
    assert await version_of(harness="codex", version=f"v{installed}") == installed
    with pytest.raises(InputError, match=rf"has {installed}\s.*npm install -g @openai/codex@0\.1\.2"):
        await version_of(harness="codex", version="0.1.2")


@needs_sandbox
async def test_a_templated_cli_needs_a_version_only_if_one_is_pinned():
    assert await version_of(harness="command", command={"run": ["false"]}) is None
    with pytest.raises(InputError, match="remove the target's `version`"):
        await version_of(harness="command", command={"run": ["false"]}, version="1.0")
