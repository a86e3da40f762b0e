"""What every Ray actor of ours shares: typed calls to it, and an end with its node."""

import os
import threading
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import ray

_PARENT_POLL_S = 0.5

Actor = TypeVar("Actor")
Params = ParamSpec("Params")
Result = TypeVar("Result")


@dataclass(frozen=True)
class ActorRef(Generic[Actor]):
    """A handle on a Ray actor. Calls name the method itself, so that a type checker can follow them."""

    handle: Any

    def call(
        self,
        method: Callable[Concatenate[Actor, Params], Awaitable[Result]],
        *args: Params.args,
        **kwargs: Params.kwargs,
    ) -> Awaitable[Result]:
        """Send a call at once. Its result need not be awaited."""
        result: Awaitable[Result] = getattr(self.handle, method.__name__).remote(*args, **kwargs)
        return result

    def kill(self) -> None:
        ray.kill(self.handle)


def exit_with_parent() -> None:
    """End this actor's process when its Ray node dies.

    Ray's own check can miss that where init does not adopt orphans, as under `systemd --user`.
    """
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_POLL_S)
        os._exit(1)

    threading.Thread(target=watch, name="orphan", daemon=True).start()
