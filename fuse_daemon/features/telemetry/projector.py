"""Turns events and RPCs into metrics, traces and logs."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from fuse_daemon.core.errors import FuseError, first_leaf
from fuse_daemon.core.events import Event
from fuse_daemon.core.payloads import ModelDelta
from fuse_daemon.core.principal import Principal
from fuse_daemon.engine.network_extensions import UnaryCall
from fuse_daemon.engine.telemetry_hooks import TelemetryHooks
from fuse_daemon.features.telemetry.logs import LogLine
from fuse_daemon.features.telemetry.loop_trace import LoopTrace
from fuse_daemon.features.telemetry.signals import Signals
from fuse_daemon.features.telemetry.steps import SpanContext, Step, begin, parse_traceparent

_RPC: ContextVar[Step | None] = ContextVar("rpc", default=None)


class Projector(TelemetryHooks):
    def __init__(self, signals: Signals) -> None:
        self._signals, self._metrics = signals, signals.metrics
        self._traces: dict[str, LoopTrace] = {}
        # RPCs under way, by the loop that each is about to open.
        self._callers: dict[str, SpanContext] = {}

    @contextmanager
    def around(self, call: UnaryCall) -> Iterator[None]:
        signals, tenant = self._signals, call.caller.tenant
        parent = signals.trace(parse_traceparent(call.headers.get("traceparent", "")))
        step = signals.began(begin(_snake_case(call.method), tenant, "", "", parent))
        if step.context.sampled:
            call.reply_headers["Fuse-Trace-Id"] = f"{step.context.trace_id:032x}"
        token, outcome, category = _RPC.set(step), "cancelled", ""
        try:
            yield
            outcome = "success"
        except Exception as error:
            cause = first_leaf(error)
            known = isinstance(cause, FuseError)
            outcome, category = "error", _snake_case(type(cause).__name__) if known else "internal"
            raise
        finally:
            _RPC.reset(token)
            self._callers.pop(step.loop_id, None)
            step.finish(outcome, category)
            signals.ended(step)
            self._log_rpc(step)

    def requested(self, loop_id: str) -> None:
        if (step := _RPC.get()) and not step.ended:
            step.loop_id = loop_id
            self._callers[loop_id] = step.context

    def caller(self) -> str:
        step = _RPC.get()
        return step.context.traceparent() if step and step.context.trace_id else ""

    def received(self, loop_id: str, caller: str) -> None:
        if (trace := self._traces.get(loop_id)) and (context := parse_traceparent(caller)):
            trace.callers.append(context)

    def opened(self, loop_id: str, principal: Principal, taken_over: bool) -> None:
        tenant = principal.tenant
        trace = LoopTrace(self._signals, tenant, loop_id, self._callers.get(loop_id))
        self._traces[loop_id] = trace
        self._metrics.add(("loop_active", tenant, "hold"))
        if taken_over:
            self._metrics.add(("lease_takeovers_total", tenant))
            self._signals.announce("warn", "lease.takeover", tenant, loop_id)
            trace.resume()

    def event(self, loop_id: str, event: Event) -> None:
        started, outcome = time.perf_counter(), "success"
        try:
            if event.kind != ModelDelta.kind:
                self._traces[loop_id].apply(event)
        except Exception:
            # The loop goes on. The exception's text may quote a payload, so it is only counted.
            outcome = "error"
        self._metrics.add(("event_projection_total", event.kind, outcome))
        seconds = time.perf_counter() - started
        self._metrics.observe(("event_projection_duration_seconds", outcome), seconds)

    def closed(self, loop_id: str) -> None:
        if trace := self._traces.pop(loop_id, None):
            trace.close()
            self._metrics.add(("loop_active", trace.tenant, "hold"), -1)

    def headers(self, loop_id: str, node_id: str, call_id: str) -> Mapping[str, str]:
        trace = self._traces.get(loop_id)
        context = trace.context(node_id, call_id) if trace else None
        return {"traceparent": context.traceparent()} if context and context.trace_id else {}

    def storing(self, loop_id: str, operation: str) -> AbstractContextManager[object]:
        trace = self._traces.get(loop_id)
        return trace.storing(operation) if trace else nullcontext()

    def _log_rpc(self, step: Step) -> None:
        severity = {"": "info", "internal": "error"}.get(step.error_category, "warn")
        logs, name = self._signals.logs, f"api.request.{step.operation}"
        if logs.wants(severity, step.tenant, step.loop_id):
            about = step.tenant, step.loop_id, step.context
            logs.put(LogLine(severity, "request", name, *about, step.fields()))


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower()
