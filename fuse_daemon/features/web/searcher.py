"""Sends a query to the provider and reads its results, which are as untrusted as any page."""

import html
import json
from collections.abc import Mapping

import httpx2
from msgspec import Struct

from fuse_daemon.core.config.sections.research import Research
from fuse_daemon.features.web.download import WebError, WebReply, download
from fuse_daemon.features.web.providers import choose_provider
from fuse_daemon.features.web.rate_limit import RateLimiter, seconds_to_wait
from fuse_daemon.features.web.words import cut_at_word
from fuse_policy.fetch.url import parse_url

_QUERY_CHARACTERS = 400
_MOST_RESULTS = 20
_REPLY_BYTES = 10 << 20
_ATTEMPTS = 3
_PASSING_STATUSES = (429, 503)
_LONGEST_WAIT = 15
_TITLE_BYTES = 300
_SNIPPET_BYTES = 2000


class Hit(Struct, frozen=True):
    url: str
    title: str
    snippet: str
    content: str


class Searcher:
    def __init__(self, settings: Research, environment: Mapping[str, str]) -> None:
        self._settings = settings
        self._provider = choose_provider(settings, environment)
        self._environment = environment
        self._pace = RateLimiter(self._provider.gap)

    async def search(self, query: str, count: int | None) -> list[Hit]:
        provider = self._provider
        words = query.encode(errors="replace").decode().split()
        query = " ".join(words)
        if not 0 < len(query) <= _QUERY_CHARACTERS:
            raise WebError(f"A query must have 1 to {_QUERY_CHARACTERS} characters.")
        if len(words) > provider.max_words:
            raise WebError(f"{provider.name} takes at most {provider.max_words} words.")
        count = min(count or self._settings.max_results, _MOST_RESULTS)
        return self._hits(self._rows(await self._exchange(query, count)), count)

    async def _exchange(self, query: str, count: int) -> WebReply:
        try:
            request = self._provider.request(query, count)
        except httpx2.InvalidURL as error:
            raise WebError(f"{self._provider.name} has a bad URL: {error}") from None
        request.headers.setdefault("Accept", "application/json")
        for attempt in range(_ATTEMPTS):
            await self._pace.wait()
            reply = await download(request, self._environment, limit=_REPLY_BYTES)
            self._pace.learn(reply.headers)
            if reply.status not in _PASSING_STATUSES:
                return reply
            # The rate limit's headers come with every reply, and say nothing about an outage.
            names_a_wait = reply.status == 429 or "retry-after" in reply.headers
            wait = seconds_to_wait(reply.headers) if names_a_wait else 2**attempt
            if wait > _LONGEST_WAIT:
                break
            self._pace.pause(wait)
        if reply.status != 429:
            return reply
        raise WebError(
            f"{self._provider.name} answered HTTP 429: its rate limit or quota is used up, and"
            f" resets in {max(wait, 1):.0f} s."
        )

    def _rows(self, reply: WebReply) -> list[object]:
        provider = self._provider
        try:
            data = json.loads(reply.body)
        except (ValueError, RecursionError):
            data = None
        said = _text(data, "detail.error", 300) or _text(data, "error.detail", 300)
        said = said or _text(data, "error", 300) or _text(data, "detail", 300)
        rows = _find(data, provider.results_path)
        if reply.status != 200 or (said and not rows):
            advice = provider.advice.get(reply.status, "")
            cause = f" ({said})" if said else ""
            raise WebError(f"{provider.name} answered HTTP {reply.status}{cause}. {advice}".strip())
        if not reply.whole:
            raise WebError(f"{provider.name} sent more than {_REPLY_BYTES >> 20} MiB.")
        if not reply.body.strip() or data == {}:
            raise WebError(f"{provider.name} sent an empty reply.")
        if data is None:
            raise WebError(f"{provider.name} did not answer in JSON.")
        if rows is None and provider.omits_empty_results:
            return []
        if not isinstance(rows, list):
            raise WebError(f"{provider.name} sent no list at `{provider.results_path}`.")
        return rows

    def _hits(self, rows: list[object], count: int) -> list[Hit]:
        provider = self._provider
        share = (self._settings.max_content_kb << 10) // count
        hits: dict[str, Hit] = {}
        for row in rows[: 10 * count]:
            url = _find(row, provider.url_field)
            if isinstance(url, str) and _is_fetchable(url) and url not in hits:
                content = _find(row, provider.content_field) if provider.content_field else None
                hits[url] = Hit(
                    url,
                    _text(row, provider.title_field, _TITLE_BYTES),
                    _text(row, provider.snippet_field, _SNIPPET_BYTES),
                    cut_at_word(content, share) if isinstance(content, str) else "",
                )
        if rows and not hits:
            raise WebError(f"{provider.name} sent no result with a URL in `{provider.url_field}`.")
        return list(hits.values())[:count]


def _find(data: object, path: str) -> object:
    for key in filter(None, path.split(".")):
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _text(data: object, path: str, limit: int) -> str:
    value = _find(data, path)
    if not isinstance(value, str):
        return ""
    return cut_at_word(" ".join(html.unescape(value[: 2 * limit]).split()), limit)


def _is_fetchable(url: str) -> bool:
    try:
        parse_url(url)
    except ValueError:
        return False
    return url.isprintable()
