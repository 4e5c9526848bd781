"""`fuse mcp-server`: serves the built-in tools to an MCP client, gated and sandboxed."""

import math
import os
from pathlib import Path

import anyio

from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.commands.console import warn
from fuse_daemon.app.commands.signals import cancel_on_sigterm
from fuse_daemon.app.process import prepare_process
from fuse_daemon.app.service import open_service
from fuse_daemon.core.config.layers import changed
from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.engine.gate.approval_mode import ApprovalMode
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_proto.local import fuse_home


def main(argv: list[str]) -> int:
    CommandParser("fuse mcp-server", description=__doc__).parse_args(argv)
    home = Path(fuse_home())
    config = load_config(home, Path.cwd(), os.environ).config
    prepare_process()
    anyio.run(_serve, home, changed(config, daemon=changed(config.daemon, sleep_after=math.inf)))
    return 0


async def _serve(home: Path, config: Config) -> None:
    from fuse_daemon.api.mcp_server import serve_tools

    loop_request = LoopRequest(
        LOCAL_USER,
        "mcp-server",
        Path.cwd(),
        dict(os.environ),
        ApprovalMode.UNATTENDED,
        interactive=True,
    )
    async with open_service(home, config) as service:
        loop_id, warnings = await service.loops.start(loop_request, "")
        warn(warnings)
        record = await service.loops.find(LOCAL_USER, loop_id)
        hosted = await service.loops.open(record, loop_request)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(cancel_on_sigterm, tasks.cancel_scope)
                tasks.start_soon(_cancel_when, hosted.closed, tasks.cancel_scope)
                await serve_tools(hosted)
                tasks.cancel_scope.cancel()
        finally:
            with anyio.move_on_after(10, shield=True):
                await hosted.control("finish", {})
                await hosted.closed.wait()


async def _cancel_when(event: anyio.Event, scope: anyio.CancelScope) -> None:
    await event.wait()
    scope.cancel()
