"""One HTTP exchange, bounded in time and size. It follows no redirect and keeps no cookie."""

import zlib
from collections.abc import Mapping, Sequence

import anyio
import httpx2
from msgspec import Struct

from fuse_daemon.core.errors import FuseError
from fuse_daemon.services.network import NetworkSettingError, Upstream
from fuse_daemon.services.pacing import PacedStream
from fuse_proto import __version__

AGENT = "fuse"
SECONDS = 20
_CONNECT_SECONDS = 5
_ADDRESSES_TRIED = 3


class WebError(FuseError):
    pass


class WebReply(Struct, frozen=True):
    status: int
    headers: httpx2.Headers
    body: bytes
    # False if the body went on past the limit.
    whole: bool


async def download(
    request: httpx2.Request,
    environment: Mapping[str, str],
    *,
    limit: int,
    addresses: Sequence[str] = (),
) -> WebReply:
    """With `addresses`, connects to those alone, while the certificate must still name the host.

    The user's proxy, if there is one for this URL, gets the name and picks the address itself.
    """
    way = Upstream.of(str(request.url), environment)
    host = request.url.host
    request.headers.setdefault("User-Agent", f"{AGENT}/{__version__}")
    request.headers["Accept-Encoding"] = "gzip"
    request.extensions = {"timeout": {"connect": _CONNECT_SECONDS}}
    if way.proxy:
        host, addresses = f"{host} (through the proxy)", ()
    else:
        request.extensions["sni_hostname"] = request.url.raw_host.decode()
    try:
        transport = await way.transport()
    except NetworkSettingError as error:
        raise WebError(str(error)) from None
    try:
        with anyio.fail_after(SECONDS):
            # A pool would hand one host's connection to another host at the same address.
            async with transport:
                return await _read(await _send(transport, request, addresses), limit)
    except TimeoutError:
        raise WebError(f"{host} did not finish its answer in {SECONDS} s.") from None
    except httpx2.ConnectTimeout:
        raise WebError(f"{host} accepted no connection in {_CONNECT_SECONDS} s.") from None
    except (httpx2.TransportError, OSError) as error:
        cause = str(error)[:200] or "it was closed"
        raise WebError(f"The connection to {host} failed: {cause}") from None
    except zlib.error:
        raise WebError(f"{host} sent a damaged compressed body.") from None


async def _send(
    transport: httpx2.AsyncHTTPTransport, request: httpx2.Request, addresses: Sequence[str]
) -> httpx2.Response:
    untried = list(addresses[:_ADDRESSES_TRIED])
    while True:
        if untried:
            request.url = request.url.copy_with(host=untried.pop(0))
        try:
            return await transport.handle_async_request(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            if not untried:
                raise


async def _read(response: httpx2.Response, limit: int) -> WebReply:
    # httpx2's own decoder has no bound: one small chunk could fill the memory.
    encoding = response.headers.get("content-encoding", "").lower()
    compressed = encoding in ("gzip", "x-gzip", "deflate")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    body = bytearray()
    async for chunk in PacedStream(response.aiter_raw()):
        body += inflater.decompress(chunk, limit + 1 - len(body)) if compressed else chunk
        if len(body) > limit or inflater.eof:
            break
    whole = len(body) <= limit
    if compressed and whole and body and not inflater.eof:
        raise zlib.error
    del body[limit:]
    return WebReply(response.status_code, response.headers, bytes(body), whole)
