"""The settings of one `run` or `regrade` command, as the driver gets them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RunOptions:
    """How a run is carried out. None of it changes what a trial is."""

    sandbox: str
    private: Sequence[Path]
    """Paths that trials must not see."""
    concurrency: int | None = None
    judge_concurrency: int | None = None
    agents: bool = True
    """If false, stored attempts are graded and no new one is made."""
