"""Find a suite's run. A run belongs to one suite."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from windtunnel_core.errors import InputError
from windtunnel_core.files import git
from windtunnel_core.files.tree import FOLDER, Tree, ancestry
from windtunnel_core.inputs.gather import GatheredSuite
from windtunnel_core.inputs.recognition import ExtensionCopies
from windtunnel_core.inputs.selection import (
    CACHES,
    LeftOut,
    LeftOutReason,
    SelectionRules,
    left_out_by_content,
)
from windtunnel_core.plan import InputDigests, Plan, SuiteOrigin
from windtunnel_core.store.base import DamagedFileError, StoreError
from windtunnel_core.store.run import RunStore

# MERGED same_inputs:
# Keep a run's trials when its inputs differ from the stored ones only in what is left out of them.


_HEAD = ".git/refs/heads/main"
_HARMLESS = (LeftOutReason.IGNORED, LeftOutReason.CREDENTIALS, LeftOutReason.CACHE, LeftOutReason.FIXTURE)


def with_same_inputs(gathered: GatheredSuite, stored: Plan, store: RunStore) -> Plan:
    """The plan, with each such input known by the digest that the stored trials' ids were made from."""
    plan, same = gathered.plan, gathered.plan.same_inputs | stored.same_inputs
    rules = SelectionRules(for_agent=True, copies=ExtensionCopies(gathered.loadouts.values()))
    for old, new, is_workspace in set(_pairs(stored.inputs, plan.inputs)):
        left_out = gathered.left_out.get(new, {})
        if old == new or new in same or not (stored.format == 1 or left_out):
            continue
        with suppress(DamagedFileError):
            before, now = store.input(old), gathered.inputs[new]
            if stored.format == 1:
                # Trials that could read answers, or a copy of the extension, are worth nothing.
                is_tainted = bool(
                    left_out_by_content(before, rules if is_workspace else SelectionRules(for_agent=True))
                )
                is_same = not is_tainted and _differs_by_format_1_rules(before, now, left_out)
            else:
                is_same = _differs_by_placeholders(before, now, left_out)
            if is_same:
                same[new] = same.get(old, old)
    return plan.model_copy(update={"same_inputs": same})


def _pairs(old: InputDigests, new: InputDigests) -> Iterator[tuple[str, str, bool]]:
    """Each input's earlier and present digest, and whether it is a workspace."""
    groups = [(old.workspaces, new.workspaces), (old.extensions, new.extensions), (old.hidden, new.hidden)]
    groups += [(roots, new.services.get(scenario, {})) for scenario, roots in old.services.items()]
    for then, now in groups:
        yield from ((then[name], now[name], then is old.workspaces) for name in then.keys() & now.keys())


def _differs_by_placeholders(before: Tree, now: Tree, left_out: LeftOut) -> bool:
    """`mkdir reports` or `> report.json` leaves something empty, which later holds results."""
    filled = {part for path in left_out for part in ancestry(path)}
    kept = {path: entry for path, entry in before.items() if entry.data or filled.isdisjoint(_forms(path))}
    return len(kept) < len(before) and _files(kept) == _files(now) and before.get(_HEAD) == now.get(_HEAD)


def _differs_by_format_1_rules(before: Tree, now: Tree, left_out: LeftOut) -> bool:
    """Format 1 kept ignored files and credentials, and dropped caches and `.env` files even if committed."""
    harmless = {path for path, reason in left_out.items() if reason in _HARMLESS}
    old = {
        path: entry
        for path, entry in _files(before).items()
        if entry != FOLDER and all(harmless.isdisjoint(ancestry(form)) for form in _forms(path))
    }
    new = {path: entry for path, entry in _files(now).items() if entry != FOLDER}
    added = new.keys() - old.keys()
    has_new_env_file = any(name.startswith(".env") for path in added for name in path.split("/"))
    was_dropped = (any(n.startswith(".env") or n in CACHES for n in path.split("/")) for path in added)
    # A committed `.env` also made format 1 replace the history.
    has_same_history = has_new_env_file or before.get(_HEAD) == now.get(_HEAD)
    return has_same_history and all(was_dropped) and all(new.get(path) == old[path] for path in old)


def _files(tree: Tree) -> Tree:
    return {path: entry for path, entry in tree.items() if not path.startswith(".git/")}


def _forms(path: str) -> tuple[str, str]:
    """An extension is stored inside one more folder than it was read from."""
    return path, path.partition("/")[2]


# MERGED find_run:
# Find a suite's run. A run belongs to one suite.


# MERGED origin:
# Tell whether a stored run is this suite's, or that of another suite with the same name.


def origin_of(path: Path) -> SuiteOrigin:
    """The origin of the suite file at a path."""
    origin = SuiteOrigin(host=socket.gethostname(), path=str(path))
    with suppress(git.GitError, ValueError):
        repository = git.repository_of(path)
        origin.path_in_project = path.relative_to(repository).as_posix()
        origin.project = git.origin_of(repository)
    return origin


def is_same_suite(stored: Plan, plan: Plan) -> bool:
    """A suite stays itself when it is edited, moved, or cloned on another machine."""
    then, now = stored.origin, plan.origin
    if (stored.suite, stored.inputs) == (plan.suite, plan.inputs):
        return True
    if then is None or now is None:
        return _are_alike(stored, plan)
    if (then.host, then.path) == (now.host, now.path):
        return True
    if then.project and then.project == now.project and then.path_in_project and now.path_in_project:
        if then.path_in_project == now.path_in_project:
            return True
        earlier_path = now.path.removesuffix(str(Path(now.path_in_project))) + then.path_in_project
    elif then.host == now.host:
        earlier_path = then.path
    else:
        return _are_alike(stored, plan)
    was_moved = now.host == socket.gethostname() and not os.path.exists(earlier_path)
    return was_moved and _are_alike(stored, plan)


def _are_alike(one: Plan, other: Plan) -> bool:
    """Names alone prove little: many suites call an extension `skill`, and number their scenarios."""
    share_content = not set(one.inputs.extensions.values()).isdisjoint(other.inputs.extensions.values())
    share_name = not one.suite.extensions.keys().isdisjoint(other.suite.extensions)
    prompts = {scenario.prompt for scenario in one.scenarios.values()}
    if any(scenario.prompt in prompts for scenario in other.scenarios.values()):
        return share_content or share_name
    return share_content and not one.scenarios.keys().isdisjoint(other.scenarios)


# MERGED run_location:
# Find a suite's run. A run belongs to one suite.


def find_run(
    gathered: GatheredSuite, first: str, *, is_default: bool, claim: bool = False
) -> tuple[RunStore, Plan]:
    """The suite's store, and its plan as it goes on there. `claim` makes a free place the suite's at once.

    A suite whose default place holds another's run gets NAME-2, NAME-3 and so on.
    """
    plan = gathered.plan
    for number in count(1):
        store = RunStore.open(first if number == 1 else f"{first}-{number}")
        store.store.check()
        stored = store.current_plan()
        if stored is None and claim and not _try_claim(store, plan):
            stored = store.current_plan()
        if stored is None:
            break
        if is_same_suite(stored, plan):
            return store, with_same_inputs(gathered, stored, store)
        if not is_default:
            whose = f", {stored.origin.path} on {stored.origin.host}" if stored.origin else ""
            what = f"it holds the run of another suite{whose}, whose report and spend are its own"
            raise InputError(what, "give this suite another --out", store.location)
    return store, plan


def _try_claim(store: RunStore, plan: Plan) -> bool:
    try:
        return store.claim(plan)
    except StoreError as error:
        raise InputError(error.detail, "name a run that can be written to") from None
