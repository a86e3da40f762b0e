"""Wait for several pieces of work, and leave none of them running."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

Value = TypeVar("Value")


async def all_of(work: Iterable[Awaitable[Value]]) -> list[Value]:
    """As `gather`, but an error first ends the rest, so that no sandbox outlives it."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
