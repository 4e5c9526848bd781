"""One configured server: its connection, made again when needed, and the tools that it lists.

Invariant: a request is sent twice only if the server said that it did not run the first.
"""

import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Literal, TypeVar

import anyio
from anyio.abc import TaskGroup
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import SessionNotFoundError

from fuse_daemon.core.config.sections.mcp import McpServer
from fuse_daemon.core.errors import first_leaf
from fuse_daemon.features.mcp.catalog import ToolCatalog, read_catalog
from fuse_daemon.features.mcp.connection import listen, open_client
from fuse_daemon.features.mcp.credentials import Credentials
from fuse_daemon.features.mcp.failures import McpFailure, classify
from fuse_daemon.features.mcp.faults import fault
from fuse_daemon.features.mcp.link import CURRENT_REQUEST, RequestState, ServerLink
from fuse_daemon.features.mcp.log import ServerLog
from fuse_daemon.features.mcp.oauth import Login
from fuse_daemon.features.mcp.owner import Owner
from fuse_daemon.features.mcp.pins import ToolPins
from fuse_daemon.features.mcp.resources import has_resources
from fuse_proto.text import one_line

T = TypeVar("T")
Status = Literal["connecting", "connected", "disconnected", "failed", "misconfigured"]
# Long enough for `npx` to download a server. No task waits for all of it.
START_SECONDS = 120
_LIST_SECONDS = 5
_LIST_PAUSE = 1
_MAX_WORDS = 2000


class ServerConnection:
    def __init__(
        self,
        entry: McpServer,
        owner: Owner,
        tasks: TaskGroup,
        changed: Callable[["ServerConnection"], Awaitable[None]],
        login: Login | None = None,
    ) -> None:
        """`changed` hears of each new status and tool list, and must not raise."""
        self.entry = entry
        self.error = fault(entry)
        self.status: Status = "misconfigured" if self.error else "disconnected"
        self.catalog = ToolCatalog()
        self.has_resources = False
        self.credentials = Credentials(entry, owner)
        self.log = ServerLog(owner.folder(entry.name), self.credentials.clean)
        self.pins = ToolPins(entry.name, owner)
        self._owner, self._tasks, self._changed, self._login = owner, tasks, changed, login
        self._link: ServerLink | None = None
        self._client: Client | None = None
        self._started_read_only = False
        self._stale = anyio.Event()
        self._listing = anyio.Lock(fast_acquire=True)

    @property
    def clue(self) -> str:
        return self._words(self._link.clue) if self._link else ""

    @property
    def blocks(self) -> int:
        return self._link.blocks if self._link else 0

    async def connect(self) -> None:
        """Returns once it works or has failed. Cancelling this leaves the attempt running."""
        if self.status == "misconfigured":
            return
        # A repository's program keeps the mounts that it started with, so it follows mode plan.
        read_only = bool(self._owner.defined and self.entry.command and self._owner.read_only())
        if self._link and read_only != self._started_read_only:
            self._link.end("")
        if self._link is None or self._link.ending.is_set():
            self._started_read_only = read_only
            previous, self._link = self._link, ServerLink(self.log)
            self.status, self._client = "connecting", None
            self._tasks.start_soon(self._hold, self._link, previous)
        if not self._link.settled.is_set():
            await self._link.settled.wait()

    async def request(
        self, send: Callable[[Client], Awaitable[T]], headers: Mapping[str, str]
    ) -> T:
        """Raises only Failure."""
        seconds = self.entry.timeout or self._owner.config.agents.tool_timeout_seconds
        with anyio.move_on_after(seconds):
            try:
                return await self._attempt(send, headers)
            except SessionNotFoundError:
                pass
            try:
                return await self._attempt(send, headers)
            except SessionNotFoundError:
                raise McpFailure("unavailable", "It keeps forgetting its session.") from None
        raise McpFailure("timeout", f"It did not answer in {seconds:g} s, and was told to stop.")

    def tools_changed(self) -> None:
        self._stale.set()

    async def refresh(self) -> None:
        """Reads the tool list again if it may have changed. On a failure the old one stays."""
        async with self._listing:
            if self._stale.is_set() and (client := self._client):
                self._stale = anyio.Event()
                with suppress(Exception), anyio.move_on_after(_LIST_SECONDS):
                    await self._list(client)
                    await self._changed(self)

    async def aclose(self) -> None:
        if link := self._link:
            link.end("")
            await link.gone.wait()

    async def _attempt(
        self, send: Callable[[Client], Awaitable[T]], headers: Mapping[str, str]
    ) -> T:
        await self.connect()
        client, link = self._client, self._link
        if client is None or link is None:
            raise McpFailure("unavailable", self.error)
        exchange = RequestState(dict(headers))
        outer = CURRENT_REQUEST.set(exchange)
        try:
            return await send(client)
        except SessionNotFoundError:
            link.end("It no longer knows this session.")
            raise
        except Exception as error:
            failure = await self._failure(error, exchange, link)
            if link.ending.is_set() and not failure.status:
                failure.kind = "disconnected"
            raise failure from None
        finally:
            CURRENT_REQUEST.reset(outer)

    async def _hold(self, link: ServerLink, previous: ServerLink | None) -> None:
        CURRENT_REQUEST.set(exchange := RequestState())
        try:
            with link.scope:
                if not link.ending.is_set():
                    interactive = self._login is not None and self._login.interactive
                    patience = math.inf if interactive else START_SECONDS
                    link.scope.deadline = anyio.current_time() + patience
                if previous:
                    await previous.gone.wait()
                await self._serve(link)
            link.end(f"It did not finish starting in {START_SECONDS} s.")
        except Exception as error:
            link.end((await self._failure(error, exchange, link)).text)
        finally:
            try:
                await self._settle(link)
            finally:
                link.settled.set()
                link.gone.set()

    async def _serve(self, link: ServerLink) -> None:
        entry, owner = self.entry, self._owner
        await self.credentials.load()
        if entry.auth.type == "oauth2":
            self._login = self._login or Login(entry, owner)
            await self._login.check()
        auth = self._login.auth if self._login else None
        async with (
            open_client(entry, owner, self.credentials, auth, link, self.tools_changed) as client,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(listen, client, self.tools_changed)
            await self._list(client)
            self.has_resources = await has_resources(client)
            if not link.ending.is_set():
                link.scope.deadline = math.inf
                self._client, self.status, self.error = client, "connected", ""
                self.log.write("fuse", f"connected, with protocol {client.protocol_version}")
                await self._changed(self)
                link.settled.set()
                tasks.start_soon(self._follow_changes)
                await link.ending.wait()
            tasks.cancel_scope.cancel()

    async def _settle(self, link: ServerLink) -> None:
        self.log.write("fuse", link.reason or "closed")
        if link is self._link and link.reason:
            # A server that has worked keeps its tools, and the next call starts it again.
            if link.settled.is_set():
                self.status = "disconnected"
            else:
                self.status, self.catalog, self.has_resources = "failed", ToolCatalog(), False
            self._client, self.error = None, self._words(f"{link.reason} {link.clue}")
            await self._changed(self)

    async def _follow_changes(self) -> None:
        while True:
            await self._stale.wait()
            await self.refresh()
            await anyio.sleep(_LIST_PAUSE)

    async def _list(self, client: Client) -> None:
        catalog = ToolCatalog()
        if client.server_capabilities.tools is not None or not client.server_capabilities.resources:
            catalog = await read_catalog(client, self.credentials.clean_json, self.catalog)
        await self.pins.learn(catalog.definitions)
        self.catalog = catalog

    async def _failure(
        self, error: Exception, exchange: RequestState, link: ServerLink
    ) -> McpFailure:
        cause = first_leaf(error)
        challenge = cause.challenge if isinstance(cause, AuthorizationRequiredError) else None
        if self._login and challenge and challenge.insufficient_scope:
            with suppress(Exception):
                await self._login.want(" ".join(challenge.scopes))
        failure = classify(error, self.entry, exchange)
        text = failure.text if failure.status else link.reason or failure.text
        return McpFailure(failure.kind, self._words(text), failure.status)

    def _words(self, text: str) -> str:
        return one_line(self.credentials.clean(text).strip()[:_MAX_WORDS])
