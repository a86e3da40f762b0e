"""Turn a suite file into a plan and the inputs that it refers to."""

from dataclasses import dataclass
from pathlib import Path

from windtunnel_core.inputs.calibration import calibration_path
from windtunnel_core.inputs.extensions import extension_path, read_extension
from windtunnel_core.inputs.folders import escaping_links
from windtunnel_core.inputs.laid_files import with_files
from windtunnel_core.inputs.profiles import (
    check_variables,
    needed_hosts,
    refuse_namesakes,
    shared_state_warnings,
)
from windtunnel_core.inputs.services import read_service_roots
from windtunnel_core.inputs.sources import Input, Source
from windtunnel_core.inputs.workspaces import read_workspace
from windtunnel_core.loadout import TEXT_FILE, Loadout
from windtunnel_core.plan import InputDigests, Plan
from windtunnel_core.suite.criteria import HIDDEN_VARIABLE
from windtunnel_core.suite.load import SuiteFile
from windtunnel_core.suite.workspace import GitSource
from windtunnel_core.tree import Tree


@dataclass(frozen=True)
class Gathered:
    plan: Plan
    inputs: dict[str, Tree]
    """By digest."""
    private: list[Path]
    """Places on this machine that no trial may see."""
    loadouts: dict[str, Loadout]
    """By extension."""


def gather(file: SuiteFile, out: Path | None = None) -> Gathered:
    suite, digests = file.suite, InputDigests()
    inputs: dict[str, Tree] = {}
    warnings = list(file.notes)

    def keep(found: Input) -> str:
        inputs.setdefault(found.digest, found.tree)
        return found.digest

    answers = _answer_paths(file, out)
    extensions = _extension_paths(file)
    skills = {file.locate(extension_path(item)) for item in suite.extensions.values() if item.skill}
    loadouts = {}
    for name, extension in suite.extensions.items():
        # A server's root may be the whole project, and must not bring the skills under test along.
        tree, notes = read_extension(file, name, answers | skills if extension.mcp else answers)
        digests.extensions[name] = keep(Input.of(tree))
        loadout = loadouts[name] = Loadout.of(extension, tree)
        notes += check_variables(file, name, loadout) + shared_state_warnings(loadout)
        warnings += [f"Extension {name}: {text}." for text in notes]
        for skill in loadout.skills:
            label = name if extension.skill else f"{skill.name} of {name}"
            warnings += [f"Skill {label}: {text}." for text in skill.warnings]
    refuse_namesakes(file, loadouts)

    for place, model in suite.models.items():
        if model.script_path is not None:
            script = Source(file, (*place, "model")).text_file(model.script_path)
            digests.scripts[model.script_path] = keep(Input.of({TEXT_FILE: script}))

    workspaces: dict[str | GitSource, str] = {}
    for index, scenario in enumerate(suite.scenarios):
        if scenario.hidden is not None:
            hidden = Source(file, ("scenarios", index, "hidden")).folder(scenario.hidden)
            digests.hidden[scenario.id] = keep(Input.of(hidden))
        elif any(item.python or HIDDEN_VARIABLE in str(item.run) for item in scenario.criteria):
            what = "a criterion uses the hidden files, and the scenario has none"
            raise file.error(("scenarios", index, "criteria"), what, "add `hidden:` with their folder")
        for name, root in read_service_roots(file, index).items():
            digests.services.setdefault(scenario.id, {})[name] = keep(Input.of(root))
        if scenario.workspace is None:
            continue
        if scenario.workspace not in workspaces:
            source = Source(file, ("scenarios", index, "workspace"))
            _refuse_exposed_answers(source, scenario.workspace, scenario.hidden)
            found = read_workspace(source, scenario.workspace, answers | extensions)
            workspaces[scenario.workspace] = keep(found)
            warnings += [
                f"Scenario {scenario.id}: the link {path} leaves the workspace, so it leads nowhere."
                for path in escaping_links(found.tree)[:3]
            ]
        digests.workspaces[scenario.id] = workspaces[scenario.workspace]

    for index, scenario in enumerate(suite.scenarios):
        if scenario.files:
            digest = digests.workspaces.get(scenario.id, "")
            start = Input(digest, inputs.get(digest, {}))
            digests.workspaces[scenario.id] = keep(with_files(file, index, start, answers, extensions))

    for place, triggers in suite.trigger_sets.items():
        if triggers.workspace is not None:
            found = read_workspace(
                Source(file, (*place, "workspace")), triggers.workspace, answers | extensions
            )
            digests.workspaces |= {scenario.id: keep(found) for scenario, _ in triggers.scenarios()}

    plan = Plan(
        name=file.name, suite=suite, inputs=digests, hosts=needed_hosts(suite, loadouts), warnings=warnings
    )
    return Gathered(plan, inputs, sorted({file.folder} | answers | extensions), loadouts)


def _answer_paths(file: SuiteFile, out: Path | None) -> set[Path]:
    """What would give the answers away: the suite, its hidden files, its scripts and its results."""
    written = [scenario.hidden for scenario in file.suite.scenarios]
    written += [service.root for scenario in file.suite.scenarios for service in scenario.services.values()]
    written += [model.script_path for model in file.suite.models.values()]
    written += [path for scenario in file.suite.scenarios for path in scenario.samples.paths]
    paths = {file.locate(path) for path in written if path is not None} | {calibration_path(file)}
    paths |= set(file.imported)
    return paths | {file.path, file.path.resolve()} | ({out.resolve()} if out else set())


def _refuse_exposed_answers(source: Source, workspace: str | GitSource, hidden: str | None) -> None:
    if isinstance(workspace, str) and hidden and source.file.locate(workspace) == source.file.locate(hidden):
        what = "it is also the `hidden` folder, so nothing would be hidden"
        raise source.file.error(source.place, what, "keep the hidden files in a folder of their own")


def _extension_paths(file: SuiteFile) -> set[Path]:
    paths = set()
    for item in file.suite.extensions.values():
        written = [extension_path(item), *([item.root] if item.root else [])]
        if item.git is None:
            paths |= {file.locate(path) for path in written}
        elif (repository := file.locate(item.git)).is_dir():
            paths |= {(repository / path).resolve() for path in written}
    return paths
