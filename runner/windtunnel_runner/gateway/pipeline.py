"""Take one session's calls from admission to the ledger: limits, pacing, retries and failures."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace

from windtunnel_core.conversation import Exchange, Reply, Request, StopReason
from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.target import ModelAccess
from windtunnel_runner.gateway.delivery import CallerDisconnected, Delivery, Recipient, split_reasoning
from windtunnel_runner.gateway.ledger import Ledger, SpendMeter, WaitClock
from windtunnel_runner.gateway.prices import cost_of
from windtunnel_runner.gateway.protocols.base import dump_json
from windtunnel_runner.gateway.provider_errors import ProviderError, ProviderErrorKind
from windtunnel_runner.gateway.providers import Route, helper_access, route_to
from windtunnel_runner.gateway.rate_limit import RateLimiter
from windtunnel_runner.gateway.retries import CallRetries, ProviderHealth, RetryPolicy
from windtunnel_runner.gateway.truncation import truncation_error
from windtunnel_runner.gateway.upstreams.call import ModelCall, UpstreamAnswer
from windtunnel_runner.gateway.upstreams.send import Upstreams, answer_from_script
from windtunnel_runner.gateway.upstreams.signed_thinking import SignedThinking
from windtunnel_runner.gateway.upstreams.tool_call_ids import ToolCallIds
from windtunnel_runner.scripted.player import prompt_tokens
from windtunnel_runner.scripted.script import Script

_LONG_WAIT_S = 30
"""A harness that hangs up after waiting this long for its turn has run out of patience."""


@dataclass(frozen=True)
class SessionAccess:
    model: ModelAccess
    helper_models: Sequence[str] = ()
    script: Script | None = None
    max_turns: int | None = None
    on_exchange: Callable[[Exchange], None] | None = None
    """Called as each call is answered."""


class CallFailed(Exception):
    """A call got no reply. The harness is given `status`, and the provider's own `body` if there is one."""

    def __init__(self, error: AttemptError, status: int, body: str | None = None) -> None:
        super().__init__(error.detail)
        self.error = error
        self.status = status
        self.body = body


class CallPipeline:
    def __init__(
        self,
        access: SessionAccess,
        environ: Mapping[str, str],
        upstreams: Upstreams,
        limiter: RateLimiter,
        policy: RetryPolicy,
        health: ProviderHealth,
        meter: SpendMeter,
    ) -> None:
        if access.model.script_path is not None and access.script is None:
            raise ValueError(f"{access.model.model} needs its script")
        self.ledger = Ledger(meter.add)
        self.clock = WaitClock()
        self.stopped: asyncio.Future[AttemptError] = asyncio.get_running_loop().create_future()
        self.failure: AttemptError | None = None
        self.refusal: AttemptError | None = None
        """Set while the agent's latest call stands refused for its content."""
        self.refusals = 0
        self.main = route_to(access.model, environ)
        helpers = [route_to(helper_access(access.model, name), environ) for name in access.helper_models]
        self.routes = [self.main, *helpers]
        self.may_substitute = False
        """The harness may ask for its main model by another name. Its first call with tools shows which."""
        self._substitute: str | None = None
        self._access = access
        self._upstreams = upstreams
        self._limiter = limiter
        self._policy = policy
        self._health = health
        self._meter = meter
        self._stop_error: AttemptError | None = None
        self.tries_since: list[float] = []
        """When each try that a provider is still working on began."""
        self._thinking = SignedThinking()
        self._call_ids = ToolCallIds()
        self._unanswered = 0
        self._stream_broke = False
        self._has_offered_tools = False

    async def answer(self, call: ModelCall, recipient: Recipient | None) -> Reply:
        request = self.ledger.note_request(call.request)
        call = replace(call, request=request, thinking=self._thinking, call_ids=self._call_ids)
        self._admit()
        if self.may_substitute and self._substitute is None and call.request.tools:
            self._substitute = call.request.model
        route = self._route(call.request.model)
        if route is None:
            what = f"the harness asked for the model {call.request.model[:100]!r}, which its target lacks"
            self.failure = AttemptError(Cause.PROVIDER_REFUSED, f"{what}. Fix: add it to `helper_models`.")
            raise CallFailed(self.failure, 403)
        started_at = time.time()

        def record(reply: Reply, answer: UpstreamAnswer) -> None:
            self._unanswered -= 1
            cost = cost_of(route.access, reply.usage) if reply.usage else None
            if reply.billed_usd is not None and route.access.price is None:
                # A router picks among hosts whose prices differ, so the table's price may be far off.
                cost = reply.billed_usd
            if reply.usage and cost is None and self._meter.budget.usd is not None:
                # A helper with no known price must not be free of the budget.
                cost = cost_of(self.main.access, reply.usage)
            model, reply = route.access.model, split_reasoning(reply)
            exchange = Exchange(call.request, reply, model, started_at, time.time(), cost, answer.translated)
            truncated = truncation_error(route, exchange, self.ledger.exchanges)
            self._record(exchange)
            if truncated:
                self.failure = truncated
                raise self._stop(truncated)

        delivery = Delivery(call, recipient, record, route.redact)
        # Only the harness can ask again for a stream that it has begun to read, and it soon gives up.
        delivery.hold = self._stream_broke
        self._unanswered += 1
        try:
            return await self._with_retries(route, call, delivery)
        except (CallFailed, CallerDisconnected):
            raise
        except Exception as error:
            # Left as a 500, this would be retried for minutes and then be held against the agent.
            logging.getLogger(__name__).exception("The gateway failed")
            detail = route.redact(f"the gateway failed: {error!r}")
            raise self._stop(AttemptError(Cause.UNKNOWN, detail)) from error
        finally:
            self._unanswered -= delivery.reply is None

    async def count_tokens(self, call: ModelCall) -> bytes:
        """The provider's own count where it gives one, and otherwise an estimate. It is no turn."""
        route = self._route(call.request.model)
        if route and not self._access.script and self._upstreams.passes_through(route, call):
            with suppress(ProviderError):
                async with self._upstreams.send(route, call, self.clock) as answer:
                    if isinstance(answer.content, bytes):
                        return answer.content
        return dump_json({str(call.endpoint.count_field): prompt_tokens(call.request)})

    def _route(self, asked: str) -> Route | None:
        if self._access.script or asked == self._substitute:
            return self.main
        return next((route for route in self.routes if asked in (route.name, route.access.model)), None)

    def _admit(self) -> None:
        turns = self._access.max_turns
        if self._stop_error:
            raise self._stop(self._stop_error)
        if turns is not None and len(self.ledger.exchanges) + self._unanswered >= turns:
            raise self._stop(
                AttemptError(Cause.TURN_LIMIT, f"the agent wanted more than {turns} model calls")
            )

    async def _check_budget(self) -> None:
        """Called just before each try is sent, since other calls may spend the rest while it waits."""
        if not self._meter.budget.is_set:
            return
        with self.clock.waiting():
            is_exhausted = await self._meter.is_exhausted()
        if is_exhausted:
            raise self._stop(AttemptError(Cause.OVER_BUDGET, "the budget ran out during this attempt"))

    def _stop(self, error: AttemptError) -> CallFailed:
        self._stop_error = self._stop_error or error
        if not self.stopped.done():
            self.stopped.set_result(error)
        # No harness waits and retries after a 400.
        return CallFailed(error, 400)

    def _record(self, exchange: Exchange) -> None:
        self.failure, self._stream_broke, refusal = None, False, None
        if exchange.reply.stop_reason == StopReason.REFUSED:
            what = f"{exchange.model} refused the conversation's content"
            refusal = AttemptError(Cause.CONTENT_REFUSED, f"{what} ({exchange.reply.finish_reason!s:.60}).")
        self._note_refusal(exchange.request, refusal)
        self.ledger.add(exchange)
        if self._access.on_exchange:
            self._access.on_exchange(exchange)

    def _note_refusal(self, request: Request, refusal: AttemptError | None) -> None:
        """A harness's side calls, as for a title, offer no tools. They neither make nor lift a refusal."""
        self.refusals += refusal is not None
        self._has_offered_tools |= bool(request.tools)
        if request.tools or not self._has_offered_tools:
            self.refusal = refusal

    async def _with_retries(self, route: Route, call: ModelCall, delivery: Delivery) -> Reply:
        # A script gives the same answer to every try, so waiting for it is no use.
        policy = replace(self._policy, outage_backoff_s=()) if self._access.script else self._policy
        with CallRetries(route, policy, self._health) as retries:
            while True:
                try:
                    async with AsyncExitStack() as turn:
                        await self._wait_for_turn(route, turn)
                        await self._check_budget()
                        with retries.one_try():
                            return await self._try(route, call, delivery)
                except ProviderError as fault:
                    # Redacted whole, before any of it is cut off for a message.
                    fault.text = route.redact(fault.text)
                    pause = retries.after(fault) if fault.transient and not delivery.begun else None
                    error = fault.explain(route, worked=bool(self.ledger.exchanges), tries=retries.tries)
                    if fault.kind == ProviderErrorKind.CONTENT_REFUSED:
                        self.failure = None
                        self._note_refusal(call.request, error)
                    else:
                        self.failure = error
                    if pause is None:
                        raise self._give_up(fault, error, delivery) from None
                with self.clock.waiting():
                    if pause.shared_s and not self._access.script:
                        await self._limiter.throttled(route.limiter_key, pause.shared_s)
                    await asyncio.sleep(pause.own_s)

    async def _wait_for_turn(self, route: Route, turn: AsyncExitStack) -> None:
        rate, start = route.access.requests_per_minute, self.clock.now()
        if self._access.script and not rate:
            return
        try:
            with self.clock.waiting():
                if not self._access.script:
                    await turn.enter_async_context(self._limiter.seat(route.limiter_key))
                await self._limiter.acquire(route.limiter_key, rate)
        except asyncio.CancelledError:
            if (waited_s := self.clock.now() - start) > _LONG_WAIT_S:
                what = f"the harness gave a call up after {waited_s:.0f} s behind the provider's rate limit"
                self.failure = AttemptError(Cause.PROVIDER_FAILED, f"{what}. Fix: lower --concurrency.")
            raise

    async def _try(self, route: Route, call: ModelCall, delivery: Delivery) -> Reply:
        start, delivery.has_output = self.clock.now(), False
        try:
            async with self._send(route, call) as answer:
                return await delivery.deliver(answer)
        except BaseException as error:
            if isinstance(error, ProviderError):
                self.clock.add_since(start)
            # A provider charges for what it began, whether the stream broke or the caller left.
            is_free = isinstance(error, ProviderError) and not (error.may_be_charged or delivery.has_output)
            if delivery.reply is None and not is_free:
                self.ledger.add_unmetered()
            raise

    @asynccontextmanager
    async def _send(self, route: Route, call: ModelCall) -> AsyncIterator[UpstreamAnswer]:
        if self._access.script:
            yield await answer_from_script(self._access.script, call)
        else:
            self.tries_since.append(since := self.clock.now())
            try:
                async with self._upstreams.send(route, call, self.clock) as answer:
                    yield answer
            finally:
                self.tries_since.remove(since)

    def _give_up(self, fault: ProviderError, error: AttemptError, delivery: Delivery) -> CallFailed:
        if fault.kind == ProviderErrorKind.QUOTA_SPENT:
            self._health.spent_quota = error.detail
        self._stream_broke |= delivery.begun and fault.transient
        if fault.for_the_harness or (delivery.begun and fault.transient):
            return CallFailed(error, fault.status or 400, fault.text)
        return self._stop(error)
