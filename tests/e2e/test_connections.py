"""Connections through the real gate and audit log, to servers of the test's own on loopback."""

from tests.support.harness import payloads
from tests.support.scripted_model import call, say
from tests.support.workspace import free_port, web_server

CURL = "curl -sS --noproxy ''"


def connections(fuse):
    return [r for r in fuse.lines("audit", "list", "--json") if r.get("tool") == "network"]


def test_a_deny_rule_holds_whatever_was_approved_and_a_failure_is_recorded(fuse, model):
    with web_server({"/": b"one"}) as one, web_server({"/": b"two"}) as two:
        closed = free_port()
        fuse.configure(
            permissions={
                "mode": "auto",
                "auto_approve": ["bash"],
                "auto": {"deny": [f"network:localhost:{two.port}"]},
            },
            sandbox={"network": {"allow": [f"localhost:{two.port}", f"localhost:{closed}"]}},
        )
        urls = [f"localhost:{port}" for port in (one.port, two.port, closed)]
        command = "; ".join([*(f"{CURL} {url}" for url in urls), f"curl -sS {urls[1]}"])
        model.script(call("bash", command=command), say("done"))
        with fuse.connect() as rpc:
            loop_id = rpc.start("go")
            ask = rpc.until("permission.decision", waiting=True)
            assert "127.0.0.1" in ask["reason"]
            rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], answer="once")
            result = rpc.until("tool.result")["result"]
    assert result.startswith("one")
    assert two.seen == []
    assert "deny rule" in result
    assert "network.allow" not in result
    assert [(r["args"]["port"], r["verdict"], r.get("outcome")) for r in connections(fuse)] == [
        (one.port, "ask", None),
        (one.port, "allow", None),
        (two.port, "deny", None),
        (closed, "allow", "error"),
        (two.port, "deny", None),
    ]


def test_one_answer_covers_a_hosts_ports_for_one_command(fuse, model):
    with web_server({"/": b"one"}) as one, web_server({"/": b"two"}) as two:
        fuse.configure(
            permissions={"auto_approve": ["bash"], "always_prompt": ["network"]},
            sandbox={"network": {"allow": ["localhost"]}},
        )
        both = call("bash", command=f"{CURL} localhost:{one.port} localhost:{two.port}")
        model.script(both, both, say("done"))
        with fuse.connect() as rpc:
            loop_id = rpc.start("go")
            for answer in ("once", "no"):
                ask = rpc.until("permission.decision", waiting=True)
                rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], answer=answer)
            rpc.until("loop.parked")
    allowed, refused = payloads(rpc.seen, "tool.result")
    assert allowed["result"] == "onetwo"
    assert "refused it earlier" in refused["result"]
    assert len(one.seen) == len(two.seen) == 1
    assert [r["verdict"] for r in connections(fuse)] == [
        "ask",
        "allow",
        "allow",
        "ask",
        "deny",
        "deny",
    ]
