"""What the sessions of one worker share."""

import asyncio
import os
from collections.abc import Mapping

from windtunnel_runner.gateway.ledger import SessionAccess, SpendMeter
from windtunnel_runner.gateway.pipeline import CallPipeline
from windtunnel_runner.gateway.prompt_cache import CacheWrites
from windtunnel_runner.gateway.provider_errors import RetryPolicy
from windtunnel_runner.gateway.rate_limit import LocalRateLimiter, RateLimiter
from windtunnel_runner.gateway.retries import ProviderHealth
from windtunnel_runner.gateway.session import Session
from windtunnel_runner.gateway.upstreams.send import Upstreams


class Gateway:
    def __init__(
        self,
        limiter: RateLimiter | None = None,
        environ: Mapping[str, str] = os.environ,
        retries: RetryPolicy | None = None,
        meter: SpendMeter | None = None,
    ) -> None:
        self.meter = meter or SpendMeter()
        self.health = ProviderHealth()
        self._limiter = limiter or LocalRateLimiter()
        self._environ = environ
        self._retries = retries or RetryPolicy()
        self._upstreams = Upstreams(environ, self._retries)
        self._cache_writes = CacheWrites()
        self._sessions: set[Session] = set()

    def session(self, access: SessionAccess) -> Session:
        """Call it on the event loop that will serve the session."""
        relay = CallPipeline(
            access, self._environ, self._upstreams, self._limiter, self._retries, self.health, self.meter
        )
        session = Session(relay, self._environ, self._cache_writes, self._sessions.discard)
        self._sessions.add(session)
        return session

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions))
        await self._upstreams.close()
