"""Tell a trial that passed its memory limit from a machine that ran out of memory.

The kernel counts a kill against a container in both cases, and a node or an engine's virtual machine is often
smaller than its trials' limits together.
"""

import contextlib
from collections.abc import AsyncIterator

from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_core.sandbox import Process, Stream
from windtunnel_runner.sandboxes.remote.console import Console
from windtunnel_runner.sandboxes.remote.shell import ExecRequest

CONTROL_GROUP = "/sys/fs/cgroup"

# stayed_below CONTROL_GROUP: succeed only if it is certain that the group never reached its own limit.
STAYED_BELOW = """
cd "$1" || exit
[ ! -e memory.events ] || exec grep -qx 'oom 0' memory.events
read -r peak <memory/memory.max_usage_in_bytes && read -r limit <memory/memory.limit_in_bytes || exit
[ "$peak" -lt $((limit / 10 * 9)) ]
"""


class OomCheckedProcess:
    """A process that reports a resource limit only if the limit was its container's."""

    def __init__(self, process: Process, console: Console) -> None:
        self._process = process
        self._console = console

    async def write(self, data: bytes) -> None:
        await self._process.write(data)

    async def close_input(self) -> None:
        await self._process.close_input()

    async def read(self) -> tuple[Stream, bytes] | None:
        async with self._checking_oom():
            return await self._process.read()

    async def wait(self) -> int:
        async with self._checking_oom():
            return await self._process.wait()

    async def kill(self) -> None:
        await self._process.kill()

    @contextlib.asynccontextmanager
    async def _checking_oom(self) -> AsyncIterator[None]:
        try:
            yield
        except AttemptError as error:
            if error.cause == Cause.RESOURCE_LIMIT and await self._stayed_below_its_memory_limit():
                raise machine_out_of_memory() from error
            raise

    async def _stayed_below_its_memory_limit(self) -> bool:
        if self._console.closed:
            return False
        with contextlib.suppress(AttemptError):
            request = ExecRequest(["sh", "-c", STAYED_BELOW, "stayed_below", CONTROL_GROUP], {})
            return await (await self._console.start_service(request)).wait() == 0
        return False


def machine_out_of_memory() -> AttemptError:
    detail = "the container's machine ran out of memory: give it more, or lower --concurrency"
    return AttemptError(Cause.EVICTED, detail)
