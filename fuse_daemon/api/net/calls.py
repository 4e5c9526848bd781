"""What happens around each RPC's handler: the caller, the tenant, limits and safe errors.

connectrpc ends a call with asyncio's own cancellation, which no anyio shield stops. That could cut
a handler between taking a lease and using it, so handlers run in tasks of their own.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup
from connectrpc.errors import ConnectError
from connectrpc.request import RequestContext

from fuse_daemon.api.net.refusals import refusal, unauthenticated, unavailable
from fuse_daemon.core.config.sections.loop_server import AuthEntry
from fuse_daemon.core.errors import Forbidden, LimitReached
from fuse_daemon.engine.network_extensions import NetworkExtensions, UnaryCall
from fuse_daemon.services.identity.callers import Quotas

_CLOSING_SECONDS = 1.0
T = TypeVar("T")
Context = RequestContext[Any, Any]

# Set by the edge for each request.
CALLER: ContextVar[AuthEntry | None] = ContextVar("caller", default=None)


def current_caller() -> AuthEntry:
    if caller := CALLER.get():
        return caller
    raise unauthenticated()


class Admission:
    """Runs before the request's message is parsed."""

    def __init__(self, quotas: Quotas) -> None:
        self._quotas = quotas

    async def on_start(self, ctx: Context) -> None:
        try:
            self._quotas.spend_request(current_caller().tenant)
        except LimitReached as error:
            raise refusal(error) from None

    async def on_end(self, token: None, ctx: Context, error: Exception | None, /) -> None:
        pass


class Calls:
    def __init__(self, tasks: TaskGroup, quotas: Quotas, extensions: NetworkExtensions) -> None:
        self._tasks, self._quotas, self._around = tasks, quotas, extensions.around_unary
        self._closed = False

    def close(self) -> None:
        """Takes no more calls, and gives the open ones a moment to send what they have."""
        self._closed = True
        self._tasks.cancel_scope.deadline = anyio.current_time() + _CLOSING_SECONDS

    def _spawn(self, handler: Callable[[], Coroutine[None, None, None]]) -> None:
        if self._closed:
            raise unavailable()
        self._tasks.start_soon(handler)

    async def intercept_unary(
        self, call_next: Callable[[Any, Context], Awaitable[T]], request: Any, ctx: Context, /
    ) -> T:
        """A call that has begun runs to its end, even if its caller leaves."""
        call = UnaryCall(ctx.method.name, current_caller(), ctx.request_headers, {})
        outcome: list[T | ConnectError] = []
        done = anyio.Event()

        async def handle() -> None:
            try:
                with self._around(call):
                    _check_tenant(request.tenant)
                    outcome.append(await call_next(request, ctx))
            except Exception as error:
                outcome.append(refusal(error))
            finally:
                done.set()

        self._spawn(handle)
        await done.wait()
        ctx.response_headers.update(call.reply_headers)
        result = outcome[0] if outcome else unavailable()
        if isinstance(result, ConnectError):
            raise result
        return result

    async def stream(
        self, tenant: str, batches: AsyncGenerator[T, None]
    ) -> AsyncGenerator[T, None]:
        """Reads one batch ahead of the client and no more, so a slow one costs bounded memory."""
        # Holds at most one batch, and then None for the end. It is cheaper than a memory stream.
        handed: asyncio.Queue[T | None] = asyncio.Queue()
        wanted, scope = asyncio.Event(), anyio.CancelScope()
        failure: ConnectError | None = unavailable()

        async def pump() -> None:
            nonlocal failure
            with scope:
                try:
                    _check_tenant(tenant)
                    with self._quotas.observer(current_caller().tenant):
                        async with aclosing(batches):
                            async for batch in batches:
                                await wanted.wait()
                                wanted.clear()
                                handed.put_nowait(batch)
                    failure = None
                except Exception as error:
                    failure = refusal(error)
                finally:
                    handed.put_nowait(None)

        self._spawn(pump)
        try:
            wanted.set()
            while (batch := await handed.get()) is not None:
                yield batch
                wanted.set()
        finally:
            scope.cancel()
        if failure:
            raise failure


def _check_tenant(claimed: str) -> None:
    if claimed and claimed != current_caller().tenant:
        raise Forbidden("The request names another tenant than its token's. Leave `tenant` empty.")
