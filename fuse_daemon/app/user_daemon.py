"""Runs the per-user daemon: its lock, its socket, and the ways in which it stops."""

import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio

from fuse_daemon.api import unix
from fuse_daemon.app.preload import until_idle
from fuse_daemon.app.process import prepare_process
from fuse_daemon.app.sandbox_trial import SandboxTrial
from fuse_daemon.app.server import open_server
from fuse_daemon.app.systemd import activation
from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import FuseError
from fuse_proto import __version__
from fuse_proto.local import socket_path

log = logging.getLogger("fuse")
_TRIAL_SECONDS = 1


def serve(home: Path, *, auto: bool, ready: Callable[[], None] = lambda: None) -> None:
    """With `auto` it stops after a long idle time, and leaves quietly if another daemon serves."""
    listener = activation.inherited_listener()
    os.chdir("/")
    if unix.claim(home) is None:
        if auto:
            return
        raise already_served(home)
    config = load_config(home, None, os.environ).config
    prepare_process()
    anyio.run(_serve, home, config, listener, auto, ready)


def already_served(home: Path) -> FuseError:
    return FuseError(f"A daemon already serves {home}. End it with `fuse daemon stop`.")


async def _serve(
    home: Path,
    config: Config,
    inherited: socket.socket | None,
    auto: bool,
    ready: Callable[[], None],
) -> None:
    stop, addr = anyio.Event(), config.loop_server.addr
    async with open_server(home, config, addr) as service, anyio.create_task_group() as tasks:
        server, trial = unix.UnixServer(service, stop.set), SandboxTrial(home)
        tasks.start_soon(_stop_on_signal, stop)
        if trial.recall():
            tasks.start_soon(_try_again, trial)
        else:
            # The first task would else start a whole sandbox, which takes longer.
            with anyio.move_on_after(_TRIAL_SECONDS):
                await trial.run()
        tasks.start_soon(server.serve, inherited or unix.listen(home))
        if auto and not addr:
            tasks.start_soon(_stop_when_idle, server, config.daemon.exit_after, home, stop)
        log.info("fuse %s is serving, pid %d", __version__, os.getpid())
        activation.notify("READY=1")
        ready()
        await stop.wait()
        activation.notify("STOPPING=1")
        if not inherited:
            with suppress(OSError):
                os.unlink(socket_path(str(home)))
        await service.loops.host.drain(config.loop_server.drain_timeout if addr else 0)
        tasks.cancel_scope.cancel()
    log.info("stopped")


async def _try_again(trial: SandboxTrial) -> None:
    await until_idle()
    await trial.run()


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
