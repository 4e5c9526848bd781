"""Where the metrics are served, and who sees which of them."""

import secrets
from pathlib import Path

import anyio

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.loop_server import AuthEntry
from fuse_daemon.core.errors import FuseError
from fuse_daemon.engine.network_extensions import HttpReply, HttpRequest, HttpRoute
from fuse_daemon.features.telemetry.signals import Signals
from fuse_daemon.services.identity.callers import Tokens

_OWN_PORT = "127.0.0.1:9464"
_NO_TOKEN = (
    b'{"code": "unauthenticated", "message": "Send the text of metrics.token, which is next to '
    b'config.yml, as `Authorization: Bearer TOKEN`."}'
)


def scrape_route(fuse_home: Path, config: Config, signals: Signals, has_port: bool) -> HttpRoute:
    settings, scraping = config.observability.metrics, anyio.Lock()
    public = settings.access == "public"
    # A daemon with no main port has no tokens as a rule, and other users can reach loopback.
    own = None if public or has_port or config.loop_server.auth else _own_token(fuse_home)

    async def scrape(request: HttpRequest) -> HttpReply:
        if own and not own.caller(request.headers.get("authorization", "")):
            return HttpReply(401, _NO_TOKEN)
        caller = None if public else request.caller
        tenant = caller.tenant if caller and not caller.observability_operator else None
        # One at a time, so that a flood of scrapes holds one snapshot and one thread.
        async with scraping:
            accept = request.headers.get("accept", "")
            page = await anyio.to_thread.run_sync(signals.snapshot(tenant), accept)
        return HttpReply(200, *page)

    addr = settings.bind or (None if has_port else _OWN_PORT)
    return HttpRoute(settings.path, scrape, public=public or own is not None, addr=addr)


def _own_token(fuse_home: Path) -> Tokens:
    file = fuse_home / "metrics.token"
    try:
        file.touch(0o600)
        if not (token := file.read_text("utf-8-sig").strip()):
            file.write_text(token := secrets.token_hex(32))
        return Tokens([AuthEntry.model_validate({"token": token})])
    except (OSError, ValueError):
        raise FuseError(f"Cannot use {file}. Delete it, and fuse makes a new token.") from None
