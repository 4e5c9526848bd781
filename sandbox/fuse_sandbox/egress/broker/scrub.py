"""Removes tokens from a reply before it enters the sandbox."""

import zlib
from base64 import b64encode
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from http import HTTPStatus
from urllib.parse import quote

import anyio.lowlevel
import h11

from fuse_sandbox.egress.messages import ProxyRefusal, end_to_end, header
from fuse_sandbox.egress.relay import CHUNK

# A shorter text could be anything.
_MIN_ENCODED = 8


class Scrubber:
    """Overwrites each token with as many `*`, so that a Content-Length stays true."""

    def __init__(self, tokens: Iterable[str]) -> None:
        forms = {form for token in tokens for form in _forms(token)}
        self._forms = sorted(forms, key=len, reverse=True)

    def clean(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, b"*" * len(form))
        return data

    async def stream(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        held = b""
        async for chunk in chunks:
            data = self.clean(held + chunk)
            cut = self._safe_length(data)
            held = data[cut:]
            if cut:
                yield data[:cut]
        if held:
            yield held

    def reply(
        self, response: h11.Response, body: AsyncIterable[bytes]
    ) -> tuple[h11.Response, AsyncIterable[bytes]]:
        # A session cookie would be as good as the token.
        dropped = [b"set-cookie"]
        encoding = header(response, b"content-encoding").lower()
        if encoding in (b"gzip", b"x-gzip", b"deflate"):
            body = _unpacked(body)
            dropped += [b"content-encoding", b"content-length"]
        elif encoding not in (b"", b"identity"):
            raise ProxyRefusal(
                "its reply is compressed in a way that cannot be searched for the token.",
                HTTPStatus.BAD_GATEWAY,
            )
        headers = [(self.clean(k), self.clean(v)) for k, v in end_to_end(response, dropped)]
        reason = self.clean(response.reason)
        cleaned = h11.Response(status_code=response.status_code, reason=reason, headers=headers)
        return cleaned, self.stream(body)

    def _safe_length(self, data: bytes) -> int:
        """The end is held back only if a token could start there, so a live stream is not."""
        safe = len(data)
        for form in self._forms:
            start = data.find(form[0], max(0, len(data) - len(form) + 1))
            while start >= 0 and not form.startswith(data[start:]):
                start = data.find(form[0], start + 1)
            if start >= 0:
                safe = min(safe, start)
        return safe


def _forms(token: str) -> set[bytes]:
    raw = token.encode()
    plain = {raw, quote(token, safe="").encode(), quote(token).encode(), raw.replace(b"/", b"\\/")}
    encoded = set()
    # In base64 a text has three spellings, by its offset. Each lacks the letters that it shares
    # with its neighbours.
    for offset, shared in enumerate((0, 2, 3)):
        whole = (offset + len(raw)) * 4 // 3
        form = b64encode(bytes(offset) + raw)[shared:whole]
        if len(form) >= _MIN_ENCODED:
            encoded |= {form, form.translate(bytes.maketrans(b"+/", b"-_"))}
    return plain | encoded


async def _unpacked(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """In bounded pieces, however much the data grows."""
    unpacker, started = zlib.decompressobj(zlib.MAX_WBITS | 32), False
    async for chunk in chunks:
        started, piece = True, b""
        while chunk or (len(piece) == CHUNK and not unpacker.eof):
            if unpacker.eof:
                unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)
            try:
                piece = unpacker.decompress(chunk, CHUNK)
            except zlib.error:
                raise h11.RemoteProtocolError("the compressed reply is damaged") from None
            chunk = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
            yield piece
            await anyio.lowlevel.checkpoint()
    if started and not unpacker.eof:
        raise h11.RemoteProtocolError("the compressed reply is cut short")
