"""The examples that need a server or a terminal, run from the pages' own text.

Only ports, paths outside HOME, other people's hosts and placeholders are swapped for a test's own.
"""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from fuse_daemon.app.commands.loop_serve_net import DEFAULT_ADDR
from tests.support.doc_examples import ROOT, example, run_script
from tests.support.harness import FUSE, wait_for
from tests.support.mcp import browser, listener, npm_program, serve
from tests.support.net import ALICE, AUTH, Server
from tests.support.oauth_server import OAuthServer
from tests.support.postgres import PASSWORD, Postgres
from tests.support.scripted_model import call, say
from tests.support.terminal import Terminal
from tests.support.web_site import WebSite, article, json_page, page


@pytest.fixture
def terminal(fuse):
    with ExitStack() as stack:

        def run(script, env=None):
            command = ["bash", "-e", "-c", script]
            return stack.enter_context(Terminal(command, env=env or fuse.env, cwd=fuse.workspace))

        yield run


@pytest.fixture
def port():
    with listener() as free:
        return free.getsockname()[1]


@pytest.fixture
def certificate(tmp_path):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=fuse"
    names = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(f"{make} {names}".split(), cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "cert.pem"


def last_result(request):
    return say(request["messages"][-1]["content"])


def approve(terminal, text):
    """Keys count only after a pause in typing, so one is enough."""
    terminal.wait_until(lambda shown: "[y]" in shown.partition(text)[2], text)
    terminal.press("y")


def test_adding_mcp_servers_and_logging_in(fuse, model):
    (fuse.home / "notes").mkdir()
    programs = Path(npm_program("server-filesystem")).parent
    fuse.env |= browser(fuse.home) | {"PATH": f"{fuse.env['PATH']}:{programs}"}
    note = fuse.home / "notes/a.txt"
    model.script(call("mcp_notes_write_file", path=str(note), content="kept"), say("done"))
    with serve(OAuthServer()) as url:
        script = example("mcp.md", "mcps login", {"https://tracker.example.com": url})
        listed = run_script(fuse, script).stdout
        fuse.run("--approve-all", "take a note")
    assert "read_text_file" in listed
    assert "whoami" in listed
    assert note.read_text() == "kept"


def test_the_rentals_demo(fuse, model, terminal, port):
    def choose(request):
        listings = json.loads(request["messages"][-1]["content"])["listings"]
        cheapest = min(listings, key=lambda listing: listing["nightly"])
        return call("mcp_rentals_favorite_listing", listing_id=cheapest["id"])

    model.script(call("mcp_rentals_search_rentals", city="Lisbon"), choose, last_result)
    terminal(example("mcp.md", "demo.rentals", {"8091": port})).wait_for("running on")
    task = terminal(example("mcp.md", "--name rentals", {"8091": port}))
    approve(task, "search_rentals")
    approve(task, "favorite_listing")
    assert '{"favorites":["L1"]}' in task.wait_for("[exit 0]")


def test_serving_loops_to_fuse_and_curl(fuse, model, terminal, port):
    def list_files(request):
        asked = request["messages"][-1]["role"] == "user"
        return call("list_directory") if asked else last_result(request)

    model.respond(list_files)
    (fuse.workspace / "here.txt").touch()
    addr = f"127.0.0.1:{port}"
    own = {"loop-serve-net": f"loop-serve-net --addr {addr}"}
    terminal(example("remote.md", "fuse loop-serve-net", own)).wait_for("serving loops")
    done = run_script(fuse, example("remote.md", "curl", {DEFAULT_ADDR: addr}))
    answer, started = done.stdout.splitlines()
    token = {"FUSE_TOKEN": "fuse-dev-token"}
    followed = fuse.run("attach", json.loads(started)["loopId"], "--remote", addr, env=token)
    assert (answer, followed.stdout) == ("here.txt", "here.txt\n")


def test_the_servers_config_with_tls_and_two_tokens(fuse, model, certificate):
    (fuse.workspace / "built.txt").touch()
    own = {"/etc/fuse": certificate.parent, "/srv/build": fuse.workspace}
    (fuse.fuse_home / "config.yml").write_text(config := example("remote.md", "tls:", own))
    model.script(*[call("list_directory"), last_result] * 2)
    url, seen = f"https://{Server(fuse).addr}", {}
    for entry in yaml.safe_load(config)["loop_server"]["auth"]:
        env = {"FUSE_TOKEN": entry["token"], "SSL_CERT_FILE": str(certificate)}
        seen[entry["subject"]] = fuse.run("--remote", url, "list", env=env).stdout
    assert seen == {"alice": "[No entries.]\n", "ci": "built.txt\n"}


def test_building_and_serving_the_example_page(fuse, terminal, port):
    built = shutil.ignore_patterns("node_modules", "dist", "fuse_proto")
    shutil.copytree(ROOT / "proto", fuse.workspace / "proto", ignore=built)
    script = example("remote.md", "npm ci", {"http.server": f"http.server {port}"})
    # The real HOME, for npm's registry and cache.
    terminal(script, os.environ | {"npm_config_prefer_offline": "true"}).wait_for("Serving HTTP")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
        source = re.search(r'src="(.+?)"', http.get("/").text)[1]
        assert "startLoop" in http.get(source).text


@pytest.fixture
def source(fuse, model):
    """The URL of the one page that a subagent finds, fetches and cites."""

    def research(request):
        messages = request["messages"]
        task = next(message["content"] for message in messages if message["role"] == "user")
        loaded = [] if "ARGUMENTS:" in task else [call("skill", name="research")]
        root = [*loaded, call("spawn_agent", label="wal", task="facet"), say(report)]
        child = [call("web_search", query="litestream"), call("web_fetch", url=url), last_result]
        reply = (child if task == "facet" else root)[
            sum(m["role"] == "assistant" for m in messages)
        ]
        return reply(request) if callable(reply) else reply

    with WebSite() as site:
        url = f"{site.url}/how"
        report = f"It copies the log [1].\n\n## Sources\n1. {url}"
        site.pages["/how"] = page(article("How", "It copies the log"))
        site.pages["/res/v1/web/search"] = json_page({"web": {"results": [{"url": url}]}})
        fuse.env["BRAVE_SEARCH_BASE_URL"] = site.url
        config = example("research.md", "private_hosts", {"hosts: []": f'hosts: ["{site.host}"]'})
        (fuse.fuse_home / "config.yml").write_text(config)
        model.respond(research)
        yield url
        assert [target.partition("?")[0] for target in site.targets] == [
            "/res/v1/web/search",
            "/robots.txt",
            "/how",
        ]


def test_a_research_task(terminal, source):
    task = terminal(example("research.md", "export BRAVE", {"...": "a-dummy-brave-key"}))
    approve(task, source)
    assert "Citation check" not in task.wait_for("It copies the log [1]", "[exit 0]")


def test_the_research_probe(fuse, source):
    fuse.env["BRAVE_SEARCH_API_KEY"] = "a-dummy-brave-key"
    own = {"[": "", "]": "", "ALIAS": "kimi", "FILE": "trace"}
    digest = run_script(fuse, example("research.md", "research-probe", own)).stdout
    assert "wal [done] searches: 1, fetches: 1" in digest
    assert digest.endswith(f"1. {source}\n")
    assert "It copies the log" in (fuse.workspace / "trace").read_text()


def test_scraping_the_daemon(fuse, model, port):
    fuse.configure(observability={"metrics": {"enabled": True, "bind": f"127.0.0.1:{port}"}})
    model.script(say("hi"))
    fuse.run("hello")
    scrape = example("operations.md", "metrics.token", {"9464": port})
    wait_for(lambda: "fuse_model_calls_total{" in run_script(fuse, scrape).stdout)


def test_an_operators_override_replay_and_rotation(fuse, model, tmp_path):
    log = tmp_path / "logs/fuse.log"
    log.parent.mkdir(0o700)
    logging = {"enabled": True, "file": str(log)}
    fuse.configure(loop_server={"auth": AUTH}, observability={"logging": logging})
    model.script(say("The content."))
    server = Server(fuse)
    fuse.env["TOKEN"], loop_id = ALICE, server.client().start()

    override = example("operations.md", "curl -X PUT", {DEFAULT_ADDR: server.addr})
    assert json.loads(run_script(fuse, override).stdout)["level"] == "debug"

    own = {"...": ALICE, "LOOP_ID": loop_id, DEFAULT_ADDR: server.addr}
    assert run_script(fuse, example("operations.md", "fuse attach", own)).stdout == "The content.\n"

    wait_for(lambda: loop_id in log.read_text())
    own = {"/var/log/fuse": log.parent, "PID": server.process.pid}
    (fuse.workspace / "rules").write_text(example("operations.md", "postrotate", own))
    run_script(fuse, "chmod 644 rules; /usr/sbin/logrotate -f -s state rules")
    wait_for(log.exists)
    assert loop_id in log.with_suffix(".log.1").read_text()


def test_storing_in_postgresql(fuse, model):
    model.script(say("Stored."))
    with Postgres() as server:
        name = server.new_database().rpartition("/")[2]
        own = {"PASSWORD": PASSWORD, "db.example.com/fuse": f"127.0.0.1:{server.port}/{name}"}
        script = example("storage.md", "export FUSE_PG_DSN", own) + "fuse hello; fuse daemon stop"
        # This server has no certificate, which the example must not put up with.
        assert "SSL" in run_script(fuse, script, code=1).stderr
        assert "Stored." in run_script(fuse, script.replace("verify-full", "disable")).stdout
    assert not (fuse.fuse_home / "fuse.db").exists()


def test_undo_prints_what_the_page_shows(fuse, model, terminal):
    run_script(fuse, "mkdir src; echo old | tee src/app.py notes.txt README.md")
    changes = "echo new | tee src/app.py src/new.py README.md; rm notes.txt"
    model.script(call("bash", command=changes), say("done"))
    fuse.run("--approve-all", "change things")
    (fuse.workspace / "README.md").write_text("mine")
    command, *printed = example("undo.md", "$ fuse undo").splitlines()
    undo = terminal(command)
    assert sorted(undo.wait_for(printed[-1]).splitlines()) == sorted(printed)
    undo.enter("y")
    undo.wait_for("[exit 0]")
    assert (fuse.workspace / "notes.txt").read_text() == "old\n"


def test_the_readmes_daily_use(fuse, model, terminal, tmp_path):
    model.script(say("Fixed it."))
    install, script = example("README.md", "fuse init").split("\n", 1)
    assert install.startswith("make install")
    # With no package tool on PATH, `fuse init` asks no registry.
    (programs := tmp_path / "bin").mkdir()
    (programs / "fuse").symlink_to(FUSE)
    with WebSite() as no_ollama:
        session = terminal(f"export PATH={programs} OLLAMA_HOST={no_ollama.host}\n{script}")
        for question in ("Choose [1]", "[Y/n]"):
            session.wait_for(question)
            session.press("Enter")
        assert "Fixed it." in session.wait_for("mode: ")


def test_the_guide(fuse, model):
    def without_ids(text):
        return re.sub(r"\b[0-9a-f]{7,16}\b|\d[\dms ]*s ·|[\d,]+ tokens", "", text).splitlines()

    (fuse.workspace / "totals.py").write_text("total = 200 - 50 / 100\n")
    (fuse.workspace / "test_totals.py").write_text(
        "import totals, unittest\nclass Totals(unittest.TestCase):\n"
        "    def test_discount(self): assert totals.total == 100\n"
    )
    fuse.git_init()
    (fuse.fuse_home / "config.yml").write_text(example("README.md", "trust_sandbox"))
    model.script(
        call("write_file", path="totals.py", content="total = 200 * 50 / 100\n"),
        call("bash", command="python3 -m unittest"),
        call("bash", command="git commit -qam 'Apply the discount'"),
        say("Fixed."),
        call("write_file", path="NOTES.md", content="Notes\n"),
        say("Noted."),
    )
    start = example("guide.md", "--detach", {"trust": "trust --yes"})
    assert "Fixed." in run_script(fuse, start + example("guide.md", "fuse attach")).stdout

    command, shown = example("guide.md", "$ fuse review").split("\n", 1)
    assert without_ids(run_script(fuse, command).stdout) == without_ids(shown)
    assert "+total = 200 * 50" in run_script(fuse, example("guide.md", "fuse diff")).stdout

    listing, rewind = example("guide.md", "$ fuse rewind").split("$ ")
    assert "add release notes" in run_script(fuse, listing.splitlines()[0]).stdout
    command, shown = rewind.split("\n", 1)
    plan = without_ids(run_script(fuse, f"{command} --yes").stdout)
    assert set(without_ids(shown)) <= set(plan)
    assert run_script(fuse, "git log --format=%s; git status -suno").stdout == "start\n"
    assert not (fuse.workspace / "NOTES.md").exists()
