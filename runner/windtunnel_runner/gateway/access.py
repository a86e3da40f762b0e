"""What one session is allowed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from windtunnel_core.conversation import Exchange
from windtunnel_core.suite.target import ModelAccess
from windtunnel_runner.scripted.script import Script


@dataclass(frozen=True)
class Access:
    model: ModelAccess
    helper_models: Sequence[str] = ()
    script: Script | None = None
    max_turns: int | None = None
    on_exchange: Callable[[Exchange], None] | None = None
    """Called as each call is answered."""
