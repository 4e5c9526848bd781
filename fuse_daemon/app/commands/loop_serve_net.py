"""`fuse loop-serve-net`: loops over Connect, gRPC and gRPC-Web, in the foreground."""

import logging
import os
import signal
from pathlib import Path

import anyio

from fuse_daemon.api.net.server import callers_for
from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.commands.console import load_and_warn
from fuse_daemon.app.process import prepare_process
from fuse_daemon.app.server import open_server
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.loop_server import LoopServer
from fuse_daemon.core.validation import ValidationError
from fuse_daemon.engine.hosting.host import LoopHost

log = logging.getLogger("fuse")
DEFAULT_ADDR = "127.0.0.1:8787"
_TERMINAL_POLL_SECONDS = 0.5


def main(argv: list[str]) -> int:
    parser = CommandParser("fuse loop-serve-net", description=__doc__)
    parser.add_argument("--addr", default=DEFAULT_ADDR, help="host:port (default: %(default)s)")
    addr = parser.parse_args(argv).addr
    try:
        LoopServer(addr=addr)
    except ValidationError:
        parser.error(f"--addr takes host:port, such as {DEFAULT_ADDR}")
    loaded = load_and_warn()
    # Before the store is opened or anything is bound.
    callers_for(loaded.config.loop_server, addr, dev=True)
    prepare_process()
    anyio.run(_serve, loaded.fuse_home, loaded.config, addr)
    return 0


async def _serve(home: Path, config: Config, addr: str) -> None:
    on_terminal = os.isatty(2)
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with open_server(home, config, addr, Path.cwd()) as service:
            async with anyio.create_task_group() as serving:
                if on_terminal:
                    serving.start_soon(_until_terminal_closes, serving.cancel_scope)
                await anext(signals)
                serving.cancel_scope.cancel()
            grace = config.loop_server.drain_timeout
            log.info("draining for up to %gs; a second signal stops at once", grace)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_drain, service.loops.host, grace, tasks.cancel_scope)
                await anext(signals)
                tasks.cancel_scope.cancel()
            await service.loops.host.drain(0)
    log.info("stopped")


async def _until_terminal_closes(serving: anyio.CancelScope) -> None:
    """Waits for the terminal to close, so that the dev token does not outlive it."""
    while os.isatty(2):
        await anyio.sleep(_TERMINAL_POLL_SECONDS)
    serving.cancel()


async def _drain(host: LoopHost, grace: float, waiting: anyio.CancelScope) -> None:
    await host.drain(grace)
    waiting.cancel()
