"""What the broker passes on and what it refuses, against servers of the test's own."""

import gzip
import json
from base64 import b64encode

import pytest

from tests.support.tls_site import tls_site
from tests.support.workspace import until

pytestmark = pytest.mark.anyio
LOGIN = "Authorization: Bearer fuse-placeholder-forge"
JSON = "Content-Type: application/json"
STRANGER = "ghp_" + "dummy0" * 6


def basic(text):
    return f"Basic {b64encode(text.encode()).decode()}"


async def test_the_placeholder_becomes_the_token_in_a_login_header_only(rig):
    stream = await rig.connect()
    for name, form in [
        ("Authorization", "Bearer {}".format),
        ("Authorization", "{}".format),
        ("PRIVATE-TOKEN", "{}".format),
        ("Authorization", lambda token: basic(f"ann@example.com:{token}")),
        ("Authorization", lambda token: basic(f"{token}:x-oauth-basic")),
    ]:
        headers = (f"{name}: {form(rig.placeholder)}", f"X-Note: {rig.placeholder}")
        assert (await rig.send(f"GET /{rig.placeholder}", *headers, stream=stream)).body == b"ok"
        seen = rig.site.seen[-1]
        assert seen.headers[name] == form(rig.token)
        assert seen.headers["X-Note"] == seen.path[1:] == rig.placeholder
    assert rig.verdicts == ["allow"] * 5
    assert len({request.client for request in rig.site.seen}) == 1


async def test_a_write_asks_and_shows_its_body(rig):
    assert (await rig.send("POST /pulls", LOGIN, JSON, body=b'{"title": 1}')).status == 403
    assert rig.site.seen == []
    assert f"POST {rig.site.address}/pulls, as forge" == rig.decisions[0].segments[0].text
    assert rig.shown == ['{"title": 1}']
    rig.says_yes, large = True, bytes(3 << 20)
    chunked = b"%x\r\n%b\r\n0\r\n\r\n" % (len(large), large)
    await rig.send("PUT /file", "Transfer-Encoding: chunked", "Expect: 100-continue", body=chunked)
    assert rig.site.seen[0].body == large


async def test_a_request_that_could_mean_something_else_is_refused_and_judged(rig):
    rig.says_yes = True
    cases = [
        ("GET /", "Host: other.test"),
        ("GET /", "Host: localhost:1"),
        ("GET /", f"Host: {rig.site.address}", "Host: other.test"),
        ("GET https://other.test/",),
        ("POST /", "Content-Length: 0", "Content-Length: 5"),
        ("POST /", "Content-Length: 0", "Transfer-Encoding: chunked"),
        ("POST /", "Transfer-Encoding: gzip, chunked"),
        ("GET /", "Bad Name: 1"),
        ("GET /", "X-HTTP-Method-Override: DELETE"),
        ("GET /", "x_method_override: DELETE"),
        ("GET /", "X-Original-URL: /admin"),
        ("GET /", "X-Forwarded-Host: other.test"),
        ("GET /?a=1;%5Fmethod=DELETE",),
        ("GET /a/%2e%2E/admin",),
        ("GET /a/..;/admin",),
        ("TRACE /", LOGIN),
        ("get /",),
        ("GET /", "Connection: Upgrade", "Upgrade: websocket"),
    ]
    for case in cases:
        assert (await rig.send(*case)).status in (400, 403), case
    assert (await rig.send("POST /", body=b"a=1&_method=DELETE")).status == 403
    assert b"handshake" in (await rig.send("GET /", name="other.test")).body
    assert b"TLS only" in (await rig.send("GET /", LOGIN, secure=False)).body
    assert rig.verdicts == ["deny"] * (len(cases) + 3)
    assert rig.site.seen == []


async def test_a_strangers_token_is_refused_wherever_it_is(rig):
    rig.says_yes = True
    cases = [
        ("POST /", "Authorization: Bearer other"),
        ("POST /", LOGIN, "Authorization: Bearer other"),
        ("POST /", f"{LOGIN}, Bearer other"),
        ("POST /", f"Authorization: {basic('ann:other')}"),
        ("POST /", f"Authorization: {basic(f'{STRANGER}:{rig.placeholder}')}"),
        ("POST /", f"Authorization: {basic(f'{rig.placeholder}:{40 * chr(97)}')}"),
        ("POST /", LOGIN, "Private_Token: other"),
        ("POST /", LOGIN, "X-Vault-Token: other"),
        ("POST /", LOGIN, f"X-Note: {STRANGER}"),
        ("GET /", LOGIN, "Cookie: session=other"),
        ("GET /?access_token=other", LOGIN),
        ("GET /?private%5Ftoken=other",),
        (f"GET /?x={STRANGER}",),
    ]
    for case in cases:
        assert b"stranger" in (await rig.send(*case)).body, case
    assert b"stranger" in (await rig.send("GET /", LOGIN, site=rig.mirror)).body
    assert rig.site.seen == rig.mirror.seen == []
    assert STRANGER not in repr(rig.decisions)
    assert (await rig.send("GET /?page_token=1", "npm-auth-type: web")).body == b"ok"


async def test_a_mutation_cannot_pass_for_a_query(rig):
    def query(text, **more):
        return json.dumps({"query": text, **more}).encode()

    change = "mutation { deleteAll }"
    assert (await rig.send("POST /graphql", JSON, body=query('{ a(b: "mutation") }'))).body == b"ok"
    bodies = [
        query(change),
        query(f"# query\n{change}"),
        query(f"query A {{ a }} {change}", operationName="A"),
        query(f"{{ a }} #\u2028{change}"),
        query("{ a }", extensions={"persistedQuery": {}}),
        query("subscription { a }"),
        query("{ a"),
        b"[%b, %b]" % (query("{ a }"), query(change)),
        b'{"query": "mutation { deleteAll }", "\\u0071uery": "{ a }"}',
        query("{ a }") + b" " * (2 << 20) + b"x",
    ]
    for body in bodies:
        await rig.send("POST /graphql", JSON, body=body)
    await rig.send("POST /graphql?query=mutation%7Bx%7D", JSON, body=query("{ a }"))
    await rig.send("GET /graphql?query=%6Dutation%7Bx%7D")
    await rig.send("POST /graphql", body=query('{ a(b: "&query=mutation{x}&") }'))
    assert rig.verdicts == ["allow", *["ask"] * (len(bodies) + 3)]
    assert len(rig.site.seen) == 1


async def test_a_prompt_shows_a_binary_body_as_far_as_it_is_text(rig):
    await rig.send("POST /a.git/git-receive-pack", body=b"refs/heads/main" + b"\xff\x01" * 999)
    await rig.send("POST /issues", body="café au lait".encode("latin-1"))
    assert rig.shown == [
        "refs/heads/main\n[and binary data: 2013 bytes were read]",
        "caf\ufffd au lait",
    ]


async def test_a_read_only_host_takes_no_other_body(rig):
    rig.says_yes = True
    fetch = b"0032want " + b"a" * 40 + b"\n00000009done\n"
    audit = "POST /-/npm/v1/security/advisories/bulk"
    as_git = "Content-Type: application/x-git-upload-pack-request"
    for status, line, body, *headers in [
        (200, "GET /left-pad", b""),
        (200, "POST /a.git/git-upload-pack", fetch, as_git),
        (200, audit, gzip.compress(b'{"a": ["1.0.0"]}'), "Content-Encoding: gzip", JSON),
        (403, audit, b"the source code", JSON),
        (403, "POST /a.git/git-upload-pack", fetch + b"the source code", as_git),
        (403, "POST /a.git/git-receive-pack", b"0000"),
        (403, "PUT /left-pad", b"{}"),
        (403, "GET /left-pad", b"the source code"),
        (403, "DELETE /left-pad", b""),
    ]:
        assert (await rig.send(line, *headers, body=body, site=rig.mirror)).status == status, line
    plain = await rig.send("PUT /left-pad", body=b"{}", site=rig.mirror, secure=False)
    assert b"read_only" in plain.body
    assert len(rig.mirror.seen) == 3


@pytest.mark.parametrize("shape", ["whole", "split", "gzip", "gzip twice over", "base64"])
async def test_an_echoed_token_is_scrubbed(rig, shape):
    def echo(request):
        text = f"<{request.headers['Authorization']}>".encode()
        headers = {"X-Echo": text.decode(), "Set-Cookie": "session=1"}
        if shape.startswith("gzip"):
            parts = [text] if shape == "gzip" else [text[:15], text[15:]]
            text, headers["Content-Encoding"] = b"".join(map(gzip.compress, parts)), "gzip"
        return 200, headers, text if shape == "whole" else [bytes([byte]) for byte in text]

    rig.site.answer = echo
    login = f"Authorization: {basic(f'ann:{rig.placeholder}')}" if shape == "base64" else LOGIN
    reply = await rig.send("GET /", login, "Accept-Encoding: br", "Range: bytes=0-9")
    assert reply.body == reply.headers[b"x-echo"]
    assert reply.body.count(b"*") >= len(rig.token)
    assert b"set-cookie" not in reply.headers
    assert rig.site.seen[0].headers["Accept-Encoding"] == "identity"
    assert "Range" not in rig.site.seen[0].headers


async def test_a_reply_that_cannot_be_searched_is_withheld(rig):
    rig.site.answer = lambda request: (200, {"Content-Encoding": "br"}, rig.token.encode()[::-1])
    reply = await rig.send("GET /", LOGIN)
    assert (reply.status, b"compressed" in reply.body) == (502, True)


async def test_a_redirect_is_not_followed(rig):
    rig.site.answer = lambda request: (302, {"Location": f"{rig.mirror.url}/?t={rig.token}"}, b"")
    reply = await rig.send("GET /", LOGIN)
    assert reply.headers[b"location"].decode() == f"{rig.mirror.url}/?t={'*' * len(rig.token)}"
    assert rig.mirror.seen == []


async def test_the_token_goes_only_to_a_server_with_a_trusted_certificate(rig, project):
    with tls_site(project.root) as other:
        project.environment["SSL_CERT_FILE"] = str(other.ca_file)
    reply = await rig.send("GET /", LOGIN)
    assert (reply.status, b"certificate is not trusted" in reply.body) == (502, True)
    assert rig.site.seen == []


async def test_a_missing_token_is_named(rig, project):
    del project.environment["FORGE"]
    assert b"FORGE is not set" in (await rig.send("GET /", LOGIN)).body
    assert "FORGE is not set" in project.payloads("notice")[0]["text"]
    assert (await rig.send("GET /public")).body == b"ok"


async def test_a_host_that_hangs_up_between_requests_is_dialled_again(rig, monkeypatch):
    closed, close = [], rig.site.close_request
    monkeypatch.setattr(rig.site, "close_request", lambda each: (close(each), closed.append(1)))
    rig.site.hangs_up, stream = True, await rig.connect()
    for _ in range(2):
        assert (await rig.send("GET /", stream=stream)).body == b"ok"
        await until(lambda: closed)


async def test_listeners_hear_of_a_credential_hosts_reply_only(rig):
    heard = []

    async def listen(request, call):
        heard.append(request.path)

    rig.egress.reply_listeners.append(listen)
    await rig.send("GET /package", site=rig.mirror)
    await rig.send("GET /issue")
    assert heard == ["/issue"]
