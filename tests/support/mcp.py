"""Real MCP servers for tests, and a loop's MCP part without the rest of the loop."""

import fcntl
import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from types import SimpleNamespace

import anyio
import uvicorn

from fuse_daemon.core.config.credentials import config_secrets
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.features.mcp.extension import McpServers
from fuse_daemon.services.trust.watch import TrustWatch
from tests.support.harness import PATIENCE, wait_for

SCRIPT = str(Path(__file__).resolve().with_name("mcp_stdio_server.py"))
PATIENT = {"startup_wait": f"{PATIENCE}s"}
_PINNED = {
    "server-everything": "2026.8.31",
    "server-filesystem": "2026.8.31",
    "conformance": "0.1.16",
}


def stdio(name="s", *arguments, state=None, env=None, **entry):
    """An entry for the small server. It notes each call in `state`/seen."""
    if state:
        env = {"STATE": str(state)} | (env or {})
        entry["sandbox"] = {"write_roots": [str(state)]} | entry.get("sandbox", {})
    command = [sys.executable, "-S", SCRIPT, *arguments]
    return {"name": name, "command": command, "env": env or {}} | PATIENT | entry


def npm_program(package):
    """The path of one of the protocol's own programs, installed once for each user."""
    version = _PINNED[package]
    folder = Path.home() / ".cache" / "fuse-tests" / f"mcp-{package}-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "node_modules/.bin" / package.replace("server", "mcp-server")
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            install = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit"]
            subprocess.run([*install, f"@modelcontextprotocol/{package}@{version}"], check=True)
            (folder / "installed").touch()
    return str(program)


def listener(port=0):
    bound = socket.socket(proto=socket.IPPROTO_TCP)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.bind(("127.0.0.1", port))
    return bound


@contextmanager
def serve(app, port=0):
    """Runs an ASGI app on loopback, and yields its URL."""
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=0.1)
    server = uvicorn.Server(config)
    with listener(port) as bound:
        thread = threading.Thread(target=server.run, args=([bound],), daemon=True)
        thread.start()
        wait_for(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{bound.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(PATIENCE)


def recording(app, requests):
    """Appends each request's headers to `requests`."""

    async def recorded(scope, receive, send):
        if scope["type"] == "http":
            requests.append({name.decode(): value.decode() for name, value in scope["headers"]})
        await app(scope, receive, send)

    return recorded


def bearer_tokens(requests):
    return [r["authorization"].removeprefix("Bearer ") for r in requests if "authorization" in r]


class Attached:
    def __init__(self, part, notices, secrets):
        self.part, self.notices, self.secrets = part, notices, secrets

    @property
    def tools(self):
        return {tool.spec.name.removeprefix("mcp:"): tool for tool in self.part.tools()}

    async def call(self, name, /, *, approved=False, headers=None, **args):
        call = CallContext("call", headers=headers or {}, human_approved=approved)
        return await self.tools[name].run(args, call)

    async def servers(self):
        described = await self.part.operations()["loop.mcp"]({})
        return {server["name"]: server for server in described["servers"]}


@asynccontextmanager
async def attached(root, *servers, principal=LOCAL_USER, environment=None, **settings):
    """The same folders under `root` as the `fuse` fixture's."""
    home, workspace, notices = root / "home", root / "project", []
    (home / ".fuse").mkdir(parents=True, exist_ok=True)
    workspace.mkdir(exist_ok=True)
    config = Config.model_validate({"mcp_servers": servers} | settings)
    secrets = Secrets(config_secrets(config))

    async def emit(draft):
        notices.append(draft.payload["text"])

    async with anyio.create_task_group() as tasks:
        part = McpServers(
            LoopContext(
                loop_id="loop",
                principal=principal,
                config=config,
                environment={"PATH": "/usr/local/bin:/usr/bin:/bin"} | (environment or {}),
                workspace=workspace,
                user_home=home,
                fuse_home=home / ".fuse",
                scratch=root / "scratch",
                secrets=secrets,
                review=None,
                emit=emit,
                tasks=tasks,
            ),
            SimpleNamespace(open_server=None),
            TrustWatch(home, workspace, None),
        )
        try:
            await part.begin_request()
            yield Attached(part, notices, secrets)
        finally:
            with anyio.CancelScope(shield=True):
                await part.aclose()


async def eventually(condition):
    with anyio.fail_after(PATIENCE):
        while not condition():
            await anyio.sleep(0.02)


def files_holding(folder, *needles):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in paths if any(n.encode() in path.read_bytes() for n in needles)]


def browser(folder):
    """The environment of a user whose browser approves every login."""
    program = Path(folder, "browser")
    follow = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1]).read()"
    program.write_text(f'#!/bin/sh\nexec {sys.executable} -c "{follow}" "$1"\n')
    program.chmod(0o755)
    return {"BROWSER": str(program)}
