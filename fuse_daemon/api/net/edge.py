"""The first thing that every request meets: the Host check, CORS, the token, and its route."""

from collections.abc import Collection, Mapping
from urllib.parse import parse_qsl

import anyio
from connectrpc.code import Code
from connectrpc.errors import ConnectError
from msgspec import Struct

from fuse_daemon.api.net.address import names_loopback
from fuse_daemon.api.net.calls import CALLER
from fuse_daemon.api.net.exchange import App, HttpExchange, Message, Receive, Send, problem
from fuse_daemon.api.net.refusals import refusal, unauthenticated
from fuse_daemon.core.errors import LimitReached, NotFound
from fuse_daemon.engine.network_extensions import HttpReply, HttpRequest, HttpRoute
from fuse_daemon.services.identity.callers import Quotas, Tokens

_ANONYMOUS_BYTES = 4096
# A frame's prefix, and one byte to tell that the limit was passed.
_SLACK = 6
_PREFLIGHT = {
    "access-control-allow-methods": "GET, POST, PUT, DELETE",
    "access-control-allow-headers": (
        "authorization, content-type, connect-protocol-version, connect-timeout-ms, "
        "connect-accept-encoding, connect-content-encoding, content-encoding, "
        "grpc-timeout, x-grpc-web, x-user-agent, traceparent, tracestate"
    ),
    "access-control-max-age": "600",
}
_EXPOSED = "grpc-status, grpc-message, grpc-status-details-bin, fuse-trace-id"
_HTTP_STATUSES = {
    Code.INVALID_ARGUMENT: 400,
    Code.OUT_OF_RANGE: 400,
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.UNAVAILABLE: 503,
}


class Edge(Struct, frozen=True):
    tokens: Tokens
    quotas: Quotas
    request_bytes: int
    origins: Collection[str]
    # With the dev token, which everyone knows, a page must not get in by DNS rebinding.
    loopback_only: bool
    # By the path of the service, such as `/fuse.loop.v1.LoopService`.
    services: Mapping[str, App]
    routes: Mapping[str, HttpRoute]

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        exchange = HttpExchange(scope, receive, send)
        CALLER.set(caller := self.tokens.caller(exchange.headers.get("authorization", "")))
        limit = self.request_bytes if caller else min(self.request_bytes, _ANONYMOUS_BYTES)
        service = self.services.get(exchange.path.rpartition("/")[0])
        known = service or exchange.path in self.routes
        async with anyio.create_task_group() as tasks:
            # Nothing waits for the body of an unknown RPC, which may be an endless stream.
            tasks.start_soon(exchange.listen, limit + _SLACK if known else 0)
            if (body := await exchange.body()) is None:
                await exchange.reply(problem(408, "deadline_exceeded", "The body came too slowly."))
            elif early := self._check_page(exchange):
                await exchange.reply(early)
            elif service:
                await exchange.hand_to(service, body)
            else:
                await exchange.reply(await self._plain(exchange, body, limit))
            tasks.cancel_scope.cancel()

    def _check_page(self, exchange: HttpExchange) -> HttpReply | None:
        """Keeps out web pages that were not listed, and answers the preflights of the others."""
        if self.loopback_only and not names_loopback(exchange.headers.get("host", "")):
            return problem(403, "permission_denied", "Call this server as 127.0.0.1 or localhost.")
        origin = exchange.headers.get("origin")
        listed = origin is not None and origin.lower() in self.origins
        exchange.reply_headers["vary"] = "origin"
        if origin and listed:
            exchange.reply_headers["access-control-allow-origin"] = origin
            exchange.reply_headers["access-control-expose-headers"] = _EXPOSED
        if exchange.method != "OPTIONS" or origin is None:
            return None
        if not listed:
            return problem(403, "permission_denied", "Add this origin to loop_server.cors_origins.")
        exchange.reply_headers |= _PREFLIGHT
        return HttpReply(204)

    async def _plain(self, exchange: HttpExchange, body: bytes, limit: int) -> HttpReply:
        route, caller = self.routes.get(exchange.path), CALLER.get()
        try:
            if not (route and route.public):
                if caller is None:
                    raise unauthenticated()
                self.quotas.spend_request(caller.tenant)
            if route is None:
                raise NotFound("This server has no such path.")
            if exchange.method not in route.methods:
                exchange.reply_headers["allow"] = allowed = ", ".join(route.methods)
                return problem(405, "unimplemented", f"This path takes {allowed}.")
            if len(body) > limit:
                raise LimitReached(f"The request is over {limit} bytes. Send less.")
            query = dict(parse_qsl(exchange.query.decode(errors="replace")))
            return await route.handle(
                HttpRequest(exchange.method, exchange.path, query, exchange.headers, body, caller)
            )
        except Exception as error:
            return _reply_for(refusal(error))


def _reply_for(error: ConnectError) -> HttpReply:
    return problem(_HTTP_STATUSES.get(error.code, 500), error.code.value, error.message)
