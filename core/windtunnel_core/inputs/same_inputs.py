"""Keep a run's trials when its inputs differ from the stored ones only in what is now left out."""

from collections.abc import Iterator
from contextlib import suppress

from windtunnel_core.files.tree import FOLDER, Tree, ancestry
from windtunnel_core.inputs.gather import GatheredSuite
from windtunnel_core.inputs.left_out import (
    CACHES,
    LeftOut,
    LeftOutReason,
    SelectionRules,
    left_out_by_content,
)
from windtunnel_core.inputs.withheld_content import ExtensionCopies
from windtunnel_core.plan import InputDigests, Plan, ScenarioSelection
from windtunnel_core.store.base import DamagedFileError
from windtunnel_core.store.run import RunStore

_HEAD = ".git/refs/heads/main"
_HARMLESS = (LeftOutReason.IGNORED, LeftOutReason.CREDENTIALS, LeftOutReason.CACHE, LeftOutReason.FIXTURE)


def with_same_inputs(gathered: GatheredSuite, stored: Plan, store: RunStore) -> Plan:
    """Return the plan, mapping each input that differs only in what is left out to its stored digest.

    The stored trials' ids were made from that digest, so they stay valid.
    """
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
    for new in _workspaces_with_new_arms(plan.model_copy(update={"same_inputs": same}), stored) & same.keys():
        # The new arm would get other files than the stored arms had, so all of them run again.
        if not _had_only_placeholders(store, same[new], gathered, new):
            del same[new]
    return plan.model_copy(update={"same_inputs": same})


def _workspaces_with_new_arms(plan: Plan, stored: Plan) -> set[str]:
    """The workspaces on which a trial that the stored plan lacks would be compared with one that it has."""
    if not plan.same_inputs:
        return set()
    whole = {"selection": ScenarioSelection(holdout=True)}
    known = {trial.id for block in stored.model_copy(update=whole).blocks(up_to=1) for trial in block}
    blocks = plan.model_copy(update=whole).blocks(up_to=1)
    mixed = {block[0].scenario for block in blocks if len({trial.id in known for trial in block}) > 1}
    then, now = (
        {item.same_inputs.get(digest, digest) for digest in item.inputs.extensions.values()}
        for item in (stored, plan)
    )
    if plan.suite.composition and then != now:
        mixed.update(plan.swept_scenarios)
    return {digest for scenario, digest in plan.inputs.workspaces.items() if scenario in mixed}


def _had_only_placeholders(store: RunStore, old: str, gathered: GatheredSuite, new: str) -> bool:
    with suppress(DamagedFileError):
        return _differs_by_placeholders(
            store.input(old), gathered.inputs[new], gathered.left_out.get(new, {})
        )
    return False


def _pairs(old: InputDigests, new: InputDigests) -> Iterator[tuple[str, str, bool]]:
    """Each input's earlier and present digest, and whether it is a workspace."""
    groups = [(old.workspaces, new.workspaces), (old.extensions, new.extensions), (old.hidden, new.hidden)]
    groups += [(roots, new.services.get(scenario, {})) for scenario, roots in old.services.items()]
    for then, now in groups:
        yield from ((then[name], now[name], then is old.workspaces) for name in then.keys() & now.keys())


def _differs_by_placeholders(before: Tree, now: Tree, left_out: LeftOut) -> bool:
    """Whether only an empty path went, such as `mkdir reports` left, which now holds results."""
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
    """Return a path with and without its top folder, since an extension is stored one folder deeper."""
    return path, path.partition("/")[2]
