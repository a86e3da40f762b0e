"""Find out what each of a suite's extensions offers an agent, without running one."""

from contextlib import suppress

from windtunnel_core.errors import AttemptError
from windtunnel_core.records import Trial
from windtunnel_runner.extensions.rehearsal import rehearse
from windtunnel_runner.trial.bench import Bench
from windtunnel_runner.trial.setup import Setups


async def offered_by_extension(bench: Bench, setups: Setups) -> dict[str, list[str]]:
    """Skills, servers and tools, as in `Record.offered`. Servers start only if a criterion names a tool."""
    plan = bench.plan
    offered = {name: set(loadout.offered_names) for name, loadout in (await bench.loadouts()).items()}
    needs = (
        (item, need) for item in plan.chosen for criterion in item.criteria for need in criterion.requires
    )
    scenario = next((item.id for item, (_, _, tool) in needs if tool), None)
    for profile, names in plan.suite.installations.items() if scenario else ():
        trial = Trial(
            id="offers",
            scenario=str(scenario),
            profile=profile,
            target=next(iter(plan.targets)),
            repeat=1,
            extensions=tuple(names),
        )
        with suppress(AttemptError):  # a server that does not start is for its trials to report
            for name, servers in (await rehearse(bench, setups, trial)).offers.items():
                offered[name].update(
                    f"mcp:{server}/{tool.name}" for server in servers for tool in servers[server].tools
                )
    return {name: sorted(items) for name, items in offered.items()}
