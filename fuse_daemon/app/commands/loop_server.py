"""`fuse loop-server`: loops over JSON-RPC on stdio, for a program that embeds fuse."""

import os
from pathlib import Path

import anyio

from fuse_daemon.api.jsonrpc import Peer
from fuse_daemon.api.loop_methods import LoopMethods
from fuse_daemon.api.stdio import StandardInput, StandardOutput
from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.commands.console import load_and_warn, warn
from fuse_daemon.app.commands.signals import cancel_on_sigterm
from fuse_daemon.app.process import prepare_process
from fuse_daemon.app.service import open_service
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.engine.gate.approval_mode import ApprovalMode
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.features.mcp.faults import mcp_warnings


def main(argv: list[str]) -> int:
    CommandParser("fuse loop-server", description=__doc__).parse_args(argv)
    loaded = load_and_warn()
    warn(mcp_warnings(loaded.config))
    prepare_process()
    anyio.run(_serve, loaded.fuse_home, loaded.config)
    return 0


async def _serve(home: Path, config: Config) -> None:
    loop_request = LoopRequest(
        LOCAL_USER, "loop-server", Path.cwd(), dict(os.environ), ApprovalMode.UNATTENDED
    )
    peer = Peer(StandardInput(), StandardOutput())
    async with open_service(home, config) as service, anyio.create_task_group() as tasks:
        tasks.start_soon(cancel_on_sigterm, tasks.cancel_scope)
        await peer.serve(LoopMethods(service.loops, peer, lambda: loop_request).table())
        tasks.cancel_scope.cancel()
