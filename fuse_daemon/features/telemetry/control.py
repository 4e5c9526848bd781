"""The HTTP routes: a tenant's log levels, and the operator's reload and reopen."""

import json
import logging
import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import anyio

from fuse_daemon.core.config.fields import AnyCase, Duration, Section
from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.config.sections.observability import Level, Observability
from fuse_daemon.core.errors import BadRequest, Forbidden, FuseError, explain
from fuse_daemon.core.events import Json, rfc3339
from fuse_daemon.core.validation import Field, ValidationError
from fuse_daemon.engine.network_extensions import HttpReply, HttpRequest, HttpRoute
from fuse_daemon.features.telemetry.overrides import Override
from fuse_daemon.features.telemetry.signals import Signals

log = logging.getLogger("fuse")
LOGGING = "/-/observability/logging"
_MAX_BODY = 4096


class _OverrideRequest(Section, extra="forbid"):
    scope: Annotated[Literal["tenant", "loop"], AnyCase] | None = None
    tenant_id: str = ""
    loop_id: Annotated[str, Field(pattern=r"^[0-9A-Za-z_-]{0,64}$")] = ""
    level: Level | None = None
    ttl: Duration | None = None


class Control:
    def __init__(self, fuse_home: Path, settings: Observability, signals: Signals) -> None:
        self._fuse_home, self._settings, self._signals = fuse_home, settings, signals
        self._logs = signals.logs
        self._changing = anyio.Lock()

    def routes(self) -> list[HttpRoute]:
        return [
            HttpRoute(LOGGING, self._levels, ("GET", "PUT", "DELETE")),
            HttpRoute(f"{LOGGING}/reload", partial(self._operate, self._reload), ("POST",)),
            HttpRoute(f"{LOGGING}/reopen", partial(self._operate, self._reopen), ("POST",)),
        ]

    async def on_hangup(self) -> None:
        """Reloads the settings and reopens the log. It reopens even if the reload fails."""
        for action in self._reload, self._reopen:
            try:
                await action()
                break
            except Exception as error:
                log.warning("SIGHUP: %s", explain(error))

    async def _operate(
        self, action: Callable[[], Awaitable[None]], request: HttpRequest
    ) -> HttpReply:
        if not (request.caller and request.caller.observability_operator):
            raise Forbidden("This needs a token with `observability_operator: true`.")
        await action()
        return HttpReply(204)

    async def _reload(self) -> None:
        def reload() -> None:
            fresh = load_config(self._fuse_home, None, os.environ).config.observability
            self._logs.reopen(fresh.logging)
            if fresh.model_copy(update={"logging": self._settings.logging}) != self._settings:
                log.warning("only observability.logging was reloaded; the rest needs a restart")

        await self._change("logging.reload", reload)

    async def _reopen(self) -> None:
        await self._change("logging.reopen", lambda: self._logs.reopen(self._logs.settings))

    async def _change(self, name: str, change: Callable[[], None]) -> None:
        severity, outcome = "error", "error"
        try:
            async with self._changing:
                await anyio.to_thread.run_sync(change)
            severity, outcome = "info", "success"
        except FuseError as error:
            raise BadRequest(f"{error} The log goes on as it was.") from None
        finally:
            self._signals.metrics.add(("observability_log_reopens_total", outcome))
            self._signals.announce(severity, name, outcome=outcome)

    async def _levels(self, request: HttpRequest) -> HttpReply:
        assert request.caller
        tenant, wish, overrides = request.caller.tenant, _read(request), self._logs.overrides
        if wish.tenant_id not in ("", tenant):
            raise Forbidden("A token reaches the log levels of its own tenant only.")
        if request.method == "GET":
            listed = [_shown(tenant, *entry) for entry in overrides.of(tenant).items()]
            return _reply({"level": self._logs.settings.level, "overrides": listed})
        if wish.scope != ("loop" if wish.loop_id else "tenant"):
            raise BadRequest("Give `scope` as `tenant`, or as `loop` with a `loop_id`.")
        if request.method == "DELETE":
            overrides.delete(tenant, wish.loop_id)
            return HttpReply(204)
        longest = self._logs.settings.max_override_ttl
        if not (wish.level and wish.ttl and wish.ttl <= longest):
            raise BadRequest(f"Give a `level`, and a `ttl` of at most {longest:g}s.")
        override = overrides.put(tenant, wish.loop_id, wish.level, wish.ttl)
        self._signals.announce("info", "logging.override", tenant, scope=wish.scope, to=wish.level)
        return _reply(_shown(tenant, wish.loop_id, override))


def _read(request: HttpRequest) -> _OverrideRequest:
    if len(request.body) > _MAX_BODY:
        raise BadRequest(f"The body is over {_MAX_BODY} bytes. Send one override at a time.")
    try:
        if request.body.strip():
            return _OverrideRequest.model_validate_json(request.body.removeprefix(b"\xef\xbb\xbf"))
        return _OverrideRequest.model_validate(dict(request.query))
    except ValidationError as error:
        fault = error.errors()[0]
        raise BadRequest(
            f"{'.'.join(map(str, fault['loc']))[:64] or 'The body'}: {fault['msg']}. "
            'Send JSON such as {"scope": "tenant", "level": "debug", "ttl": "10m"}.'
        ) from None


def _shown(tenant: str, loop_id: str, override: Override) -> Json:
    where = {"scope": "loop", "loop_id": loop_id} if loop_id else {"scope": "tenant"}
    expires = rfc3339(override.expires)
    return where | {"tenant_id": tenant, "level": override.level, "expires_at": expires}


def _reply(body: Json) -> HttpReply:
    return HttpReply(200, json.dumps(body).encode())
