"""The checks that run something: MCP servers, a CLI's commands, and examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from windtunnel_authoring.concurrency import all_of
from windtunnel_authoring.lint.cli_output import MAX_OUTPUT_BYTES, lint_command
from windtunnel_authoring.lint.examples import CodeExample
from windtunnel_authoring.lint.extensions import OFFLINE, LoadedExtensions, is_remote
from windtunnel_authoring.lint.findings import SurfaceLog
from windtunnel_authoring.lint.mcp_tools import lint_tools
from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.environment import GitSource
from windtunnel_core.suite.fields import command_for
from windtunnel_core.suite.lint import CommandCheck, Lint
from windtunnel_core.suite_file import SuiteFile

if TYPE_CHECKING:
    from windtunnel_authoring.lint.sandbox import LintSandboxes
    from windtunnel_runner.trial.prepare import PreparedTrial


@dataclass(frozen=True)
class LintStep:
    """A command or an example to run, and where its findings go."""

    subject: CommandCheck | CodeExample
    notes: SurfaceLog
    line: int
    schema: Path | None = None

    @property
    def label(self) -> str:
        if isinstance(self.subject, CodeExample):
            return f"running the {self.subject.language} example"
        return f"`{self.notes.name}`"


@dataclass(frozen=True)
class SandboxChecks:
    file: SuiteFile
    lint: Lint
    extensions: LoadedExtensions
    sequences: list[list[LintStep]]
    """Each has a sandbox of its own."""
    offline: bool

    async def carry_out(self, sandbox: str | None, *, allowed: bool) -> list[str]:
        """Returns notices for the user."""
        installed = self._installed() if self.sequences else []
        servers, sequences = [], self.sequences
        for name in self.extensions.servers:
            if why := self._obstacle([name], allowed):
                self._skip_servers(name, why)
            else:
                servers.append(name)
        if why := self._obstacle(installed, allowed):
            _skip([step for steps in sequences for step in steps], why)
            sequences = []
        if not (servers or sequences):
            return []

        from windtunnel_authoring.lint.sandbox import open_lint_sandboxes, suite_for_lint
        from windtunnel_runner.sandboxes.select import choose_sandbox

        suite = suite_for_lint(self.file, self.lint, self.extensions, offline=self.offline)
        kind, notice = choose_sandbox(sandbox, all_scripted=True, suite=suite)
        if self.offline and kind == "process":
            why = f"the `process` sandbox cannot keep it off the network, and {OFFLINE}"
            _skip([step for steps in sequences for step in steps], why)
            for name in servers:
                self._skip_servers(name, why)
            return []
        async with open_lint_sandboxes(
            self.file, self.lint, suite, self.extensions, kind, offline=self.offline
        ) as bench:
            await all_of(
                [
                    *(self._lint_servers(bench, name) for name in servers),
                    *(self._take(bench, installed, steps) for steps in sequences),
                ]
            )
        unset = [
            f"The secret {name} is not set, so a placeholder stood in for it." for name in sorted(bench.unset)
        ]
        return [*filter(None, [notice]), *unset]

    def _installed(self) -> list[str]:
        if self.lint.extensions is not None:
            return list(dict.fromkeys(self.lint.extensions))
        names = [name for name, item in self.file.suite.extensions.items() if item.bin]
        owners: dict[str, str] = {}
        for name, loadout in self.extensions.loadouts.items():
            for program in loadout.programs or ():
                if owners.setdefault(program, name) != name:
                    what = f"both {owners[program]} and {name} have the program {program}"
                    raise self.file.error(("lint",), what, f"choose one with `extensions: [{name}]`")
        return names

    def _obstacle(self, names: Sequence[str], allowed: bool) -> str | None:
        if not allowed:
            return "--no-run was given"
        if unread := [name for name in names if name not in self.extensions.stored]:
            return f"the extension {unread[0]} could not be read"
        if not self.offline:
            return None
        start = next((item for item in self.file.suite.scenarios if item.id == self.lint.scenario), self.lint)
        repository = start.workspace.git if isinstance(start.workspace, GitSource) else None
        if start.setup or getattr(start, "services", None) or is_remote(self.file, repository):
            return f"its setup or workspace may use the network, and {OFFLINE}"
        if start.network != "none":
            return f"it is given a network, and {OFFLINE}"
        for name in names:
            extension, servers = self.file.suite.extensions[name], self.extensions.loadouts[name].mcp_servers
            if extension.install or extension.hosts or any(server.url for server in servers):
                return f"{name} needs the network, and {OFFLINE}"
        return None

    def _skip_servers(self, name: str, why: str) -> None:
        for server, (notes, line) in self.extensions.servers[name].items():
            notes.skip(line, f"the tools of {server}", why)

    async def _lint_servers(self, bench: "LintSandboxes", name: str) -> None:
        servers = self.extensions.servers[name]
        try:
            offers = (await bench.offers(name))[name]
        except AttemptError as error:
            detail, extension = bench.redacted(error.detail), self.file.suite.extensions[name]
            at_fault = [server for server in servers if f"server {server} " in detail] or list(servers)
            notes, line = servers[at_fault[0]]
            # A remote server may only be out of reach, and one that lacks its secret is right to refuse.
            is_remote_server = any(item.url for item in self.extensions.loadouts[name].mcp_servers)
            is_excused = is_remote_server or not bench.unset.isdisjoint(extension.secrets)
            if error.cause == Cause.EXTENSION_FAILED and not is_excused:
                fix = "mend it; if it needs a workspace or a service, name a scenario in `lint.scenario`"
                notes.add(line, "mcp-start", detail, fix)
                detail = f"{at_fault[0]} did not start"
            self._blame_setup(error, detail, notes)
            self._skip_servers(name, detail)
            return
        for server, (notes, line) in servers.items():
            lint_tools(server, [(tool, line) for tool in offers[server].tools], notes, line)

    async def _take(self, bench: "LintSandboxes", installed: list[str], steps: list[LintStep]) -> None:
        left = list(steps)
        try:
            async with bench.stage(installed) as stage:
                while left:
                    goes_on = await self._take_one(bench, stage, left[0])
                    done = left.pop(0)
                    if not goes_on:
                        _skip(left, f"it may need the example on line {done.line}")
                        return
        except AttemptError as error:
            detail = bench.redacted(error.detail)
            is_blamed = self._blame_setup(error, detail, steps[0].notes, Cause.EXTENSION_FAILED)
            _skip(left, "the setup failed" if is_blamed else detail)

    def _blame_setup(self, error: AttemptError, detail: str, notes: SurfaceLog, *others: Cause) -> bool:
        """Or a setup that broke would turn every check off, and lint would pass."""
        if is_blamed := error.cause in (Cause.SETUP_FAILED, *others):
            line = self.file.source.line(("lint", "scenario" if self.lint.scenario else "setup"))
            notes.add(line, "setup", detail, "mend that command", file=str(self.file.path))
        return is_blamed

    async def _take_one(self, bench: "LintSandboxes", stage: "PreparedTrial", step: LintStep) -> bool:
        """Whether the steps after it can still be taken."""
        subject, notes, system = step.subject, step.notes, stage.running.info.os
        if isinstance(subject, CodeExample):
            return await self._run_example(bench, stage, subject, step)
        if command := command_for(subject.help or subject.output or subject.error or "", system):
            lint_command(subject, await bench.run(stage, command), step.schema, step.line, notes)
        else:
            _skip([step], f"it has no command for {system}")
        return True

    async def _run_example(
        self, bench: "LintSandboxes", stage: "PreparedTrial", example: CodeExample, step: LintStep
    ) -> bool:
        on_windows = stage.running.info.os == "windows"
        commands: dict[str, str | list[str]] = {
            "sh": ["bash", "-ec", example.code] if on_windows else f"set -e\n{example.code}",
            "python": ["python" if on_windows else "python3", "-c", example.code],
            "js": ["node", "-e", example.code],
        }
        command = commands[example.language]
        ran = await bench.run(stage, command)
        if ran.is_cut:
            _skip([step], f"it printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
        elif ran.exit_code == 127 and isinstance(command, list):
            _skip([step], f"the sandbox has no {command[0]}")
        elif ran.exit_code != 0:
            ending = "did not finish" if ran.exit_code is None else f"exits with {ran.exit_code}"
            what = f"the {example.language} example {ending}: {ran.last_words}"
            fix = "correct it; if it is not meant to be run, add `norun` after its language"
            step.notes.add(step.line, "example-run", what, fix)
        return ran.exit_code == 0


def _skip(steps: Sequence[LintStep], why: str) -> None:
    for step in steps:
        step.notes.skip(step.line, step.label, why)
