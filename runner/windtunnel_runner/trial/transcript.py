"""Write down the model calls that crossed the gateway as one trajectory."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import reduce
from operator import add
from typing import Any

from windtunnel_core.conversation import Exchange, Message, ToolDefinition
from windtunnel_core.trajectory import (
    AgentInfo,
    Call,
    Extra,
    FinalMetrics,
    Metrics,
    Observation,
    Result,
    Step,
    StepExtra,
    Trajectory,
)
from windtunnel_core.usage import Usage
from windtunnel_runner.harnesses.base import Harness, Setting


def total_usage(exchanges: Sequence[Exchange]) -> Usage | None:
    known = [exchange.reply.usage for exchange in exchanges if exchange.reply.usage]
    return reduce(add, known) if known and len(known) == len(exchanges) else None


def transcribe(name: str, prompt: str, harness: Harness, version: str | None, setting: Setting) -> Trajectory:
    exchanges = setting.session.exchanges
    steps = _Steps(harness, setting)
    for exchange in exchanges:
        steps.add(exchange)
    if not exchanges:
        steps.note("user", prompt, datetime.now(UTC).timestamp())
    usage = total_usage(exchanges)
    costs = [exchange.cost_usd for exchange in exchanges if exchange.cost_usd is not None]
    tools = {(tool.namespace, tool.name): tool for exchange in exchanges for tool in exchange.request.tools}
    return Trajectory(
        session_id=name,
        agent=AgentInfo(
            name=harness.name,
            version=version or "unknown",
            model_name=setting.target.model,
            tool_definitions=[_definition(tool) for tool in tools.values()],
        ),
        steps=steps.steps,
        final_metrics=FinalMetrics(
            total_prompt_tokens=usage.prompt if usage else None,
            total_completion_tokens=usage.output if usage else None,
            total_cached_tokens=usage.cache_read if usage else None,
            total_cost_usd=sum(costs) if costs and len(costs) == len(exchanges) else None,
            total_steps=len(steps.steps),
        ),
        extra=Extra(simulated=setting.target.script_path is not None),
    )


class _Steps:
    """Every request repeats the history, and subagents interleave theirs, so only what is new is a step."""

    def __init__(self, harness: Harness, setting: Setting) -> None:
        self.steps: list[Step] = []
        self._harness, self._setting = harness, setting
        self._told: dict[tuple[str, str], int] = {}
        self._unanswered: dict[str, tuple[Step, Call]] = {}

    def add(self, exchange: Exchange) -> None:
        times: dict[tuple[str, str], int] = {}
        results: dict[str, Message] = {}
        for message in exchange.request.messages:
            if message.role == "tool" and message.call_id in self._unanswered:
                results[message.call_id] = message  # the last one, where a model repeats its ids
            elif message.role in ("system", "user"):
                key = (message.role, message.text)
                times[key] = times.get(key, 0) + 1
                if times[key] > self._told.get(key, 0):
                    self._told[key] = times[key]
                    self.note(message.role, message.text, exchange.started_at)
        for call_id, message in results.items():
            self._answer(call_id, message)
        self._reply(exchange)

    def note(self, source: Any, text: str, at: float) -> Step:
        timestamp = datetime.fromtimestamp(at, UTC).isoformat()
        self.steps.append(Step(step_id=len(self.steps) + 1, timestamp=timestamp, source=source, message=text))
        return self.steps[-1]

    def _answer(self, call_id: str, message: Message) -> None:
        step, call = self._unanswered.pop(call_id)
        step.observation = step.observation or Observation(results=[])
        step.observation.results.append(Result(source_call_id=call_id, content=message.text))
        if call.extra.failed is None:
            call.extra.failed = message.is_error

    def _reply(self, exchange: Exchange) -> None:
        reply = exchange.reply
        step = self.note("agent", reply.text, exchange.finished_at)
        step.model_name = reply.model or exchange.model
        step.reasoning_content = reply.reasoning or None
        step.extra = StepExtra(stop_reason=reply.stop_reason, finish_reason=reply.finish_reason)
        if usage := reply.usage:
            step.metrics = Metrics(
                prompt_tokens=usage.prompt,
                completion_tokens=usage.output,
                cached_tokens=usage.cache_read,
                cost_usd=exchange.cost_usd,
                extra={"cache_write_tokens": usage.cache_write},
            )
        for made in reply.tool_calls:
            known = self._setting.call_actions.get(made.id)
            action = known.model_copy() if known else self._harness.action(made, self._setting.loadout)
            action.failed = self._setting.call_failed.get(made.id)
            call = Call(tool_call_id=made.id, function_name=made.name, arguments=made.arguments, extra=action)
            step.tool_calls = [*(step.tool_calls or ()), call, *self._setting.inner_calls.get(made.id, ())]
            self._unanswered[made.id] = step, call


def _definition(tool: ToolDefinition) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters or {}}
    return {"type": "function", "function": function}
