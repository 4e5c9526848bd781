"""Puts the network binding together, and refuses to start one that anybody could use."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from connectrpc.server import ConnectASGIApplication

from fuse_daemon.api.net import address
from fuse_daemon.api.net.calls import Admission, Calls
from fuse_daemon.api.net.codecs import CODECS
from fuse_daemon.api.net.control_service import ControlService
from fuse_daemon.api.net.edge import Edge
from fuse_daemon.api.net.exchange import App
from fuse_daemon.api.net.health import Health
from fuse_daemon.api.net.loop_service import LoopService
from fuse_daemon.api.net.transport import serve_http, tls_context
from fuse_daemon.api.service import Service
from fuse_daemon.core.config.sections.loop_server import AuthEntry, LoopServer
from fuse_daemon.core.errors import FuseError
from fuse_daemon.engine.network_extensions import NetworkExtensions
from fuse_daemon.services.identity.callers import DEV_CALLER, DEV_TOKEN, Quotas, Tokens
from fuse_proto.gen.fuse.loop.v1 import loop_connect
from fuse_proto.gen.grpc.health.v1.health_connect import HealthASGIApplication
from fuse_proto.hosts import is_loopback

log = logging.getLogger("fuse")


def callers_for(settings: LoopServer, addr: str | None, dev: bool) -> tuple[AuthEntry, ...]:
    """Who may call a server at `addr`. `dev` is whether the command offers the dev token."""
    local = addr is not None and is_loopback(address.split(addr)[0])
    if any(entry.token == DEV_CALLER.token for entry in settings.auth):
        raise FuseError(f"Everyone knows `{DEV_TOKEN}`. Put a random token in loop_server.auth.")
    if settings.auth or addr is None:
        return settings.auth
    if dev and local:
        return (DEV_CALLER,)
    raise FuseError(
        f"Refusing to serve {addr} without tokens. Add some under loop_server.auth in your "
        "config. The dev token works only with `fuse loop-serve-net` on a loopback address."
    )


@asynccontextmanager
async def serve(
    service: Service, addr: str | None, extensions: NetworkExtensions, dev_directory: Path | None
) -> AsyncIterator[None]:
    settings = service.config.loop_server
    callers = callers_for(settings, addr, dev_directory is not None)
    dev = DEV_CALLER in callers
    quotas, tls = Quotas(settings.limits), tls_context(settings.tls)
    async with AsyncExitStack() as servers, anyio.create_task_group() as tasks:
        calls = Calls(tasks, quotas, extensions)
        for place in {route.addr or addr for route in extensions.routes} | {addr}:
            if place is None:
                continue
            local = is_loopback(address.split(place)[0])
            edge = Edge(
                Tokens(callers if local or not dev else ()),
                quotas,
                settings.limits.request_bytes,
                settings.cors_origins,
                loopback_only=dev and local,
                services=_services(service, calls, quotas, dev_directory) if place == addr else {},
                routes={r.path: r for r in extensions.routes if (r.addr or addr) == place},
            )
            listener = servers.enter_context(address.listen(place))
            await servers.enter_async_context(serve_http(edge, listener, tls))
            what = "loops" if place == addr else ", ".join(edge.routes)
            log.info(
                "serving %s on %s://%s", what, "https" if tls else "http", address.bound(listener)
            )
            if callers and not dev and not local and not tls:
                log.warning(
                    "%s has no TLS, so tokens travel in the clear. Set loop_server.tls.", place
                )
        if dev:
            log.warning(
                "no loop_server.auth is set, so anyone on this machine can use the token %s to run "
                "loops as you in %s. Configure real tokens for anything but development.",
                DEV_TOKEN,
                dev_directory,
            )
        yield
        calls.close()


def _services(
    service: Service, calls: Calls, quotas: Quotas, dev_directory: Path | None
) -> dict[str, App]:
    limit = service.config.loop_server.limits.request_bytes
    guarded: dict[str, Any] = {
        "interceptors": [Admission(quotas), calls],
        "read_max_bytes": limit,
        "codecs": CODECS,
    }
    loops: Any = LoopService(service, calls, dev_directory)
    control: Any = ControlService(service)
    health: Any = Health(service.loops.host)
    apps: list[ConnectASGIApplication[Any]] = [
        loop_connect.LoopServiceASGIApplication(loops, **guarded),
        loop_connect.ControlServiceASGIApplication(control, **guarded),
        HealthASGIApplication(health, read_max_bytes=1024, codecs=CODECS),
    ]
    return {app.path: app for app in apps}
