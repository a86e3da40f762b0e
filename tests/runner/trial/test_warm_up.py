"""A worker's start-up work is over before any agent's clock runs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.provider import MockProvider
from tests.support.gateway_session import APIS, MODELS, SCRIPT, serving
from tests.support.suites import write_suite
from windtunnel_core.suite.target import ModelAccess

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier")]

# It runs in a new process, where nothing is imported yet.
IMPORTS_ON_THE_CLOCK = """
import asyncio, json, sys
from pathlib import Path
from tests.support.attempts import run_trials
from windtunnel_runner.trial.agent import AgentClock

run, late = AgentClock.run, []

async def watched(*arguments):
    before = set(sys.modules)
    ending = await run(*arguments)
    late.append(sorted(name for name in sys.modules.keys() - before if name.startswith("litellm")))
    return ending

AgentClock.run = watched
asyncio.run(run_trials(Path(sys.argv[1]), json.loads(sys.argv[2])))
print(json.dumps(late))
"""


def test_litellm_loads_nothing_while_any_agents_clock_runs(tmp_path):
    targets = [
        {"id": name, "harness": "builtin", "model": MODELS[name]} for name in ("chat", "messages", "gemini")
    ]
    suite = write_suite(tmp_path, targets=targets)
    with MockProvider(SCRIPT) as provider:
        command = [sys.executable, "-c", IMPORTS_ON_THE_CLOCK, suite, json.dumps(provider.environ)]
        printed = subprocess.check_output(command, cwd=Path(__file__).parents[3])
    assert {call.protocol for call in provider.calls} == {"chat", "messages", "gemini"}
    assert json.loads(printed) == [[]] * 6


@pytest.mark.parametrize("protocol", APIS)
async def test_a_warm_up_works_and_calls_no_provider(protocol, caplog):
    models = [*MODELS.values(), "bedrock/us.anthropic.claude-sonnet-4-6", "vertex_ai/gemini-2.5-pro"]
    with MockProvider(SCRIPT) as provider:
        async with serving(environ=provider.environ) as rig:
            for model in models:
                await rig.gateway.warm_up(ModelAccess(model=model), protocol, stream=True)
    assert (provider.calls, rig.gateway.meter.spend.tokens) == ([], 0)
    assert "warm-up failed" not in caplog.text
