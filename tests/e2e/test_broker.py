"""The credential broker in the installed command, against a TLS server on loopback."""

import json

from tests.support.harness import payloads
from tests.support.scripted_model import call, say
from tests.support.tls_site import tls_site

TOKEN = "dummy-token-4f9a1c07e2"
SEARCH = "/search?q=https://a.example/"
CURL = 'curl -sS -H "Authorization: Bearer $FORGE"'


def echo(request):
    return 200, {}, f"got {request.headers['Authorization']}\n".encode()


def test_a_command_uses_a_token_that_it_never_sees(fuse, model, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\r\n")
    with tls_site(tmp_path, answer=echo) as site:
        fuse.env["SSL_CERT_FILE"] = str(site.ca_file)
        forge = {"hosts": [site.address], "env": "FORGE", "command": ["cat", f"{tmp_path}/token"]}
        fuse.configure(permissions={"auto_approve": ["bash"]}, credentials={"forge": forge})
        post = f"""{CURL} --json "$(cat body)" {site.url}/repos/a/b/pulls"""
        (fuse.workspace / "body").write_text('{"title": "Fix the parser"}')
        (fuse.workspace / "work").write_text(
            f"{CURL} --noproxy '' {site.url}{SEARCH}; {post}; {post}"
        )
        pinned = f"curl -sS --pinnedpubkey sha256//{'A' * 43}= {site.url}"
        model.script(call("bash", command="bash work"), call("bash", command=pinned), say("done"))
        with fuse.connect() as rpc:
            loop_id = rpc.start("go")
            ask = rpc.until("permission.decision", waiting=True)
            rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], answer="always")
            rpc.until("loop.parked")
    assert ask["command"] == f"POST {site.address}/repos/a/b/pulls, as forge"
    assert ask["diff"] == '{"title": "Fix the parser"}'
    assert (
        f"http:POST {site.address}/repos/a/b/pulls" in (fuse.fuse_home / "config.yml").read_text()
    )
    assert [request.headers["Authorization"] for request in site.seen] == [f"Bearer {TOKEN}"] * 3
    worked, refused = payloads(rpc.seen, "tool.result")
    assert worked["result"] == f"got Bearer {'*' * len(TOKEN)}\n" * 3
    assert "pins certificates" in refused["result"]

    records = [r for r in fuse.lines("audit", "list", "--json") if r["tool"] != "bash"]
    assert [(r["tool"], r["args"]["method"], r["verdict"]) for r in records] == [
        ("http", "GET", "allow"),
        ("http", "POST", "ask"),
        *[("http", "POST", "allow")] * 2,
    ]
    events = [e for e in payloads(rpc.seen, "permission.decision") if e["tool"] == "http"]
    assert [event["audit_seq"] for event in events] == [record["seq"] for record in records]
    assert "Fix the parser" not in json.dumps(records)
    fuse.run("audit", "verify")
    review = fuse.run("review").stdout
    assert f"Hosts reached\n  {site.address} (3)\n" in review
    assert f"  {ask['command']} (2)\n  GET {site.address}{SEARCH}, as forge\n" in review
    stored = [path.read_bytes() for path in fuse.fuse_home.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in data or b"PRIVATE KEY" in data for data in stored)
