"""What a long `builtin` trial pays a provider that caches only what is marked, at Anthropic's prices."""

from types import SimpleNamespace

import pytest

from tests.support.harness_launch import started
from tests.support.hosted_providers import Turn, hosting
from windtunnel_core.extensions.loadout import Loadout
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.target import Target
from windtunnel_runner.gateway.upstreams import translated
from windtunnel_runner.sandboxes.local.bubblewrap import bubblewrap_problem

TURNS = 25


async def trial_cost(host):
    """The provider's bill and the gateway's estimate, where each command prints about 600 tokens."""
    turns = [
        Turn(calls=[("bash", {"command": f"seq {n}000 {n}400"})], thinking="Read on.")
        for n in range(1, TURNS)
    ]
    async with hosting([*turns, Turn("Done.")]) as hosted:
        target = Target(harness="builtin", **hosted.access(host).model_dump(exclude_defaults=True))
        async with started(target, SimpleNamespace(environ=hosted.environ)) as rig:
            await rig.install(Loadout(), {})
            ending = await rig.ask("Read the numbers.")
    assert (ending.cause, len(hosted.calls)) == (Cause.FINISHED, TURNS), ending
    return hosted.claude_cost, rig.session.spend.usd


@pytest.mark.skipif(bool(bubblewrap_problem()), reason="needs bubblewrap")
@pytest.mark.parametrize("host", ["anthropic", "bedrock", "openrouter"])
async def test_cache_marks_cut_the_cost_of_25_turns_to_under_a_third(host, monkeypatch):
    cached, estimate = await trial_cost(host)
    monkeypatch.setattr(translated, "with_cache_marks", lambda messages: messages)
    uncached, _ = await trial_cost(host)
    print(f"{host}: ${cached:.4f} with marks, ${uncached:.4f} without")
    assert cached <= uncached / 3
    if host == "anthropic":
        assert estimate == pytest.approx(cached)
