"""Which faults a seed gives, and how each is brought about."""

import asyncio
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from benchmarks.soak.processes import Drivers
from benchmarks.soak.provider import Outage, Provider
from benchmarks.soak.store_proxy import StoreProxy
from benchmarks.soak.workload import ROGUES, Place

LOGGED_WITHIN_S = 5
"""An attempt writes its spend down every two seconds. The rest is for a busy machine."""

_CALLS = {"throttle": 40, "stall": 1, "cut_reply": 4, "cut_stream": 4}
_STORE_S = {"store_down": 4, "store_full": 6, "store_mute": 2}
_SETTLE_S = 4
_KILLS = ("kill_worker", "kill_waiting_worker", "kill_limiter", "kill_driver", "interrupt_driver")
KINDS = (*_KILLS, *_CALLS, "outage", *_STORE_S, *ROGUES)


def draw(
    seed: int, count: int, kinds: list[str], places: list[Place]
) -> tuple[list[tuple[int, str]], dict[Place, str]]:
    """Each kind in turn. A fault is due once a number of trials have begun; a rogue is one of the trials."""
    chance, drawn = random.Random(seed), []
    while len(drawn) < count:
        drawn += chance.sample(kinds, len(kinds))
    rogues = [kind for kind in drawn[:count] if kind in ROGUES]
    others = [kind for kind in drawn[:count] if kind not in ROGUES]
    marks = sorted(chance.randint(1, len(places) * 2 // 3) for _ in others)
    return list(zip(marks, others, strict=True)), dict(
        zip(chance.sample(places, len(rogues)), rogues, strict=True)
    )


@dataclass
class Injector:
    drivers: Drivers
    provider: Provider
    proxy: StoreProxy
    struck: Counter[str]
    """For each kind, the calls, requests or processes that it has met."""
    chance: random.Random
    outage_s: float
    kills: list[float] = field(default_factory=list)
    """When a worker or a driver was killed."""
    _trials_at_halt: int = 0

    async def inject(self, kind: str, mark: int) -> None:
        # After a kill or an outage, a trial that is new to the provider shows that the run is going again.
        if not await self._until(lambda: len(self.provider.charges) >= max(mark, self._trials_at_halt + 1)):
            return
        await self._until(self.drivers.is_under_way)
        if kind in _CALLS:
            self.provider.due[kind] += _CALLS[kind]
        elif kind == "outage":
            self.provider.outages.append(outage := Outage(self.outage_s))
            await self._until(lambda: time.time() > outage.ended_at)
            self._trials_at_halt = len(self.provider.charges)
        elif kind in _STORE_S:
            await self._fail_store(kind)
        elif kind == "kill_limiter":
            await self._kill_limiter()
        else:
            await (self._stop_driver(kind) if kind.endswith("driver") else self._kill_worker(kind))
            self._trials_at_halt = len(self.provider.charges)

    async def _fail_store(self, kind: str) -> None:
        self.proxy.state, before = kind, self.struck[kind]
        await self._until(lambda: self.struck[kind] > before)
        await asyncio.sleep(_STORE_S[kind])
        self.proxy.state = None
        # A kill before the writes have caught up would lose more than a kill alone can.
        self.provider.answering.clear()
        await asyncio.sleep(_SETTLE_S)
        self.provider.answering.set()

    async def _kill_limiter(self) -> None:
        """It is started by the first 429."""
        self.provider.due["throttle"] += _CALLS["throttle"]
        if await self._until(lambda: bool(self.drivers.actors("SharedLimiter")), every_s=0.5):
            self._kill("kill_limiter", "SharedLimiter")

    async def _kill_worker(self, kind: str) -> None:
        if kind == "kill_waiting_worker":  # whose attempts have had the time to write their spend down
            self.provider.answering.clear()
            await asyncio.sleep(LOGGED_WITHIN_S + 2)
        await self._until(lambda: bool(self.drivers.actors("TrialWorker")), every_s=0.5)
        self.drivers.note_traces()
        self._kill(kind, "TrialWorker")
        self.kills.append(time.time())
        self.provider.answering.set()

    async def _stop_driver(self, kind: str) -> None:
        self.drivers.note_traces()
        self.drivers.current.send_signal(signal.SIGKILL if kind == "kill_driver" else signal.SIGINT)
        await asyncio.to_thread(self.drivers.current.wait)
        if kind == "kill_driver":
            self.kills.append(time.time())
        self.struck[kind] += 1
        self.drivers.start()

    def _kill(self, kind: str, title: str) -> None:
        with suppress(IndexError, psutil.NoSuchProcess):  # which leaves the fault reported as missed
            self.chance.choice(sorted(self.drivers.actors(title), key=lambda process: process.pid)).kill()
            self.struck[kind] += 1

    async def _until(self, condition: Callable[[], bool], every_s: float = 0.02) -> bool:
        """False if the run ends first."""
        while self.drivers.current.poll() is None:
            if condition():
                return True
            await asyncio.sleep(every_s)
        return False
