"""Export traces and metrics as the standard OTEL_* variables say. Only then is the SDK imported."""

import os
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any, Literal

from opentelemetry.metrics import Meter, NoOpMeter
from opentelemetry.trace import Tracer

from windtunnel_core.errors import InputError
from windtunnel_core.records import Record, TrialResult

MAX_FLUSH_S = 5.0
"""How long closing waits for a dead collector, for each signal."""

Signal = Literal["TRACES", "METRICS"]

_OTLP = "opentelemetry.exporter.otlp.proto"
_TRANSPORTS = {"http/protobuf": "http", "grpc": "grpc"}
_MAX_QUEUED_SPANS = 50_000


class Telemetry:
    """One process's tracer and meter. The global providers are left to Ray and to the calling program."""

    def __init__(self) -> None:
        self._shutdowns: list[Callable[[], Any]] = []

    def tracer(self) -> Tracer | None:
        """A tracer, or None if traces are not exported."""
        if (kind := transport("TRACES")) is None:
            return None
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        exporter = import_module(f"{_OTLP}.{kind}.trace_exporter").OTLPSpanExporter()
        processor = BatchSpanProcessor(
            exporter,
            max_queue_size=None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _MAX_QUEUED_SPANS,
            schedule_delay_millis=None if "OTEL_BSP_SCHEDULE_DELAY" in os.environ else 1000,
        )
        provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
        provider.add_span_processor(processor)
        self._shutdowns.append(provider.shutdown)
        return provider.get_tracer("windtunnel")

    def meter(self) -> Meter:
        if (kind := transport("METRICS")) is None:
            return NoOpMeter("windtunnel")
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

        exporter = import_module(f"{_OTLP}.{kind}.metric_exporter").OTLPMetricExporter()
        interval_ms = None if "OTEL_METRIC_EXPORT_INTERVAL" in os.environ else 10_000
        reader = PeriodicExportingMetricReader(exporter, export_interval_millis=interval_ms)
        provider = MeterProvider([reader], resource=_resource(), shutdown_on_exit=False)
        self._shutdowns.append(provider.shutdown)
        return provider.get_meter("windtunnel")

    def close(self) -> None:
        for shutdown in self._shutdowns:
            flush = threading.Thread(target=shutdown, daemon=True)
            flush.start()
            flush.join(MAX_FLUSH_S)


class RunMetrics:
    """The metrics of one run: its trials, its tokens and its queue."""

    def __init__(self, meter: Meter, run: str) -> None:
        self._run = {"windtunnel.run": run}
        self._trials = meter.create_counter("windtunnel.trials", "{trial}", "Trials ended, by outcome")
        self._tokens = meter.create_counter(
            "windtunnel.tokens", "{token}", "Tokens used, in disjoint buckets"
        )
        self._queue = meter.create_gauge("windtunnel.queue.depth", "{trial}", "Trials waiting to start")

    def trial_ended(self, result: TrialResult) -> None:
        arm = {"windtunnel.target": result.trial.target, "windtunnel.profile": result.trial.profile}
        self._trials.add(1, self._run | arm | {"windtunnel.outcome": result.outcome.value})

    def attempt_ended(self, record: Record) -> None:
        arm = {"windtunnel.target": record.trial.target, "windtunnel.profile": record.trial.profile}
        for bucket, tokens in (record.activity and record.activity.usage) or ():
            self._tokens.add(tokens, self._run | arm | {"gen_ai.token.type": bucket})

    def waiting(self, trials: int) -> None:
        self._queue.set(trials, self._run)


def transport(signal: Signal) -> str | None:
    """`http` or `grpc`, or None when the signal is not exported."""

    def setting(name: str) -> str | None:
        prefix = "OTEL_EXPORTER_OTLP"
        return os.environ.get(f"{prefix}_{signal}_{name}") or os.environ.get(f"{prefix}_{name}")

    exporter = os.environ.get(f"OTEL_{signal}_EXPORTER", "").lower()
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or exporter == "none"
    if disabled or not (setting("ENDPOINT") or exporter == "otlp"):
        return None
    protocol = setting("PROTOCOL") or "http/protobuf"
    if protocol not in _TRANSPORTS:
        what = f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}, which cannot be exported"
        raise InputError(what, f"set it to {' or '.join(_TRANSPORTS)}")
    return _TRANSPORTS[protocol]


def _resource() -> Any:
    from opentelemetry.sdk.resources import Resource

    attributes = os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    named = "OTEL_SERVICE_NAME" in os.environ or "service.name=" in attributes
    return Resource.create({} if named else {"service.name": "windtunnel"})
