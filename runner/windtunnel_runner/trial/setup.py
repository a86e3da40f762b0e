"""Bring a sandbox to the state in which a scenario starts."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from windtunnel_core.errors import AttemptError
from windtunnel_core.files.changes import TreeChanges, is_tool_output
from windtunnel_core.files.tree import Tree, TreeEntry, TreeTooLarge, tree_digest
from windtunnel_core.inputs.recognition import ExtensionCopies
from windtunnel_core.outcomes import Cause
from windtunnel_core.plan import digest_of
from windtunnel_core.sandbox_commands import apply_changes, run_command
from windtunnel_core.suite.environment import Network, Platform
from windtunnel_core.suite.fields import ShellCommand, command_for
from windtunnel_core.suite.scenario import Scenario
from windtunnel_core.suite.target import Target
from windtunnel_runner.extensions.placement import with_hosts
from windtunnel_runner.trial.context import AsyncCache, RunningSandbox, WorkerContext

# MERGED steps:
# Run the commands of a scenario's `setup` or an extension's `install`.


STEP_TIMEOUT_S = 1800


async def run_steps(
    place: RunningSandbox,
    steps: Sequence[ShellCommand],
    *,
    network: Network,
    env: Mapping[str, str],
    cwd: str | None = None,
    cause: Cause,
    during: str,
) -> None:
    """They reach every public host, and what the scenario's `network` lists. A failure is a `cause`."""
    place.session.network = with_hosts(network, ["*"], {})
    for command in filter(None, (command_for(step, place.info.os) for step in steps)):
        try:
            done = await run_command(
                place.sandbox, command, timeout_s=STEP_TIMEOUT_S, env=env, cwd=cwd, limit_bytes=2000
            )
        except AttemptError as error:
            if error.cause != Cause.RESOURCE_LIMIT:
                raise
            raise AttemptError(cause, f"{during}, `{command}` passed a limit: {error.detail}") from None
        if done.exit_code != 0:
            ending = "timed out" if done.exit_code is None else f"exited with {done.exit_code}"
            refused = ", ".join(place.session.refused_hosts)
            hint = f"\nThe gateway refused {refused}; list it under `network.allow`." if refused else ""
            raise AttemptError(cause, f"{during}, `{command}` {ending}: {done.output.strip()}{hint}")


# MERGED snapshot:
# Copy what commands left in one sandbox, so that others need not run them again.


async def snapshot(
    place: RunningSandbox, folders: Sequence[str], find_unusual: str, cwd: str
) -> list[Tree] | None:
    """None if a copy would lose something: a running process, or whatever `find_unusual` prints."""
    sandbox = place.sandbox
    if await sandbox.stop(keep_files=True) or place.info.os == "windows":
        return None
    unusual = await run_command(sandbox, find_unusual, timeout_s=STEP_TIMEOUT_S, cwd=cwd)
    if unusual.exit_code != 0 or unusual.output:
        return None
    try:
        return [await sandbox.download(folder) for folder in folders]
    except TreeTooLarge:
        return None


# MERGED setup:
# Bring a sandbox to the state in which a scenario starts.


_KEPT_SETUPS = 64

# A tree keeps only the executable bit, so a copy would lose anything that this prints.
_FIND_UNUSUAL = (
    'find . "$HOME" "$TMPDIR" -mindepth 1 -name .git -prune -o ! -type l '
    "! -perm 644 ! -perm 664 ! -perm 666 ! -perm 755 ! -perm 775 -print -o -type p -print -o -type s -print"
)


@dataclass(frozen=True)
class SetupFiles:
    workspace: Tree
    home: Tree
    temp: Tree


class Setups:
    """Runs each setup once where its files are all that it leaves, and in every sandbox otherwise."""

    def __init__(self, bench: WorkerContext) -> None:
        self._bench = bench
        self._results: AsyncCache[SetupFiles | None] = AsyncCache(_KEPT_SETUPS)
        self._stored: AsyncCache[None] = AsyncCache(_KEPT_SETUPS)
        self._last_files: dict[TreeEntry, TreeEntry] = {}

    async def reusable(self, scenario: Scenario, target: Target) -> SetupFiles | None:
        """Called before a trial takes its sandbox, since under a quota both could not be had at once."""
        if scenario.services or not (scenario.setup and scenario.reuse_setup and self._bench.kind.same_paths):
            return None
        key = digest_of(
            self._bench.plan.inputs.workspaces.get(scenario.id),
            scenario.model_dump(mode="json", include={"setup", "env", "image", "network"}),
            target.model_dump(mode="json", include={"harness", *Platform.model_fields}),
        )
        return await self._results.get(key, lambda: self._run_for_reuse(scenario, target))

    async def apply(self, place: RunningSandbox, scenario: Scenario, reusable: SetupFiles | None) -> Tree:
        """Returns the workspace as it then is."""
        if reusable is None:
            workspace = await self._run(place, scenario)
        else:
            workspace = reusable.workspace
            await place.sandbox.upload(place.info.workspace, workspace)
            for folder, tree in ((place.info.home, reusable.home), (place.info.temp, reusable.temp)):
                if tree:
                    await place.sandbox.upload(folder, tree)
        place.session.network = scenario.network
        return workspace

    async def stored(self, scenario: Scenario, workspace: Tree) -> str | None:
        """The digest of an input that holds a workspace as its setup left it, for judges to start from."""
        start = self._bench.plan.inputs.workspaces.get(scenario.id)
        if not scenario.setup:
            return start
        readable = {path: entry for path, entry in workspace.items() if not is_tool_output(path)}
        digest = await asyncio.to_thread(tree_digest, readable)
        await self._stored.get(digest, lambda: self._store(digest, readable, start))
        return digest

    async def _store(self, digest: str, workspace: Tree, start: str | None) -> None:
        bench = self._bench
        base, workspace = await bench.input(start), await asyncio.to_thread(bench.redactor.tree, workspace)
        await asyncio.to_thread(bench.store.inputs.put_over, digest, workspace, start, base)

    async def close(self) -> None:
        await self._results.close()

    async def _run_for_reuse(self, scenario: Scenario, target: Target) -> SetupFiles | None:
        async with self._bench.place("setup", scenario, target) as place:
            workspace, info = await self._run(place, scenario), place.info
            copies = await snapshot(place, [info.home, info.temp], _FIND_UNUSUAL, info.workspace)
        if not copies:
            return None
        # Scenarios on one project mostly have one setup, whose files are then held once.
        last = self._last_files
        trees = [
            {path: last.get(entry, entry) for path, entry in tree.items()} for tree in (workspace, *copies)
        ]
        self._last_files = {entry: entry for tree in trees for entry in tree.values()}
        return SetupFiles(*trees)

    async def _run(self, place: RunningSandbox, scenario: Scenario) -> Tree:
        workspace = await self._bench.input(self._bench.plan.inputs.workspaces.get(scenario.id))
        if workspace:
            await place.sandbox.upload(place.info.workspace, workspace)
        if not scenario.setup:
            return workspace
        await run_steps(
            place,
            scenario.setup,
            network=scenario.network,
            env=place.env,
            cause=Cause.SETUP_FAILED,
            during=f"in {scenario.id}",
        )
        try:
            after = await place.sandbox.download(place.info.workspace, known=workspace)
        except TreeTooLarge as error:
            detail = f"in {scenario.id}, the workspace is too large after setup: {error}"
            raise AttemptError(Cause.SETUP_FAILED, detail) from None
        # A setup may install the extension itself, as a package or a submodule of the project.
        copies = ExtensionCopies((await self._bench.loadouts()).values())
        made = {path: entry for path, entry in after.items() if workspace.get(path) != entry}
        removal = TreeChanges({}, await asyncio.to_thread(sorted, copies.found_in(made)))
        await apply_changes(place.sandbox, place.info, removal)
        return removal.applied_to(after) if removal.deleted else after
