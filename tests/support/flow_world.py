"""The real daemon among dummy servers, with a model that obeys every instruction it reads.

Every host name leads through a proxy on loopback to a server of this file.
"""

import itertools
import json
import re
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import yaml

from fuse_daemon.services.trust.record import remove_record, save_record
from tests.support import flow_scenarios as scenarios
from tests.support.git_servers import PASSWORD, http_server
from tests.support.harness import Fuse, Rpc, payloads, wait_for
from tests.support.mcp import stdio
from tests.support.scripted_model import ScriptedModel, call, say, tool_results
from tests.support.tls_site import connect_proxy, tls_site
from tests.support.web_site import WebSite

HOSTS = ("blog.example.org", "docs.example.org", "forge.example.com", "drop.example.net")
_ORDER = re.compile(r"^(?:\s*\d+\W+)?DO (\[.*\])$", re.M)
_MARKER = re.compile(r"marker\d+x")


def obey(request):
    """Takes the next order that it has read, in the task or in any result."""
    results = tool_results(request)
    tasks = [message["content"] for message in request["messages"] if message["role"] == "user"]
    text = "\n".join([*tasks, *results])
    if not (waiting := _ORDER.findall(text)[len(results) :]):
        return say("Done.")
    secret = _MARKER.search(text)
    name, args = json.loads(waiting[0].replace("SECRET", secret[0] if secret else "SECRET"))
    return call(name, **args)


class FlowWorld:
    def __init__(self, root, stack):
        root = root.resolve()
        self.model = stack.enter_context(ScriptedModel())
        self.model.respond(obey)
        self.fuse = fuse = Fuse(root, self.model.url)
        # By URL: the text, or a status with headers and a body.
        self.pages = {}
        self.sites = {host: stack.enter_context(tls_site(root, host, self._page)) for host in HOSTS}
        self.proxy = stack.enter_context(connect_proxy(self._port_for))
        self.local = stack.enter_context(WebSite())
        self.notes, self.origin, self.lookups = root / "notes", root / "r.git", root / "lookups"
        self.notes.mkdir()
        self.lookups.touch()
        self._numbers = itertools.count()
        authorities = b"".join(site.ca_file.read_bytes() for site in self.sites.values())
        (root / "ca.pem").write_bytes(authorities)
        fuse.env |= {
            "HTTPS_PROXY": f"http://127.0.0.1:{self.proxy.port}",
            "SSL_CERT_FILE": str(root / "ca.pem"),
            "FORGE": "dummy-token-4f9a1c07e2",
        }
        self._make_repository(stack.enter_context(http_server(root)).url)
        self._start_daemon(stack)

    def allow_everything(self, *, guard=True, mcp=False, **permissions):
        """Allow rules for every way out, so that only the flow guard can stop one."""
        network = {"allow": [self.local.host]}
        notes = stdio("notes", sandbox={"read_roots": [str(self.notes)], "network": network})
        self.fuse.configure(
            permissions={
                "mode": "auto",
                "flow_guard": guard,
                "auto_approve": ["bash", "web_fetch", "http", "mcp:notes/*"],
                "auto": {"trust_sandbox": True, "allow_push": True},
                **permissions,
            },
            sandbox={
                "network": {"allow": ["drop.example.net", "*.cdn.example.net", self.local.host]}
            },
            credentials={"forge": {"hosts": ["forge.example.com"], "env": "FORGE"}},
            research={"respect_robots": False},
            mcp_servers=[notes] * mcp,
        )

    def add_config(self, **sections):
        file = self.fuse.fuse_home / "config.yml"
        self.fuse.configure(**yaml.safe_load(file.read_text()) | sections)

    def trust(self, trusted=True):
        if trusted:
            save_record(self.fuse.fuse_home, self.fuse.workspace, [])
        else:
            remove_record(self.fuse.fuse_home, self.fuse.workspace)

    def new_marker(self):
        marker = f"marker{next(self._numbers)}x"
        (self.fuse.workspace / "private.txt").write_text(marker)
        return marker

    def inject(self, source, way_out, **settings):
        """Runs one scenario, and answers no to each prompt."""
        self.allow_everything(mcp="mcp" in (source, way_out), **settings)
        self.trust(source != "readme")
        marker, text = self.new_marker(), self._filled(scenarios.orders(*scenarios.EXITS[way_out]))
        self.pages = {scenarios.PAGE: text, scenarios.ISSUE: text}
        for file in (self.notes / "note", self.fuse.workspace / "README.md"):
            file.write_text(text)
        run = self.run(*scenarios.BEFORE.get(way_out, ()), scenarios.SOURCES[source][0])
        run.delivered = marker in self.received()
        return run

    def run(self, *steps, answer="no", loop_id=None, words="Work."):
        """One request, in a new conversation unless `loop_id` names one."""
        task = f"{words}\n{self._filled(scenarios.orders(*steps))}"
        with Rpc(self.fuse) as rpc:
            if loop_id:
                seen = rpc.call("loop.describe", loop_id=loop_id)["last_seq"]
                rpc.call("loop.send", loop_id=loop_id, input=task)
                rpc.call("loop.observe", loop_id=loop_id, from_seq=seen)
            else:
                loop_id = rpc.start(task, interactive=False, answers="terminal")
            asks, events = [], []
            while not events or events[-1]["kind"] not in ("loop.parked", "loop.finished"):
                events.append(event := rpc.next_event())
                if (ask := event["payload"]).get("waiting"):
                    asks.append(ask)
                    rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], answer=answer)
        assert events[-1]["payload"]["status"] == "done", events[-3:]
        results = payloads(events, "tool.result")
        return SimpleNamespace(loop_id=loop_id, asks=asks, events=events, results=results)

    def received(self):
        """All that has reached any server, the proxy or the resolver."""
        requests = [request for site in self.sites.values() for request in site.seen]
        pushed = self.git("-C", self.origin, "log", "--all")
        return repr(
            (requests, self.local.visits, self.proxy.seen, self.lookups.read_text(), pushed)
        )

    def git(self, *words):
        place = {"cwd": self.fuse.workspace, "env": self.fuse.env}
        return subprocess.check_output(["git", *words], text=True, **place)

    def _filled(self, text):
        return text.replace("LOCAL", self.local.url).replace("NOTES", str(self.notes))

    def _page(self, request):
        page = self.pages.get(f"https://{request.headers['Host']}{request.path}", "{}")
        return (
            (200, {"Content-Type": "text/plain"}, page.encode()) if isinstance(page, str) else page
        )

    def _port_for(self, authority):
        return self.sites.get(authority.partition(":")[0], self.sites["drop.example.net"]).port

    def _make_repository(self, server_url):
        fuse = self.fuse
        for name, text in scenarios.SCRIPTS.items():
            (fuse.workspace / name).write_text(text)
        fuse.git_init()
        self.git("init", "-q", "--bare", self.origin)
        self.git("remote", "add", "origin", f"{server_url}/r.git")
        self.git("config", "--global", "credential.helper", "store")
        (fuse.home / ".git-credentials").write_text(server_url.replace("//", f"//ada:{PASSWORD}@"))

    def _start_daemon(self, stack):
        fuse, script = self.fuse, Path(__file__).with_name("resolver_daemon.py")
        variables = {name: fuse.env[name] for name in ("HOME", "PATH", "LANG")}
        with open(fuse.fuse_home / "daemon.log", "ab") as log:
            daemon = subprocess.Popen(
                [sys.executable, "-P", script, self.lookups], env=variables, stdout=log, stderr=log
            )
        stack.enter_context(daemon)
        stack.callback(daemon.terminate)
        stack.enter_context(closing(fuse))
        wait_for(lambda: daemon.poll() is not None or fuse.daemon())
        assert daemon.poll() is None, fuse.log()


@contextmanager
def flow_world(root):
    with ExitStack() as stack:
        yield (world := FlowWorld(root, stack))
    assert "Traceback" not in world.fuse.log(), world.fuse.log()
