"""Choose between passing a call through and translating it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from windtunnel_runner.gateway.access import WaitClock
from windtunnel_runner.gateway.protocols.json_text import dump_json
from windtunnel_runner.gateway.provider_errors import Fault, RetryPolicy
from windtunnel_runner.gateway.providers import Route
from windtunnel_runner.gateway.upstreams.call import Answer, Call
from windtunnel_runner.gateway.upstreams.direct import DirectUpstream
from windtunnel_runner.gateway.upstreams.server_defaults import for_litellm
from windtunnel_runner.gateway.upstreams.translated import TranslatedUpstream
from windtunnel_runner.scripted.player import play
from windtunnel_runner.scripted.script import ErrorAction, Script

# MERGED choice:
# Choose between passing a call through and translating it.


class Upstreams:
    """One worker's connections to providers."""

    def __init__(self, environ: Mapping[str, str], policy: RetryPolicy) -> None:
        self._direct = DirectUpstream(environ, policy)
        self._translated = TranslatedUpstream(policy)
        self._has_responses: dict[tuple[str | None, str], bool] = {}

    def passes_through(self, route: Route, call: Call) -> bool:
        protocol = call.endpoint.wire.NAME
        lacking = protocol == "responses" and self._has_responses.get((route.base_url, route.name)) is False
        return protocol in route.protocols and not lacking

    @asynccontextmanager
    async def send(self, route: Route, call: Call, clock: WaitClock) -> AsyncIterator[Answer]:
        async with AsyncExitStack() as stack:
            answer = (
                await self._pass_through(route, call, stack) if self.passes_through(route, call) else None
            )
            if answer is None:
                with clock.waiting():
                    await self._translated.load()
                answer = await stack.enter_async_context(self._translated.send(for_litellm(route), call))
            yield answer

    async def _pass_through(self, route: Route, call: Call, stack: AsyncExitStack) -> Answer | None:
        """None where an OpenAI-compatible server turns out to have only Chat Completions."""
        server = (route.base_url, route.name)
        in_doubt = call.endpoint.path == "/responses" and not route.public
        try:
            answer = await stack.enter_async_context(self._direct.send(route, call))
        except Fault as fault:
            if not in_doubt or fault.status not in (404, 405, 501) or self._has_responses.get(server):
                raise
            self._has_responses[server] = False
            return None
        if in_doubt:
            self._has_responses[server] = True
        return answer

    async def close(self) -> None:
        await self._direct.close()


# MERGED scripted:
# Answer from a script.


async def answer_from_script(script: Script, call: Call) -> Answer:
    wire, turn = call.endpoint.wire, play(script, call.request)
    await asyncio.sleep(turn.delay_s)
    if isinstance(turn.answer, ErrorAction):
        error = turn.answer
        headers = {} if error.retry_after is None else {"retry-after": str(error.retry_after)}
        raise Fault(error.status, dump_json(wire.render_error(error.status, error.message)).decode(), headers)
    return Answer(dump_json(wire.render_reply(turn.answer, call.request)))
