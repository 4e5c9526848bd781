"""The interface of the metrics. It is separate so that their library loads only when used."""

from collections.abc import Callable

from fuse_daemon.features.telemetry.steps import SpanContext


class Meter:
    """Records nothing. It stands in for `metrics.Metrics` while metrics are off."""

    def add(self, key: tuple[str, ...], amount: float = 1) -> None: ...

    def set(self, key: tuple[str, ...], value: float) -> None: ...

    def observe(
        self, key: tuple[str, ...], value: float, context: SpanContext | None = None
    ) -> None: ...

    def snapshot(self, tenant: str | None) -> Callable[[str], tuple[bytes, str]]:
        return lambda accept: (b"", "text/plain")
