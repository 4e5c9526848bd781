import gzip
import itertools
import threading
import zlib

import anyio
import httpx2
import pytest

from fuse_daemon.core.errors import FuseError
from fuse_daemon.features.web import download
from fuse_daemon.features.web.cache import Cache
from fuse_daemon.features.web.fetcher import checked_addresses
from fuse_policy.fetch.url import parse_url
from tests.support.web_site import Page, WebSite, article, page, redirect

pytestmark = pytest.mark.anyio

TEXT = "Litestream ships the write-ahead log of a database to object storage"
ARTICLE = article("Backups", TEXT)


async def test_a_page_is_fetched_once_for_all_agents(open_web, site):
    site.pages["/a"] = page(gzip.compress(ARTICLE.encode()), Content_Encoding="gzip")
    tools = open_web()
    async with anyio.create_task_group() as agents:
        for number in range(4):
            agents.start_soon(tools.fetch, f"{site.url}/a#{number}")
    result = await tools.run("web_fetch", url=f"http://user:password@{site.host}/a")
    assert result.text.startswith(f"Title: Backups\nURL: {site.url}/a\n\n# Backups\n\n{TEXT} (0)")
    assert result.details == {"sources": [{"url": f"{site.url}/a", "title": "Backups"}]}
    assert site.targets == ["/robots.txt", "/a"]
    assert site.visits[1].headers["user-agent"].startswith("fuse/")
    await open_web().fetch(f"{site.url}/a")
    assert site.targets.count("/a") == 2


async def test_long_text_is_cut_at_a_word(open_web, site):
    site.pages["/a"] = page("größer " * 1000, "text/plain")
    text = await open_web(max_content_kb=1).fetch(f"{site.url}/a")
    assert text.split("\n\n")[1:] == [" ".join(["größer"] * 113), "[truncated at 1 KB]"]


async def test_every_redirect_is_judged_even_from_the_cache(open_web, site, other_site):
    site.pages |= {"/a": redirect("b"), "/b": redirect(f"{other_site.url}/c")}
    site.pages["/a"].headers["Set-Cookie"] = "id=1"
    other_site.pages["/c"] = page(ARTICLE)
    tools = open_web(private_hosts=[site.host, other_site.host])
    result = await tools.run("web_fetch", url=f"{site.url}/a")
    assert tools.reviewed == [f"{site.url}/b", f"{other_site.url}/c"]
    assert [row["url"] for row in result.details["sources"]] == [f"{site.url}/a", *tools.reviewed]
    assert "cookie" not in site.visits[-1].headers
    tools.refused.add(f"{other_site.url}/c")
    assert "the user said no" in await tools.error("web_fetch", url=f"{site.url}/a")


@pytest.mark.parametrize("path", ["/a", "/robots.txt"])
async def test_a_refused_redirect_is_not_followed(open_web, site, other_site, path):
    site.pages[path] = redirect(f"{other_site.url}/x")
    tools = open_web(private_hosts=[site.host, other_site.host])
    tools.refused.add(f"{other_site.url}/x")
    assert "the user said no" in await tools.error("web_fetch", url=f"{site.url}/a")
    assert other_site.visits == []


@pytest.mark.parametrize("path", ["/a", "/robots.txt"])
async def test_an_unlisted_private_address_is_refused_whatever_the_gate_says(
    open_web, site, other_site, path
):
    site.pages[path] = redirect(f"http://localhost:{other_site.server_port}/x")
    assert "research.private_hosts" in await open_web().error("web_fetch", url=f"{site.url}/a")
    assert other_site.visits == []


async def test_one_private_address_among_a_names_addresses_refuses_it():
    url = parse_url("https://a.example/")
    public = ["2606:4700::1", "2606:4700::2", "93.184.215.14"]
    assert checked_addresses(url, public, ()) == [public[2], *public[:2]]
    with pytest.raises(FuseError, match="private"):
        checked_addresses(url, [*public, "10.0.0.1"], ["a.example:80", "10.0.0.1:443"])
    assert checked_addresses(url, ["10.0.0.1"], ["A.example:443"]) == ["10.0.0.1"]


async def test_the_connection_goes_to_the_checked_address_and_tls_to_the_name(identity):
    tls, certificate = identity

    async def get(host, authorities):
        request = httpx2.Request("GET", f"https://{host}:{site.server_port}/")
        environment = {"SSL_CERT_FILE": authorities}
        return await download.download(request, environment, limit=99, addresses=["127.0.0.1"])

    with WebSite(tls) as site:
        site.pages["/"] = page("hello")
        assert (await get("a.invalid", str(certificate))).body == b"hello"
        for host, authorities in (("b.invalid", str(certificate)), ("a.invalid", "")):
            with pytest.raises(FuseError, match="certificate verify failed"):
                await get(host, authorities)
        assert [visit.headers["host"] for visit in site.visits] == [f"a.invalid:{site.server_port}"]


async def test_a_folder_of_authorities_is_trusted(identity, tmp_path):
    tls, certificate = identity
    (folder := tmp_path / "authorities").mkdir()
    (folder / "site.pem").write_bytes(certificate.read_bytes())
    await anyio.run_process(["openssl", "rehash", folder])
    with WebSite(tls) as site:
        site.pages["/"] = page("hello")
        request = httpx2.Request("GET", f"https://a.invalid:{site.server_port}/")
        environment = {"SSL_CERT_DIR": str(folder)}
        reply = await download.download(request, environment, limit=99, addresses=["127.0.0.1"])
    assert reply.body == b"hello"


@pytest.mark.parametrize("host", ["wiki", "ai", "db.internal", "nas.local", "tv.home.arpa"])
async def test_a_name_that_only_a_proxy_resolves_must_be_a_public_one(host):
    assert checked_addresses(parse_url("https://a.example.com/"), [], ()) == []
    with pytest.raises(FuseError, match="private"):
        checked_addresses(parse_url(f"https://{host}/"), [], ())
    assert checked_addresses(parse_url(f"https://{host}/"), [], [f"{host}:443"]) == []


async def test_agents_that_wait_for_one_site_share_its_failure(site):
    asked = threading.Event()
    site.pages["/robots.txt"] = lambda visit: (asked.wait(60), Page(status=503))[1]
    cache, errors = Cache(size=1, seconds=60), []

    async def load():
        await download.download(httpx2.Request("GET", f"{site.url}/robots.txt"), {}, limit=9)
        raise download.WebError("It is down.")

    async def get():
        with pytest.raises(FuseError) as caught:
            await cache.get("key", load)
        errors.append(str(caught.value))

    async with anyio.create_task_group() as agents:
        for _ in range(3):
            agents.start_soon(get)
        await anyio.wait_all_tasks_blocked()
        asked.set()
    assert (errors, len(site.visits)) == (["It is down."] * 3, 1)
    await get()
    assert len(site.visits) == 2


async def test_robots_rules_are_honoured(open_web, site):
    rules = "\ufeffUser-agent: fuse\r\nDisallow: /private\r\nAllow: /private/ok$\r\n"
    site.pages |= {"/robots.txt": redirect("/rules"), "/rules": page(rules + "#" * 600_000)}
    site.pages |= {"/private/ok": page(ARTICLE), "/private/x": page(ARTICLE)}
    site.pages["/go"] = redirect("/private/x")
    tools = open_web()
    assert TEXT in await tools.fetch(f"{site.url}/private/ok")
    for path in ("/private/x", "/go"):
        assert "robots.txt disallows" in await tools.error("web_fetch", url=site.url + path)
    assert site.targets == ["/robots.txt", "/rules", "/private/ok", "/go"]
    assert TEXT in await open_web(respect_robots=False).fetch(f"{site.url}/private/x")


async def test_an_unreachable_robots_file_allows_nothing_until_it_is_back(open_web, site):
    site.pages |= {"/robots.txt": Page(status=503), "/a": page(ARTICLE)}
    tools = open_web()
    assert "robots.txt is unreachable" in await tools.error("web_fetch", url=f"{site.url}/a")
    assert site.targets == ["/robots.txt"]
    site.pages["/robots.txt"] = Page(b"User-agent: *\nDisallow: /", 403)
    assert TEXT in await tools.fetch(f"{site.url}/a")


async def test_a_bad_page_is_a_clear_error_and_the_next_fetch_works(open_web, site):
    packer = zlib.compressobj(wbits=31)
    zeros = (packer.compress(bytes(1 << 20)) for _ in itertools.count())
    zipped = gzip.compress(ARTICLE.encode())
    bad_pages = {
        "/endless": (page(itertools.repeat(b"x " * 50_000)), "too large"),
        "/bomb": (page(zeros, Content_Encoding="gzip"), "too large"),
        "/not-gzip": (page(ARTICLE, Content_Encoding="gzip"), "damaged compressed"),
        "/half-gzip": (page(zipped[:100], Content_Encoding="gzip"), "damaged compressed"),
        "/half": (page(ARTICLE, Content_Length="99999"), "connection to 127.0.0.1 failed"),
        "/binary": (page(bytes(range(256)) * 9), "binary data, labelled text/html"),
        "/empty": (page(""), "it is empty"),
        "/gone": (Page(status=410), "HTTP 410 Gone"),
        "/nowhere": (Page(status=302), "HTTP 302"),
        "/loop": (redirect("/loop"), "redirects in a loop"),
        "/deeper": (lambda visit: redirect(visit.target + "?x"), "more than 10 times"),
        "/file": (redirect("file:///nothing"), "must start with http"),
        "/broken": (redirect("http://[::1"), "cannot be fetched"),
        "/leak": (redirect("/?key=a-known-secret"), "carries a secret"),
    }
    site.pages |= {path: bad for path, (bad, _) in bad_pages.items()} | {"/a": page(ARTICLE)}
    tools = open_web()
    tools.secrets.add("a-known-secret")
    for path, (_, expected) in bad_pages.items():
        assert expected in await tools.error("web_fetch", url=site.url + path)
    assert TEXT in await tools.fetch(f"{site.url}/a")


async def test_a_page_that_drips_runs_out_of_time(open_web, site, monkeypatch):
    monkeypatch.setattr(download, "SECONDS", 0.5)
    site.pages["/a"] = page(iter(lambda: site.closing.wait(0.02) or b"x", True))
    error = await open_web(respect_robots=False).error("web_fetch", url=f"{site.url}/a")
    assert "did not finish its answer in 0.5 s" in error
