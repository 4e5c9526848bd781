"""The entry point. With every signal off, nothing more is imported."""

import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from pathlib import Path

import anyio
from msgspec import Struct, field

from fuse_daemon.core.config.schema import Config
from fuse_daemon.engine.network_extensions import HttpRoute, UnaryCall
from fuse_daemon.engine.telemetry_hooks import TelemetryHooks


async def _nothing_to_reload() -> None:
    logging.getLogger("fuse").info("SIGHUP: observability is off, and only a restart turns it on")


class Telemetry(Struct, frozen=True):
    hooks: TelemetryHooks = field(default_factory=TelemetryHooks)
    routes: Sequence[HttpRoute] = ()
    around_unary: Callable[[UnaryCall], AbstractContextManager[object]] = nullcontext
    on_hangup: Callable[[], Awaitable[None]] = _nothing_to_reload


@asynccontextmanager
async def open_telemetry(
    fuse_home: Path, config: Config, has_port: bool = True
) -> AsyncIterator[Telemetry]:
    """Open it in the main thread, around the service, so that it outlasts the last event."""
    settings, telemetry = config.observability, Telemetry()
    async with AsyncExitStack() as stack:
        hangups = stack.enter_context(anyio.open_signal_receiver(signal.SIGHUP))
        if settings.metrics.enabled or settings.traces.enabled or settings.logging.enabled:
            from fuse_daemon.features.telemetry.control import Control
            from fuse_daemon.features.telemetry.projector import Projector
            from fuse_daemon.features.telemetry.scrape import scrape_route
            from fuse_daemon.features.telemetry.signals import open_signals

            signals = stack.enter_context(open_signals(config))
            projector, control = Projector(signals), Control(fuse_home, settings, signals)
            routes = control.routes()
            if settings.metrics.enabled:
                routes.append(scrape_route(fuse_home, config, signals, has_port))
            telemetry = Telemetry(projector, routes, projector.around, control.on_hangup)

        async def answer_hangups() -> None:
            async for _ in hangups:
                await telemetry.on_hangup()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(answer_hangups)
            yield telemetry
            tasks.cancel_scope.cancel()
