"""`pin`: make a failed trial a permanent scenario, from the store alone."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from windtunnel.reporting import open_run
from windtunnel.suite_editing import replace_file, with_scenario
from windtunnel_analysis.wording import listed
from windtunnel_cluster.course import course_of
from windtunnel_core.errors import InputError
from windtunnel_core.inputs.credentials import is_credential_file
from windtunnel_core.outcomes import Outcome
from windtunnel_core.plan import Plan
from windtunnel_core.records import TrialResult
from windtunnel_core.results import results_of
from windtunnel_core.suite.fields import Name
from windtunnel_core.suite.load import SuiteFile, load_suite
from windtunnel_core.suite.scenario import Scenario
from windtunnel_core.suite.workspace import workspace_folder
from windtunnel_core.tree import Entry, Tree, write_tree
from windtunnel_core.validation import suggest

PINNED_FOLDER = "pinned"


class Pinned(BaseModel):
    scenario: str
    trial: str
    suite: str
    folder: str | None
    """None for a scenario that has no files."""
    holdout: bool
    warnings: list[str]


def pin(
    run: str | os.PathLike[str], trial: str, *, suite: str | os.PathLike[str] = ".", name: str | None = None
) -> Pinned:
    """The arguments are those of `windtunnel pin`. It changes nothing unless all of it can be done."""
    file = load_suite(Path(suite))
    store, current = open_run(run)
    plan, history = store.plan(current.suite), store.history()
    result = _failed_trial(results_of(plan, history, course_of(plan, history).trials), trial, store.location)
    name = _free_name(file, result, name)
    fields, digests = _scenario_fields(plan, result.trial.scenario, name)
    failed = [criterion for criterion, grade in result.grades.items() if grade.passed is False]
    comment = (
        f"Pinned from trial {result.trial.id}, which failed {listed(failed) or 'at a limit or crashed'}."
    )
    trees = {path: store.input(digest) for path, digest in digests.items()}
    if any(map(_may_be_left_out, trees.get("workspace", {}).items())):
        fields["workspace"] = {"path": fields["workspace"], "include": ["**"]}
    edited = with_scenario(file, fields, comment)
    folder = file.folder / PINNED_FOLDER / name
    _write(file, edited, folder, trees)
    return Pinned(
        scenario=name,
        trial=result.trial.id,
        suite=str(file.path),
        folder=str(folder) if trees else None,
        holdout=plan.scenarios[result.trial.scenario].holdout,
        warnings=list(_warnings(file, plan, plan.scenarios[result.trial.scenario], folder, trees)),
    )


def _may_be_left_out(file: tuple[str, Entry]) -> bool:
    """A trial had these because they were committed, which they are not in their new place."""
    path, entry = file
    return path.endswith(".gitignore") or is_credential_file(path, lambda: entry.data)


def _failed_trial(results: Sequence[TrialResult], asked: str, location: str) -> TrialResult:
    failed = [item for item in results if item.outcome == Outcome.FAILED and item.trial.stage != "trigger"]
    scenarios = dict.fromkeys(item.trial.scenario for item in failed)
    if not failed:
        raise InputError("no trial of a scenario failed in this run", "name another run", location)
    if asked in scenarios:
        return next(item for item in failed if item.trial.scenario == asked)
    if any(item.trial.scenario == asked for item in results):
        raise InputError(f"no trial of {asked} failed", suggest("", scenarios), location)
    found = [item for item in results if asked and item.trial.id.startswith(asked.lower())]
    if not found:
        raise InputError(f"there is no trial or scenario {asked!r}", suggest(asked, scenarios), location)
    if len(found) > 1:
        ids = listed([item.trial.id for item in found])
        raise InputError(f"{asked!r} is the start of several trials: {ids}", "give more of the id", location)
    (result,) = found
    if result.trial.stage == "trigger":
        raise InputError(f"{result.trial.id} is a trigger prompt's trial", "list it in `triggers`", location)
    if result.outcome != Outcome.FAILED:
        what = f"the outcome of {result.trial.id} is `{result.outcome}`, not `failed`"
        raise InputError(what, suggest("", scenarios), location)
    return result


def _free_name(file: SuiteFile, result: TrialResult, asked: str | None) -> str:
    taken, own = {scenario.id for scenario in file.suite.scenarios}, result.trial.scenario
    name = asked or (f"{own[:70]}-{result.trial.id[:6]}" if own in taken else own)
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        fix = "use up to 80 letters, digits, '-', '_' and '.'"
        raise InputError(f"--as: {name[:100]!r} is not a usable name", fix) from None
    if name in taken:
        raise InputError(f"it already has a scenario {name}", "choose another id with --as", file.path)
    return name


def _scenario_fields(plan: Plan, original: str, name: str) -> tuple[dict[str, Any], dict[str, str]]:
    """With the digest of each folder that it needs, by its path under the scenario's own."""
    fields = plan.scenarios[original].essentials(without={"samples"})
    fields["id"] = name
    digests = {}
    for field, stored in (("workspace", plan.inputs.workspaces), ("hidden", plan.inputs.hidden)):
        if original in stored:
            digests[field], fields[field] = stored[original], f"{PINNED_FOLDER}/{name}/{field}"
    for service, digest in plan.inputs.services.get(original, {}).items():
        digests[f"services/{service}"] = digest
        fields["services"][service]["root"] = f"{PINNED_FOLDER}/{name}/services/{service}"
    return fields, digests


def _write(file: SuiteFile, edited: bytes, folder: Path, trees: dict[str, Tree]) -> None:
    if trees and os.path.lexists(folder):
        raise InputError("it already exists", "move it, or choose another id with --as", folder)
    made = False
    try:
        if trees:
            folder.mkdir(parents=True)
            made = True
        for path, tree in trees.items():
            write_tree(folder / path, tree)
        replace_file(file.path, edited)
    except OSError as error:
        if made:
            shutil.rmtree(folder, ignore_errors=True)
        what = f"cannot write it: {error.strerror}"
        raise InputError(
            what, "make room for it, and make it writable", error.filename or file.path
        ) from None


def _warnings(
    file: SuiteFile, plan: Plan, original: Scenario, folder: Path, trees: dict[str, Tree]
) -> Iterator[str]:
    if any(path.startswith(".git/") for path in trees.get("workspace", {})):
        yield (
            "Its workspace is a repository, whose files git will not commit inside yours. "
            "Delete its .git folder unless the task needs the history."
        )
    around = [
        item.id
        for item in file.suite.scenarios
        if trees and (path := workspace_folder(item.workspace)) and file.locate(path) in folder.parents
    ]
    if around:
        yield f"Its files lie in the workspace of {listed(around)}, and so change it. Move them out."
    if original.holdout:
        yield "It is held out, as the original is, so it runs only with --holdout."
    if twins := [
        item.id
        for item in file.suite.scenarios
        if (item.prompt, item.workspace) == (original.prompt, original.workspace)
    ]:
        yield f"It has the same prompt and workspace as {listed(twins)}, so that task weighs more in a lift."
    if any(original.samples.placed()):
        yield "Its samples were left out, since a run does not store their files."
    if plan.suite.limits != file.suite.limits:
        yield "The trial ran under other `limits` than this suite has."
