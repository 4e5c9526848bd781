import json
import threading
from email.utils import formatdate

import anyio
import pytest

from fuse_daemon.features.web.rate_limit import seconds_to_wait
from tests.support.web_site import Page, json_page, page

pytestmark = pytest.mark.anyio

BRAVE = "/res/v1/web/search"
ROW = {"title": "Tom &amp; Jerry", "url": "https://a.example/1"}
FOUND = json_page({"results": [ROW]})


@pytest.fixture
def brave(site):
    return {"BRAVE_SEARCH_API_KEY": "brave-key\n", "BRAVE_SEARCH_BASE_URL": site.url + "/"}


@pytest.fixture
def tavily(site):
    return {"TAVILY_API_KEY": "tavily-key", "TAVILY_BASE_URL": site.url}


@pytest.fixture
def custom(site):
    return {"url": site.url + "/searx?q={query}&n={count}&format=json"}


async def test_brave(open_web, site, brave):
    site.pages[BRAVE] = json_page({"web": {"results": [ROW | {"description": "It&#x27;s\nhere"}]}})
    result = await open_web(brave).run("web_search", query="a & b", max_results=99)
    assert result.text == "1. Tom & Jerry\nhttps://a.example/1\nIt's here"
    assert result.details == {"sources": [{"url": ROW["url"], "title": "Tom & Jerry"}]}
    (visit,) = site.visits
    assert visit.query == {"q": "a & b", "count": "20", "text_decorations": "false"}
    assert visit.headers["x-subscription-token"] == "brave-key"


async def test_brave_leaves_out_web_when_it_finds_nothing(open_web, site, brave):
    site.pages[BRAVE] = json_page({"type": "search", "query": {}})
    assert (await open_web(brave).run("web_search", query="x")).text.startswith("No results")


async def test_tavily_returns_page_content_within_the_size_limit(open_web, site, tavily):
    rows = [ROW | {"content": "snippet", "raw_content": "whole page " * 500}]
    site.pages["/search"] = json_page({"results": rows})
    result = await open_web(tavily, max_results=2, max_content_kb=1).run("web_search", query="x")
    content = result.text.partition("\nsnippet\n")[2]
    assert content.startswith("whole page")
    assert 500 < len(content) <= 512
    (visit,) = site.visits
    assert json.loads(visit.body) == {"query": "x", "max_results": 2, "include_raw_content": True}
    assert (visit.method, visit.headers["authorization"]) == ("POST", "Bearer tavily-key")


async def test_the_query_stays_one_value_in_a_custom_template(open_web, site, custom):
    site.pages["/searx"] = FOUND
    query = "c++ &format=html#/../{count} 100% 東京"
    await open_web(custom=custom).run("web_search", query=query)
    assert site.visits[0].query == {"q": query, "n": "5", "format": "json"}


async def test_custom_fields_and_headers(open_web, site, custom):
    one, two, three = ({"name": f"n{n}", "link": {"href": f"https://a.example/{n}"}} for n in "123")
    rows = [None, 3, {"link": {"href": "javascript:x()"}}, one | {"about": "first"}, one, two]
    site.pages["/searx"] = json_page({"data": {"items": [*rows, three]}})
    custom |= {"results_path": "data.items", "title_field": "name", "url_field": "link.href"}
    custom |= {"snippet_field": "about", "headers": {"X-Key": "k"}}
    result = await open_web(custom=custom).run("web_search", query="x", max_results=2)
    assert result.text == "1. n1\nhttps://a.example/1\nfirst\n\n2. n2\nhttps://a.example/2"
    assert site.visits[0].headers["x-key"] == "k"


async def test_providers_are_resolved_in_order(open_web, site, brave, tavily, custom):
    for tools in (
        open_web(brave | tavily, custom=custom, provider="custom"),
        open_web(brave | tavily, custom=custom),
        open_web(brave | tavily | {"BRAVE_SEARCH_API_KEY": ""}, custom=custom),
        open_web(custom=custom),
    ):
        await tools.error("web_search", query="x")
    paths = [target.partition("?")[0] for target in site.targets]
    assert paths == ["/searx", BRAVE, "/search", "/searx"]


async def test_setup_errors_name_the_fix(open_web, site, brave, tavily):
    error = await open_web().error("web_search", query="x")
    for way in ("BRAVE_SEARCH_API_KEY", "TAVILY_API_KEY", "research.custom", "research.provider"):
        assert way in error
    for tools, expected in (
        (open_web(tavily, provider="brave"), "BRAVE_SEARCH_API_KEY is not set"),
        (open_web(custom={"url": site.url}), "has no {query}"),
        (open_web(brave | {"BRAVE_SEARCH_API_KEY": "a\nb"}), "no HTTP header can carry"),
        (open_web(tavily | {"TAVILY_BASE_URL": "nowhere"}), "must start with http"),
    ):
        assert expected in await tools.error("web_search", query="x")
    assert site.visits == []


@pytest.mark.parametrize("query", ["", "  ", "x" * 401, "a " * 51], ids=len)
async def test_a_query_past_the_limits_is_not_sent(open_web, site, brave, query):
    error = await open_web(brave).error("web_search", query=query)
    assert ("50 words" if query.count("a") > 50 else "400 characters") in error
    assert site.visits == []


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (json_page({"detail": {"error": "Bad key"}}, 401), "401 (Bad key). Check TAVILY_API_KEY"),
        (json_page({"detail": {"error": "Over"}}, 432), "The plan is used up"),
        (json_page({"error": "Down"}), "(Down)"),
        (Page(b"<h1>oops", 502), "HTTP 502"),
        (Page(b""), "empty reply"),
        (json_page({}), "empty reply"),
        (page("<html>"), "did not answer in JSON"),
        (Page(b"[" * 100_000), "did not answer in JSON"),
        (json_page({"results": "none"}), "no list at `results`"),
        (json_page({"results": [{"link": "x"}]}), "no result with a URL in `url`"),
        (Page(b" " * (11 << 20)), "more than 10 MiB"),
        (json_page({}, 429, {"Retry-After": "3600"}), "resets in 3600 s"),
    ],
)
async def test_a_bad_reply_is_a_clear_error(open_web, site, tavily, reply, expected):
    site.pages["/search"] = reply
    tools = open_web(tavily)
    assert expected in await tools.error("web_search", query="x")
    assert len(site.visits) == 1
    site.pages["/search"] = FOUND
    assert ROW["url"] in (await tools.run("web_search", query="x")).text


async def test_searxng_without_json_is_explained(open_web, site, custom):
    site.pages["/searx"] = Page(status=403)
    assert "search.formats" in await open_web(custom=custom).error("web_search", query="x")


async def test_agents_share_braves_one_request_a_second(open_web, site, brave):
    site.pages[BRAVE] = json_page({"web": {"results": [ROW]}})
    tools = open_web(brave)
    started = anyio.current_time()
    async with anyio.create_task_group() as agents:
        for _ in range(3):
            agents.start_soon(lambda: tools.run("web_search", query="x"))
    assert len(site.visits) == 3
    assert anyio.current_time() - started >= 2


async def test_a_plan_with_a_higher_limit_searches_in_parallel(open_web, site, brave):
    together = threading.Barrier(30, timeout=18)
    reply = json_page({"web": {"results": [ROW]}}, headers={"X-RateLimit-Limit": "50, 0"})
    site.pages[BRAVE] = reply
    tools = open_web(brave)
    await tools.run("web_search", query="x")
    site.pages[BRAVE] = lambda visit: (together.wait(), reply)[1]
    async with anyio.create_task_group() as agents:
        for _ in range(30):
            agents.start_soon(lambda: tools.run("web_search", query="x"))
    assert len(site.visits) == 31


async def test_a_429_is_retried_after_its_wait(open_web, site, tavily):
    replies = [json_page({}, 429, {"Retry-After": "1.5"}), FOUND]
    site.pages["/search"] = lambda visit: replies.pop(0)
    assert ROW["url"] in (await open_web(tavily).run("web_search", query="x")).text
    assert site.visits[1].at - site.visits[0].at >= 1.5


async def test_a_503_is_retried_whatever_the_rate_limit_says(open_web, site, brave):
    monthly = {"x-ratelimit-reset": "90000"}
    replies = [json_page({}, 503, monthly), json_page({"web": {"results": [ROW]}})]
    site.pages[BRAVE] = lambda visit: replies.pop(0)
    assert ROW["url"] in (await open_web(brave).run("web_search", query="x")).text


@pytest.mark.parametrize(
    ("limit", "remaining", "wait"),
    [("1, 2000", "0, 17", 1), ("1, 2000", "0, 0", 90000), ("50, 0", "0, 0", 1), ("", "", 1)],
)
async def test_the_wait_is_that_of_the_spent_window(limit, remaining, wait):
    headers = {"limit": limit, "remaining": remaining, "reset": "1, 90000"}
    assert seconds_to_wait({f"x-ratelimit-{key}": text for key, text in headers.items()}) == wait


async def test_retry_after_may_be_a_date_or_junk():
    assert seconds_to_wait({"retry-after": formatdate(2**32, usegmt=True)}) > 10**9
    assert seconds_to_wait({"retry-after": "soon"}) == 1


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("web_search", {"query": "what is Sk-Live/1234"}),
        ("web_fetch", {"url": "https://github.com/?k=Sk-Live%2F1234"}),
        ("web_fetch", {"url": "https://github.com/?k=%2553k-Live%252F1234"}),
        ("web_fetch", {"url": "https://a.sk-live/1234"}),
    ],
)
async def test_a_known_secret_is_denied(open_web, tool, args):
    tools = open_web()
    assert tools.by_name[tool].objection(args) is None
    tools.secrets.add("Sk-Live/1234")
    assert tools.by_name[tool].objection(args).verdict == "deny"
