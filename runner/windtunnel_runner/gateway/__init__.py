"""Every model call, and all of a sandbox's network, goes through here."""

from importlib import import_module
from typing import TYPE_CHECKING

from windtunnel_runner.gateway.ledger import SessionAccess
from windtunnel_runner.gateway.rate_limit import RateLimiter

if TYPE_CHECKING:
    from windtunnel_runner.gateway.gateway import Gateway
    from windtunnel_runner.gateway.session import Session

__all__ = ["Gateway", "RateLimiter", "Session", "SessionAccess"]


def __getattr__(name: str) -> object:
    # These two need aiohttp, which checking a suite should not wait for.
    if name in ("Gateway", "Session"):
        return getattr(import_module(f"{__name__}.{name.lower()}"), name)
    raise AttributeError(name)
