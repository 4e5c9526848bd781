"""`fuse daemon run`, `install` and `uninstall`. The client has the other verbs."""

import logging
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

import anyio

from fuse_daemon.api import unix
from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.process import prepare_process
from fuse_daemon.app.server import open_server
from fuse_daemon.app.systemd import activation, units
from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import FuseError
from fuse_proto import __version__
from fuse_proto.local import fuse_home, socket_path
from fuse_sandbox.live import try_out

log = logging.getLogger("fuse")


def main(argv: list[str]) -> int:
    parser = CommandParser("fuse daemon")
    parser.add_argument("verb", choices=["run", "install", "uninstall"])
    parser.add_argument("--auto", action="store_true", help="exit after a long idle time")
    options = parser.parse_args(argv)
    home = Path(fuse_home())
    if options.verb == "uninstall":
        units.uninstall(home)
        return 0
    listener = activation.inherited_listener()
    if (lock := unix.claim(home)) is None:
        if options.auto:
            return 0
        raise FuseError(f"A daemon already serves {home}. End it with `fuse daemon stop`.")
    config = load_config(home, None, os.environ).config
    if options.verb == "install":
        os.close(lock)
        units.install(home, start_at_login=bool(config.loop_server.addr))
        return 0
    prepare_process()
    os.chdir("/")
    anyio.run(_serve, home, config, listener, options.auto)
    return 0


async def _serve(home: Path, config: Config, inherited: socket.socket | None, auto: bool) -> None:
    stop, addr = anyio.Event(), config.loop_server.addr
    async with open_server(home, config, addr) as service, anyio.create_task_group() as tasks:
        server = unix.UnixServer(service, stop.set)
        tasks.start_soon(_stop_on_signal, stop)
        tasks.start_soon(server.serve, inherited or unix.listen(home))
        # While the first task loads its model, so that it need not wait for a sandbox.
        tasks.start_soon(try_out)
        if auto and not addr:
            tasks.start_soon(_stop_when_idle, server, config.daemon.exit_after, home, stop)
        log.info("fuse %s is serving, pid %d", __version__, os.getpid())
        activation.notify("READY=1")
        await stop.wait()
        activation.notify("STOPPING=1")
        if not inherited:
            with suppress(OSError):
                os.unlink(socket_path(str(home)))
        await service.loops.host.drain(config.loop_server.drain_timeout if addr else 0)
        tasks.cancel_scope.cancel()
    log.info("stopped")


async def _stop_on_signal(stop: anyio.Event) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async for _ in signals:
            stop.set()


async def _stop_when_idle(
    server: unix.UnixServer, after: float, home: Path, stop: anyio.Event
) -> None:
    # With its socket deleted, nobody could reach this daemon to stop it.
    while server.idle_seconds() < after and os.path.exists(socket_path(str(home))):
        await anyio.sleep(min(after / 4, 5))
    stop.set()
