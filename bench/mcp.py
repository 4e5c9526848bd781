"""A gated, audited, delegated MCP call beside the bare SDK's, and what a dead server costs."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

import anyio
from mcp import Client
from mcp.client.oauth import BearerAuth

from bench.report import figure, median_seconds
from fuse_daemon.app.service import open_service
from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.engine.gate.approval_mode import ApprovalMode
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.engine.hosting.request import RequestRunner
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.services.identity.keys import key_set, signing_key
from fuse_daemon.services.identity.tokens import TokenMinter
from tests.support.harness import Fuse
from tests.support.mcp import PATIENT, SCRIPT, listener, stdio
from tests.support.scripted_model import ScriptedModel, say

KEY = "a-shared-key-of-more-than-32-bytes"
TOOL = "mcp:rentals/search_rentals"
ARGUMENTS = {"city": "Lisbon"}


@asynccontextmanager
async def rentals(fuse: Fuse, shared_key: str | None) -> AsyncIterator[str]:
    """The demo in a process of its own, and a config that delegates to it."""
    with listener() as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}/mcp"
    entry = {"name": "rentals", "url": url, "audience": "rentals", "auth": {"type": "identity"}}
    fuse.configure(
        mcp_servers=[entry | PATIENT],
        tool_identity={"signing_key": shared_key},
        permissions={"mode": "smart", "auto_approve": ["mcp:rentals/*"]},
    )
    identity = load_config(fuse.fuse_home, None, fuse.env).config.tool_identity
    (jwks := fuse.home / "keys.json").write_text(json.dumps(key_set(identity, fuse.fuse_home)))
    command = [sys.executable, "-m", "fuse_daemon.mcp.demo.rentals", "--port", str(port)]
    command += [] if shared_key else ["--jwks", str(jwks)]
    with subprocess.Popen(command, env={"RENTALS_SIGNING_KEY": KEY}, stderr=-1) as process:
        try:
            next(line for line in process.stderr if b"running on" in line)
            yield url
        finally:
            process.kill()


@asynccontextmanager
async def open_loop(fuse: Fuse) -> AsyncIterator[RequestRunner]:
    config = load_config(fuse.fuse_home, None, fuse.env).config
    launch = LoopRequest(
        LOCAL_USER, "local", fuse.workspace, fuse.env, ApprovalMode.NOBODY, interactive=True
    )
    async with open_service(fuse.fuse_home, config) as service:
        loop_id, _ = await service.loops.start(launch, "")
        hosted = await service.loops.open(await service.loops.find(LOCAL_USER, loop_id), launch)
        async with hosted.requests.open():
            yield hosted.requests


async def compare_calls(fuse: Fuse, shared_key: str | None, runs: int) -> None:
    async with rentals(fuse, shared_key) as url, open_loop(fuse) as loop:
        identity = load_config(fuse.fuse_home, None, fuse.env).config.tool_identity
        key = signing_key(identity, fuse.fuse_home, LOCAL_USER.tenant)
        # The bare client signs nothing: it keeps one token for all its calls.
        token = TokenMinter(key, LOCAL_USER, "rentals", [], 3600).mint()
        async with Client(url, auth=BearerAuth(token)) as client:
            tool = loop.parts.agent.tools()[TOOL]
            calls = (
                lambda: loop.call_tool(TOOL, ARGUMENTS),
                lambda: tool.run(ARGUMENTS, CallContext("call")),
                lambda: client.call_tool("search_rentals", ARGUMENTS),
            )
            samples: tuple[list[float], ...] = ([], [], [])
            for _ in range(runs):
                for call, times in zip(calls, samples, strict=True):
                    started = time.perf_counter()
                    if (result := await call()).is_error:
                        raise SystemExit(f"a call failed: {result}")
                    times.append(time.perf_counter() - started)
    ours, ungated, bare = map(statistics.median, samples)
    figure(
        f"gated, audited {key.algorithm} call / bare SDK call",
        ours / bare,
        at_most=2,
        detail=f"{ours * 1000:.2f} ms / {bare * 1000:.2f} ms",
    )
    figure("  the same without the gate, audit log and store", ungated / bare)


def compare_starts(fuse: Fuse) -> None:
    def task(*servers: object):
        def run() -> None:
            fuse.configure(mcp_servers=servers)
            fuse.run("go")

        return run

    def sleeper(name: str) -> object:
        command = ["sh", "-c", 'sleep 1; exec "$@"', "-", sys.executable, "-S", SCRIPT]
        return {"name": name, "command": command, "sandbox": False} | PATIENT

    silent = {"name": "silent", "command": stdio("silent", "hang")["command"]}
    task(stdio())()
    none, one, four, crashed, hung = median_seconds(
        task(),
        task(sleeper("a")),
        task(*map(sleeper, "abcd")),
        task(stdio("crashed", "crash")),
        task(silent),
        runs=3,
    )
    figure("task with four slow servers / with one", four / one, at_most=1.5)
    figure("delay of a task by a server that crashes", crashed - none, "s")
    figure("delay of a task by a server that hangs", hung - none, "s", at_most=6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    with (
        tempfile.TemporaryDirectory() as root,
        ScriptedModel(record=False) as model,
        closing(Fuse(Path(root), model.url)) as fuse,
    ):
        model.respond(lambda request: say("Done."))
        for shared_key in (KEY, None):
            anyio.run(compare_calls, fuse, shared_key, runs)
        compare_starts(fuse)


if __name__ == "__main__":
    main()
