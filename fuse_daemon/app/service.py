"""Opens everything that a binding needs in order to serve loops."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio

from fuse_daemon.api.service import Service
from fuse_daemon.app.compose import LoopFactory
from fuse_daemon.app.preload import preload_when_idle
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.events import Json
from fuse_daemon.engine.hosting.host import LoopHost
from fuse_daemon.engine.hosting.hosted import Timing
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.engine.hosting.loops import Loops
from fuse_daemon.engine.telemetry_hooks import TelemetryHooks
from fuse_daemon.services.models.router import ModelRouter
from fuse_daemon.services.storage import open_store


@asynccontextmanager
async def open_service(
    fuse_home: Path, config: Config, telemetry: TelemetryHooks | None = None
) -> AsyncIterator[Service]:
    """On leaving, loops still at work are left for their next holder, and leases are released."""
    telemetry = telemetry or TelemetryHooks()
    timing = Timing(
        config.loop_server.lease_ttl, config.daemon.sleep_after, config.daemon.jobs_timeout
    )
    async with (
        open_store(fuse_home, os.environ.get("FUSE_PG_DSN")) as (store, audit),
        ModelRouter() as router,
        anyio.create_task_group() as tasks,
    ):
        factory = LoopFactory(fuse_home, router, audit, telemetry)
        host = LoopHost(store, factory, timing, telemetry, tasks)
        tasks.start_soon(host.renew_leases)
        tasks.start_soon(store.watch, host.changed_elsewhere)
        tasks.start_soon(preload_when_idle)
        try:
            yield Service(
                fuse_home,
                config,
                Loops(host),
                audit,
                partial(_describe, factory),
                factory.usable_models,
                factory.forget,
                factory.checkpoints,
            )
        finally:
            with anyio.CancelScope(shield=True):
                await host.drain(0)
            tasks.cancel_scope.cancel()


async def _describe(factory: LoopFactory, loop_request: LoopRequest) -> Json:
    from fuse_daemon.app.describe import describe_new_loop

    return await describe_new_loop(factory, loop_request)
