"""A cache of async results, so that work which many trials need is done once."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class AsyncCache(Generic[Value]):
    """An LRU cache whose concurrent callers share one task for each key.

    A failure reaches every caller that waited for it, but is not cached.
    """

    def __init__(self, max_entries: float = math.inf) -> None:
        self._max_entries = max_entries
        self._tasks: OrderedDict[Hashable, asyncio.Task[Value]] = OrderedDict()

    async def get(self, key: Hashable, make: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        task = self._tasks.get(key)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = self._tasks[key] = asyncio.create_task(make())
        self._tasks.move_to_end(key)
        if len(self._tasks) > self._max_entries and next(iter(self._tasks.values())).done():
            self._tasks.popitem(last=False)
        return await asyncio.shield(task)

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
