"""Sandboxes for lint's commands, examples and MCP servers, made as a trial's are."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from windtunnel_authoring.lint.cli_output import MAX_OUTPUT_BYTES, CommandOutput
from windtunnel_authoring.lint.extensions import LoadedExtensions
from windtunnel_authoring.probe import PLACEHOLDER
from windtunnel_core.files.git import Repositories
from windtunnel_core.files.tree import Tree
from windtunnel_core.formats.text import decode_text
from windtunnel_core.inputs.extensions import extension_path, needed_hosts
from windtunnel_core.inputs.sources import InputSource, InputTree, read_service_roots
from windtunnel_core.inputs.workspaces import WorkspaceReader, with_scenario_files
from windtunnel_core.plan import InputDigests, Plan
from windtunnel_core.records import PlannedTrial
from windtunnel_core.redaction import Redactor
from windtunnel_core.sandbox import Command
from windtunnel_core.store.run import RunStore
from windtunnel_core.suite.lint import Lint
from windtunnel_core.suite.scenario import Scenario
from windtunnel_core.suite.suite import Suite
from windtunnel_core.suite.target import Target
from windtunnel_core.suite_file import SuiteFile
from windtunnel_runner.extensions.mcp_servers import McpOffers
from windtunnel_runner.gateway.session import Gateway
from windtunnel_runner.probe import ScriptedContext
from windtunnel_runner.sandboxes import open_kind
from windtunnel_runner.trial.prebuild import prebuild_extensions
from windtunnel_runner.trial.prepare import PreparedTrial, prepare_trial

_NAME = "lint"
_MAX_AT_ONCE = 4


def suite_for_lint(file: SuiteFile, lint: Lint, extensions: LoadedExtensions, *, offline: bool) -> Suite:
    """One scenario on the first target's platform, with no agent."""
    own = lint.model_dump(include={"workspace", "setup", "env", "network", "image"})
    scenario = next((item for item in file.suite.scenarios if item.id == lint.scenario), None)
    scenario = scenario or Scenario(id=_NAME, prompt=_NAME, **own)
    scenario = scenario.model_copy(update={"criteria": [], **({"network": "none"} if offline else {})})
    target = next(iter(file.suite.targets), Target(harness="builtin", model="scripted/none"))
    return Suite.model_construct(
        extensions={name: file.suite.extensions[name] for name in extensions.stored},
        profiles={"baseline": [], _NAME: list(extensions.stored)},
        targets=[target.model_copy(update={"harness": "builtin", "command": None})],
        scenarios=[scenario],
    )


class LintSandboxes:
    """Its methods raise `AttemptError` when a sandbox, a setup, an install or a server fails."""

    def __init__(self, bench: ScriptedContext, timeout_s: float) -> None:
        self._bench, self._timeout_s = bench, timeout_s
        self._room = asyncio.Semaphore(min(os.cpu_count() or 1, _MAX_AT_ONCE))
        wanted = {name for item in bench.plan.suite.extensions.values() for name in item.secrets}
        self.unset = wanted - bench.secrets.keys()
        """The secrets for which a placeholder stands in."""
        bench.secrets |= dict.fromkeys(self.unset, PLACEHOLDER)

    async def offers(self, name: str) -> McpOffers:
        async with self._room:
            return (await prebuild_extensions(self._bench, self._trial([name]))).offers

    @asynccontextmanager
    async def stage(self, names: Sequence[str]) -> AsyncIterator[PreparedTrial]:
        async with self._room, prepare_trial(self._bench, self._trial(names), _NAME) as stage:
            yield stage

    async def run(self, stage: PreparedTrial, command: Command) -> CommandOutput:
        """Unlike `run_command`, it keeps the two streams apart."""
        process = await stage.running.sandbox.exec(command, env=stage.setting.env)
        output = {"stdout": bytearray(), "stderr": bytearray()}
        code, is_cut = None, False
        try:
            async with asyncio.timeout(self._timeout_s):
                while not is_cut and (piece := await process.read()):
                    output[piece[0]] += piece[1]
                    is_cut = len(output[piece[0]]) > MAX_OUTPUT_BYTES
                code = None if is_cut else await process.wait()
        except TimeoutError:
            code = None
        if code is None:
            await process.kill()
        stdout, stderr = (self.redacted(decode_text(data, "replace")) for data in output.values())
        return CommandOutput(code, stdout, stderr, is_cut)

    def redacted(self, text: str) -> str:
        return self._bench.redactor.text(text)

    def _trial(self, names: Sequence[str]) -> PlannedTrial:
        suite = self._bench.plan.suite
        scenario, target = suite.scenarios[0].id, suite.targets[0].id
        return PlannedTrial(
            id=_NAME, scenario=scenario, profile=_NAME, target=target, repeat=1, extensions=tuple(names)
        )


@asynccontextmanager
async def open_lint_sandboxes(
    file: SuiteFile, lint: Lint, suite: Suite, extensions: LoadedExtensions, kind: str, *, offline: bool
) -> AsyncIterator[LintSandboxes]:
    digests, inputs = _inputs(file, lint, suite.scenarios[0], extensions)
    hosts = [] if offline else needed_hosts(suite, extensions.loadouts)
    plan = Plan(name=file.name, suite=suite, inputs=digests, hosts=hosts)
    private = [file.folder, *(file.locate(extension_path(item)) for item in suite.extensions.values())]
    with tempfile.TemporaryDirectory(prefix="windtunnel-lint-") as folder:
        store = RunStore.open(folder)
        store.put_inputs(inputs)
        bench = ScriptedContext(plan, store, open_kind(kind, [*map(str, private), folder]), Gateway())
        own = LintSandboxes(bench, lint.timeout_s)
        try:
            await bench.kind.check(bench.spec(_NAME, suite.scenarios[0], suite.targets[0], None))
            yield own
        finally:
            await bench.close()


def _inputs(
    file: SuiteFile, lint: Lint, scenario: Scenario, extensions: LoadedExtensions
) -> tuple[InputDigests, dict[str, Tree]]:
    """No agent runs, so a workspace keeps what a trial's would leave out."""
    inputs: dict[str, Tree] = {}

    def keep(found: InputTree) -> str:
        inputs[found.digest] = found.tree
        return found.digest

    digests = InputDigests(
        extensions={name: keep(InputTree.of(tree)) for name, tree in extensions.stored.items()}
    )
    index = next((n for n, item in enumerate(file.suite.scenarios) if item.id == lint.scenario), None)
    start: InputTree = InputTree.of({})
    if scenario.workspace is not None:
        place = ("lint",) if index is None else ("scenarios", index)
        with Repositories() as repositories:
            source = InputSource(file, (*place, "workspace"))
            start = WorkspaceReader(repositories, Redactor({})).read(source, scenario.workspace)
    if index is not None:
        start = with_scenario_files(InputSource(file, ()), index, start, {}) if scenario.files else start
        roots = read_service_roots(file, index)
        digests.services[scenario.id] = {name: keep(InputTree.of(root)) for name, root in roots.items()}
    digests.workspaces[scenario.id] = keep(start)
    return digests, inputs
