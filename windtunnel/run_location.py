"""Find a suite's run. A run belongs to one suite."""

from itertools import count

from windtunnel_core.errors import InputError
from windtunnel_core.inputs.gather import Gathered
from windtunnel_core.inputs.origin import is_same_suite
from windtunnel_core.inputs.same_inputs import with_same_inputs
from windtunnel_core.plan import Plan
from windtunnel_core.store.base import StoreError
from windtunnel_core.store.run import RunStore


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
