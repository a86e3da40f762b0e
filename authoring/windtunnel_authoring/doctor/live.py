"""`doctor --live`: call each target's models and the judge's for real."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from windtunnel_authoring.doctor.live_calls import ENABLE_TOOLS_FIX, TOOL, LiveCalls, explain_failure, filler
from windtunnel_authoring.doctor.results import DoctorCheck, from_error, not_ok, ok
from windtunnel_authoring.init.providers import LocalSetup
from windtunnel_core.conversation import Reply, StopReason
from windtunnel_core.errors import AttemptError, InputError
from windtunnel_core.grading import JudgeInput
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.suite.target import Judge, ModelAccess, Target
from windtunnel_core.trajectory import AgentInfo, FinalMetrics, Trajectory, TrajectoryExtra, TrajectoryStep
from windtunnel_graders.judges.judge import judge
from windtunnel_runner.gateway.local_models import is_ollama
from windtunnel_runner.gateway.pipeline import SessionAccess
from windtunnel_runner.gateway.prices import model_entry
from windtunnel_runner.gateway.protocols.endpoints import RESPONSES
from windtunnel_runner.gateway.providers import (
    NO_KEY_ADVICE,
    Route,
    check_access,
    helper_access,
    is_claude,
    route_to,
)
from windtunnel_runner.gateway.retries import RetryPolicy
from windtunnel_runner.gateway.session import Gateway, Session
from windtunnel_runner.harnesses.cli_config import ProtocolName, spoken_protocol

_ASK_ABOUT = f"What is the weather in {{}}? Call the {TOOL['name']} tool to find out."
_ASK_FOR_TOOL = _ASK_ABOUT.format("Paris")
_ASK_FOR_TEXT = "Say hello."
_MAX_TRIES = 3
"""For what a working model may miss by chance: a tool call, or a hit in a cache that is best effort."""
_AGENT_PROMPT_TOKENS = 8000
"""About the smallest first request of an agent CLI."""
_QUICK_RETRIES = RetryPolicy(backoff_s=(0.5, 1), outage_backoff_s=(), max_wait_s=10)
"""A run waits out an outage, whereas this check reports it."""


def check_default_models(environ: Mapping[str, str], timeout_s: float) -> list[DoctorCheck]:
    """Check the target and the judge that `init` would write on this machine."""
    setup = LocalSetup.detect(environ)
    if not setup.is_reachable:
        fix = f"export a provider's key, or give a suite that names your server. {NO_KEY_ADVICE}"
        return [not_ok("model", "any", "no provider's key or address is set", fix)]
    judge = Judge(model=setup.provider.judge, **setup.provider.access)
    return check_live_models([Target(**setup.target)], judge, environ, timeout_s, is_local=True)


def check_live_models(
    targets: Sequence[Target],
    judge: Judge | None,
    environ: Mapping[str, str],
    timeout_s: float,
    *,
    is_local: bool,
) -> list[DoctorCheck]:
    """Check each model in turn, since a local server may have room for only one call."""

    async def check_model(
        name: str, model: ModelAccess, protocol: ProtocolName | None, is_helper: bool
    ) -> list[DoctorCheck]:
        if model.script_path is not None:
            return [ok("model", name, "a scripted model has no provider to call")]
        try:
            check_access(model, environ)
        except InputError as error:
            what, fix = error.problems[0].what, error.problems[0].fix
            fix = fix if is_local else "try it on the cluster's workers with `windtunnel run --smoke`"
            return [not_ok("model", name, f"it was not called: {what}", fix, needed=is_local)]
        gateway = Gateway(None, environ, _QUICK_RETRIES)
        try:
            session = gateway.session(SessionAccess(model))
            checker = ModelChecker(name, route_to(model, environ), protocol, session, timeout_s)
            return await (checker.check_helper() if is_helper else checker.check_all())
        finally:
            await gateway.close()

    async def check_each() -> list[DoctorCheck]:
        results = []
        for target in targets:
            protocol = spoken_protocol(target)
            results += await check_model(target.id, target, protocol, False)
            for helper in target.helper_models if target.script_path is None else ():
                results += await check_model(
                    f"{target.id} {helper}", helper_access(target, helper), protocol, True
                )
        return results + (await check_model("judge", judge, None, False) if judge else [])

    return asyncio.run(check_each())


class ModelChecker:
    """Checks one target's or judge's model with real calls through the gateway.

    `protocol` is the one in which the target's agent CLI streams. It is None for `builtin` and a judge.
    """

    def __init__(
        self, name: str, route: Route, protocol: ProtocolName | None, session: Session, timeout_s: float
    ) -> None:
        self._name, self._route, self._protocol, self._session = name, route, protocol, session
        self._timeout_s = timeout_s
        self._is_judge = isinstance(route.access, Judge)
        self._cached_tokens = _cacheable_tokens(route)
        self._calls = LiveCalls(session, round(1.1 * self._cached_tokens), timeout_s)

    async def check_all(self) -> list[DoctorCheck]:
        """Run every check, unless the first call fails."""
        first = await self._run_check("tool call", self._check_tool_call)
        if not self._session.exchanges:
            return first
        checks = {"stream": self._check_stream, "cache": self._check_cache, "context": self._check_context}
        later = [result for name, check in checks.items() for result in await self._run_check(name, check)]
        if self._is_judge:
            later += await self._run_check("verdict", self._check_verdict)
        return [*first, *later, self._check_usage(f"{self._name}: usage")]

    async def check_helper(self) -> list[DoctorCheck]:
        """Run the only check that a helper model needs: a streamed reply."""
        return await self._run_check("stream", self._check_stream)

    async def _run_check(
        self, check: str, perform: Callable[[str], Awaitable[DoctorCheck | None]]
    ) -> list[DoctorCheck]:
        name = f"{self._name}: {check}"
        if self._session.stopped.done():
            return []
        # A judge never streams, and only an agent CLI is sure to fill a small context.
        needed = {"stream": not self._is_judge, "context": self._protocol is not None}.get(check, True)
        try:
            result = await perform(name)
        except AttemptError as error:
            result = not_ok("model", name, *explain_failure(error, self._route), needed=needed)
        except InputError as error:
            result = from_error("model", name, error, "", needed=needed and check != "context")
        return [result] if result else []

    async def _ask(self, prompt: str) -> Reply:
        if self._protocol:
            return await self._calls.stream(self._protocol, prompt)
        return await self._calls.complete(prompt)

    async def _check_tool_call(self, name: str) -> DoctorCheck:
        for _ in range(_MAX_TRIES):
            reply = await self._ask(_ASK_FOR_TOOL)
            if _calls_tool(reply):
                break
        else:
            if not (self._protocol or self._is_judge) and await self._follows_examples():
                what = f"it made no tool call in {_MAX_TRIES} tries, but made one after two examples"
                fix = "the server's tool calls work. Use a stronger model, or show this one an example call"
                return not_ok("model", name, what, fix, needed=False)
            said = " ".join([reply.text, *(f"{call.name}({call.arguments})" for call in reply.tool_calls)])
            what = (
                f"it made no usable tool call in {_MAX_TRIES} tries. The last reply: {said.strip()[:200]!r}"
            )
            # A judge can still answer in text, from what it is shown at first.
            return not_ok(
                "model", name, what, _truncation_fix(reply) or ENABLE_TOOLS_FIX, needed=not self._is_judge
            )
        if self._protocol:
            return ok("model", name, f"{self._route.access.model} called a tool")
        results = ({"role": "tool", "tool_call_id": c.id, "content": "Sunny."} for c in reply.tool_calls)
        await self._calls.complete(_ASK_FOR_TOOL, reply.as_message(), *results)
        return ok("model", name, f"{self._route.access.model} called a tool, and took its result")

    async def _follows_examples(self) -> bool:
        """Whether the model calls the tool after two example calls. If so, the server is not at fault."""
        history = [*_example_turn("Rome", next_city="Oslo"), *_example_turn("Oslo", next_city="Paris")]
        for _ in range(_MAX_TRIES):
            if _calls_tool(await self._calls.complete(_ASK_ABOUT.format("Rome"), *history)):
                return True
        return False

    async def _check_stream(self, name: str) -> DoctorCheck:
        own: ProtocolName = "responses" if self._session.client.endpoint is RESPONSES else "chat"
        reply = await self._calls.stream(self._protocol or own, _ASK_FOR_TEXT)
        if not (reply.text.strip() or reply.tool_calls):
            fix = _truncation_fix(reply) or "check the server's chat template, and `params`"
            return not_ok("model", name, "its streamed reply was empty", fix, needed=not self._is_judge)
        how = "translated by LiteLLM" if self._session.exchanges[-1].translated else "passed through"
        return ok("model", name, f"a streamed reply arrived whole, {how}")

    async def _check_cache(self, name: str) -> DoctorCheck:
        def most_read() -> int:
            return max(
                (e.reply.usage.cache_read for e in self._session.exchanges if e.reply.usage), default=0
            )

        while self._cached_tokens and not most_read() and len(self._session.exchanges) <= _MAX_TRIES:
            await self._ask(_ASK_FOR_TEXT)
        if most_read():
            return ok("model", name, f"a repeated prompt read {most_read():,} tokens from the cache")
        if not self._cached_tokens:
            return ok("model", name, "no hit, and this model is not known to have a prompt cache")
        what = f"a repeated prompt of over {self._cached_tokens:,} tokens was never read from the cache"
        if is_claude(self._route.access.model):
            fix = "have any gateway at `base_url` pass on `cache_control` and the cache's token counts"
            if self._route.provider == "openai":
                fix = "name it as anthropic/NAME with `base_url`, or as openrouter/NAME, for cache marks"
            return not_ok("model", name, f"{what}, so a long trial would cost several times more", fix)
        fix = "run this again, since hits are best effort; have any gateway pass on the cached token counts"
        return not_ok("model", name, what, fix, needed=False)

    async def _check_context(self, name: str) -> DoctorCheck | None:
        """Check that a self-hosted server was started with a context that an agent fits into."""
        is_own = self._route.base_url and not self._route.public and not model_entry(self._route.access.model)
        if not (is_ollama(self._route, self._session.exchanges[0].reply) or (is_own and self._protocol)):
            return None
        usage = (await self._ask(filler(_AGENT_PROMPT_TOKENS) + _ASK_FOR_TEXT)).usage
        if usage and usage.prompt < _AGENT_PROMPT_TOKENS:
            what = f"it counted only {usage.prompt:,} tokens of a prompt of over {_AGENT_PROMPT_TOKENS:,}"
            fix = "check that the server drops nothing, and has a context of at least 64,000 tokens"
            return not_ok("model", name, what, fix, needed=False)
        return ok("model", name, f"it took a prompt of over {_AGENT_PROMPT_TOKENS:,} tokens")

    async def _check_verdict(self, name: str) -> DoctorCheck:
        config = self._route.access
        assert isinstance(config, Judge)
        criterion = Criterion(id="sum", judge="The agent's last message says that the sum is 4.")
        once = config.model_copy(update={"samples": 1, "timeout_s": self._timeout_s})
        grade = await judge(criterion, _right_answer(), once, self._session)
        if grade.passed:
            return ok("model", name, "it passed a right answer")
        if self._session.failure:
            raise self._session.failure
        what = f"it did not pass a plainly right answer: {grade.explanation[:300]}"
        fix = "use a stronger model, or measure this one with `windtunnel calibrate`"
        # One wrong verdict may be chance. With neither a verdict nor a tool call, it can grade nothing.
        has_called = any(exchange.reply.tool_calls for exchange in self._session.exchanges)
        return not_ok("model", name, what, fix, needed=grade.passed is None and not has_called)

    def _check_usage(self, name: str) -> DoctorCheck:
        exchanges, spend = self._session.exchanges, self._session.spend
        if silent := sum(exchange.reply.usage is None for exchange in exchanges):
            what = (
                f"{silent} of {len(exchanges)} replies had no token counts, so no budget or cost can be kept"
            )
            fix = "have the server report `usage`, and in streams honour `stream_options.include_usage`"
            return not_ok("model", name, what, fix)
        cost = "at no known price" if spend.unpriced_calls else f"about ${spend.usd:.4f}"
        return ok("model", name, f"{len(exchanges)} calls reported {spend.tokens:,} tokens, {cost}")


def _calls_tool(reply: Reply) -> bool:
    return any(call.name == TOOL["name"] and "unparsed" not in call.arguments for call in reply.tool_calls)


def _example_turn(city: str, next_city: str) -> list[dict[str, Any]]:
    """Return a call of the tool, its result, the answer, and the user's next question."""
    function = {"name": TOOL["name"], "arguments": json.dumps({"city": city})}
    call = {"id": f"call0{city}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "Sunny."},
        {"role": "assistant", "content": "Sunny."},
        {"role": "user", "content": _ASK_ABOUT.format(next_city)},
    ]


def _cacheable_tokens(route: Route) -> int:
    """The shortest prompt that the provider caches, or 0 where no cache is known."""
    entry = model_entry(route.access.model)
    if is_claude(route.access.model):
        return int(entry.get("prompt_cache_min_tokens", 4096))
    return int(entry.get("prompt_cache_min_tokens", 1024)) if entry.get("supports_prompt_caching") else 0


def _truncation_fix(reply: Reply) -> str | None:
    return "raise `max_tokens` in `params`" if reply.stop_reason == StopReason.CUT_SHORT else None


def _right_answer() -> JudgeInput:
    prompt, now = "What is the sum of 2 and 2?", datetime.now(UTC).isoformat()
    steps = [
        TrajectoryStep(step_id=1, timestamp=now, source="user", message=prompt),
        TrajectoryStep(step_id=2, timestamp=now, source="agent", message="The sum is 4."),
    ]
    trajectory = Trajectory(
        session_id="doctor",
        agent=AgentInfo(name="sample", version="1", model_name="none", tool_definitions=[]),
        steps=steps,
        final_metrics=FinalMetrics(total_steps=len(steps)),
        extra=TrajectoryExtra(simulated=True),
    )
    return JudgeInput(prompt, {}, {}, trajectory)
