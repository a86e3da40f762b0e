"""Give each sample the sandbox, setup, services and extensions of a trial."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from windtunnel.samples.steps import NoSuchStep, take_steps
from windtunnel_core.grading import Blinding, Material
from windtunnel_core.inputs.gather import Gathered
from windtunnel_core.inputs.samples import ReadSample
from windtunnel_core.plan import Plan
from windtunnel_core.records import Grade, Trial
from windtunnel_core.restore import restore
from windtunnel_core.store.run import RunStore
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.suite.scenario import Scenario
from windtunnel_graders.grade import grade
from windtunnel_runner.extensions.rehearsal import rehearse
from windtunnel_runner.gateway import Gateway
from windtunnel_runner.probe import ScriptedBench
from windtunnel_runner.sandboxes import open_kind
from windtunnel_runner.trial.collect import collect
from windtunnel_runner.trial.setup import Setups
from windtunnel_runner.trial.stage import staged

_MAX_AT_ONCE = 8


class SampleBench:
    """Its methods raise `AttemptError` when a sandbox, a setup or a server fails."""

    def __init__(self, gathered: Gathered, store: RunStore, kind: str) -> None:
        plan = gathered.plan
        # Only the first target's platform matters, so its agent need not be installed.
        self._target = plan.suite.targets[0].model_copy(update={"harness": "builtin", "command": None})
        suite = plan.suite.model_copy(update={"targets": [self._target]})
        plan = Plan(**{name: getattr(plan, name) for name in Plan.model_fields} | {"suite": suite})
        sandboxes = open_kind(kind, [*map(str, gathered.private), store.location])
        self._bench = ScriptedBench(plan, store, sandboxes, Gateway())
        self._setups = Setups(self._bench)
        self._blinding = Blinding.of(suite.arms, gathered.loadouts)
        self._room = asyncio.Semaphore(min(os.cpu_count() or 1, _MAX_AT_ONCE))

    async def play(
        self, scenario: Scenario, read: ReadSample | None, checks: Mapping[str, Criterion]
    ) -> tuple[Material, dict[str, Grade]]:
        """What a judge would get of a sample, or of the untouched workspace, and its checks' grades."""
        bench = self._bench
        trial = self._trial(scenario, read.profile if read else bench.plan.suite.baseline)
        async with self._room, staged(bench, self._setups, trial, "sample") as stage:
            if read:
                changes = await asyncio.to_thread(read.changes_to, stage.before)
                await restore(stage.place.sandbox, stage.place.info, changes)
            try:
                trajectory = await take_steps(scenario.prompt, read.sample if read else None, stage.setting)
            except NoSuchStep as error:
                if read is None:
                    raise
                fix = "correct the step, or name another `profile`"
                raise read.file.error((*read.place, "steps"), str(error), fix) from None
            evidence = await collect(bench, self._setups, stage, trial, trajectory)
            grades = await grade(checks, evidence)
        parts = evidence.before, evidence.after, trajectory, evidence.services
        return Material(scenario.prompt, *parts, self._blinding), bench.redactor.value(grades)

    async def tools(self, scenario: Scenario, profile: str) -> set[str]:
        """What a profile's servers offer, spelled as in `Record.offered`."""
        async with self._room:
            rehearsal = await rehearse(self._bench, self._setups, self._trial(scenario, profile))
        return {
            f"mcp:{server}/{tool.name}"
            for name in self._bench.plan.suite.arms[profile]
            for server, offer in rehearsal.offers.get(name, {}).items()
            for tool in offer.tools
        }

    def redacted(self, text: str) -> str:
        return self._bench.redactor.text(text)

    async def check(self) -> None:
        """Raise `InputError` if no sandbox could start."""
        await self._bench.kind.check(
            self._bench.spec("sample", self._bench.plan.chosen[0], self._target, None)
        )

    async def close(self) -> None:
        await self._setups.close()
        await self._bench.close()

    def _trial(self, scenario: Scenario, profile: str) -> Trial:
        return Trial(id="sample", scenario=scenario.id, profile=profile, target=self._target.id, repeat=1)


@asynccontextmanager
async def sample_bench(gathered: Gathered, kind: str) -> AsyncIterator[SampleBench]:
    with tempfile.TemporaryDirectory(prefix="windtunnel-samples-") as folder:
        store = RunStore.open(folder)
        store.put_inputs(gathered.inputs)
        bench = SampleBench(gathered, store, kind)
        try:
            await bench.check()
            yield bench
        finally:
            await bench.close()
