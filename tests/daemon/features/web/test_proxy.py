import select
import socket
from base64 import b64encode

import pytest

from fuse_daemon.services.network import Upstream
from tests.support.web_site import WebSite, json_page, page

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def no_dns(monkeypatch):
    """As behind a mandatory proxy. `near.invalid` alone resolves, to this machine."""
    resolve = socket.getaddrinfo

    def only_near(host, *rest, **options):
        if host in ("127.0.0.1", b"127.0.0.1", "near.invalid", b"near.invalid"):
            return resolve("127.0.0.1", *rest, **options)
        raise socket.gaierror(socket.EAI_NONAME, "no such name")

    monkeypatch.setattr(socket, "getaddrinfo", only_near)


@pytest.fixture
def proxy(other_site):
    """It answers plain requests from its `pages`, and leads every tunnel to `far_end`."""

    class Handler(other_site.RequestHandlerClass):
        def do_CONNECT(self):
            other_site.tunnels.append((self.path, self.headers["Proxy-Authorization"]))
            self.send_response(200 if other_site.far_end else 403)
            self.end_headers()
            if other_site.far_end:
                with socket.create_connection(other_site.far_end.server_address) as server:
                    peers = {server: self.connection, self.connection: server}
                    while data := (ready := select.select(peers, [], [])[0][0]).recv(65536):
                        peers[ready].sendall(data)

    other_site.RequestHandlerClass, other_site.tunnels, other_site.far_end = Handler, [], None
    return other_site


async def test_both_tools_tunnel_through_the_users_proxy(open_web, proxy, identity):
    tls, certificate = identity
    tools = open_web(
        {"HTTPS_PROXY": f"http://me:p%40ss@{proxy.host}", "SSL_CERT_FILE": str(certificate)},
        private_hosts=["a.invalid:443", "b.invalid:443"],
        custom={"url": "https://a.invalid/search?q={query}"},
    )
    refused = await tools.error("web_search", query="x")
    assert "a.invalid (through the proxy) failed: 403" in refused
    with WebSite(tls) as proxy.far_end:
        proxy.far_end.pages["/a"] = page("far away", "text/plain")
        proxy.far_end.pages["/search"] = json_page({"results": [{"url": "https://a.invalid/a"}]})
        assert "https://a.invalid/a" in (await tools.run("web_search", query="x")).text
        assert "far away" in await tools.fetch("https://a.invalid/a")
        assert set(proxy.tunnels) == {("a.invalid:443", f"Basic {b64encode(b'me:p@ss').decode()}")}
        assert "verify failed" in await tools.error("web_fetch", url="https://b.invalid/a")
        assert not any("proxy-authorization" in visit.headers for visit in proxy.far_end.visits)


async def test_no_proxy_and_loopback_go_direct(open_web, site, proxy):
    site.pages["/a"], proxy.pages["/a"] = page("direct"), page("proxied")
    near = f"near.invalid:{site.server_port}"
    environment, listed = {"http_proxy": proxy.host}, [near, site.host]
    tools = open_web(environment, private_hosts=listed)
    assert (await tools.fetch(f"http://{near}/a")).endswith("proxied")
    assert proxy.targets == [f"http://{near}/robots.txt", f"http://{near}/a"]
    assert (await tools.fetch(f"{site.url}/a")).endswith("direct")
    tools = open_web(environment | {"NO_PROXY": "other, .invalid"}, private_hosts=listed)
    assert (await tools.fetch(f"http://{near}/a")).endswith("direct")


async def test_the_proxy_is_no_way_around_the_address_check(open_web, site, proxy):
    tools = open_web({"ALL_PROXY": proxy.url})
    for host in ("near.invalid", "unresolved.invalid"):
        url = f"http://{host}:{site.server_port}/"
        assert "research.private_hosts" in await tools.error("web_fetch", url=url)
    assert proxy.visits == site.visits == []


@pytest.mark.parametrize(
    "value", ["ftp://me:hush@127.0.0.1", "http://me:hush@127.0.0.1:x", "127.0.0.1:99999", "http://"]
)
async def test_a_malformed_proxy_is_named_without_its_password(open_web, value):
    tools = open_web({"HTTPS_PROXY": value}, custom={"url": "https://a.invalid/?q={query}"})
    error = await tools.error("web_search", query="x")
    assert "HTTPS_PROXY" in error
    assert "hush" not in error


async def test_a_name_that_is_not_valid_punycode_is_a_clear_error(open_web):
    assert "cannot be fetched" in await open_web().error("web_fetch", url="http://xn--a.invalid/")


@pytest.mark.parametrize("scheme", ["https", "HTTPS"])
async def test_a_secure_proxy_is_checked_even_for_a_plain_page(identity, scheme):
    _, certificate = identity
    environment = {"HTTP_PROXY": f"{scheme}://proxy.invalid", "SSL_CERT_FILE": str(certificate)}
    trust = await Upstream.of("http://a.invalid/", environment).trust()
    assert trust.cert_store_stats()["x509"] == 1
