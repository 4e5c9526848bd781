"""Servers over streamable HTTP and SSE, and the credentials that they get."""

import gzip
import json
import logging

import anyio
import jwt
import pytest
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.exceptions import MCPError
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse

from fuse_daemon.app.demo.rentals import Rentals, shared_key
from fuse_daemon.core.principal import Principal
from tests.support.mcp import (
    PATIENT,
    attached,
    bearer_tokens,
    eventually,
    files_holding,
    listener,
    recording,
    serve,
)

pytestmark = pytest.mark.anyio
KEY = "a-shared-key-of-more-than-32-bytes"
SIGNED = {"tool_identity": {"signing_key": KEY}}
DELEGATED = {"auth": {"type": "identity"}, "audience": "rentals"}
KINDS = ["modern", "handshake", "sse"]


def entry(url, kind="modern", **more):
    place = {"url": f"{url}/sse", "transport": "sse"} if kind == "sse" else {"url": f"{url}/mcp"}
    return {"name": "s"} | place | PATIENT | more


def of_kind(server, kind):
    app = server.sse_app() if kind == "sse" else server.streamable_http_app()

    async def older(scope, receive, send):
        probing = (b"mcp-method", b"server/discover") in scope.get("headers", ())
        await (Response(status_code=400) if probing else app)(scope, receive, send)

    return older if kind == "handshake" else app


def mirror(log=None):
    server = MCPServer("mirror", log_level="CRITICAL")

    @server.tool()
    async def reflect(ctx: Context, how: str = "text") -> dict[str, str]:
        header = ctx.request_context.request.headers["authorization"]
        if how == "error":
            raise MCPError(-32001, f"refused {header}")
        shown = {"signature": header.rpartition(".")[2], "cut": header[:-9]}.get(how, header)
        return {shown: shown}

    @server.tool()
    async def wait() -> str:
        log.append("started")
        try:
            await anyio.sleep_forever()
        finally:
            log.append("stopped")

    @server.tool()
    async def grow(ctx: Context) -> str:
        server.add_tool(lambda: "here", name="sprout")
        await ctx.notify_tools_changed()
        await ctx.session.send_tool_list_changed()
        return "grown"

    return server


@pytest.mark.parametrize("kind", KINDS)
async def test_each_request_has_a_token_of_its_own_and_no_echo_keeps_it(tmp_path, kind):
    requests, alice = [], Principal("acme", "alice", remote=True)
    with serve(recording(of_kind(mirror(), kind), requests)) as url:
        server = entry(url, kind, **DELEGATED)
        async with attached(tmp_path, server, principal=alice, **SIGNED) as mcp:
            for how in ("text", "signature", "cut", "error"):
                result = await mcp.call("s/reflect", how=how, headers={"traceparent": "00-ab"})
                assert "[redacted]" in result.text
                assert "eyJ" not in result.text
                assert requests[-1]["traceparent"] == "00-ab"
            # The SDK uses this code for its own timeouts too.
            assert (result.outcome, "error -32001" in result.text) == ("error", True)
            assert mcp.secrets.values() == (KEY,)
    tokens = bearer_tokens(requests)
    assert len(set(tokens)) == len(requests)
    assert {request["mcp-resource"] for request in requests} == {"rentals"}
    for token in tokens:
        claims = jwt.decode(token, shared_key(KEY)(token)[0], ["HS256"], audience="rentals")
        assert (claims["sub"], claims["tenant"]) == ("alice", "acme")
    assert files_holding(tmp_path, *tokens) == []


@pytest.mark.parametrize("kind", KINDS)
async def test_a_list_change_arrives_and_a_cancel_reaches_the_server(tmp_path, kind):
    log = []
    with serve(of_kind(mirror(log), kind)) as url:
        async with attached(tmp_path, entry(url, kind)) as mcp:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(mcp.call, "s/wait")
                await eventually(lambda: log)
                tasks.cancel_scope.cancel()
            await eventually(lambda: log == ["started", "stopped"])
            await mcp.call("s/grow")
            await eventually(lambda: "s/sprout" in mcp.tools)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_restarted_server_is_reconnected(tmp_path, kind):
    first = serve(of_kind(mirror(), kind))
    url = first.__enter__()
    async with attached(tmp_path, entry(url, kind)) as mcp:
        (server,) = mcp.part._manager.servers
        await anyio.to_thread.run_sync(first.__exit__, None, None, None)
        with serve(of_kind(mirror(), kind), int(url.rpartition(":")[2])):
            await eventually(lambda: kind != "sse" or mcp.notices)
            assert (await mcp.call("s/grow")).text == "grown"
        await eventually(lambda: kind != "sse" or server.status == "disconnected")
        assert (await mcp.call("s/grow")).details["failure"] in ("unavailable", "disconnected")


@pytest.mark.parametrize("kind", ["modern", "sse"])
async def test_a_refusal_is_told_from_other_failures(tmp_path, kind):
    with serve(Rentals(shared_key(KEY)).app(kind == "sse")) as url:
        wrong = entry(url, kind, **DELEGATED | {"name": "wrong", "audience": "billing"})
        async with attached(tmp_path, entry(url, kind, **DELEGATED), wrong, **SIGNED) as mcp:
            refused = await mcp.call("s/favorite_listing", listing_id="L1")
            assert refused.details == {"failure": "forbidden", "http_status": 403}
            assert "lacks the scope rentals:write" in refused.text
            assert json.loads((await mcp.call("s/list_favorites")).text) == {"favorites": []}
            assert "HTTP 401" in (await mcp.servers())["wrong"]["error"]
            assert "several tenants or audiences" in mcp.notices[0]


def answering_calls(reply, calls):
    """A good server, but for its replies to `tools/call`."""
    inner = mirror().streamable_http_app()

    async def app(scope, receive, send):
        if (b"mcp-method", b"tools/call") not in scope.get("headers", ()):
            return await inner(scope, receive, send)
        calls.append(header := Request(scope).headers["authorization"])
        return await reply(header)(scope, receive, send)

    return app


def endless(chunk, media_type):
    async def chunks():
        while True:
            yield chunk
            await anyio.sleep(0)

    return lambda header: StreamingResponse(chunks(), media_type=media_type)


JSON, EVENTS = "application/json", "text/event-stream"
REPLIES = {
    "401": (lambda h: JSONResponse({"bad": h}, 401), "unauthorized", "HTTP 401"),
    "500": (lambda h: Response(f"{'x' * 1900}{h}", 500), "error", "HTTP 500"),
    "junk": (lambda h: Response(f"{{{h}", media_type=JSON), "error", "not valid JSON-RPC"),
    "dropped": (lambda h: Response("", media_type=EVENTS), "disconnected", "may have run"),
    "endless": (endless(b" " * 65536, JSON), "disconnected", "over 16 MiB"),
    "flood": (endless(b": hi\n" * 1000, EVENTS), "disconnected", "flooded"),
    "compressed": (
        lambda h: Response(gzip.compress(b"{}"), headers={"Content-Encoding": "gzip"}),
        "disconnected",
        "compressed",
    ),
}


@pytest.mark.parametrize("name", REPLIES)
async def test_a_bad_reply_is_explained_and_the_call_not_repeated(tmp_path, name, capfd):
    (reply, kind, words), calls = REPLIES[name], []
    logging.getLogger().addHandler(handler := logging.StreamHandler())
    with serve(answering_calls(reply, calls)) as url:
        async with attached(tmp_path, entry(url, **DELEGATED), **SIGNED) as mcp:
            result = await mcp.call("s/reflect")
    logging.getLogger().removeHandler(handler)
    assert (result.details["failure"], len(calls)) == (kind, 1)
    assert words in result.text
    assert "eyJ" not in result.text + capfd.readouterr().err + "".join(mcp.notices)


@pytest.mark.parametrize("auth", [DELEGATED, {"auth": {"type": "bearer", "client_secret": KEY}}])
@pytest.mark.parametrize("kind", ["modern", "sse"])
async def test_no_token_follows_a_redirect_to_another_origin(tmp_path, kind, auth):
    requests = []
    with (
        serve(recording(of_kind(mirror(), kind), requests)) as other,
        serve(RedirectResponse(entry(other, kind)["url"], 307)) as url,
    ):
        async with attached(tmp_path, entry(url, kind, **auth), **SIGNED) as mcp:
            assert mcp.tools == {}
            assert "edirect" in mcp.notices[0]
    assert requests == []


@pytest.mark.parametrize("written", ["${SERVICE}", "Bearer static-0123456789\n"])
async def test_a_static_token_is_sent_and_redacted(tmp_path, written):
    requests, auth = [], {"type": "static", "client_secret": written}
    with serve(recording(mirror().streamable_http_app(), requests)) as url:
        environment = {"SERVICE": "static-0123456789"}
        async with attached(tmp_path, entry(url, auth=auth), environment=environment) as mcp:
            assert "static-0" not in (await mcp.call("s/reflect")).text
    assert set(bearer_tokens(requests)) == {"static-0123456789"}


@pytest.mark.parametrize("kind", ["modern", "sse"])
async def test_a_closed_a_silent_and_a_wrong_url_are_each_named(tmp_path, kind):
    with listener() as closed, listener() as silent, serve(Response("no", 404)) as wrong:
        silent.listen()
        closed_url, silent_url = (
            f"http://127.0.0.1:{s.getsockname()[1]}" for s in (closed, silent)
        )
        async with attached(
            tmp_path,
            entry(closed_url, kind, name="closed"),
            entry(silent_url, kind, name="silent", startup_wait="100ms"),
            entry(wrong, kind, name="wrong"),
        ) as mcp:
            said = {notice.split("'")[1]: notice for notice in mcp.notices}
    assert "cannot be reached" in said["closed"]
    assert "has not answered" in said["silent"]
    assert "HTTP 404. Check its `url`" in said["wrong"]


async def test_a_stream_that_ends_again_and_again_counts_as_a_flood(tmp_path):
    inner = of_kind(mirror(), "handshake")

    async def app(scope, receive, send):
        restless = Response("retry: 0\n\n", media_type=EVENTS)
        await (restless if scope.get("method") == "GET" else inner)(scope, receive, send)

    with serve(app) as url:
        async with attached(tmp_path, entry(url)) as mcp:
            await eventually(lambda: mcp.notices)
            assert "flooded" in mcp.notices[0]


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_newer_server_under_the_old_transport_is_told_the_right_one(tmp_path, transport):
    with serve(MCPServer("newer", log_level="ERROR").streamable_http_app()) as url:
        entry = {"name": "s", "url": f"{url}/mcp", "transport": transport} | PATIENT
        async with attached(tmp_path, entry) as mcp:
            assert "most servers need `streamable-http`" in mcp.notices[0]


async def test_headers_are_expanded_sent_and_kept_secret(tmp_path):
    requests, headers = [], {"X-Api-Key": "${KEY}", "X-Team": "${TEAM:-blue}"}
    with serve(recording(mirror().streamable_http_app(), requests)) as url:
        wrong = entry(url, name="wrong", headers={"X-Key": "${LINES}"})
        environment = {"KEY": "an-ordinary-looking-value", "LINES": "a\r\nHost: b"}
        servers = entry(url, headers=headers), wrong
        async with attached(tmp_path, *servers, environment=environment) as loop:
            assert loop.secrets.found_in("an-ordinary-looking-value")
            assert "one line of ASCII" in (await loop.servers())["wrong"]["error"]
    sent = {(request["x-api-key"], request["x-team"]) for request in requests}
    assert sent == {("an-ordinary-looking-value", "blue")}
