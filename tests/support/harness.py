"""The installed `fuse` command and its real daemon, in a throw-away HOME."""

import json
import os
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from fuse_proto import __version__
from fuse_proto.local import SocketAddress, socket_path

FUSE = str(Path(sys.executable).with_name("fuse"))
GATEWAY_KEY = "sk-test-gateway-key-0123456789"
PATIENCE = 90


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true: {condition}"
        time.sleep(0.02)
    return value


def payloads(events, kind):
    return [event["payload"] for event in events if event["kind"] == kind]


class Fuse:
    def __init__(self, root, gateway_url):
        self.home, self.workspace = Path(root, "home"), Path(root, "project")
        self.fuse_home = self.home / ".fuse"
        self.fuse_home.mkdir(0o700, parents=True)
        self.workspace.mkdir()
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{Path(FUSE).parent}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "LLM_GATEWAY_URL": gateway_url,
            "LLM_GATEWAY_KEY": GATEWAY_KEY,
        }
        self._started = []

    def configure(self, **config):
        (self.fuse_home / "config.yml").write_text(yaml.safe_dump(config))

    def git_init(self):
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        for command in ("init -qb main", "add -A", "commit -qm start --allow-empty"):
            subprocess.run(["git", *command.split()], cwd=self.workspace, env=self.env, check=True)

    def spawn(self, *args, env=None, cwd=None, **options):
        """A Popen with piped text output, which is ended with the test."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [FUSE, *map(str, args)],
            cwd=cwd or self.workspace,
            env=self.env | (env or {}),
            start_new_session=True,
            **({"text": True} | pipes | options),
        )
        self._started.append(process)
        return process

    def run(self, *args, input=None, code=0, **options):
        """Runs to the end, and checks the exit code unless `code` is None."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process = self.spawn(*args, **options)
        out, err = process.communicate(input, timeout=PATIENCE)
        assert "Traceback" not in err, err
        assert code in (None, process.returncode), f"{out}\n{err}\n{self.log()}"
        return subprocess.CompletedProcess(args, process.returncode, out, err)

    def lines(self, *args, **options):
        return [json.loads(line) for line in self.run(*args, **options).stdout.splitlines()]

    def events(self, *args, **options):
        """The events of a one-shot task."""
        return self.lines("--json", *args, **options)

    def connect(self):
        self.run("daemon", "start")
        return Rpc(self)

    def daemon(self):
        """The daemon's process, or None."""
        with suppress(OSError), Rpc(self) as rpc:
            return psutil.Process(rpc.call("daemon.status")["pid"])
        return None

    def log(self):
        log = self.fuse_home / "daemon.log"
        return log.read_text() if log.exists() else ""

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                with suppress(OSError):
                    pipe.close()
        if daemon := self.daemon():
            daemon.terminate()
            wait_for(lambda: is_gone(daemon))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class RpcFailure(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]


class Rpc:
    """A connection to the daemon's socket that calls as the `fuse` command does."""

    def __init__(self, fuse):
        self.client = {"version": __version__, "cwd": os.fspath(fuse.workspace), "env": fuse.env}
        self.seen = []
        self._unread = deque()
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self._reader = self.socket.makefile("rb")
        try:
            with SocketAddress(socket_path(str(fuse.fuse_home))) as address:
                self.socket.connect(address)
        except OSError:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._reader.close()
        self.socket.close()

    def call(self, method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method}
        request["params"] = {"client": self.client} | params
        self.socket.sendall(json.dumps(request).encode() + b"\n")
        while "id" not in (message := self.read()):
            self._unread.append(message)
        if "error" in message:
            raise RpcFailure(message["error"])
        return message["result"]

    def start(self, task, **params):
        """Starts an interactive loop and follows it."""
        loop_id = self.call("loop.start", **{"task": task, "interactive": True} | params)["loop_id"]
        self.call("loop.observe", loop_id=loop_id)
        return loop_id

    def until(self, kind, **fields):
        """The payload of the next event of this kind with these fields. `seen` gets them all."""
        while True:
            event = self.next_event()
            if event["kind"] == kind and fields.items() <= event["payload"].items():
                return event["payload"]
            assert event["kind"] != "loop.finished", self.seen[-4:]

    def next_event(self):
        message = self._unread.popleft() if self._unread else self.read()
        assert message["method"] == "loop.event", message
        self.seen.append(event := message["params"]["event"])
        return event

    def read(self):
        if line := self._reader.readline():
            return json.loads(line)
        raise ConnectionError("the daemon closed the connection")
