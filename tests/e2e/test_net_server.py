"""Starting, stopping and limiting the server, and what it keeps apart."""

import socket
import ssl
import subprocess

import httpx
import pytest

import grpc
from tests.support.harness import GATEWAY_KEY, payloads
from tests.support.net import (
    ALICE,
    AUTH,
    BOB,
    EVE,
    HANG,
    Client,
    Server,
    follow_plan,
    plan,
    results,
    until,
)

HEALTH = "/grpc.health.v1.Health"


@pytest.fixture(autouse=True)
def _planned(model):
    model.respond(follow_plan)


def test_the_dev_token_is_the_local_user_on_loopback_only(fuse, model):
    (fuse.workspace / "note.txt").write_text("mine")
    server = Server(fuse)
    dev = server.client("fuse-dev-token")
    assert results(dev.run(plan("cat note.txt"))) == ["mine"]
    assert "WARNING no loop_server.auth is set" in server.log()
    assert server.client(None).refusal("ListLoops")[0] == "UNAUTHENTICATED"
    assert len(dev.call("ListDecisions").decisions) == 1

    url, bearer = f"{server.url}/fuse.loop.v1.ControlService/ListLoops", "Bearer fuse-dev-token"
    for host, status in (("localhost:8787", 200), ("rebound.example.com:8787", 403)):
        headers = {"authorization": bearer, "host": host}
        assert httpx.post(url, json={}, headers=headers, trust_env=False).status_code == status

    # It shares the store with the user's daemon, but cannot speak for the user's terminal.
    with fuse.connect() as terminal:
        loop_id = terminal.start(plan(["bash", {"command": "id", "unsandboxed": True}]))
        ask_id = terminal.until("permission.decision", waiting=True)["ask_id"]
        refused = dev.refusal("AnswerApproval", loop_id=loop_id, ask_id=ask_id, answer="once")
        assert refused[0] == "PERMISSION_DENIED"


def test_it_refuses_to_start_open_or_broken(fuse):
    def refusal(addr, code=1):
        return fuse.run("loop-serve-net", "-addr", addr, code=code).stderr

    assert "without tokens" in refusal("0.0.0.0:0")
    assert "host:port" in refusal("8787", code=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal(f"127.0.0.1:{taken.getsockname()[1]}")
    fuse.configure(loop_server={"addr": "127.0.0.1:0"})
    assert "without tokens" in fuse.run("daemon", "run", code=1).stderr


def test_the_users_daemon_serves_the_network_too(fuse, model):
    fuse.configure(gateway={"url": model.url}, loop_server={"addr": "127.0.0.1:0", "auth": AUTH})
    assert fuse.run("local").stdout == "you said local\n"
    addr = fuse.log().partition("serving loops on http://")[2].split()[0]
    alice = Client(addr, ALICE)
    assert alice.run("remote")[-1]["payload"]["content"] == "you said remote"
    assert [loop.title for loop in alice.call("ListLoops").loops] == ["remote"]
    assert [loop["title"] for loop in fuse.lines("sessions", "--json")] == ["local"]


def test_tls_serves_both_http_versions(fuse, tmp_path):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=fuse"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    fuse.configure(loop_server={"auth": AUTH, "tls": {"cert": cert, "key": key}})
    server = Server(fuse)
    url, trust = f"https://{server.addr}", ssl.create_default_context(cafile=cert)
    reply = httpx.post(f"{url}{HEALTH}/Check", json={}, verify=trust, trust_env=False)
    assert reply.json() == {"status": "SERVING"}
    env = {"FUSE_TOKEN": ALICE, "SSL_CERT_FILE": cert}
    assert fuse.run("--remote", url, "hi", env=env).stdout == "you said hi\n"
    assert "https://" in fuse.run("--remote", server.addr, "hi", env=env, code=1).stderr
    untrusted = fuse.run("--remote", url, "hi", env={"FUSE_TOKEN": ALICE}, code=1)
    assert "certificate" in untrusted.stderr.lower()
    assert "Traceback" not in server.log()


def test_limits_hold_for_each_tenant(fuse):
    limits = {"live_loops": 2, "request_bytes": 1000, "requests_per_second": 10}
    fuse.configure(loop_server={"auth": AUTH, "limits": limits, "approval_timeout": "200ms"})
    server = Server(fuse)
    alice, bob, eve = map(server.client, (ALICE, BOB, EVE))
    first, _ = alice.start(plan(HANG)), bob.start(plan(HANG))
    code, message = bob.refusal("StartLoop", task="third")
    assert (code, "2 live loops" in message) == ("RESOURCE_EXHAUSTED", True)
    assert alice.refusal("Send", loop_id=first, input="x" * 1000)[0] == "RESOURCE_EXHAUSTED"

    check = alice.channel.unary_unary("/fuse.loop.v1.ControlService/ListLoops")
    burst = [check.future(b"", metadata=alice.metadata) for _ in range(200)]
    assert grpc.StatusCode.RESOURCE_EXHAUSTED in {reply.code() for reply in burst}
    unanswered = eve.run(plan("make"), approvals=True)
    assert payloads(unanswered, "permission.decision")[-1]["reason"] == "nobody answered in time"


def test_sigterm_drains_and_frees_the_leases(fuse, tmp_path):
    work = tmp_path / "work"
    settings = {"auth": [AUTH[0] | {"workspace": str(work)}], "lease_ttl": "10m"}
    fuse.configure(loop_server=settings | {"drain_timeout": "2m"})
    server = Server(fuse)
    alice = server.client()
    short = alice.observe(alice.start(plan("until test -e go; do sleep 0.05; done")))
    until(short, "permission.decision", verdict="allow")
    long = alice.observe(long_id := alice.start(plan(HANG)))
    seen = until(long, "model.call.start")["seq"]
    health = alice.channel.unary_stream(f"{HEALTH}/Watch")(b"")
    assert next(health) == b"\x08\x01"

    server.process.terminate()
    assert next(health) == b"\x08\x02"
    assert alice.refusal("StartLoop", task="late")[0] == "UNAVAILABLE"
    (work / "go").touch()
    assert list(short)[-1]["payload"]["status"] == "done"
    server.process.terminate()
    with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
        list(long)
    assert server.process.wait(60) == 0
    assert "Traceback" not in server.log()

    successor = Server(fuse).client()
    until(successor.observe(long_id, seen), "model.call.start")


def test_principals_see_no_files_but_their_own(fuse, model, tmp_path):
    granted, shared = tmp_path / "granted", tmp_path / "for-bob"
    skill = fuse.fuse_home / "skills/private/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: private\ndescription: dummy-operator-skill\n---\nbody")
    for folder in (granted, shared, fuse.home, fuse.workspace):
        folder.mkdir(exist_ok=True)
        (folder / "file").write_text(f"dummy-{folder.name}")
    fuse.configure(
        permissions={"mode": "off", "auto": {"write_roots": [str(granted)]}},
        sandbox={"read_roots": [str(granted)], "pass_env": ["OPERATOR_VALUE"]},
        loop_server={
            "auth": [AUTH[0], AUTH[1] | {"sandbox": {"read_roots": [str(shared)]}}, AUTH[2]]
        },
    )
    server = Server(fuse, env={"OPERATOR_VALUE": "dummy-variable"})
    own = results(server.client(ALICE).run(plan("echo dummy-alice > file; pwd")))[0].strip()
    assert results(server.client(ALICE).run(plan("cat file"))) == ["dummy-alice\n"]

    paths = [f"{folder}/file" for folder in (own, granted, shared, fuse.home, fuse.workspace)]
    paths += [f"{fuse.fuse_home}/config.yml", f"{fuse.fuse_home}/fuse.db", str(skill)]
    steps = [f"cat file ../*/file {' '.join(paths)}; env; ls -a ..; touch {granted}/new {own}/new"]
    steps += [["read_file", {"path": path}] for path in paths]
    steps += [["grep", {"pattern": "dummy", "path": str(tmp_path)}]]
    for token, may_see in ((BOB, True), (EVE, False)):
        seen = "\n".join(results(server.client(token).run(plan(*steps))))
        assert ("dummy-for-bob" in seen) == may_see
        assert "dummy-" not in seen.replace("dummy-for-bob", "")
        assert not any(secret in seen for secret in (ALICE, GATEWAY_KEY, "SQLite format"))
    assert not list(tmp_path.rglob("new"))
    assert not any(b"dummy-operator-skill" in body for body in model.bodies)


def test_an_idle_stream_gets_keepalives(fuse, tmp_path):
    # The real interval would make this the slowest test of all.
    (tmp_path / "sitecustomize.py").write_text(
        "import fuse_daemon.engine.hosting.observer as observer\n"
        "assert observer.KEEPALIVE_SECONDS == 20\n"
        "observer.KEEPALIVE_SECONDS = 0.2\n"
    )
    fuse.configure(loop_server={"auth": AUTH})
    server = Server(fuse, env={"PYTHONPATH": str(tmp_path)})
    alice = server.client()
    loop_id = alice.start("hi", interactive=True)
    last = until(alice.observe(loop_id), "loop.parked")["seq"]
    stream = alice.call("Observe", loop_id=loop_id, from_seq=last)
    assert [next(stream).to_binary() for _ in range(2)] == [b"\x18\x01"] * 2
    assert "sitecustomize" not in server.log()
