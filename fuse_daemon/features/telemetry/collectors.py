"""The connection to an OpenTelemetry collector, over gRPC or HTTP.

It does not use `services/network.py`, which takes a proxy and certificates from one loop's client.
Spans belong to the whole daemon: they go through no proxy, and trust the daemon's certificates.
"""

import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from fuse_daemon.core.config.sections.observability import Traces
from fuse_daemon.features.telemetry.export_queue import ExportFailed

_MAX_REPLY_BYTES = 1 << 16


class Collector(Protocol):
    def send(self, request: bytes) -> bytes: ...

    def close(self) -> None: ...


def open_collector(settings: Traces) -> Collector:
    headers = {name.lower(): text.get_secret_value() for name, text in settings.headers.items()}
    return _Grpc(settings, headers) if settings.protocol == "grpc" else _Http(settings, headers)


class _Grpc:
    def __init__(self, settings: Traces, headers: Mapping[str, str]) -> None:
        import grpc

        target = f"dns:///{settings.endpoint or 'localhost:4317'}"
        options = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.max_reconnect_backoff_ms", 5000),
            ("grpc.max_receive_message_length", _MAX_REPLY_BYTES),
        ]
        self._channel = (
            grpc.insecure_channel(target, options)
            if settings.insecure
            else grpc.secure_channel(target, grpc.ssl_channel_credentials(_roots()), options)
        )
        self._export: Any = self._channel.unary_unary(
            "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
        )
        self._metadata, self._timeout = tuple(headers.items()), settings.export_timeout

    def send(self, request: bytes) -> bytes:
        import grpc

        try:
            return bytes(self._export(request, timeout=self._timeout, metadata=self._metadata))
        except grpc.RpcError as error:
            reasons = {"DEADLINE_EXCEEDED": "timeout", "UNAVAILABLE": "unavailable"}
            raise ExportFailed(reasons.get(error.code().name, "rejected")) from None

    def close(self) -> None:
        self._channel.close()


def _roots() -> bytes | None:
    """Returns the system's CA certificates. gRPC would use a bundle of its own."""
    bundle = ssl.get_default_verify_paths().cafile
    return Path(bundle).read_bytes() if bundle else None


class _Http:
    def __init__(self, settings: Traces, headers: Mapping[str, str]) -> None:
        import httpx2  # Slow, and of no use to the default protocol.

        scheme = "http" if settings.insecure else "https"
        self._url = f"{scheme}://{settings.endpoint or 'localhost:4318'}/v1/traces"
        self._client = httpx2.Client(
            headers={**headers, "content-type": "application/x-protobuf"},
            timeout=settings.export_timeout,
            verify=ssl.create_default_context(),
            trust_env=False,
        )

    def send(self, request: bytes) -> bytes:
        import httpx2

        try:
            with self._client.stream("POST", self._url, content=request) as reply:
                if not reply.is_success:
                    busy = reply.status_code in (429, 502, 503, 504)
                    raise ExportFailed("unavailable" if busy else "rejected")
                body = b""
                for chunk in reply.iter_bytes():
                    if len(body := body + chunk) > _MAX_REPLY_BYTES:
                        raise ExportFailed("rejected")
                return body if "protobuf" in reply.headers.get("content-type", "") else b""
        except httpx2.TimeoutException:
            raise ExportFailed("timeout") from None
        except httpx2.HTTPError:
            raise ExportFailed("unavailable") from None

    def close(self) -> None:
        self._client.close()
