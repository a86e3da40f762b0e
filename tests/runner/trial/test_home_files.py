import shutil

import pytest

from tests.support.attempts import run_trials
from tests.support.suites import scenario, write_suite
from windtunnel_core.outcomes import Cause


@pytest.mark.skipif(not shutil.which("copilot"), reason="needs Copilot CLI")
@pytest.mark.parametrize(
    ("name", "cause"), [("copilot-instructions.md", Cause.SETUP_FAILED), ("notes.md", Cause.FINISHED)]
)
async def test_one_arm_never_loses_a_file_that_the_setup_wrote(tmp_path, name, cause):
    (tmp_path / "prompt.md").write_text("Be brief.", encoding="utf-8")
    folder = write_suite(
        tmp_path,
        script={"steps": [{"say": "Done."}]},
        extensions={"brief": {"system_prompt": "prompt.md"}},
        targets=[{"harness": "copilot", "model": "scripted/model.yaml"}],
        scenarios=[scenario(setup=[f"mkdir -p ~/.copilot; echo Use tabs. > ~/.copilot/{name}"])],
    )
    record = (await run_trials(folder, profile="brief")).result(profile="brief").record
    assert record.cause == cause, record.detail
    assert (name in (record.detail or "")) == (cause == Cause.SETUP_FAILED)
