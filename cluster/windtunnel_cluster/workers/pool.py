"""A pool of worker actors: spread calls over them, and replace those that die."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Concatenate, Generic, TypeVar

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from windtunnel_cluster.scheduling.placement import RayNode, this_machine
from windtunnel_cluster.workers.actors import ActorRef, Params, Result
from windtunnel_cluster.workers.base import Worker, WorkerConfig
from windtunnel_core.errors import AttemptError, InputError
from windtunnel_core.outcomes import HANDLING, Cause, Outcome

_CLOSE_S = 30
_POLL_S = 5
_MAX_DETAIL = 600

AnyWorker = TypeVar("AnyWorker", bound=Worker)


class WorkerError(AttemptError):
    """A call to a worker failed. An exception that the worker raised is this one's `__cause__`."""


class WorkerLost(WorkerError):
    """A worker died, or cannot be reached."""

    def __init__(self, detail: str) -> None:
        super().__init__(Cause.WORKER_LOST, detail)


def usable_nodes(*, embedded: bool, shared_store: bool) -> list[RayNode]:
    """The nodes that may hold workers.

    A node without CPUs, as a head often is, gets none. A run in a folder can use only the driver's node.
    """
    own_id = ray.get_runtime_context().get_node_id()
    if embedded or not shared_store:
        return [this_machine(own_id)]
    return _with_cpus(_living_nodes())


def _with_cpus(nodes: list[RayNode]) -> list[RayNode]:
    return [node for node in nodes if node.cpus] or nodes


def _living_nodes() -> list[RayNode]:
    return [
        RayNode(node["NodeID"], int(node["Resources"].get("CPU", 0)), int(node["Resources"].get("memory", 0)))
        for node in ray.nodes()  # type: ignore[no-untyped-call]
        if node["Alive"]
    ]


@dataclass
class _Slot(Generic[AnyWorker]):
    """One worker, or whichever has replaced it."""

    node: str
    actor: ActorRef[AnyWorker]
    load: int = 0


class WorkerPool(Generic[AnyWorker]):
    """Gives each call to the least busy worker, and replaces a worker that dies."""

    def __init__(
        self, worker: type[AnyWorker], config: WorkerConfig, nodes: list[str], capacity: int
    ) -> None:
        self.capacity = capacity if nodes else 0
        """How many jobs it may have under way."""
        self._config = config
        self._actor_class = ray.remote(worker)
        self._slots = [_Slot(node, self._start(node)) for node in nodes]
        self.losses = 0

    async def call(
        self,
        method: Callable[Concatenate[AnyWorker, Params], Awaitable[Result]],
        *args: Params.args,
        **kwargs: Params.kwargs,
    ) -> Result:
        """Call a method of the least busy worker. Raises `WorkerError`."""
        slot = min(self._slots, key=lambda slot: slot.load)
        return await self._result(slot, lambda actor: actor.call(method, *args, **kwargs))

    async def call_all(self, method: Callable[[AnyWorker], Awaitable[object]]) -> None:
        """Call a method of every worker, and ignore failures."""
        calls = (self._result(slot, lambda actor: actor.call(method)) for slot in self._slots)
        await asyncio.gather(*calls, return_exceptions=True)

    async def poll(
        self,
        method: Callable[Concatenate[AnyWorker, Params], Awaitable[Result]],
        *args: Params.args,
        **kwargs: Params.kwargs,
    ) -> list[Result]:
        """The results of the workers that answer in time. A poll adds no load, and replaces no worker."""
        calls = (asyncio.wait_for(slot.actor.call(method, *args, **kwargs), _POLL_S) for slot in self._slots)
        results = await asyncio.gather(*calls, return_exceptions=True)
        return [result for result in results if not isinstance(result, BaseException)]

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_S):
                await asyncio.gather(
                    *(slot.actor.call(Worker.close) for slot in self._slots), return_exceptions=True
                )
        for slot in self._slots:
            slot.actor.kill()

    async def _result(
        self, slot: _Slot[AnyWorker], send: Callable[[ActorRef[AnyWorker]], Awaitable[Result]]
    ) -> Result:
        actor = slot.actor
        slot.load += 1
        try:
            return await send(actor)
        except RayTaskError as error:
            raise _worker_error(error) from error.cause
        except RayError as error:
            if isinstance(error, RayActorError) and slot.actor is actor:
                actor.kill()  # a worker that is only out of reach must not go on with its trials
                slot.node = self._replacement_node(slot.node)
                slot.actor = self._start(slot.node)
                self.losses += 1
            raise WorkerLost(" ".join(str(error).split())[-_MAX_DETAIL:]) from error
        finally:
            slot.load -= 1

    def _replacement_node(self, node: str) -> str:
        """The same node if it lives, or else the node with the fewest of these workers."""
        living = _living_nodes()
        if not living or any(each.id == node for each in living):
            return node
        workers = Counter(slot.node for slot in self._slots)
        return min(_with_cpus(living), key=lambda each: workers[each.id]).id

    def _start(self, node: str) -> ActorRef[AnyWorker]:
        # A worker reserves no CPU, so that a job never waits for another job's workers. It does
        # reserve a byte, because Ray puts an actor that reserves nothing on a random node.
        strategy = NodeAffinitySchedulingStrategy(node, soft=True)
        options = self._actor_class.options(num_cpus=0, memory=1, scheduling_strategy=strategy)
        return ActorRef(options.remote(self._config))


def _worker_error(error: RayTaskError) -> WorkerError:
    """An exception that escaped a worker's method. It is never the agent's failure."""
    own = error.cause
    if isinstance(own, AttemptError) and HANDLING[own.cause].outcome is Outcome.INFRA_ERROR:
        return WorkerError(own.cause, own.detail)
    detail = str(own) if isinstance(own, AttemptError | InputError) else str(error).strip()
    return WorkerError(Cause.UNKNOWN, detail[-_MAX_DETAIL:])
