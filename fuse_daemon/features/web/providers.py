"""The search providers, as data, and the order in which one is chosen."""

from collections.abc import Callable, Mapping
from urllib.parse import quote

import httpx2
from msgspec import Struct

from fuse_daemon.core.config.sections.research import CustomSearch, Research
from fuse_daemon.features.web.download import WebError

_BRAVE_KEY = "BRAVE_SEARCH_API_KEY"
_TAVILY_KEY = "TAVILY_API_KEY"
_NOT_CONFIGURED = (
    f"No search provider is configured. The user can set {_BRAVE_KEY} or {_TAVILY_KEY} in the"
    " environment, or research.custom.url (such as a SearXNG instance) in ~/.fuse/config.yml;"
    " research.provider (brave, tavily or custom) chooses among them."
)


class Provider(Struct, frozen=True):
    name: str
    request: Callable[[str, int], httpx2.Request]
    # Dotted paths into the reply.
    results_path: str
    snippet_field: str
    # What the user can do about an HTTP status.
    advice: Mapping[int, str]
    title_field: str = "title"
    url_field: str = "url"
    content_field: str = ""
    omits_empty_results: bool = False
    max_words: int = 400
    # Seconds between requests, until a reply names the real limit.
    gap: float = 0


def choose_provider(settings: Research, environment: Mapping[str, str]) -> Provider:
    setup = {
        "brave": (_BRAVE_KEY, environment.get(_BRAVE_KEY, "").strip()),
        "tavily": (_TAVILY_KEY, environment.get(_TAVILY_KEY, "").strip()),
        "custom": ("research.custom.url", settings.custom.url),
    }
    available = [name for name, (_, value) in setup.items() if value]
    name: str | None = settings.provider or (available[0] if available else None)
    if not name:
        raise WebError(_NOT_CONFIGURED)
    source, value = setup[name]
    if not value:
        raise WebError(f"research.provider is {name}, but {source} is not set.")
    if name == "custom":
        return _custom(settings.custom)
    _check_header(source, value)
    if name == "brave":
        base = _base_url(environment, "BRAVE_SEARCH_BASE_URL", "https://api.search.brave.com")
        return _brave(base, value)
    return _tavily(_base_url(environment, "TAVILY_BASE_URL", "https://api.tavily.com"), value)


def _brave(base: str, key: str) -> Provider:
    def request(query: str, count: int) -> httpx2.Request:
        params = {"q": query, "count": str(count), "text_decorations": "false"}
        headers = {"X-Subscription-Token": key}
        return httpx2.Request("GET", f"{base}/res/v1/web/search", params=params, headers=headers)

    advice = dict.fromkeys((401, 403, 422), f"Check {_BRAVE_KEY}.")
    return Provider(
        "Brave Search",
        request,
        "web.results",
        "description",
        advice,
        omits_empty_results=True,
        max_words=50,
        gap=1,
    )


def _tavily(base: str, key: str) -> Provider:
    def request(query: str, count: int) -> httpx2.Request:
        body = {"query": query, "max_results": count, "include_raw_content": True}
        headers = {"Authorization": f"Bearer {key}"}
        return httpx2.Request("POST", f"{base}/search", json=body, headers=headers)

    advice = {401: f"Check {_TAVILY_KEY}.", **dict.fromkeys((432, 433), "The plan is used up.")}
    return Provider("Tavily", request, "results", "content", advice, content_field="raw_content")


def _custom(custom: CustomSearch) -> Provider:
    if "{query}" not in custom.url:
        raise WebError("research.custom.url has no {query}; put it where the search words go.")
    headers = {name: value.get_secret_value().strip() for name, value in custom.headers.items()}
    for name, value in headers.items():
        _check_header(f"research.custom.headers.{name}", name + value)

    def request(query: str, count: int) -> httpx2.Request:
        url = custom.url.replace("{count}", str(count)).replace("{query}", quote(query, safe=""))
        return httpx2.Request("GET", url, headers=headers)

    advice = {
        401: "Check research.custom.headers.",
        403: "SearXNG answers so until `json` is listed in its search.formats.",
        **dict.fromkeys((301, 302, 307, 308, 404), "Check research.custom.url."),
    }
    return Provider(
        "The custom search provider",
        request,
        custom.results_path,
        custom.snippet_field,
        advice,
        custom.title_field,
        custom.url_field,
    )


def _base_url(environment: Mapping[str, str], variable: str, default: str) -> str:
    url = environment.get(variable, "").strip().rstrip("/") or default
    if not url.startswith(("http://", "https://")):
        raise WebError(f"{variable} must start with http:// or https://.")
    return url


def _check_header(source: str, value: str) -> None:
    if not (value.isascii() and value.isprintable()):
        raise WebError(f"{source} holds a character that no HTTP header can carry; retype it.")
