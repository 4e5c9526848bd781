import socket
from base64 import b64encode
from contextlib import ExitStack

import anyio
import pytest

from fuse_daemon.engine.tool import CallContext, Ruling
from fuse_sandbox.spec import PROXY_PORT
from tests.support.workspace import free_port, put, until, web_server

pytestmark = pytest.mark.anyio
# curl passes the proxy by for localhost, unless told not to.
PROXIED = "curl -sS --fail-with-body --noproxy ''"
SEND_RAW = f"exec 3<>/dev/tcp/127.0.0.1/{PROXY_PORT}; cat request >&3; cat <&3"


@pytest.fixture
def site():
    with web_server({"/page": b"hello"}) as server:
        yield server


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """Every name but `far.test` leads to loopback, and no query leaves the machine."""
    names, resolve = [], socket.getaddrinfo

    def local(host, *args, **options):
        names.append(name := host.decode() if isinstance(host, bytes) else host)
        if name == "far.test":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve("127.0.0.1", *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", local)
    return names


async def yes(tool, args, call):
    return Ruling("addresses" not in args, "It is private.")


async def test_there_is_no_way_out_but_the_proxy(site, loop):
    assert "host_ports" in await loop.fails(f"curl -sS http://127.0.0.1:{site.port}/page")
    assert await loop.ok("tail -n +3 /proc/net/dev | cut -d: -f1 | xargs") == "lo\n"
    assert site.seen == []


async def test_a_refused_host_is_not_even_looked_up(project, site, loop, lookups):
    text = await loop.fails(f"curl -sSp http://unknown.test:{site.port}/page")
    assert f"The sandbox blocked unknown.test:{site.port}: Permission denied." in text
    assert project.asked == [("network", {"host": "unknown.test", "port": site.port}, "call")]
    assert project.payloads("sandbox.block") == [{"reason": "network"}]
    assert lookups == site.seen == []


async def test_a_private_address_needs_its_name_in_the_config(project, site):
    project.review = yes
    async with project.open(sandbox={"network": {"allow": ["*.test", "Mirror.test"]}}) as loop:
        for host in ("other.test", "127.0.0.1", "[::ffff:127.0.0.1]"):
            assert "private" in await loop.fails(f"{PROXIED} http://{host}:{site.port}/page")
        assert site.seen == []
        for tunnel in ("", "-p"):
            assert (
                await loop.ok(f"{PROXIED} {tunnel} http://mirror.test:{site.port}/page") == "hello"
            )


async def test_a_request_names_the_host_that_was_judged(project, site):
    project.review = yes
    async with project.open(sandbox={"network": {"allow": ["site.test"]}}) as loop:
        await loop.ok(f"{PROXIED} -H 'Host: other.test' http://site.test:{site.port}/page")
        assert "cannot be reached" in await loop.fails(f"{PROXIED} http://far.test/")
    assert site.seen[0][1].get_all("Host") == [f"site.test:{site.port}"]


@pytest.mark.parametrize(
    "head",
    [
        "GET /page HTTP/1.1\r\nHost: {site}",
        "GET https://{site}/page HTTP/1.1\r\nHost: {site}",
        "GET http://{site}/page HTTP/1.1\r\nHost: a\r\nHost: b",
        "GET http://{site}/page HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\nContent-Length: 1",
        "GET http://{site}/ HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
    ],
)
async def test_a_doubtful_request_is_refused(project, site, loop, head):
    put(project.path / "request", head.format(site=f"site.test:{site.port}") + "\r\n\r\n")
    assert (await loop.ok(SEND_RAW)).startswith("HTTP/1.1 400 ")
    assert project.asked == site.seen == []


async def test_a_second_request_on_a_connection_is_not_passed_on(project):
    project.review = yes
    requests = [
        f"GET http://{host}/ HTTP/1.1\r\nHost: x\r\n\r\n" for host in ("far.test", "b.test")
    ]
    put(project.path / "request", "".join(requests))
    with socket.create_server(("127.0.0.1", 0)) as upstream:
        project.environment["HTTP_PROXY"] = f"127.0.0.1:{upstream.getsockname()[1]}"

        def answer_and_read():
            with upstream.accept()[0] as connection:
                connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
                return connection.makefile("rb").read()

        async with project.open() as loop, anyio.create_task_group() as tasks:
            tasks.start_soon(loop.ok, SEND_RAW)
            received = await anyio.to_thread.run_sync(answer_and_read)
    assert b"far.test" in received
    assert b"b.test" not in received


async def test_a_tunnel_needs_no_host_header_and_keeps_early_bytes(project, site):
    project.review = yes
    tunnel = f"CONNECT site.test:{site.port} HTTP/1.1\r\n\r\n"
    put(project.path / "request", f"{tunnel}GET /page HTTP/1.0\r\n\r\n")
    async with project.open(sandbox={"network": {"allow": ["site.test"]}}) as loop:
        assert (await loop.ok(SEND_RAW)).endswith("hello")


async def test_asks_are_grouped_by_host_and_pause_the_timeout(project, site, clock):
    async def slow_person(*_):
        # Only while the question is open does the test leave the clock to fuse.
        held.close()
        await anyio.sleep(0.1)
        held.enter_context(clock.paused())
        return Ruling(True, by_human=True)

    project.review = slow_person
    async with project.open(sandbox={"network": {"allow": ["site.test"]}}) as loop:
        fetch = f"{PROXIED} http://site.test:{site.port}/page"
        with ExitStack() as held:
            held.enter_context(clock.paused())
            assert await loop.ok(f"{fetch} & {fetch} & {fetch}; wait") == "hello" * 3
    assert len(project.asked) == 1


async def test_a_connection_counts_for_the_call_that_made_it(project, site):
    project.review = yes

    def fetch(name):
        proxy = f"-x 127.0.0.1:{PROXY_PORT}"
        return f"until [ -e go ]; do sleep .01; done; curl -s {proxy} {name}.test; touch {name}"

    async def run(name, command):
        await loop.workspace.shell.run(f"touch {name}.started; {command}", call=CallContext(name))

    async with project.open(sandbox={"network": {"host_ports": [site.port]}}) as loop:
        direct = f"curl -s localhost:{site.port}; touch direct"
        await run("job", f"setsid env -i sh -c '{fetch('job')}; {direct}' &")
        async with anyio.create_task_group() as tasks:
            for name in ("first", "second"):
                tasks.start_soon(run, name, fetch(name))
                await until((project.path / f"{name}.started").exists)
            put(project.path / "go")
        await until((project.path / "direct").exists)
    assert {(args["host"], call) for _, args, call in project.asked} == {
        ("localhost", "job"),
        *((f"{name}.test", name) for name in ("job", "first", "second")),
    }


async def test_an_ask_is_withdrawn_when_the_command_gives_up(project, loop):
    withdrawn = anyio.Event()

    async def absent_person(*_):
        (project.path / "asked").touch()
        try:
            await anyio.sleep_forever()
        finally:
            withdrawn.set()

    project.review = absent_person
    await loop.ok("curl -s http://site.test/ & until [ -e asked ]; do sleep .01; done; kill $!")
    with anyio.fail_after(60):
        await withdrawn.wait()


async def test_an_upstream_proxy_is_used_and_its_password_stays_outside(project, site):
    project.review = yes
    with web_server({"http://far.test/page": b"relayed"}) as upstream:
        url = f"http://user:pass%40word1@127.0.0.1:{upstream.port}"
        project.environment |= {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "near.test"}
        async with project.open(sandbox={"network": {"allow": ["near.test"]}}) as loop:
            assert await loop.ok(f"{PROXIED} http://far.test/page") == "relayed"
            await loop.fails(f"{PROXIED} https://far.test/")
            assert await loop.ok(f"{PROXIED} http://near.test:{site.port}/page") == "hello"
            assert "private" in await loop.fails(f"{PROXIED} http://inner.test/")
            assert "word1" not in await loop.ok("env")
    login = f"Basic {b64encode(b'user:pass@word1').decode()}"
    seen = [(target, headers["Proxy-Authorization"]) for target, headers in upstream.seen]
    assert seen == [("http://far.test/page", login), ("far.test:443", login)]


async def test_a_read_only_host_is_judged_on_plain_http_through_an_upstream_proxy(project):
    project.review = yes
    with web_server({"http://far.test:80/page": b"relayed"}) as upstream:
        project.environment["HTTP_PROXY"] = f"http://127.0.0.1:{upstream.port}"
        async with project.open(sandbox={"network": {"read_only": ["far.test"]}}) as loop:
            assert await loop.ok(f"{PROXIED} http://far.test/page") == "relayed"
    assert [(tool, args["read_only"]) for tool, args, _ in project.asked] == [("http", True)]


async def test_closing_the_tunnels_ends_them_and_the_next_is_judged_anew(project, site):
    project.review = yes
    tunnel = f"CONNECT site.test:{site.port} HTTP/1.1\r\n\r\n"
    put(project.path / "request", tunnel)
    async with project.open(sandbox={"network": {"allow": ["site.test"]}}) as loop:
        await loop.ok(f"({SEND_RAW}; {PROXIED} site.test:{site.port}/page) > seen &")
        await until(
            lambda: (project.path / "seen").exists() and (project.path / "seen").read_text()
        )
        assert [*map(str, loop.workspace.egress.close_tunnels())] == [f"site.test:{site.port}"]
        await until(lambda: site.seen)
    assert len(project.asked) == 2


@pytest.mark.parametrize("key", ["host_ports", "allow"])
async def test_a_host_port_is_reachable_inside(project, site, key):
    project.review = yes
    network = {key: [site.port if key == "host_ports" else f"localhost:{site.port}"]}
    async with project.open(sandbox={"network": network}) as loop:
        assert await loop.ok(f"curl -sS http://localhost:{site.port}/page") == "hello"


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
async def test_a_dev_server_stays_up_and_can_be_published(project, address):
    port = free_port()
    async with project.open(sandbox={"network": {"publish_ports": [port]}}) as loop:
        await loop.ok(f"echo served > page; python3 -m http.server -b {address} {port} &")
        host = f"[{address}]" if ":" in address else address
        wait = f"until curl -sf http://{host}:{port}/page; do sleep .05; done"
        assert await loop.ok(wait) == "served\n"
        async with await anyio.connect_tcp("127.0.0.1", port) as visitor:
            await visitor.send(b"GET /page HTTP/1.0\r\n\r\n")
            assert b"".join([chunk async for chunk in visitor]).endswith(b"served\n")
    socket.create_server(("127.0.0.1", port)).close()


async def test_a_port_that_cannot_be_opened_is_reported(project):
    async with project.open(sandbox={"network": {"host_ports": [80]}}) as loop:
        await loop.ok("true")
    assert "cannot open port 80" in project.payloads("notice")[0]["text"]


async def test_a_port_that_is_taken_is_reported(project, site):
    async with project.open(sandbox={"network": {"publish_ports": [site.port]}}) as loop:
        with anyio.fail_after(60):
            while (text := await loop.ok("true")) == "[No output.]":
                pass
    assert f"Port {site.port} is not published" in text
