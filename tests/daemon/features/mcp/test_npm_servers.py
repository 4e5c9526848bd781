"""The protocol's own reference servers."""

import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tests.support.mcp import PATIENT, SCRIPT, attached, listener, npm_program, serve

pytestmark = pytest.mark.anyio


async def test_everything_gives_text_images_structures_and_resources(tmp_path):
    entry = {"name": "all", "command": [npm_program("server-everything")]} | PATIENT
    async with attached(tmp_path, entry) as mcp:
        assert mcp.notices == []
        assert (await mcp.call("all/echo", message="hi")).text == "Echo: hi"
        assert (await mcp.call("all/get-sum", a="one", b=2)).is_error
        (image,) = (await mcp.call("all/get-tiny-image")).images
        assert image.startswith("data:image/png;base64,iVBOR")
        weather = await mcp.call("all/get-structured-content", location="Chicago")
        assert "temperature" in json.loads(weather.text)
        assert "[resource link demo://" in (await mcp.call("all/get-resource-links")).text
        listed = (await mcp.call("all/list_resources")).text
        assert "{resourceId}" in listed
        assert (await mcp.call("all/read_resource", uri=listed.split()[0])).text.startswith("# ")
        missing = await mcp.call("all/read_resource", uri="demo://nothing")
        assert missing.details == {"failure": "error"}


async def test_filesystem_works_inside_its_grant_only(tmp_path):
    notes, other = tmp_path / "notes", tmp_path / "other"
    for folder in (notes, other):
        folder.mkdir()
        (folder / "a.txt").write_text("first")
    # The server itself would allow both folders.
    entry = {"name": "fs", "command": [npm_program("server-filesystem"), str(tmp_path)]} | PATIENT
    async with attached(tmp_path, entry | {"sandbox": {"write_roots": [str(notes)]}}) as mcp:
        assert (await mcp.call("fs/read_text_file", path=f"{notes}/a.txt")).text == "first"
        assert not (await mcp.call("fs/write_file", path=f"{notes}/b.txt", content="b")).is_error
        assert (await mcp.call("fs/read_text_file", path=f"{other}/a.txt")).is_error
    assert (notes / "b.txt").read_text() == "b"


@pytest.mark.parametrize(
    ("argument", "transport", "path"),
    [("streamableHttp", "streamable-http", "mcp"), ("sse", "http", "sse")],
)
async def test_everything_works_over_http(tmp_path, argument, transport, path):
    with listener() as free:
        port = free.getsockname()[1]
    entry = {"name": "all", "transport": transport, "url": f"http://127.0.0.1:{port}/{path}"}
    with subprocess.Popen(
        [npm_program("server-everything"), argument],
        env={"PATH": os.environ["PATH"], "PORT": str(port)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            next(line for line in process.stderr if str(port).encode() in line)
            async with attached(tmp_path, entry | PATIENT) as mcp:
                assert (await mcp.call("all/echo", message="hi")).text == "Echo: hi"
                assert (await mcp.call("all/get-tiny-image")).images
                assert mcp.notices == []
        finally:
            process.kill()


async def test_npx_downloads_a_server_into_its_own_cache(tmp_path):
    manifest = {"name": "notes", "version": "1.0.0", "bin": {"notes": "server.py"}}
    program = b"#!/usr/bin/env python3\n" + Path(SCRIPT).read_bytes()
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, data in (("package.json", json.dumps(manifest).encode()), ("server.py", program)):
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))

    async def registry(scope, receive, send):
        if scope["type"] == "http":
            version = manifest | {"dist": {"tarball": f"{Request(scope).base_url}notes.tgz"}}
            index = {"name": "notes", "dist-tags": {"latest": "1.0.0"}}
            reply = JSONResponse(index | {"versions": {"1.0.0": version}})
            is_tarball = scope["path"].endswith(".tgz")
            await (Response(packed.getvalue()) if is_tarball else reply)(scope, receive, send)

    with serve(registry) as url:
        entry = PATIENT | {
            "name": "s",
            "command": ["npx", "-y", "notes"],
            "env": {"npm_config_registry": url, "npm_config_audit": "false"},
            "sandbox": {"network": {"host_ports": [int(url.rpartition(":")[2])]}},
        }
        async with attached(tmp_path, entry) as mcp:
            assert mcp.notices == []
            assert (await mcp.call("s/echo")).text == "{}"
    assert list((tmp_path / "home/.fuse/mcp").rglob("node_modules/notes/server.py"))
    assert [path.name for path in (tmp_path / "home").iterdir()] == [".fuse"]
