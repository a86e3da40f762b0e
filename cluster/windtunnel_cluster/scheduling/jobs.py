"""The kinds of work that a driver hands out."""

from dataclasses import dataclass
from typing import Literal

from windtunnel_core.records import Trial

Crew = Literal["trials", "judges"]
"""The two pools of workers."""


@dataclass(frozen=True)
class Job:
    trial: Trial
    number: int
    """The attempt to make, or to grade."""
    kind: Literal["attempt", "check", "judge"] = "attempt"
    digests: tuple[str, ...] = ()
    """The criteria to grade."""
    earlier_tries: int = 0
    replaces: int | None = None
    """The stale attempt that this one is made in place of."""
