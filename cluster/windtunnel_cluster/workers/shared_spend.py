"""One total of a run's spend, which all its workers add to as their calls end."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from windtunnel_cluster.workers.actors import ActorRef, exit_with_parent
from windtunnel_core.suite.decision import Budget
from windtunnel_core.usage import Spend
from windtunnel_runner.gateway.ledger import SpendMeter

_DRIVER = "driver"


class SpendActor:
    """The Ray actor that adds up the workers' spend.

    Each reports its whole spend so far, so a report that is repeated or lost does no harm.
    """

    def __init__(self, earlier: Spend) -> None:
        exit_with_parent()
        self._earlier = earlier
        self._by_worker: dict[str, Spend] = {}

    async def report(self, worker: str, spend: Spend) -> Spend:
        """Take in one worker's spend, and return the run's."""
        self._by_worker[worker] = spend
        return sum(self._by_worker.values(), self._earlier)


class SharedSpend:
    """A handle on a run's `SpendActor`, which can be sent to its workers."""

    def __init__(self, actor: ActorRef[SpendActor]) -> None:
        self._actor = actor

    def send(self, worker: str, spend: Spend) -> None:
        """Report a worker's spend without waiting."""
        with suppress(RayError):
            self._actor.call(SpendActor.report, worker, spend)

    async def total(self, worker: str = _DRIVER, spend: Spend | None = None) -> Spend | None:
        """Report a worker's spend, and return the run's. None means that the actor is gone."""
        try:
            return await self._actor.call(SpendActor.report, worker, spend or Spend())
        except RayError:
            return None


@contextmanager
def shared_spend(budget: Budget, earlier: Spend) -> Iterator[SharedSpend | None]:
    """Start the actor on the driver's node. Without a budget there is none, and no call waits for it."""
    if not budget.is_set:
        yield None
        return
    # It is never restarted, because it would forget what dead workers spent. The driver stops instead.
    strategy = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    options = ray.remote(SpendActor).options(num_cpus=0, scheduling_strategy=strategy)
    actor: ActorRef[SpendActor] = ActorRef(options.remote(earlier))
    try:
        yield SharedSpend(actor)
    finally:
        actor.kill()


class SharedMeter(SpendMeter):
    """A worker's meter, which asks for the whole run's spend before each call."""

    def __init__(self, budget: Budget, shared: SharedSpend) -> None:
        super().__init__(budget)
        self._shared, self._worker = shared, secrets.token_hex(8)

    def add(self, spend: Spend) -> None:
        super().add(spend)
        self._shared.send(self._worker, self.spend)

    async def is_exhausted(self) -> bool:
        total = await self._shared.total(self._worker, self.spend)
        return total is None or self.budget.is_reached_by(total)
