"""Sends one request and reads its streamed response, within limits of time and size."""

from collections.abc import Iterable, Mapping

import anyio

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.base import ModelError, Progress
from fuse_daemon.services.models.routes.base import ModelRoute, Response
from fuse_daemon.services.models.wire.decoder import ReplyDecoder
from fuse_daemon.services.models.wire.failures import Failure, http_error
from fuse_daemon.services.models.wire.stream import ChunkReader

# Keepalives alone must not hold a loop for ever.
_MAX_SECONDS = 3600
# For the usage and the end of the stream, once the reply itself is whole.
_TRAILER_SECONDS = 5
_AFTER_DONE_SECONDS = 0.1
_MAX_ERROR_BYTES = 64 << 10


class Exchange:
    def __init__(
        self, route: ModelRoute, decoder: ReplyDecoder, progress: Progress, *, keep_bytes: bool
    ) -> None:
        self.status = 0
        self.received = bytearray()
        self._route, self._progress, self._keep_bytes = route, progress, keep_bytes
        self._reader, self._decoder = ChunkReader(), decoder
        self._give_up_at = anyio.current_time() + _MAX_SECONDS

    async def run(self, body: bytes, headers: Mapping[str, str]) -> None:
        """Feeds the response to the decoder."""
        with anyio.move_on_after(self._route.idle_seconds) as silence:
            async with self._route.send(body, headers) as response:
                silence.deadline = float("inf")
                self.status = response.status
                if response.status != 200:
                    raise await self._error(response)
                self._decoder.note_cost(response.headers.get("x-litellm-response-cost"))
                while data := await self._read(response):
                    if self._keep_bytes:
                        self.received += data
                    await self._take(self._reader.feed(data))
        if silence.cancelled_caught:
            raise self._silent()
        await self._take(self._reader.close())

    def _is_whole(self) -> bool:
        return self._decoder.closed or self._decoder.ending is not None

    async def _read(self, response: Response) -> bytes:
        if anyio.current_time() > self._give_up_at:
            what = f"took over {_MAX_SECONDS // 60} minutes for one reply"
            raise Failure(what, attempts=1, timed_out=True)
        patience = self._route.idle_seconds
        if self._is_whole():
            closed = self._decoder.closed
            patience = min(patience, _AFTER_DONE_SECONDS if closed else _TRAILER_SECONDS)
        try:
            with anyio.move_on_after(patience):
                return await response.read()
            raise self._silent()
        except Failure:
            if self._is_whole():
                return b""
            raise

    async def _take(self, chunks: Iterable[Json]) -> None:
        for chunk in chunks:
            if self._route.is_own_child and "notice" in chunk:
                await self._progress.notice(chunk["notice"])
            if self._route.is_own_child and "cannot_run" in chunk:
                raise ModelError(chunk["cannot_run"])
            self._decoder.add(chunk)
        if self._reader.done:
            self._decoder.end_of_stream()
        if thinking := self._decoder.thinking.take_new():
            await self._progress.thinking(thinking)
        if text := self._decoder.text.take_new():
            await self._progress.text(text)

    async def _error(self, response: Response) -> Failure:
        with anyio.move_on_after(_TRAILER_SECONDS):
            while len(self.received) < _MAX_ERROR_BYTES and (data := await response.read()):
                self.received += data
        return http_error(response.status, self.received.decode(errors="replace"), response.headers)

    def _silent(self) -> Failure:
        what = f"sent nothing for {self._route.idle_seconds:g} s"
        return Failure(what, attempts=2, outage=True, timed_out=True)
