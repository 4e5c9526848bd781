"""HTTP as it arrives: the three protocols, broken requests, and readers that stall."""

import gzip
import json
import socket
import subprocess

import h2.connection
import h2.events
import h2.settings
import httpx
import psutil
import pytest

from fuse_proto.gen.fuse.loop.v1 import loop_pb as pb
from tests.support.harness import PATIENCE, wait_for
from tests.support.net import ALICE, EVE, frame, served, until

SERVICE = "/fuse.loop.v1.LoopService"
ORIGIN = "https://app.example.com"
BEARER = {"authorization": f"Bearer {ALICE}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = {"requests_per_second": 10_000, "observers": 2}
    settings = {"cors_origins": ["https://App.example.com:443/"], "limits": limits}
    with served(tmp_path_factory.mktemp("net"), loop_server=settings) as server:
        yield server


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=PATIENCE) as client:
        yield client


@pytest.fixture
def bystander(server):
    """A client whose live stream must outlast the test, on the same connection."""
    client = server.client()
    events = client.observe(loop_id := client.start("one", interactive=True))
    until(events, "loop.parked")
    yield client
    client.call("Send", loop_id=loop_id, input="two")
    until(events, "loop.parked", content="you said two")
    events.close()


def frames(data):
    while data:
        end = 5 + int.from_bytes(data[1:5])
        yield data[0], data[5:end]
        data = data[end:]


def curl(server, rpc, content_type, body, *flags):
    command = ["curl", "-sS", "--noproxy", "*", "--data-binary", "@-", *flags]
    command += ["-H", f"Authorization: Bearer {ALICE}", "-H", f"Content-Type: {content_type}"]
    done = subprocess.run(
        [*command, f"{server.url}{SERVICE}/{rpc}"], input=body, stdout=-1, check=True
    )
    return done.stdout


@pytest.mark.parametrize("version", ["--http1.1", "--http2-prior-knowledge"])
def test_curl_speaks_connect_and_grpc_web(server, version):
    started = json.loads(curl(server, "StartLoop", "application/json", b'{"task":"hi"}', version))
    request = frame(json.dumps({"loop_id": started["loopId"], "from_seq": "1"}).encode())
    *events, end = frames(curl(server, "Observe", "application/connect+json", request, version))
    assert json.loads(events[0][1])["event"]["seq"] == "2"
    assert json.loads(events[-1][1])["event"]["kind"] == "loop.finished"
    assert end == (2, b"{}")

    request = frame(pb.ObserveRequest(loop_id=started["loopId"], from_seq=1).to_binary())
    *same, end = frames(curl(server, "Observe", "application/grpc-web+proto", request, version))
    assert [pb.ObserveEvent.from_binary(data) for _, data in same] == [
        pb.ObserveEvent.from_json(data) for _, data in events
    ]
    assert end == (0x80, b"grpc-status: 0\r\n")


def test_bytes_as_the_go_client_sends_them(server):
    """Spelled out, so that a renumbered field cannot pass by changing both sides."""
    client = server.client()
    unary, stream = client.channel.unary_unary, client.channel.unary_stream
    start = b"\x0a\x02hi" + b"\x12\x04kimi" + b"\x1a\x04acme" + b"\x20\x01"
    loop_id = unary(f"{SERVICE}/StartLoop")(start, metadata=client.metadata)
    assert (loop_id[:2], len(loop_id)) == (b"\x0a\x10", 18)
    send = loop_id + b"\x12\x04more" + b"\x1a\x04acme"
    assert unary(f"{SERVICE}/Send")(send, metadata=client.metadata) == b""
    events = stream(f"{SERVICE}/Observe")(
        loop_id + b"\x10\x01\x1a\x04acme", metadata=client.metadata
    )
    event = next(events)
    assert event[:1] + event[2:5] == b"\x0a\x08\x02\x12"
    # A server's first loop starts its sandbox before its turn.
    while b"turn.start" not in event:
        event = next(events)
    events.cancel()
    assert event.endswith(b'\x1a\x04root\x30\x01\x3a\x0aturn.start\x42\x0a{"turn":1}')


@pytest.mark.parametrize(
    ("rpc", "content_type", "body", "expected"),
    [
        ("StartLoop", "application/json", b'{"task": ', "invalid_argument"),
        ("StartLoop", "application/json", b'{"task": 5}', "invalid_argument"),
        ("StartLoop", "application/json", b'{"task": "\\ud800"}', "invalid_argument"),
        ("StartLoop", "application/json", b"[" * 100_000, "invalid_argument"),
        ("StartLoop", "application/proto", b"\x0a\x02\xff\xfe", "invalid_argument"),
        ("Observe", "application/connect+json", frame(b'{"x":' * 100_000), "invalid_argument"),
        ("StartLoop", "application/proto", b"\x7b" * 100_000, "invalid_argument"),
        ("StartLoop", "application/proto", b"\x0a\x7f", "invalid_argument"),
        ("StartLoop", "application/json", b" " * (8 << 20), "resource_exhausted"),
        ("Observe", "application/connect+proto", b"\0\0\0", "invalid_argument"),
        ("Observe", "application/connect+proto", b"\0\0\0\0\x09abc", "invalid_argument"),
        ("Observe", "application/connect+proto", frame(b"", 0x40), "invalid_argument"),
        ("Observe", "application/connect+proto", b"\0\xff\xff\xff\xff", "resource_exhausted"),
        ("Observe", "application/connect+json", frame(b'{"fromSeq": -1}'), "invalid_argument"),
        ("Send", "application/grpc-web", frame(b"\xff\xff"), "grpc-status: 3"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_malformed_request_gets_its_code(http, bystander, rpc, content_type, body, expected):
    reply = http.post(
        f"{SERVICE}/{rpc}", content=body, headers=BEARER | {"content-type": content_type}
    )
    assert expected in reply.text
    assert not any(word in reply.text for word in ("Traceback", ".py", "site-packages"))


def test_the_size_limit_counts_after_decompression(http):
    headers = BEARER | {"content-type": "application/json", "content-encoding": "gzip"}
    for size, status in ((10, 200), (20 << 20, 429)):
        body = gzip.compress(json.dumps({"task": "x" * size}).encode(), 1)
        assert (
            http.post(f"{SERVICE}/StartLoop", content=body, headers=headers).status_code == status
        )


def test_nothing_is_told_without_a_token(http):
    for path in (f"{SERVICE}/StartLoop", "/metrics", "/"):
        reply = http.post(path, content=b"{broken", headers={"content-type": "application/json"})
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
    odd = {"authorization": b"Bearer \xff", "x-other": b"\xfe"}
    assert http.post(f"{SERVICE}/StartLoop", json={}, headers=odd).status_code == 401


def test_cors_is_for_listed_origins_only(http):
    asking = {"access-control-request-method": "POST"}
    listed = http.options(f"{SERVICE}/Send", headers=asking | {"origin": ORIGIN})
    assert (listed.status_code, listed.headers["access-control-allow-origin"]) == (204, ORIGIN)
    assert "authorization" in listed.headers["access-control-allow-headers"]
    refused = http.post(f"{SERVICE}/Send", json={}, headers={"origin": ORIGIN})
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (401, ORIGIN)
    for origin in (f"{ORIGIN}.example.org", "http://app.example.com", "null"):
        for method in ("OPTIONS", "POST"):
            reply = http.request(method, f"{SERVICE}/Send", headers=asking | {"origin": origin})
            assert not [name for name in reply.headers if name.startswith("access-control")]


def test_early_replies_to_large_bodies_spare_the_connection(bystander):
    assert bystander.refusal("StartLoop", task="x" * (3 << 20))[0] == "RESOURCE_EXHAUSTED"
    good, bystander.metadata = bystander.metadata, [("authorization", "Bearer wrong")]
    assert bystander.refusal("StartLoop", task="x" * (3 << 20))[0] == "UNAUTHENTICATED"
    bystander.metadata = good


def test_a_connection_outlives_a_thousand_requests(bystander):
    check = bystander.channel.unary_unary("/grpc.health.v1.Health/Check")
    for _ in range(11):
        replies = [check.future(b"") for _ in range(100)]
        assert {reply.result() for reply in replies} == {b"\x08\x01"}


class Http2:
    """A client that does nothing unasked, such as granting room for more data."""

    def __init__(self, server):
        host, port = server.addr.split(":")
        self.socket = socket.create_connection((host, port), PATIENCE)
        self.h2 = h2.connection.H2Connection()
        self.h2.initiate_connection()

    def post(self, path, body, end=True):
        stream = self.h2.get_next_available_stream_id()
        headers = {":method": "POST", ":path": path, ":scheme": "http", ":authority": "localhost"}
        headers |= {"authorization": f"Bearer {EVE}", "content-type": "application/grpc"}
        self.h2.send_headers(stream, [*headers.items(), ("te", "trailers")])
        self.h2.send_data(stream, body, end_stream=end)
        return stream

    def until(self, kind):
        while True:
            self.socket.sendall(self.h2.data_to_send())
            data = self.socket.recv(65536)
            assert data, "the server closed the connection"
            if any(isinstance(event, kind) for event in self.h2.receive_data(data)):
                return


def test_data_after_the_reply_is_ignored(server):
    client = Http2(server)
    with client.socket:
        stream = client.post("/no.such.Service/Call", b"x", end=False)
        client.until(h2.events.StreamEnded)
        client.h2.send_data(stream, b"late")
        client.post("/grpc.health.v1.Health/Check", frame(b""))
        client.until(h2.events.TrailersReceived)


def test_a_message_waits_for_the_readers_window_and_keeps_its_place(server):
    eve, client, received = server.client(EVE), Http2(server), b""
    loop_id = eve.start("one")
    count = len(list(eve.observe(loop_id)))
    # Smaller than some of the events, and larger than others.
    client.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 100})
    with client.socket:
        client.until(h2.events.SettingsAcknowledged)
        client.post(f"{SERVICE}/Observe", frame(pb.ObserveRequest(loop_id=loop_id).to_binary()))
        while client.h2.open_outbound_streams:
            client.socket.sendall(client.h2.data_to_send())
            data = client.socket.recv(65536)
            assert data, "the server closed the connection"
            for event in client.h2.receive_data(data):
                if isinstance(event, h2.events.DataReceived):
                    received += event.data
                    client.h2.acknowledge_received_data(len(event.data), event.stream_id)
    numbers = []
    while received:
        end = 5 + int.from_bytes(received[1:5])
        numbers.append(pb.ObserveEvent.from_binary(received[5:end]).event.seq)
        received = received[end:]
    assert numbers == list(range(1, count + 1))


def test_stalled_readers_cost_little_slow_nobody_and_are_cleaned_up(server):
    eve, process = server.client(EVE), psutil.Process(server.process.pid)
    loop_id = eve.start("one", interactive=True)
    for _ in range(20):
        eve.call("Send", loop_id=loop_id, input="x" * 100_000)
    wait_for(lambda: eve.status(loop_id) == "parked")
    eve.call("CancelLoop", loop_id=loop_id)
    size = sum(len(str(event)) for event in eve.observe(loop_id))
    assert size > 2_000_000

    before, stalled = process.memory_info().rss, Http2(server)
    request = frame(pb.ObserveRequest(loop_id=loop_id).to_binary())
    port = stalled.socket.getsockname()[1]
    with stalled.socket:
        for _ in range(2):
            stalled.post(f"{SERVICE}/Observe", request)
            stalled.until(h2.events.ResponseReceived)
        assert server.client().run("hi")[-1]["payload"]["status"] == "done"
        wait_for(lambda: process.cpu_percent(0.1) == 0)
        # Both are still open: nothing has read the whole log into a buffer for them.
        assert eve.refusal("Observe", loop_id=loop_id)[0] == "RESOURCE_EXHAUSTED"
        assert process.memory_info().rss - before < 20 << 20
    wait_for(lambda: eve.refusal("Observe", loop_id="none")[0] == "NOT_FOUND")
    wait_for(lambda: port not in [c.raddr.port for c in process.net_connections() if c.raddr], 60)


def test_a_closed_connection_is_freed_at_once(server):
    process = psutil.Process(server.process.pid)
    before = process.num_fds()
    for _ in range(50):
        socket.create_connection(server.addr.split(":")).close()
    assert curl(server, "Nothing", "application/json", b"{}", "-w", "%{http_code}") == b"404"
    wait_for(lambda: process.num_fds() < before + 10, 60)


def test_bytes_that_are_not_http_end_only_their_connection(server, bystander):
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    for junk in (
        b"\x16\x03\x01junk\r\n\r\n",
        preface + b"\0\0\1\1\4\0\0\0\0x",
        b"GET /\xff HTTP/1.1\r\n\r\n",
    ):
        with socket.create_connection(server.addr.split(":"), PATIENCE) as connection:
            connection.sendall(junk)
            assert b"Traceback" not in connection.makefile("rb").read()


def test_stalled_readers_do_not_hold_up_the_exit(tmp_path):
    with served(tmp_path) as server:
        eve = server.client(EVE)
        loop_id = eve.start("one", interactive=True)
        for _ in range(6):
            eve.call("Send", loop_id=loop_id, input="x" * 1_000_000)
        wait_for(lambda: eve.status(loop_id) == "parked")
        request = frame(pb.ObserveRequest(loop_id=loop_id).to_binary())
        headers = {"authorization": f"Bearer {EVE}", "content-type": "application/connect+proto"}
        url, stalled = f"{server.url}{SERVICE}/Observe", Http2(server)
        with (
            stalled.socket,
            httpx.stream("POST", url, content=request, headers=headers, trust_env=False),
        ):
            stalled.post(f"{SERVICE}/Observe", request)
            stalled.until(h2.events.ResponseReceived)
            server.process.terminate()
            assert server.process.wait(PATIENCE) == 0
