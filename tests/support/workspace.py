"""A real Workspace in a throw-away HOME. The test plays the gate."""

import http.server
import os
import socket
import subprocess
import threading
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.principal import Principal
from fuse_daemon.core.secrets import Secrets, environment_secrets
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext, Ruling, ToolResult
from fuse_daemon.features.workspace.extension import Workspace

SECRET = "dummy-secret-4f9a1c"
# tests/live/test_landlock_level.py runs the sandbox's tests again at the other level.
LEVEL = os.environ.get("FUSE_TEST_SANDBOX_LEVEL", "full")


def put(path, content=SECRET):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def save_by_rename(path, content=SECRET):
    put(path.with_name("editor-temporary"), content).rename(path)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.02)


@contextmanager
def web_server(pages):
    """Serves bytes by request target. `server.seen` lists each target with its headers."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers))
            body = pages.get(self.path)
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Type", "text/html" if self.path[-1] == "/" else "text/plain")
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            if body and self.command != "HEAD":
                self.wfile.write(body)

        do_CONNECT = do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.port = [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Project:
    def __init__(self, root):
        self.root = Path(root).resolve()
        self.home, self.path = self.root / "home", self.root / "project"
        self.fuse_home = self.home / ".fuse"
        self.fuse_home.mkdir(parents=True)
        self.path.mkdir()
        self.environment = {"HOME": str(self.home), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        self.events, self.asked = [], []
        self.remote = self.attended = False
        self.level = LEVEL

    async def review(self, tool, args, call):
        return Ruling(False, "Permission denied.")

    def git(self, *words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *words], cwd=self.path, env=self.environment, check=True)

    def payloads(self, kind):
        return [event.payload for event in self.events if event.kind == kind]

    @asynccontextmanager
    async def open(self, name="loop", **config):
        async def emit(*drafts):
            self.events += drafts

        async def review(tool, args, call):
            self.asked.append((tool, args, call.id))
            return await self.review(tool, args, call)

        config["sandbox"] = {"level": self.level, **config.get("sandbox", {})}
        scratch = self.fuse_home / "tmp" / name
        scratch.mkdir(parents=True, exist_ok=True)
        async with anyio.create_task_group() as tasks:
            context = LoopContext(
                loop_id=name,
                principal=Principal("tenant", "subject", self.remote),
                config=Config.model_validate(config),
                environment=self.environment,
                workspace=self.path,
                user_home=self.home,
                fuse_home=self.fuse_home,
                scratch=scratch,
                secrets=Secrets(environment_secrets(self.environment)),
                review=review,
                emit=emit,
                tasks=tasks,
                attended=lambda: self.attended,
            )
            loop = Loop(Workspace(context))
            try:
                yield loop
            finally:
                with anyio.CancelScope(shield=True):
                    await loop.workspace.aclose()
                tasks.cancel_scope.cancel()


class Loop:
    def __init__(self, workspace):
        self.workspace = workspace
        self.tools = {tool.spec.name: tool for tool in workspace.tools()}

    async def call(self, name, /, approved=False, **args):
        tool = self.tools[name]
        try:
            return await tool.run(tool.check(args), CallContext("call", human_approved=approved))
        except FuseError as error:
            return ToolResult(str(error), "error")

    async def ok(self, command, **args):
        result = await self.call("bash", command=command, **args)
        assert not result.is_error, result.text
        return result.text

    async def fails(self, command, **args):
        result = await self.call("bash", command=command, **args)
        assert result.is_error, result.text
        return result.text

    async def cannot_read(self, path):
        """By bash and by each file tool."""
        results = [
            await self.call("bash", command=f"cat '{path}'"),
            await self.call("read_file", path=str(path)),
            await self.call("grep", pattern="dummy", path=str(path)),
            await self.call("edit_file", path=str(path), old_string="dummy", new_string="x"),
        ]
        assert all(result.is_error and SECRET not in repr(result) for result in results), results
        return results[1].text
