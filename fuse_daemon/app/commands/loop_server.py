"""`fuse loop-server`: loops over JSON-RPC on stdio, for a program that embeds fuse."""

import os
from pathlib import Path

import anyio

from fuse_daemon.bindings.jsonrpc import Peer
from fuse_daemon.bindings.loop_methods import LoopMethods
from fuse_daemon.bindings.stdio import StandardInput, StandardOutput
from fuse_daemon.commands.arguments import Parser
from fuse_daemon.commands.console import load_and_warn, warn
from fuse_daemon.commands.signals import cancel_on_sigterm
from fuse_daemon.config.schema import Config
from fuse_daemon.gate.answers import Answers
from fuse_daemon.mcp.faults import mcp_warnings
from fuse_daemon.principal import LOCAL_USER
from fuse_daemon.process import prepare_process
from fuse_daemon.runtime.blueprint import Launch
from fuse_daemon.service import open_service


def main(argv: list[str]) -> int:
    Parser("fuse loop-server", description=__doc__).parse_args(argv)
    loaded = load_and_warn()
    warn(mcp_warnings(loaded.config))
    prepare_process()
    anyio.run(_serve, loaded.fuse_home, loaded.config)
    return 0


async def _serve(home: Path, config: Config) -> None:
    launch = Launch(LOCAL_USER, "loop-server", Path.cwd(), dict(os.environ), Answers.UNATTENDED)
    peer = Peer(StandardInput(), StandardOutput())
    async with open_service(home, config) as service, anyio.create_task_group() as tasks:
        tasks.start_soon(cancel_on_sigterm, tasks.cancel_scope)
        await peer.serve(LoopMethods(service.loops, peer, lambda: launch).table())
        tasks.cancel_scope.cancel()
