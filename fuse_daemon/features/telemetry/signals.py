"""Holds the metrics, logs and traces. Each may be turned off."""

import os
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from random import getrandbits, random

from msgspec import Struct

from fuse_daemon.core.config.schema import Config
from fuse_daemon.features.telemetry.export_queue import ExportQueue
from fuse_daemon.features.telemetry.labels import LabelLimiter, admitted_labels
from fuse_daemon.features.telemetry.logs import LogLine, LogWriter
from fuse_daemon.features.telemetry.meter import Meter
from fuse_daemon.features.telemetry.steps import SpanContext, Step

# What each output gets at shutdown for its last batches.
_PATIENCE = 2.0


class Signals(Struct, frozen=True):
    admitted: Mapping[str, LabelLimiter]
    metrics: Meter
    logs: LogWriter
    spans: ExportQueue[Step] | None
    sample_ratio: float

    def trace(self, caller: SpanContext | None = None) -> SpanContext:
        """The parent for work that starts now: the caller's span, or the top of a new trace."""
        if self.spans is None:
            return SpanContext()
        return caller or SpanContext(getrandbits(128) or 1, 0, random() < self.sample_ratio)

    def export(self, step: Step) -> None:
        if self.spans and step.context.sampled:
            self.spans.put(step)

    def began(self, step: Step) -> Step:
        """Counts a run, a turn or an RPC as active."""
        self.metrics.add(("loop_active", step.tenant, step.operation))
        return step

    def ended(self, step: Step) -> None:
        labels = step.tenant, step.operation, step.outcome
        self.metrics.add(("loop_active", step.tenant, step.operation), -1)
        self.metrics.add(("loop_operations_total", *labels))
        key = ("loop_operation_duration_seconds", *labels)
        self.metrics.observe(key, step.seconds, step.context)
        self.export(step)

    def snapshot(self, tenant: str | None = None) -> Callable[[str], tuple[bytes, str]]:
        """The metrics for a scrape, with those about telemetry itself brought up to date."""
        for backlog in self.logs.backlog, self.spans:
            if backlog:
                for name, counts in ("export_errors", backlog.errors), ("dropped", backlog.dropped):
                    for reason, count in counts.items():
                        key = f"observability_{name}_total", backlog.signal, reason
                        self.metrics.set(key, count)
        for scope, count in self.logs.overrides.counts().items():
            self.metrics.set(("observability_log_overrides", scope), count)
        return self.metrics.snapshot(tenant)

    def announce(
        self, severity: str, name: str, tenant: str = "", loop_id: str = "", **fields: str | float
    ) -> None:
        """Logs what is neither an event nor an RPC. No tenant's override hides it."""
        if self.logs.wants(severity):
            self.logs.put(LogLine(severity, "system", name, tenant, loop_id, SpanContext(), fields))


@contextmanager
def open_signals(config: Config) -> Iterator[Signals]:
    settings, admitted = config.observability, admitted_labels(config)
    instance_id = settings.instance_id or f"{socket.gethostname()}-{os.getpid()}"
    metrics = Meter()
    spans = None
    with ExitStack() as stack:
        # Even when off, as a reload may turn it on.
        logs = LogWriter(settings.logging, instance_id)
        stack.callback(logs.close, _PATIENCE)
        if settings.metrics.enabled:
            from fuse_daemon.features.telemetry.metrics import Metrics

            metrics = Metrics(settings.metrics, admitted)
        if (traces := settings.traces).enabled:
            from fuse_daemon.features.telemetry.otlp import Exporter

            exporter = Exporter(traces, instance_id)
            stack.callback(exporter.collector.close)
            sizes = traces.queue_size, traces.batch_size
            spans = ExportQueue("traces", exporter.export, *sizes, traces.batch_timeout)
            stack.callback(spans.close, _PATIENCE)
        yield Signals(admitted, metrics, logs, spans, traces.sample_ratio)
