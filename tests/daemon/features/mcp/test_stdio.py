"""Servers on stdio: what they list, and how they fail."""

import json
import subprocess
import sys

import anyio
import psutil
import pytest

from fuse_daemon.engine.tool import BadArguments
from fuse_daemon.features.mcp.log import read_log
from fuse_daemon.features.mcp.owner import server_folder
from tests.support.mcp import PATIENT, SCRIPT, attached, eventually, stdio

pytestmark = pytest.mark.anyio


@pytest.fixture
def state(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/seen").touch()
    return tmp_path / "state"


def seen(state):
    return (state / "seen").read_text().split()


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
async def test_each_older_version_lists_all_pages_and_calls(tmp_path, version):
    async with attached(tmp_path, stdio(env={"VERSION": version})) as mcp:
        assert len(mcp.tools) == 12
        assert json.loads((await mcp.call("s/echo", word="é")).text) == {"word": "é"}
        trace = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
        assert json.loads((await mcp.call("s/meta", headers=trace)).text) == trace
        assert mcp.notices == []
    assert not [p for p in psutil.Process().children(recursive=True) if SCRIPT in p.cmdline()]


async def test_a_server_that_has_only_the_newest_version_works(tmp_path):
    script = tmp_path / "modern.py"
    script.write_text(
        """
from mcp.server.mcpserver import MCPServer
from mcp.shared.exceptions import MCPError
async def modern_only(ctx, call_next):
    if ctx.method == "initialize":
        raise MCPError(-32601, "Method not found")
    return await call_next(ctx)
server = MCPServer("modern", middleware=[modern_only])
server.add_tool(lambda: "pong", name="ping")
server.run()
"""
    )
    entry = {"name": "m", "command": [sys.executable, str(script)]} | PATIENT
    async with attached(tmp_path, entry) as mcp:
        assert (await mcp.call("m/ping")).text == "pong"
    log = read_log(server_folder(tmp_path / "home/.fuse", "m"))
    assert any("protocol 2026-07-28" in line for line in log)


async def test_a_tool_that_a_call_adds_is_there_for_the_next_step(tmp_path):
    async with attached(tmp_path, stdio()) as mcp:
        await mcp.call("s/grow")
        assert not (await mcp.call("s/sprout")).is_error


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("crash", "exited with code 1"),
        ("crash", "no module named cheese"),
        ("flood", "flooded"),
        ("junk-flood", "flooded"),
        ("one-line", "over 16 MiB"),
        ("endless", "past 500 tools"),
    ],
)
async def test_a_broken_server_costs_its_own_tools_only(tmp_path, mode, words):
    async with attached(tmp_path, stdio("bad", mode), stdio("good")) as mcp:
        assert {name.partition("/")[0] for name in mcp.tools} == {"good"}
        assert not (await mcp.call("good/echo")).is_error
        (notice,) = mcp.notices
        assert notice.startswith("MCP server 'bad' failed")
        assert words in notice


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({}, "Add `command`"),
        ({"transport": "sse"}, "Add the server's `url`"),
        ({"name": "good/echo", "command": ["true"]}, "Give it a `name`"),
        ({"command": ["no-such-program"]}, "There is no program"),
        ({"command": ["npx -y thing"]}, "as a list"),
        ({"command": ["./server"]}, "absolute path"),
        ({"command": ["true"], "env": {"A": "${UNSET}"}}, "needs the variable UNSET"),
        ({"command": ["true"], "sandbox": {"read_roots": ["/no/such"]}}, "does not exist"),
        ({"command": ["true"], "auth": {"type": "identity"}, "audience": "a"}, "HTTP transport"),
        ({"url": "http://mcp.invalid", "auth": {"type": "identity"}}, "needs an `audience`"),
        ({"url": "http://mcp.invalid", "auth": {"type": "bearer"}}, "needs the token"),
        ({"url": "http://mcp.invalid", "audience": "a"}, "no `auth.type`"),
    ],
)
async def test_a_misconfigured_server_is_reported_and_the_rest_work(tmp_path, entry, words):
    async with attached(tmp_path, {"name": "bad"} | PATIENT | entry, stdio("good")) as mcp:
        assert len(mcp.tools) == 12
        await mcp.part.begin_request()
        (notice,) = mcp.notices
        assert words in notice


async def test_flawed_tools_are_left_out_by_name(tmp_path):
    async with attached(tmp_path, stdio("s", "flawed")) as mcp:
        assert list(mcp.tools)[12:] == ["s/unicode"]
        (notice,) = mcp.notices
    for words in ("twin: several", "typo: its input schema", "esc\\x1b[2J: its name", "wordy: "):
        assert words in notice


async def test_a_banner_on_stdout_is_reported_and_passed_over(tmp_path):
    async with attached(tmp_path, stdio("s", "junk")) as mcp:
        assert not (await mcp.call("s/echo")).is_error
        assert "not MCP to stdout" in mcp.notices[0]


async def test_servers_start_in_parallel(tmp_path, state):
    # Each answers only once the other runs.
    pair = (stdio(a, "meet", a, b, state=state) for a, b in ("ab", "ba"))
    async with attached(tmp_path, *pair) as mcp:
        assert len(mcp.tools) == 24
        assert mcp.notices == []


async def test_a_task_goes_on_without_a_silent_server_which_joins_later(tmp_path, state):
    slow = stdio("slow", "slow", state=state, startup_wait="100ms")
    noisy = stdio("noisy", "noisy", startup_wait="100ms")
    async with attached(tmp_path, slow, noisy) as mcp:
        assert mcp.tools == {}
        assert all("has not answered in 0.1 s" in notice for notice in mcp.notices)
        (state / "go").touch()
        await eventually(lambda: "slow/echo" in mcp.tools)
        statuses = [server["status"] for server in (await mcp.servers()).values()]
        assert statuses == ["connected", "connecting"]


async def test_a_call_that_crashes_its_server_is_not_sent_again(tmp_path, state):
    async with attached(tmp_path, stdio(state=state)) as mcp:
        result = await mcp.call("s/crash")
        assert result.details == {"failure": "disconnected"}
        assert "out of cheese" in result.text
        assert "may have run" in result.text
        assert not (await mcp.call("s/echo")).is_error
    assert seen(state) == ["crash", "echo"]


async def test_a_timeout_and_an_interrupt_each_cancel_the_call(tmp_path, state):
    async with attached(tmp_path, stdio(state=state, timeout="200ms")) as mcp:
        result = await mcp.call("s/hang")
        assert (result.outcome, result.details) == ("timeout", {"failure": "timeout"})
        await eventually(lambda: seen(state) == ["hang", "cancelled"])
    async with attached(tmp_path, stdio(state=state)) as mcp:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(mcp.call, "s/hang")
            await eventually(lambda: len(seen(state)) == 3)
            tasks.cancel_scope.cancel()
        assert not (await mcp.call("s/echo")).is_error
    assert seen(state)[2:] == ["hang", "cancelled", "echo"]


async def test_a_large_result_is_cut_and_a_huge_one_refused(tmp_path):
    async with attached(tmp_path, stdio()) as mcp:
        cut = await mcp.call("s/huge", size=1_000_000)
        assert cut.text == "x" * 100_000 + "\n[cut: the result has 1000000 characters]"
        assert "over 16 MiB" in (await mcp.call("s/huge", size=17 << 20)).text
        assert not (await mcp.call("s/echo")).is_error


@pytest.mark.parametrize("value", [float("nan"), "\ud800"])
async def test_arguments_that_json_cannot_carry_are_refused(tmp_path, value):
    async with attached(tmp_path, stdio()) as mcp:
        with pytest.raises(BadArguments):
            mcp.tools["s/echo"].check({"a": [value]})


def test_without_servers_the_sdk_is_never_imported():
    program = """
import sys, anyio
import fuse_daemon.app.service, fuse_daemon.api.net.jwks
from fuse_daemon.core.config.schema import Config
from fuse_daemon.features.mcp.extension import McpServers
from unittest.mock import AsyncMock, Mock
part = McpServers(Mock(config=Config()), Mock(), AsyncMock(status=None))
print(anyio.run(part.operations()["loop.mcp"], {}), part.tools())
print({"mcp", "mcp_types", "httpx2", "jwt", "jsonschema"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "{'servers': []} ()\nset()\n"
