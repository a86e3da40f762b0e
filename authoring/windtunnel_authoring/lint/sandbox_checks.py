"""The checks that run something: MCP servers, a CLI's commands, and examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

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
from windtunnel_runner.sandboxes.select import choose_sandbox

if TYPE_CHECKING:
    from windtunnel_authoring.lint.sandbox import LintSandboxes
    from windtunnel_runner.trial.prepare import PreparedTrial


@dataclass(frozen=True)
class LintStep:
    """A command or an example to run, and where its findings go."""

    subject: CommandCheck | CodeExample
    log: SurfaceLog
    line: int
    schema: Path | None = None

    @property
    def label(self) -> str:
        if isinstance(self.subject, CodeExample):
            return f"running the {self.subject.language} example"
        return f"`{self.log.name}`"


@dataclass(frozen=True)
class SandboxChecks:
    """The MCP servers, commands and examples that `lint` has to run in a sandbox."""

    file: SuiteFile
    lint: Lint
    extensions: LoadedExtensions
    sequences: list[list[LintStep]]
    """Each sequence runs in a sandbox of its own."""
    offline: bool

    async def run(self, sandbox: str | None, *, allowed: bool) -> list[str]:
        """Run the checks that are allowed, mark the rest as not checked, and return notices."""
        installed = self._extensions_to_install() if self.sequences else []
        servers, sequences = [], self.sequences
        for name in self.extensions.servers:
            if why := self._why_not_run([name], allowed):
                self._skip_servers(name, why)
            else:
                servers.append(name)
        if why := self._why_not_run(installed, allowed):
            _skip([step for steps in sequences for step in steps], why)
            sequences = []
        if not (servers or sequences):
            return []

        # Imported late, since the gateway is slow to load and most suites need no sandbox to be linted.
        from windtunnel_authoring.lint.sandbox import open_lint_sandboxes, suite_for_lint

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
        ) as sandboxes:
            notices = sandboxes.trials.fill_unset_secrets()
            await sandboxes.trials.run_all(
                [
                    *(self._lint_servers(sandboxes, name) for name in servers),
                    *(self._run_steps(sandboxes, installed, steps) for steps in sequences),
                ]
            )
        return [notice, *notices] if notice else notices

    def _extensions_to_install(self) -> list[str]:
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

    def _why_not_run(self, names: Sequence[str], allowed: bool) -> str | None:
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
        for server, (log, line) in self.extensions.servers[name].items():
            log.skip(line, f"the tools of {server}", why)

    async def _lint_servers(self, sandboxes: "LintSandboxes", name: str) -> None:
        servers = self.extensions.servers[name]
        try:
            offers = (await sandboxes.mcp_offers(name))[name]
        except AttemptError as error:
            detail, extension = sandboxes.trials.redact(error.detail), self.file.suite.extensions[name]
            at_fault = [server for server in servers if f"server {server} " in detail] or list(servers)
            log, line = servers[at_fault[0]]
            # A remote server may only be out of reach, and one that lacks its secret is right to refuse.
            is_remote_server = any(item.url for item in self.extensions.loadouts[name].mcp_servers)
            is_excused = is_remote_server or not sandboxes.trials.unset_secrets.isdisjoint(extension.secrets)
            if error.cause == Cause.EXTENSION_FAILED and not is_excused:
                fix = "fix it; if it needs a workspace or a service, name a scenario in `lint.scenario`"
                log.add(line, "mcp-start", detail, fix)
                detail = f"{at_fault[0]} did not start"
            self._report_setup_failure(error, detail, log)
            self._skip_servers(name, detail)
            return
        for server, (log, line) in servers.items():
            lint_tools(server, [(tool, line) for tool in offers[server].tools], log, line)

    async def _run_steps(
        self, sandboxes: "LintSandboxes", installed: list[str], steps: list[LintStep]
    ) -> None:
        remaining = list(steps)
        try:
            async with sandboxes.prepare(installed) as prepared:
                while remaining:
                    can_continue = await self._run_step(sandboxes, prepared, remaining[0])
                    done = remaining.pop(0)
                    if not can_continue:
                        _skip(remaining, f"it may need the example on line {done.line}")
                        return
        except AttemptError as error:
            detail = sandboxes.trials.redact(error.detail)
            is_setup_failure = self._report_setup_failure(error, detail, steps[0].log, Cause.EXTENSION_FAILED)
            _skip(remaining, "the setup failed" if is_setup_failure else detail)

    def _report_setup_failure(
        self, error: AttemptError, detail: str, log: SurfaceLog, *others: Cause
    ) -> bool:
        """Report a failed setup as an error, or else it would skip every check and `lint` would pass."""
        if is_setup_failure := error.cause in (Cause.SETUP_FAILED, *others):
            line = self.file.source.line(("lint", "scenario" if self.lint.scenario else "setup"))
            log.add(line, "setup", detail, "fix that command", file=str(self.file.path))
        return is_setup_failure

    async def _run_step(self, sandboxes: "LintSandboxes", prepared: "PreparedTrial", step: LintStep) -> bool:
        """Run one step, and return whether the steps after it can still run."""
        subject, log, system = step.subject, step.log, prepared.running.info.os
        if isinstance(subject, CodeExample):
            return await self._run_example(sandboxes, prepared, subject, step)
        if command := command_for(subject.help or subject.output or subject.error or "", system):
            lint_command(subject, await sandboxes.run(prepared, command), step.schema, step.line, log)
        else:
            _skip([step], f"it has no command for {system}")
        return True

    async def _run_example(
        self, sandboxes: "LintSandboxes", prepared: "PreparedTrial", example: CodeExample, step: LintStep
    ) -> bool:
        on_windows = prepared.running.info.os == "windows"
        commands: dict[str, str | list[str]] = {
            "sh": ["bash", "-ec", example.code] if on_windows else f"set -e\n{example.code}",
            "python": ["python" if on_windows else "python3", "-c", example.code],
            "js": ["node", "-e", example.code],
        }
        command = commands[example.language]
        output = await sandboxes.run(prepared, command)
        if output.is_cut:
            _skip([step], f"it printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
        elif output.exit_code == 127 and isinstance(command, list):
            _skip([step], f"the sandbox has no {command[0]}")
        elif output.exit_code != 0:
            ending = "did not finish" if output.exit_code is None else f"exits with {output.exit_code}"
            what = f"the {example.language} example {ending}: {output.tail}"
            fix = "correct it; if it is not meant to be run, add `norun` after its language"
            step.log.add(step.line, "example-run", what, fix)
        return output.exit_code == 0


def _skip(steps: Sequence[LintStep], why: str) -> None:
    for step in steps:
        step.log.skip(step.line, step.label, why)
