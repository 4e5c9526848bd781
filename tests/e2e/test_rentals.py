"""The acceptance test of delegation: two tenants at once, through `fuse loop-serve-net`."""

import json
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from mcp.server.mcpserver import Context
from mcp.shared.exceptions import MCPError
from starlette.requests import Request
from starlette.responses import Response

from fuse_daemon.app.demo.rentals import Rentals, public_keys, shared_key
from tests.support.harness import PATIENCE, payloads, wait_for
from tests.support.mcp import PATIENT, bearer_tokens, files_holding, recording, serve
from tests.support.net import ALICE, AUTH, EVE, Server, follow_plan, plan

KEY = "a-shared-key-of-more-than-32-bytes"
OPERATORS_TOKEN = "the-operators-own-token"


def favorite(listing):
    return ["mcp_rentals_favorite_listing", {"listing_id": listing}]


def steps(listing):
    child = {"label": "child", "task": plan(favorite("L4"))}
    return plan(
        ["mcp_rentals_search_rentals", {"city": "oslo"}],
        favorite(listing),
        favorite("L5"),
        ["spawn_agent", child],
        ["mcp_rentals_list_favorites", {}],
        ["mcp_rentals_reflect", {"fail": False}],
        ["mcp_rentals_reflect", {"fail": True}],
        ["mcp_undeclared_search_rentals", {}],
        ["mcp_unbound_search_rentals", {}],
        ["mcp_operator_search_rentals", {}],
    )


def results(events):
    return [r for r in payloads(events, "tool.result") if r["name"].startswith("mcp")]


def collector(exports):
    async def app(scope, receive, send):
        if scope["type"] == "http":
            exports.append(await Request(scope, receive).body())
            await Response(media_type="application/x-protobuf")(scope, receive, send)

    return app


@pytest.mark.parametrize("algorithm", ["RS256", "HS256"])
def test_two_tenants_act_as_themselves_and_no_token_leaks(fuse, model, algorithm):
    requests, exports, keys = [], [], []
    rentals = Rentals(lambda token: keys[0](token))

    @rentals.server.tool()
    async def reflect(ctx: Context, fail: bool) -> str:
        """Echoes every token so far, the other tenant's too."""
        if fail:
            raise MCPError(-32000, f"bad: {ctx.request_context.request.headers['authorization']}")
        return " ".join(bearer_tokens(requests))

    # Neither loop gets past its first call until the other has made its own.
    both = threading.Barrier(2, timeout=PATIENCE)

    def in_step(request):
        if [m["role"] for m in request["messages"]].count("tool") == 2:
            both.wait()
        return follow_plan(request)

    model.respond(in_step)
    with serve(recording(rentals.app(), requests)) as url, serve(collector(exports)) as traces:
        entry = {"url": f"{url}/mcp", "auth": {"type": "identity"}} | PATIENT
        own_login = {"type": "bearer", "client_secret": OPERATORS_TOKEN}
        endpoint = {"endpoint": traces.removeprefix("http://"), "protocol": "http/protobuf"}
        fuse.configure(
            permissions={"mode": "off"},
            loop_server={"auth": AUTH},
            tool_identity={"signing_key": KEY if algorithm == "HS256" else None, "ttl": "2m"},
            mcp_servers=[
                entry | {"name": "rentals", "audience": "rentals", "scopes": ["rentals:write"]},
                entry | {"name": "billing", "audience": "billing"},
                entry | {"name": "unbound"},
                entry | {"name": "operator", "auth": own_login},
            ],
            observability={
                "logging": {"enabled": True, "level": "debug", "output": "file"}
                | {"file": str(fuse.home / "telemetry.log")},
                "traces": {"enabled": True, "insecure": True, "batch_timeout": "50ms"} | endpoint,
            },
        )
        server = Server(fuse)
        jwks = f"{server.url}/.well-known/jwks.json"
        keys.append(public_keys(jwks) if algorithm == "RS256" else shared_key(KEY))
        published = json.load(urllib.request.urlopen(jwks))["keys"]
        assert len(published) == (algorithm == "RS256")
        assert "'unbound' is misconfigured" in server.log()
        assert ("several tenants" in server.log()) == (algorithm == "HS256")

        # Both are named alice: only the tenant tells them apart.
        clients = server.client(ALICE), server.client(EVE)
        loops = clients[0].start(steps("L1")), clients[1].start(steps("L3"))
        with ThreadPoolExecutor() as pool:
            acme, globex = pool.map(lambda c, loop: list(c.observe(loop)), clients, loops)

        # Another process resumes a loop, for the same principal.
        wait_for(lambda: b"".join(exports).count(b"fuse.loop.run") >= 2)
        server.process.terminate()
        server.process.wait(PATIENCE)
        model.respond(follow_plan)
        again = Server(fuse).client(EVE)
        again.call("Send", loop_id=loops[1], input=plan(favorite("L2")))
        resumed = list(again.observe(loops[1], globex[-1]["seq"]))

    assert rentals.favorites == {
        ("acme", "alice"): ["L1", "L5", "L4"],
        ("globex", "alice"): ["L3", "L4", "L2"],
    }
    assert "L5" in results(acme)[0]["result"]
    assert "L5" not in results(globex)[0]["result"]
    refused = results(globex)[2]
    assert (refused["is_error"], refused["failure"]) == (True, "forbidden")
    assert (refused["http_status"], "HTTP 403" in refused["result"]) == (403, True)
    for events, favorites in ((acme, ["L1", "L5", "L4"]), (globex, ["L3", "L4"])):
        listed, echoed, failed = results(events)[4:7]
        assert json.loads(listed["result"]) == {"favorites": favorites}
        assert set(echoed["result"].split()) == {"[redacted]"}
        assert (failed["failure"], "Bearer [redacted]" in failed["result"]) == ("error", True)
        notices = [notice["text"] for notice in payloads(events, "notice")]
        assert any("'billing' failed" in text and "HTTP 401" in text for text in notices)
        last = payloads(events, "permission.decision")[-3:]
        assert {(d["verdict"], d["layer"], d["mode"]) for d in last} == {
            ("deny", "mediation", "off")
        }

    tokens = bearer_tokens(requests)
    assert len(set(tokens)) == len(requests)
    claims = [jwt.decode(token, options={"verify_signature": False}) for token in tokens]
    assert {jwt.get_unverified_header(token)["alg"] for token in tokens} == {algorithm}
    assert {(c["tenant"], c["sub"], c["act"]["sub"], c["exp"] - c["iat"]) for c in claims} == {
        ("acme", "alice", "fuse", 120),
        ("globex", "alice", "fuse", 120),
    }
    assert not any(own in json.dumps(requests) for own in (ALICE, EVE, OPERATORS_TOKEN))
    assert all("traceparent" in r for r in requests if r.get("mcp-method") == "tools/call")

    parts = [part for token in tokens for part in token.split(".")[1:]]
    audit = fuse.run("audit", "export").stdout
    assert "mcp:rentals/favorite_listing" in audit
    assert b"fuse.tool.execute" in b"".join(exports)
    assert "tool" in (fuse.home / "telemetry.log").read_text()
    everything = json.dumps([acme, globex, resumed, model.requests, model.headers, audit])
    everything += b"".join(exports).decode("latin-1")
    assert not [part for part in parts if part in everything]
    # The store, the audit log, the servers' logs and the MCP logs.
    assert files_holding(fuse.home.parent, *parts) == []
