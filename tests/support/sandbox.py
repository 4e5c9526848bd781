"""A live sandbox without the daemon."""

from contextlib import asynccontextmanager

import anyio

from fuse_daemon.core.errors import first_leaf
from fuse_sandbox.live import Sandbox


@asynccontextmanager
async def open_sandbox(spec, scratch):
    sandbox = Sandbox(spec, scratch)
    try:
        async with anyio.create_task_group() as tasks:
            await tasks.start(sandbox.serve)
            yield sandbox
            await sandbox.aclose()
    except BaseExceptionGroup as group:
        raise first_leaf(group) from None
