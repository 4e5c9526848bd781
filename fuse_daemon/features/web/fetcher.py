"""Gets one page: each hop passes the gate, the address check and robots.txt."""

import socket
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, zip_longest
from urllib.parse import urljoin

import anyio
import httpx2
import idna
from msgspec import Struct

from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.features.web.cache import Cache
from fuse_daemon.features.web.download import AGENT, WebError, WebReply, download
from fuse_daemon.features.web.parser import PageParser, Parsed
from fuse_daemon.services.network import Upstream
from fuse_policy.fetch.floor import is_listed_private, private_refusal
from fuse_policy.fetch.hosts import is_public_name
from fuse_policy.fetch.url import Url, parse_url
from fuse_sandbox.addresses import is_public

_PAGE_BYTES = 10 << 20
_REDIRECTS = 10
_ROBOTS_BYTES = 500 << 10
_ROBOTS_REDIRECTS = 5
_DOWNLOADS_AT_ONCE = 8
_RESOLVE_SECONDS = 10
# Behind a proxy, often only the proxy can resolve public names.
_PROXIED_RESOLVE_SECONDS = 2
_ACCEPT = "text/html, text/markdown, text/plain, application/json, application/pdf, */*;q=0.5"


class Page(Struct, frozen=True):
    # From the one asked for to the one that answered.
    urls: tuple[Url, ...]
    content: Parsed


class Fetcher:
    def __init__(self, context: LoopContext) -> None:
        self._context = context
        self._settings = context.config.research
        sandbox = context.config.sandbox
        self._parser = PageParser(context.tasks, sandbox.enabled, sandbox.level)
        # One entry a hop, so that a remembered redirect still goes to the gate.
        self._hops: Cache[Parsed | Url] = Cache(size=64, seconds=15 * 60)
        self._robots: Cache[bytes] = Cache(size=64, seconds=60 * 60)
        self._downloads = anyio.Semaphore(_DOWNLOADS_AT_ONCE)

    async def fetch(self, url: Url, call: CallContext) -> Page:
        """Fetches a URL that the gate has already allowed."""
        urls = [url]
        while True:
            hop = await self._hops.get(str(url), partial(self._load, url, call))
            if isinstance(hop, Parsed):
                return Page(tuple(urls), hop)
            if hop in urls:
                raise WebError(f"{urls[0]} redirects in a loop.")
            if len(urls) > _REDIRECTS:
                raise WebError(f"{urls[0]} redirects more than {_REDIRECTS} times.")
            await self._review(url, hop, call)
            urls.append(url := hop)

    async def rest(self) -> None:
        await self._parser.stop()

    async def _load(self, url: Url, call: CallContext) -> Parsed | Url:
        addresses = await self._resolve(url)
        if self._settings.respect_robots:
            rules = await self._robots.get(url.origin, partial(self._load_robots, url, call))
            if rules and not await self._parser.robots_allow(str(url), rules, AGENT):
                raise WebError(f"The site's robots.txt disallows {url}. Use another source.")
        # Held until the body is parsed, which bounds the bodies in memory.
        async with self._downloads:
            reply = await self._get(url, addresses, _PAGE_BYTES)
            if target := _redirect(url, reply):
                return target
            if not 200 <= reply.status < 300:
                phrase = httpx2.codes.get_reason_phrase(reply.status)
                raise WebError(f"{url} answered HTTP {reply.status} {phrase}".rstrip() + ".")
            if not reply.whole:
                raise WebError(f"{url} is too large: the limit is {_PAGE_BYTES >> 20} MiB.")
            label = reply.headers.get("content-type", "")
            limit = self._settings.max_content_kb << 10
            return await self._parser.page(str(url), reply.body, label, limit)

    async def _load_robots(self, page: Url, call: CallContext) -> bytes:
        """RFC 9309: a missing file allows everything, and an unreachable one allows nothing."""
        url = parse_url(f"{page.origin}/robots.txt")
        try:
            for _ in range(_ROBOTS_REDIRECTS + 1):
                reply = await self._get(url, await self._resolve(url), _ROBOTS_BYTES)
                if reply.status >= 500:
                    raise WebError(f"It answered HTTP {reply.status}.")
                if not (target := _redirect(url, reply)):
                    return reply.body if 200 <= reply.status < 300 else b""
                if target.authority != page.authority:
                    await self._review(url, target, call)
                url = target
        except WebError as error:
            raise WebError(
                f"{page} was not fetched, as the site's robots.txt is unreachable. {error}"
            ) from None
        return b""

    async def _review(self, source: Url, target: Url, call: CallContext) -> None:
        if self._context.secrets.found_in(str(target)):
            raise WebError(f"{source} redirects to a URL that carries a secret.")
        ruling = await self._context.review("web_fetch", {"url": str(target)}, call)
        if not ruling.allowed:
            raise WebError(f"{source} redirects to {target}, which is refused: {ruling.reason}")

    async def _resolve(self, url: Url) -> Sequence[str]:
        proxied = Upstream.of(str(_request(url).url), self._context.environment).proxy
        try:
            with anyio.fail_after(_PROXIED_RESOLVE_SECONDS if proxied else _RESOLVE_SECONDS):
                found = await anyio.getaddrinfo(url.host, url.port, type=socket.SOCK_STREAM)
        except OSError:
            if not proxied:
                raise WebError(f"The host {url.host} was not found. Check its spelling.") from None
            found = []
        return checked_addresses(url, [row[4][0] for row in found], self._settings.private_hosts)

    async def _get(self, url: Url, addresses: Sequence[str], limit: int) -> WebReply:
        environment = self._context.environment
        return await download(_request(url), environment, limit=limit, addresses=addresses)


def checked_addresses(url: Url, addresses: Sequence[str], private: Iterable[str]) -> list[str]:
    """The addresses to try. The families take turns, as a network often carries only one.

    With none, a proxy will resolve the name, and only the name can be judged.
    """
    public = all(map(is_public, addresses)) if addresses else is_public_name(url.host)
    if not public and not is_listed_private(url, private):
        raise WebError(private_refusal(url) + ".")
    four = [address for address in addresses if ":" not in address]
    six = [address for address in addresses if ":" in address]
    return [address for address in chain(*zip_longest(four, six)) if address]


def _request(url: Url) -> httpx2.Request:
    try:
        if url.host.startswith("xn--"):
            idna.decode(url.host)
        return httpx2.Request("GET", str(url), headers={"Accept": _ACCEPT})
    except (UnicodeError, httpx2.InvalidURL) as error:
        raise WebError(f"This URL cannot be fetched: {str(error)[:200]}.") from None


def _redirect(url: Url, reply: WebReply) -> Url | None:
    if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
        return None
    try:
        return parse_url(urljoin(str(url), reply.headers["location"]))
    except ValueError as error:
        raise WebError(f"{url} redirects to a URL that cannot be fetched: {error}.") from None
