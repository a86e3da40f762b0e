"""Install a profile's extensions into a sandbox that is set up."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from windtunnel_core.errors import AttemptError
from windtunnel_core.extensions.loadout import Loadout
from windtunnel_core.files.tree import Tree, TreeTooLarge
from windtunnel_core.outcomes import Cause
from windtunnel_core.records import PlannedTrial
from windtunnel_core.sandbox_commands import run_command
from windtunnel_core.suite.target import Target
from windtunnel_runner.extensions.mcp_client import McpOffers
from windtunnel_runner.extensions.placement import PlacedExtension, with_hosts
from windtunnel_runner.harnesses import harness_for
from windtunnel_runner.harnesses.base import HarnessContext, Installation
from windtunnel_runner.trial.context import RunningSandbox, WorkerContext
from windtunnel_runner.trial.setup import run_steps


@dataclass(frozen=True)
class Prebuilt:
    """What was learned of a profile's extensions in other sandboxes, before a trial takes its own."""

    built: Mapping[str, Installation] = field(default_factory=dict)
    """By extension, the files that its `install` left, where they are all that it left."""
    offers: McpOffers = field(default_factory=dict)


async def install_extensions(
    bench: WorkerContext, place: RunningSandbox, trial: PlannedTrial, workspace: Tree, rehearsal: Prebuilt
) -> tuple[HarnessContext, Tree]:
    """Returns the agent's setting, and the workspace that its changes are measured from."""
    target = bench.plan.targets[trial.target]
    harness = harness_for(target)
    extensions = await place_extensions(bench, place, target, bench.plan.installed(trial))
    workspace = await install_files(bench, place, target, extensions, workspace, rehearsal.built)
    parts = [item.for_harness(loads_plugins="plugins" in harness.features) for item in extensions]
    env = {**(extensions[0].env if extensions else place.env | target.env)}
    for item in extensions:
        env |= item.agent_secrets
    loadout = Loadout.joined(part for part, _ in parts)
    setting = HarnessContext(target, loadout, place.sandbox, place.info, place.session, workspace, env)
    files = harness.install(setting)
    if bench.plan.scenarios[trial.scenario].setup and (loadout.system_prompts or loadout.mcp_servers):
        plain = harness.install(replace(setting, loadout=replace(loadout, system_prompts=(), mcp_servers=())))
        await _require_absent(place, sorted(files.home.keys() - plain.home.keys()))
    plugin_files = {path: entry for _, tree in parts for path, entry in tree.items()}
    await _upload(place, replace(files, support=plugin_files | files.support))
    if harness.program:
        await _keep_path_at_login(place, extensions)
    return setting, workspace | files.workspace


async def place_extensions(
    bench: WorkerContext, place: RunningSandbox, target: Target, names: Sequence[str]
) -> list[PlacedExtension]:
    loadouts, env = await bench.loadouts(), place.env | target.env
    extensions = []
    for name in names:
        extension = bench.plan.suite.extensions[name]
        secrets = {key: value for key, value in bench.secrets.items() if key in extension.secrets}
        extensions.append(PlacedExtension(name, extension, loadouts[name], place.info, env, secrets))
    if folders := [item.folder for item in extensions if item.extension.bin]:
        separator = ";" if place.info.os == "windows" else ":"
        env = env | {"PATH": separator.join([*folders, env.get("PATH", place.info.path)])}
    return [replace(item, env=env) for item in extensions]


async def install_files(
    bench: WorkerContext,
    place: RunningSandbox,
    target: Target,
    extensions: Sequence[PlacedExtension],
    workspace: Tree,
    built: Mapping[str, Installation],
) -> Tree:
    """All that needs no harness: files, `install` and hosts. Returns the workspace as it then is."""
    network = place.session.network
    for item in extensions:
        files = built.get(item.name) or Installation(support=item.support)
        await _upload(place, replace(files, workspace=item.stored.files))
        workspace = workspace | item.stored.files if item.stored.files else workspace
    to_run = [item for item in extensions if item.extension.install and item.name not in built]
    for item in to_run:
        await run_steps(
            place,
            item.extension.install,
            network=network,
            env={**item.env, **item.secrets},
            cwd=item.folder,
            cause=Cause.EXTENSION_FAILED,
            during=f"installing {item.name}",
        )
    if to_run or bench.plan.hosts:
        place.session.network = with_hosts(network, bench.plan.hosts, place.env | target.env | bench.secrets)
    if not (to_run or any(item.stored.files for item in extensions)):
        return workspace
    try:
        return await place.sandbox.download(place.info.workspace, known=workspace)
    except TreeTooLarge as error:
        detail = f"the workspace is too large once the extensions are in: {error}"
        raise AttemptError(Cause.EXTENSION_FAILED, detail) from None


async def _require_absent(place: RunningSandbox, paths: Sequence[str]) -> None:
    """Replacing a setup's file in one arm would make the arms differ by more than their extensions."""
    for path in paths:
        location = f"{place.info.home}/{path}"
        windows = f"exit [int](-not (Test-Path -LiteralPath '{location}'))"
        probe = windows if place.info.os == "windows" else f"test -e {shlex.quote(location)}"
        if (await run_command(place.sandbox, probe, timeout_s=60)).exit_code == 0:
            detail = f"the setup wrote ~/{path}, which this profile would replace; put that in the workspace"
            raise AttemptError(Cause.SETUP_FAILED, detail)


async def _upload(place: RunningSandbox, files: Installation) -> None:
    info = place.info
    for folder, tree in (
        (info.home, files.home),
        (info.workspace, files.workspace),
        (info.support, files.support),
    ):
        if tree:
            await place.sandbox.upload(folder, tree)


async def _keep_path_at_login(place: RunningSandbox, extensions: Sequence[PlacedExtension]) -> None:
    """Some harnesses run commands in a login shell, where the system's profile sets PATH afresh."""
    folders = ":".join(item.folder for item in extensions if item.extension.bin)
    if folders and place.info.os != "windows":
        line = f'export PATH={shlex.quote(folders)}:"$PATH"'
        await run_command(place.sandbox, f'echo {shlex.quote(line)} >> "$HOME/.profile"', timeout_s=60)
