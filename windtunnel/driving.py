"""Hold a run's lease, carry a plan out, and store the report."""

from collections.abc import Mapping
from contextlib import ExitStack

from windtunnel.reporting import report_of, write_report
from windtunnel_analysis.report import Report
from windtunnel_cluster.interrupts import Interrupts
from windtunnel_cluster.progress import Watcher
from windtunnel_cluster.run import Means, run_plan
from windtunnel_core.errors import InputError
from windtunnel_core.plan import Plan
from windtunnel_core.store.base import StoreError
from windtunnel_core.store.lease import Lease
from windtunnel_core.store.looks import note_finished, with_looks
from windtunnel_core.store.run import RunStore
from windtunnel_core.tree import Tree


def drive(plan: Plan, inputs: Mapping[str, Tree], store: RunStore, means: Means, watcher: Watcher) -> Report:
    with ExitStack() as stack:
        try:
            lease = stack.enter_context(Lease(store.store, on_wait=watcher.notice))
            for key in store.put_inputs(inputs):
                watcher.notice(f"{store.location}/{key} was damaged, and is stored again.")
        except StoreError as error:
            raise InputError(error.detail, "name a run that can be written to") from None
        history = store.history()
        # Held until the report is written, so that no Ctrl-C leaves an older one beside newer trials.
        interrupts = stack.enter_context(Interrupts())
        plan, stopped = run_plan(
            with_looks(store, plan), store, history, means, lease.lost, interrupts, watcher
        )
        report = report_of(plan, history, stopped)
        if not lease.lost.is_set():
            if report.complete:
                note_finished(store, plan)
            if stopped is None:  # otherwise it may not have heard how its last attempts ended
                store.put_index(history)
            store.set_current(plan, stopped)
            write_report(store.store, report)
            watcher.finished(store.location)
    return report
