"""The worker actors of one run."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from windtunnel_cluster.scheduling.placement import RayNode, this_machine
from windtunnel_cluster.workers.base import Worker, WorkerConfig

_CLOSE_S = 30
_POLL_S = 5


class WorkerLost(Exception):
    pass


def usable_nodes(*, embedded: bool, shared_store: bool) -> list[RayNode]:
    """Nodes without CPUs, as a head often is, are spared. A folder is only on the driver's own node."""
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
class _Slot:
    node: str
    actor: Any
    load: int = 0


class WorkerPool:
    """Gives each call to the least busy worker, and replaces a worker that dies."""

    def __init__(self, actor: type[Worker], config: WorkerConfig, nodes: list[str], room: int) -> None:
        self.room = room
        """How many jobs it may have under way."""
        self._config = config
        self._actor_class = ray.remote(actor)
        self._seats = [_Slot(node, self._start(node)) for node in nodes]
        self.losses = 0

    async def call(self, method: str, *arguments: object) -> Any:
        return await self._call(min(self._seats, key=lambda seat: seat.load), method, *arguments)

    async def call_all(self, method: str) -> None:
        """On every worker that is alive."""
        await asyncio.gather(*(self._call(seat, method) for seat in self._seats), return_exceptions=True)

    async def poll(self, method: str, *arguments: object) -> list[Any]:
        """The results of the workers that answer in time. It does not count as load, and replaces none."""
        calls = (getattr(seat.actor, method).remote(*arguments) for seat in self._seats)
        results = await asyncio.gather(
            *(asyncio.wait_for(call, _POLL_S) for call in calls), return_exceptions=True
        )
        return [result for result in results if not isinstance(result, BaseException)]

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_S):
                await asyncio.gather(
                    *(seat.actor.close.remote() for seat in self._seats), return_exceptions=True
                )
        for seat in self._seats:
            ray.kill(seat.actor)

    async def _call(self, seat: _Slot, method: str, *arguments: object) -> Any:
        actor = seat.actor
        seat.load += 1
        try:
            return await getattr(actor, method).remote(*arguments)
        except RayError as error:
            if isinstance(error, RayActorError) and seat.actor is actor:
                ray.kill(actor)  # one that is only out of reach must not go on with its trials
                seat.node = self._in_place_of(seat.node)
                seat.actor = self._start(seat.node)
                self.losses += 1
            raise WorkerLost(" ".join(str(error).split())[-600:]) from error
        finally:
            seat.load -= 1

    def _in_place_of(self, node: str) -> str:
        """The same node if it lives, or else the one with the fewest of these workers."""
        living = _living_nodes()
        if not living or any(each.id == node for each in living):
            return node
        workers = Counter(seat.node for seat in self._seats)
        return min(_with_cpus(living), key=lambda each: workers[each.id]).id

    def _start(self, node: str) -> Any:
        # It reserves no CPU, so that a job is never kept waiting by another job's workers. It does
        # reserve a byte, because Ray puts an actor that reserves nothing on a random node.
        place = NodeAffinitySchedulingStrategy(node, soft=True)
        return self._actor_class.options(num_cpus=0, memory=1, scheduling_strategy=place).remote(self._config)
