"""Steps as OTLP spans. All of it runs in the backlog's thread.

The OpenTelemetry SDK is not used: it takes endpoints, headers and attributes from OTEL_*
variables, which are those of any client's shell.
"""

from collections.abc import Mapping
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from fuse_daemon.core.config.sections.observability import Traces
from fuse_daemon.features.telemetry.collectors import open_collector
from fuse_daemon.features.telemetry.export_queue import ExportFailed
from fuse_daemon.features.telemetry.steps import Step
from fuse_proto import __version__

# Any other operation is an RPC.
_SPANS = {
    "run": ("fuse.loop.run", Span.SPAN_KIND_INTERNAL),
    "turn": ("fuse.loop.turn", Span.SPAN_KIND_INTERNAL),
    "model": ("fuse.model.attempt.complete", Span.SPAN_KIND_CLIENT),
    "tool": ("fuse.tool.execute", Span.SPAN_KIND_INTERNAL),
    "spawn": ("fuse.spawn.child", Span.SPAN_KIND_INTERNAL),
    "append": ("fuse.store.append", Span.SPAN_KIND_INTERNAL),
    "replay": ("fuse.store.replay", Span.SPAN_KIND_INTERNAL),
}


class Exporter:
    def __init__(self, settings: Traces, instance_id: str) -> None:
        self._resource = {
            "service.name": "fuse",
            "service.version": __version__,
            "service.instance.id": instance_id,
        }
        self.collector = open_collector(settings)

    def export(self, steps: list[Step]) -> None:
        request = ExportTraceServiceRequest()
        source = request.resource_spans.add()
        _fill(source.resource.attributes, self._resource)
        scope = source.scope_spans.add(scope={"name": "fuse", "version": __version__})
        for step in steps:
            _describe(scope.spans.add(), step)
        reply = self.collector.send(request.SerializeToString())
        rejected = ExportTraceServiceResponse.FromString(reply).partial_success.rejected_spans
        if rejected > 0:
            raise ExportFailed("rejected", min(rejected, len(steps)))


def _describe(span: Span, step: Step) -> None:
    operation = step.operation
    span.name, span.kind = _SPANS.get(operation) or (
        f"fuse.api.request.{operation}",
        Span.SPAN_KIND_SERVER,
    )
    span.trace_id = step.context.trace_id.to_bytes(16)
    span.span_id = step.context.span_id.to_bytes(8)
    if step.parent_id:
        span.parent_span_id = step.parent_id.to_bytes(8)
    span.start_time_unix_nano, span.end_time_unix_nano = step.started, step.ended
    if step.outcome in ("error", "timeout"):
        span.status.code = Status.STATUS_CODE_ERROR
    for link in step.links:
        span.links.add(trace_id=link.trace_id.to_bytes(16), span_id=link.span_id.to_bytes(8))
    common = {
        "tenant_id": step.tenant,
        "loop_id": step.loop_id,
        "node_id": step.node_id,
        "outcome": step.outcome,
        "error_category": step.error_category,
    }
    _fill(span.attributes, common | step.facts)


def _fill(attributes: Any, values: Mapping[str, str | int]) -> None:
    for key, value in values.items():
        if isinstance(value, int):
            attributes.add(key=key).value.int_value = value
        elif value:
            attributes.add(key=key).value.string_value = value
