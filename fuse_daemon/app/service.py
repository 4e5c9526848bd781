"""Opens everything that a binding needs in order to serve loops."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from msgspec import Struct

from fuse_daemon.audit.base import AuditLog
from fuse_daemon.compose import Composition
from fuse_daemon.config.schema import Config
from fuse_daemon.models.router import ModelRouter
from fuse_daemon.runtime.host import Host
from fuse_daemon.runtime.hosted import Timing
from fuse_daemon.runtime.loops import Loops
from fuse_daemon.runtime.tap import Tap
from fuse_daemon.store.open import open_store


class Service(Struct, frozen=True):
    fuse_home: Path
    # As it was at the start. Each loop reads its own.
    config: Config
    loops: Loops
    composition: Composition
    audit: AuditLog


@asynccontextmanager
async def open_service(
    fuse_home: Path, config: Config, tap: Tap | None = None
) -> AsyncIterator[Service]:
    """On leaving, loops still at work are left for their next holder, and leases are released."""
    tap = tap or Tap()
    timing = Timing(
        config.loop_server.lease_ttl, config.daemon.sleep_after, config.daemon.jobs_timeout
    )
    async with (
        open_store(fuse_home, os.environ.get("FUSE_PG_DSN")) as (store, audit),
        ModelRouter() as router,
        anyio.create_task_group() as tasks,
    ):
        composition = Composition(fuse_home, router, audit, tap)
        host = Host(store, composition, timing, tap, tasks)
        tasks.start_soon(host.renew_leases)
        tasks.start_soon(store.watch, host.changed_elsewhere)
        try:
            yield Service(fuse_home, config, Loops(host), composition, audit)
        finally:
            with anyio.CancelScope(shield=True):
                await host.drain(0)
            tasks.cancel_scope.cancel()
