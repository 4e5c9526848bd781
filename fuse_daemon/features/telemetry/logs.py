"""Writes logs as one JSON object a line, from the export queue's thread."""

import json
import os
import time
from typing import NamedTuple

from fuse_daemon.core.config.sections.observability import Logging
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import rfc3339
from fuse_daemon.features.telemetry.export_queue import ExportFailed, ExportQueue
from fuse_daemon.features.telemetry.overrides import Overrides
from fuse_daemon.features.telemetry.steps import Fields, SpanContext

_RANKS = {"debug": 0, "info": 1, "warn": 2, "error": 3}
_CAPACITY, _BATCH, _LINGER = 16384, 256, 0.1
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class LogLine(NamedTuple):
    severity: str
    # `event`, `request` or `system`.
    kind: str
    event_name: str
    tenant: str
    loop_id: str
    context: SpanContext
    fields: Fields


class LogWriter:
    def __init__(self, settings: Logging, instance_id: str) -> None:
        self.settings = settings
        self.overrides = Overrides()
        self._instance_id = instance_id
        self._descriptor = _open(settings)
        self._torn = False
        self.backlog = ExportQueue("logs", self._write, _CAPACITY, _BATCH, _LINGER)

    def wants(self, severity: str, tenant: str = "", loop_id: str = "") -> bool:
        level = self.overrides.level(tenant, loop_id) or self.settings.level
        return self.settings.enabled and _RANKS[severity] >= _RANKS[level]

    def put(self, line: LogLine) -> None:
        self.backlog.put((time.time(), line))

    def reopen(self, settings: Logging) -> None:
        """Blocking. If the new output cannot be opened, the old one and its settings stay."""
        fresh = _open(settings)
        # Atomic, so each write goes whole to the old file or to the new one.
        os.dup2(fresh, self._descriptor, inheritable=False)
        os.close(fresh)
        self.settings = settings

    def close(self, patience: float) -> None:
        if self.backlog.close(patience):
            os.close(self._descriptor)

    def _write(self, batch: list[tuple[float, LogLine]]) -> None:
        # A full disk may have taken half a line, which must not spoil the next one.
        mend = b"\n" if self._torn else b""
        data = mend + "".join([self._format(*entry) for entry in batch]).encode()
        written = 0
        try:
            while written < len(data):
                written += os.write(self._descriptor, data[written:])
        except OSError:
            lost = data.count(b"\n", max(written, len(mend)))
            raise ExportFailed("write_failed", lost) from None
        finally:
            if written:
                self._torn = not data.endswith(b"\n", 0, written)

    def _format(self, at: float, line: LogLine) -> str:
        trace_id, span_id, _ = line.context
        fields = {
            "timestamp": rfc3339(at),
            "severity": line.severity,
            "service": "fuse",
            "instance_id": self._instance_id,
            "kind": line.kind,
            "event_name": line.event_name,
            "trace_id": f"{trace_id:032x}" if trace_id else "",
            "span_id": f"{span_id:016x}" if span_id else "",
            "tenant_id": line.tenant,
            "loop_id": line.loop_id,
            **line.fields,
        }
        return _encode({name: value for name, value in fields.items() if value != ""}) + "\n"


def _open(settings: Logging) -> int:
    path = settings.file if settings.output == "file" else None
    path = path if settings.enabled else os.devnull
    try:
        if path is None:
            return os.dup(1)
        # Without O_NONBLOCK, opening a pipe that nobody reads would wait for ever.
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
    except OSError as error:
        raise FuseError(
            f"Cannot open the log {path or 'on stdout'}: {error.strerror}. "
            "Create its directory, or change observability.logging.file."
        ) from None
    os.set_blocking(descriptor, True)
    return descriptor
