"""The connection to the daemon, made when it is first needed and again after it has broken."""

import asyncio
from collections.abc import Callable

from acp import RequestError

from fuse_client.daemon.connection import dial_or_start
from fuse_client.daemon.link import DaemonLink
from fuse_client.daemon.wire import Json
from fuse_client.errors import ClientError, Refused
from fuse_proto.local import NO_MODEL_CONFIGURED, OUTDATED_DAEMON

_AUTH_REQUIRED = -32000
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603


class DaemonClient:
    def __init__(self, notify: Callable[[str, Json], None], on_loss: Callable[[], None]) -> None:
        self._notify, self._on_loss = notify, on_loss
        self._link: DaemonLink | None = None
        self._connecting = asyncio.Lock()
        self._serving: asyncio.Task[None] | None = None

    async def call(self, method: str, **params: object) -> Json:
        """A failure is raised as the error that the editor gets."""
        try:
            return await (await self._connect()).call(method, **params)
        except Refused as refusal:
            codes = {NO_MODEL_CONFIGURED: _AUTH_REQUIRED, OUTDATED_DAEMON: INTERNAL_ERROR}
            raise RequestError(codes.get(refusal.code, refusal.code), str(refusal)) from None
        except ClientError as error:
            raise RequestError(INTERNAL_ERROR, f"fuse: {error}") from None

    async def _connect(self) -> DaemonLink:
        async with self._connecting:
            if self._link is None:
                connection = await asyncio.to_thread(dial_or_start)
                await asyncio.to_thread(connection.replace_if_outdated)
                self._link = DaemonLink(connection.link, self._notify)
                self._serving = asyncio.create_task(self._serve(self._link))
            return self._link

    async def _serve(self, link: DaemonLink) -> None:
        try:
            await link.serve()
        finally:
            self._link = None
        self._on_loss()
