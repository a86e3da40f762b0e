"""Find a suite's run. A run belongs to one suite."""

import os
import socket
from contextlib import suppress
from itertools import count
from pathlib import Path

from windtunnel_core.errors import InputError
from windtunnel_core.inputs import git
from windtunnel_core.inputs.gather import Gathered
from windtunnel_core.inputs.same_inputs import with_same_inputs
from windtunnel_core.plan import Origin, Plan
from windtunnel_core.store.base import StoreError
from windtunnel_core.store.run import RunStore

# MERGED origin:
# Tell whether a stored run is this suite's, or that of another suite with the same name.


def origin_of(path: Path) -> Origin:
    """The origin of the suite file at a path."""
    origin = Origin(host=socket.gethostname(), path=str(path))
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
    gathered: Gathered, first: str, *, is_default: bool, claim: bool = False
) -> tuple[RunStore, Plan]:
    """The suite's store, and its plan as it goes on there. `claim` makes a free place the suite's at once.

    A suite whose default place holds another's run gets NAME-2, NAME-3 and so on.
    """
    plan = gathered.plan
    for number in count(1):
        store = RunStore.open(first if number == 1 else f"{first}-{number}")
        store.store.check()
        stored = store.current_plan()
        if stored is None and claim and not _claimed(store, plan):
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


def _claimed(store: RunStore, plan: Plan) -> bool:
    try:
        return store.claim(plan)
    except StoreError as error:
        raise InputError(error.detail, "name a run that can be written to") from None
