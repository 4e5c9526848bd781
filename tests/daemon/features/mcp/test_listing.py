"""A malformed entry costs only itself."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from fuse_daemon.features.mcp.encoding import INVALID, mark_invalid
from tests.support.mcp import PATIENT, attached, serve, stdio

OBJECT = {"type": "object"}
MALFORMED = [
    {"name": "bare"},
    {"name": "array", "inputSchema": {"type": "array"}},
    {"name": "cut", "description": "half \ud83d", "inputSchema": OBJECT},
    {"name": "number", "description": 5, "inputSchema": OBJECT},
    None,
]


def assert_names_each(notices):
    (notice,) = notices
    for words in ("bare: its inputSchema", "array: its inputSchema.type", "cut: its text is not"):
        assert words in notice
    assert "number: its description" in notice
    assert "(no name): " in notice


@pytest.mark.anyio
async def test_on_stdio(tmp_path):
    server = stdio("s", "extra", env={"TOOLS": json.dumps(MALFORMED)})
    async with attached(tmp_path, server) as mcp:
        assert len(mcp.tools) == 12
        assert (await mcp.call("s/echo", a=1)).text == '{"a": 1}'
        assert_names_each(mcp.notices)


@pytest.mark.anyio
@pytest.mark.parametrize("streaming", [False, True])
async def test_over_http_with_resources_and_results(tmp_path, streaming):
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}, "resources": {}},
            "serverInfo": {"name": "kit", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "ping", "inputSchema": OBJECT}, *MALFORMED]},
        "tools/call": {"content": [{"type": "text", "text": "😀 \ud83d"}]},
        "resources/list": {"resources": [{"name": "nowhere"}, {"name": "a", "uri": "kit://a"}]},
        "resources/templates/list": {"resourceTemplates": []},
    }

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return
        request, response = Request(scope, receive), Response(status_code=405)
        message = await request.json() if request.method == "POST" else {}
        if message.get("method") in results:
            reply = {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]}
            body = f"data: {json.dumps(reply)}\n\n" if streaming else json.dumps(reply)
            kind = "text/event-stream" if streaming else JSONResponse.media_type
            response = StreamingResponse(iter(re.findall("(?s).{1,7}", body)), media_type=kind)
        elif message:
            response = Response(status_code=400 if "id" in message else 202)
        await response(scope, receive, send)

    with serve(app) as url:
        async with attached(tmp_path, {"name": "s", "url": url} | PATIENT) as mcp:
            assert list(mcp.tools) == ["s/ping", "s/list_resources", "s/read_resource"]
            assert (await mcp.call("s/ping")).text == "😀 \ufffd"
            listed = (await mcp.call("s/list_resources")).text.splitlines()
            assert listed == ["about:  [malformed, left out]", "kit://a  a"]
            assert_names_each(mcp.notices)


@given(st.lists(st.sampled_from(["\\", "u", "d83d", "\ud83d", "\ude00", "😀", "é"])).map("".join))
def test_only_half_pairs_are_marked(text):
    line = json.dumps(text)
    expected = re.sub("[\ud800-\udfff]", INVALID, json.loads(line))
    assert json.loads(mark_invalid(line.encode())) == expected


def test_a_byte_that_is_not_utf_8_is_marked():
    assert json.loads(mark_invalid(b'"caf\xe9 \xc3\xa9"')) == f"caf{INVALID} é"
