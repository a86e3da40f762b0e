"""The spans of one attempt, named by OpenTelemetry's GenAI conventions and exported as each ends."""

import json
import os
import time
from collections.abc import Mapping
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import (
    NonRecordingSpan,
    Span,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    Tracer,
    format_span_id,
    format_trace_id,
    set_span_in_context,
)

from windtunnel_core.call_matching import CallMatcher, MatchedCall
from windtunnel_core.conversation import Exchange, Message
from windtunnel_core.outcomes import Cause, Outcome
from windtunnel_core.plan import Plan
from windtunnel_core.records import Grade, PlannedTrial, Record, TrialResult

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_MAX_CONTENT_CHARACTERS = 32_000
"""Characters of one message, so that a batch of spans stays within what collectors accept."""


class Trace:
    """What an attempt reports to its trace as it runs."""

    trace_id: str | None = None
    span_id: str | None = None

    def agent_started(self, version: str | None, call_failed: Mapping[str, bool]) -> None: ...

    def exchange(self, exchange: Exchange) -> None: ...

    def agent_ended(self, cause: Cause) -> None: ...

    def graded(self, grades: Mapping[str, Grade], started_at: float) -> None: ...

    def ended(self, cause: Cause, outcome: Outcome) -> None: ...


class NullTrace(Trace):
    """A trace that records nothing, for when no collector is set up."""


class AttemptTrace(Trace):
    """An attempt's root span, with spans below it for the agent, its model and tool calls, and its grades."""

    def __init__(self, tracer: Tracer, plan: Plan, run: str, trial: PlannedTrial, attempt: int) -> None:
        self._tracer = tracer
        self._target = plan.targets[trial.target]
        self._with_content = _wants_content()
        self._attributes = _common_attributes(plan, run, trial, attempt)
        self._root = tracer.start_span(f"trial {trial.scenario}", Context(), attributes=self._attributes)
        context = self._root.get_span_context()
        if context.trace_flags.sampled:
            self.trace_id, self.span_id = format_trace_id(context.trace_id), format_span_id(context.span_id)
        self._agent: Span | None = None
        self._call_failed: Mapping[str, bool] = {}
        self._matcher = CallMatcher()
        self._open_calls: dict[MatchedCall, float] = {}
        """The tool calls that have no result yet, and when each began."""

    def agent_started(self, version: str | None, call_failed: Mapping[str, bool]) -> None:
        self._call_failed = call_failed
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": self._target.model.partition("/")[0],
            "gen_ai.agent.name": self._target.harness,
            "gen_ai.agent.version": version,
        }
        self._agent = self._start(f"invoke_agent {self._target.harness}", self._root, attributes)

    def exchange(self, exchange: Exchange) -> None:
        # A tool runs from the reply that calls it to the request that carries its result.
        earlier = len(self._matcher.calls)
        self._matcher.add(exchange)
        for matched in [matched for matched in self._open_calls if matched.result]:
            self._end_call(matched, exchange.started_at)
        reply, usage = exchange.reply, exchange.reply.usage
        provider, _, model = exchange.model.partition("/")
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
            "gen_ai.response.model": reply.model,
            "gen_ai.response.id": reply.id,
            "gen_ai.response.finish_reasons": [reply.finish_reason] if reply.finish_reason else None,
            "windtunnel.stop_reason": reply.stop_reason.value,
        }
        if usage:  # only here, because viewers add usage up over a trace
            attributes["gen_ai.usage.input_tokens"] = usage.prompt
            attributes["gen_ai.usage.output_tokens"] = usage.output
            attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cache_read
            attributes["gen_ai.usage.cache_write.input_tokens"] = usage.cache_write
        if self._with_content:
            attributes["gen_ai.input.messages"] = json.dumps([*map(_message_json, exchange.request.messages)])
            answer = _message_json(Message("assistant", reply.text, reply.tool_calls))
            attributes["gen_ai.output.messages"] = json.dumps(
                [answer | {"finish_reason": reply.finish_reason}]
            )
        span = self._start(f"chat {model}", self._agent, attributes, exchange.started_at, SpanKind.CLIENT)
        span.end(_nanoseconds(exchange.finished_at))
        self._open_calls |= dict.fromkeys(self._matcher.calls[earlier:], exchange.finished_at)

    def agent_ended(self, cause: Cause) -> None:
        for matched in list(self._open_calls):
            self._end_call(matched, time.time())
        if self._agent:
            _mark_error(self._agent, None if cause == Cause.FINISHED else cause.value)
            self._agent.end()
            self._agent = None

    def graded(self, grades: Mapping[str, Grade], started_at: float) -> None:
        _trace_grades(self._tracer, self._root, self._attributes, grades, started_at)

    def ended(self, cause: Cause, outcome: Outcome) -> None:
        self.agent_ended(cause)
        self._root.set_attributes({"windtunnel.cause": cause.value, "windtunnel.outcome": outcome.value})
        _mark_error(self._root, cause.value if outcome == Outcome.INFRA_ERROR else None)
        self._root.end()

    def _end_call(self, matched: MatchedCall, at: float) -> None:
        call, result, started_at = matched.call, matched.result, self._open_calls.pop(matched)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": matched.id,
            "gen_ai.tool.type": "function",
        }
        if self._with_content:
            attributes["gen_ai.tool.call.arguments"] = json.dumps(call.arguments)[:_MAX_CONTENT_CHARACTERS]
            attributes["gen_ai.tool.call.result"] = result.text[:_MAX_CONTENT_CHARACTERS] if result else ""
        span = self._start(f"execute_tool {call.name}", self._agent, attributes, started_at)
        _mark_error(
            span, "tool_error" if self._call_failed.get(matched.id, result and result.is_error) else None
        )
        span.end(_nanoseconds(max(at, started_at)))

    def _start(
        self,
        name: str,
        parent: Span | None,
        attributes: Mapping[str, Any],
        at: float | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        known = {key: value for key, value in attributes.items() if value is not None}
        context = set_span_in_context(parent or self._root)
        return self._tracer.start_span(
            name, context, kind, self._attributes | known, start_time=_nanoseconds(at or time.time())
        )


def trace_later_grades(
    tracer: Tracer, plan: Plan, run: str, record: Record, grades: Mapping[str, Grade], started_at: float
) -> None:
    """Add a judge's grades to an attempt's trace, from another worker."""
    if root := _root_of(record):
        _trace_grades(
            tracer, root, _common_attributes(plan, run, record.trial, record.attempt), grades, started_at
        )


def trace_later_outcome(tracer: Tracer, plan: Plan, run: str, result: TrialResult) -> None:
    """Add a trial's outcome to its trace, when grades that came after the root span have decided it."""
    if result.record and (root := _root_of(result.record)):
        common = _common_attributes(plan, run, result.trial, result.record.attempt) | {
            "windtunnel.outcome": result.outcome.value
        }
        tracer.start_span(
            f"outcome {result.trial.scenario}", set_span_in_context(root), attributes=common
        ).end()


def _root_of(record: Record) -> Span | None:
    if not (record.trace_id and record.span_id):
        return None
    sampled = TraceFlags(TraceFlags.SAMPLED)
    return NonRecordingSpan(SpanContext(int(record.trace_id, 16), int(record.span_id, 16), True, sampled))


def _trace_grades(
    tracer: Tracer, root: Span, common: dict[str, Any], grades: Mapping[str, Grade], started_at: float
) -> None:
    for grade in sorted(grades.values(), key=lambda grade: grade.graded_at):
        label = {True: "pass", False: "fail", None: "ungraded"}[grade.passed]
        result = {"gen_ai.evaluation.name": grade.criterion, "gen_ai.evaluation.score.label": label}
        if _wants_content():
            result["gen_ai.evaluation.explanation"] = grade.explanation
        start = _nanoseconds(min(started_at, grade.graded_at.timestamp()))
        span = tracer.start_span(
            f"grade {grade.criterion}",
            set_span_in_context(root),
            attributes=common | result,
            start_time=start,
        )
        started_at = grade.graded_at.timestamp()
        span.add_event("gen_ai.evaluation.result", result, _nanoseconds(started_at))
        _mark_error(span, "ungraded" if grade.passed is None else None)
        span.end(_nanoseconds(started_at))


def _common_attributes(plan: Plan, run: str, trial: PlannedTrial, attempt: int) -> dict[str, Any]:
    return {
        "windtunnel.run": run,
        "windtunnel.suite": plan.name,
        "windtunnel.scenario": trial.scenario,
        "windtunnel.profile": trial.profile,
        "windtunnel.target": trial.target,
        "windtunnel.trial": trial.id,
        "windtunnel.repeat": trial.repeat,
        "windtunnel.attempt": attempt,
        "windtunnel.simulated": plan.targets[trial.target].script_path is not None,
        "gen_ai.conversation.id": f"{trial.id}-{attempt}",
    }


def _wants_content() -> bool:
    return os.environ.get(CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event")


def _mark_error(span: Span, error: str | None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)


def _message_json(message: Message) -> dict[str, Any]:
    text = message.text[:_MAX_CONTENT_CHARACTERS]
    if message.role == "tool":
        return {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": message.call_id, "response": text}],
        }
    calls = [
        {"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments}
        for c in message.tool_calls
    ]
    return {"role": message.role, "parts": [*([{"type": "text", "content": text}] if text else []), *calls]}
