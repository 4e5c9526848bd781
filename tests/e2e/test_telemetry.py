"""The three signals of a real server, and their controls."""

import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest

from tests.support.harness import GATEWAY_KEY, PATIENCE, payloads, wait_for
from tests.support.net import (
    ALICE,
    AUTH,
    EVE,
    HANG,
    Server,
    follow_plan,
    plan,
    results,
    served,
    until,
)
from tests.support.scripted_model import call, fail, say
from tests.support.telemetry import (
    CALLER_SPAN,
    TRACE_ID,
    TRACEPARENT,
    Receiver,
    log_lines,
    samples,
    total,
)
from tests.support.web_site import WebSite

OPERATOR = "token-of-the-operator"
CALLERS = [*AUTH, {"token": OPERATOR, "tenant": "ops", "observability_operator": True}]
LOGGING = "/-/observability/logging"
ECHO_SERVER = """
from mcp.server.mcpserver import Context, MCPServer
server = MCPServer("echo")
@server.tool()
def trace(text: str, ctx: Context) -> str:
    return f"{text} {ctx.request_context.meta['traceparent']}"
server.run()
"""


def http(server, method, path, token=ALICE, headers=None, **options):
    headers = ({"authorization": f"Bearer {token}"} if token else {}) | (headers or {})
    url = server.url + path
    return httpx.request(method, url, headers=headers, timeout=PATIENCE, trust_env=False, **options)


def scrape(server):
    return http(server, "GET", "/metrics").text


def rpc(server, method, headers=None, **body):
    return http(server, "POST", f"/fuse.loop.v1.LoopService/{method}", headers=headers, json=body)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("telemetry")
    with Receiver() as receiver:
        observability = {
            "instance_id": "one",
            "metrics": {"enabled": True},
            "traces": receiver.settings(headers={"x-key": "zq-collector-key"}),
            "logging": {"enabled": True, "file": str(root / "fuse.log"), "level": "debug"},
        }
        with served(root, observability=observability, loop_server={"auth": CALLERS}) as server:
            server.receiver, server.log_file = receiver, root / "fuse.log"
            yield server


def test_a_trace_runs_from_the_caller_to_mcp_and_no_marker_reaches_a_signal(fuse, model, tmp_path):
    echo = {
        "name": "echo",
        "command": [sys.executable, "-c", ECHO_SERVER],
        "sandbox": False,
        "remote": True,
    }
    with Receiver() as receiver, WebSite() as site:
        url = f"http://127.0.0.1:{site.server_port}/zq-url?zq-query"
        fuse.configure(
            loop_server={"auth": AUTH},
            mcp_servers=[echo],
            permissions={"auto_approve": ["mcp:echo/trace", "spawn_agent"]},
            observability={
                "metrics": {"enabled": True},
                "traces": receiver.settings(headers={"x-key": "zq-collector-key"}),
                "logging": {"enabled": True, "file": str(tmp_path / "log"), "level": "debug"},
            },
        )
        model.script(
            fail(503, "zq-gateway-error", {"retry-after": "0"}),
            call("bash", command="echo zq-argument | tr a A; echo zq-text > zq-path"),
            call("zq_invented_tool", zq_key="zq-value"),
            call("web_fetch", url=url),
            call("spawn_agent", label="zq-label", task="zq-task", model="zq-model"),
            call("spawn_agent", label="zq-label", task="zq-task"),
            call("mcp_echo_trace", text="zq-mcp"),
            say("zq-child-answer"),
            say("zq-answer"),
        )
        server = Server(fuse)
        context = {
            "traceparent": TRACEPARENT,
            "tracestate": "a=zq-state",
            "baggage": "a=zq-baggage",
        }
        started = rpc(server, "StartLoop", context, task="zq-prompt")
        events = list(server.client().observe(started.json()["loopId"]))
        assert rpc(server, "Send", loopId="zq-loop", input="zq-input").status_code == 404
        assert rpc(server, "StartLoop", task="go", model="zq-model").status_code == 400
        receiver.wait("api.request.start_loop", error_category="bad_request")
        wait_for(lambda: log_lines(tmp_path / "log", error_category="bad_request"))
    exposed = http(
        server, "GET", "/metrics", headers={"accept": "application/openmetrics-text; version=1.0.0"}
    )

    assert started.headers["fuse-trace-id"] == TRACE_ID
    top = ["loop.turn", "loop.run", "api.request.start_loop", CALLER_SPAN]
    child = ["loop.turn", "spawn.child", "tool.execute", *top]
    sent = [headers["traceparent"].split("-") for headers in model.headers]
    assert {trace_id for _, trace_id, _, _ in sent} == {TRACE_ID}
    assert receiver.ancestry(sent[0][2]) == ["model.attempt.complete", *top]
    assert receiver.ancestry(sent[-2][2]) == ["model.attempt.complete", *child]
    [span_id] = re.findall(f"zq-mcp 00-{TRACE_ID}-(\\w+)-01", str(results(events)))
    assert receiver.ancestry(span_id) == ["tool.execute", *child]
    assert (
        receiver.spans("store.append")[0].trace_id
        == receiver.spans("store.replay")[0].trace_id
        == TRACE_ID
    )
    assert re.search(
        f'fuse_tool_call_duration_seconds_bucket.* # {{trace_id="{TRACE_ID}"}}', exposed.text
    )
    [line] = log_lines(tmp_path / "log", event_name="tool.result", tool="mcp:echo/trace")
    assert (line["trace_id"], line["span_id"], line["node_id"]) == (TRACE_ID, span_id, "agent-1")
    assert events[line["sequence"] - 1]["payload"]["result"].startswith("zq-mcp")

    assert "zq-Argument" in results(events)[0]
    signals = exposed.text + str(receiver.requests) + (tmp_path / "log").read_text()
    for marker in (
        "zq",
        "127.0.0.1",
        ALICE,
        GATEWAY_KEY,
        str(fuse.home),
        payloads(events, "tool.call")[0]["id"],
    ):
        assert marker not in signals
    page = scrape(server)
    assert total(page, "tool_calls_total") == 6
    assert total(page, "tool_calls_total", tool="__overflow__", outcome="error") == 1
    assert total(page, "model_calls_total", outcome="success") == 8
    assert total(page, "model_call_attempts_sum") == 9
    assert total(page, "spawn_operations_total", tenant_id="acme", outcome="success") == 1
    assert total(page, "sandbox_starts_total", outcome="success") == 1
    assert total(page, "egress_decisions_total", channel="web_fetch", verdict="deny") == 1
    assert total(page, "event_projection_total", outcome="success") == len(events)


def test_a_parked_loop_exports_each_answer_under_the_call_that_asked(server):
    loop_id = rpc(server, "StartLoop", task="one", interactive=True).json()["loopId"]
    [first] = server.receiver.wait("loop.run", loop_id=loop_id)
    assert len(server.receiver.spans("loop.turn", loop_id=loop_id)) == 1

    sent = rpc(server, "Send", {"traceparent": "nonsense"}, loopId=loop_id, input="two")
    _, second = server.receiver.wait("loop.run", 2, loop_id=loop_id)
    server.receiver.wait("api.request.send", loop_id=loop_id)
    assert second.trace_id == sent.headers["fuse-trace-id"] != first.trace_id
    assert server.receiver.ancestry(second.span_id) == ["loop.run", "api.request.send", ""]
    assert server.client().status(loop_id) == "parked"


def test_an_approval_is_counted_while_it_waits_and_a_send_meanwhile_is_linked(server):
    client = server.client()
    loop_id = client.start(plan("touch made"), approvals=True)
    events = client.observe(loop_id)
    ask = until(events, "permission.decision", waiting=True)["payload"]
    assert total(scrape(server), "approvals_waiting", tenant_id="acme") == 1

    rpc(server, "Send", {"traceparent": TRACEPARENT}, loopId=loop_id, input="and more")
    client.call("AnswerApproval", loop_id=loop_id, ask_id=ask["ask_id"], answer="no")
    until(events, "loop.finished")
    assert total(scrape(server), "approvals_waiting") == 0
    assert server.receiver.wait("loop.run", loop_id=loop_id)[0].links == [TRACE_ID]
    [tool] = server.receiver.spans("tool.execute", loop_id=loop_id)
    assert (tool.attributes["error_category"], tool.attributes["decision_layer"]) == (
        "permission",
        "human",
    )


def test_metrics_need_a_token_and_reload_and_reopen_an_operator(server):
    assert http(server, "GET", "/metrics", None).status_code == 401
    for path in f"{LOGGING}/reload", f"{LOGGING}/reopen":
        codes = [http(server, "POST", path, token).status_code for token in (None, ALICE, OPERATOR)]
        assert codes == [401, 403, 204]


def test_only_an_operator_sees_the_series_of_other_tenants(server):
    def tenants(token):
        page = http(server, "GET", "/metrics", token).text
        assert total(page, "metrics_label_budget", dimension="tool") == 64
        return {sample.labels.get("tenant_id") for sample in samples(page)} - {None}

    server.client(EVE).run()
    assert (tenants(ALICE), tenants(EVE)) == ({"acme"}, {"globex"})
    assert tenants(OPERATOR) == {"_default", "acme", "globex", "ops"}


def test_an_override_changes_the_level_of_its_own_tenant_only(server):
    wish = {"scope": "tenant", "level": "error", "ttl": "10m"}
    assert http(server, "PUT", LOGGING, json=wish | {"tenant_id": "globex"}).status_code == 403
    assert http(server, "PUT", LOGGING, EVE, json=wish).status_code == 200
    assert http(server, "GET", LOGGING).json()["overrides"] == []
    [shown] = http(server, "GET", LOGGING, EVE).json()["overrides"]
    assert (shown["tenant_id"], shown["level"]) == ("globex", "error")
    assert total(scrape(server), "observability_log_overrides", scope="tenant") == 1
    wait_for(lambda: log_lines(server.log_file, event_name="logging.override", tenant_id="globex"))

    def logged(token):
        client = server.client(token)
        list(client.observe(loop_id := client.start()))
        last = server.client().start()
        wait_for(lambda: log_lines(server.log_file, loop_id=last))
        return bool(log_lines(server.log_file, loop_id=loop_id))

    assert (logged(EVE), logged(ALICE)) == (False, True)
    assert http(server, "DELETE", LOGGING, EVE, params={"scope": "tenant"}).status_code == 204
    assert logged(EVE)


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ('{"scope": "tenant", "level": "debug", "ttl": "2h"}', "at most 3600s"),
        ('{"scope": "tenant", "level": "debug"}', "`ttl`"),
        ('{"scope": "loop", "level": "debug", "ttl": "1m"}', "`loop_id`"),
        ('{"scope": "tenant", "level": "loud", "ttl": "1m"}', "level"),
        ('{"scope": "tenant", "level": "debug", "ttl": NaN}', "Send JSON"),
        ("[" * 4000, "Send JSON"),
        (" " * 5000, "4096 bytes"),
    ],
    ids=range(7),
)
def test_a_bad_override_is_refused_with_advice(server, body, advice):
    reply = http(server, "PUT", LOGGING, content=body)
    assert reply.status_code == 400
    assert advice in reply.json()["message"]


def test_logrotate_loses_no_line(server, tmp_path):
    rules = tmp_path / "rules"
    hangup = f"postrotate\nkill -HUP {server.process.pid}\nendscript"
    rules.write_text(f"{server.log_file} {{\nrotate 1000\n{hangup}\n}}\n")
    client, rotations = server.client(), 0
    with ThreadPoolExecutor() as pool:
        loop_id = client.start(plan(*(["invented", {"n": n}] for n in range(90))))
        work = pool.submit(list, client.observe(loop_id))
        while not work.done() or rotations < 3:
            subprocess.run(
                ["/usr/sbin/logrotate", "-f", "-s", tmp_path / "state", rules], check=True
            )
            wait_for(server.log_file.exists)
            rotations += 1

    def numbers():
        files = server.log_file.parent.glob("fuse.log*")
        return sorted(
            line["sequence"]
            for file in files
            for line in log_lines(file, loop_id=loop_id, kind="event")
        )

    expected = [event["seq"] for event in work.result() if event["kind"] != "model.delta"]
    wait_for(lambda: expected[-1] in numbers())
    assert numbers() == expected


def test_a_bad_reload_keeps_the_old_settings_and_sighup_still_reopens(server):
    file = server.fuse.fuse_home / "config.yml"
    good = file.read_text()
    try:
        file.write_text(good.replace("level: debug", "level: loud"))
        reply = http(server, "POST", f"{LOGGING}/reload", OPERATOR)
        assert reply.status_code == 400
        assert "observability.logging.level" in reply.json()["message"]
        server.log_file.unlink()
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: log_lines(server.log_file, event_name="logging.reopen"))
        assert http(server, "GET", LOGGING).json()["level"] == "debug"
        assert total(scrape(server), "observability_log_reopens_total", outcome="error") == 2

        file.write_text(good.replace("level: debug", "level: warn"))
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: http(server, "GET", LOGGING).json()["level"] == "warn")
    finally:
        file.write_text(good)
        http(server, "POST", f"{LOGGING}/reload", OPERATOR)


def test_a_takeover_is_counted_and_the_log_goes_to_stdout(fuse, model):
    model.respond(follow_plan)
    observability = {"metrics": {"enabled": True}, "logging": {"enabled": True}}
    fuse.configure(loop_server={"auth": AUTH, "lease_ttl": "1s"}, observability=observability)
    first, second = Server(fuse), Server(fuse)
    loop_id = first.client().start(plan(HANG))
    model.wait_for_requests(1)
    model.script(say("done"))
    first.process.kill()
    until(second.client().observe(loop_id), "loop.finished")
    assert total(scrape(second), "lease_takeovers_total", tenant_id="acme") == 1
    second.process.terminate()
    lines = [
        json.loads(line) for line in second.process.communicate(timeout=PATIENCE)[0].splitlines()
    ]
    assert lines[0]["event_name"] == "lease.takeover"
    assert (lines[-1]["event_name"], lines[-1]["loop_id"]) == ("loop.finished", loop_id)


def test_the_users_daemon_works_on_with_a_full_disk_and_a_stuck_collector(fuse, model):
    model.script(call("bash", command="echo fine"), say("done"))
    with Receiver("http/protobuf") as receiver:
        receiver.flowing.clear()
        metrics = {"enabled": True, "bind": "127.0.0.1:0", "access": "public"}
        logging = {"enabled": True, "file": "/dev/full"}
        traces = receiver.settings(queue_size=2, export_timeout="10m")
        fuse.configure(observability={"metrics": metrics, "logging": logging, "traces": traces})
        assert "fine" in results(fuse.events("go"))[0]
        url = re.search(r"serving /metrics on (\S+)", fuse.log())[1]

        def dropped(**labels):
            page = httpx.get(f"{url}/metrics", trust_env=False, timeout=PATIENCE).text
            return total(page, "observability_dropped_total", **labels)

        assert dropped(signal="traces", reason="queue_full")
        assert wait_for(lambda: dropped(signal="logs", reason="write_failed"))
        fuse.run("daemon", "stop")
        wait_for(lambda: "could not export traces before the exit" in fuse.log())


def test_a_daemon_with_no_tokens_makes_one_for_its_metrics_and_counts_timeouts(fuse, model):
    file, late = fuse.fuse_home / "metrics.token", fail(504, headers={"retry-after": "0"})
    model.script(call("bash", command=f"cat {file}"))
    model.respond(lambda request: late)
    fuse.configure(
        observability={"metrics": {"enabled": True, "bind": "127.0.0.1:0"}},
        models={"deepseek-flash": {"retry_for": "1ms"}},
    )
    events = fuse.events("--approve-all", "go", code=1)
    token = file.read_text()
    assert file.stat().st_mode & 0o777 == 0o600
    assert token not in results(events)[0]

    def get(token):
        url = re.findall(r"serving /metrics on (\S+)", fuse.log())[-1]
        return http(SimpleNamespace(url=url), "GET", "/metrics", token)

    assert [get(wrong).status_code for wrong in (None, ALICE)] == [401, 401]
    assert total(get(token).text, "model_calls_total", outcome="timeout") == 1
    fuse.run("daemon", "stop")
    fuse.run("daemon", "start")
    assert get(token).status_code == 200


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"traces": {"sample_ratio": 2}}, "observability.traces.sample_ratio"),
        ({"logging": {"enabled": True, "file": "~/missing/log"}}, "Create its directory"),
    ],
)
def test_a_bad_config_stops_the_start(fuse, settings, advice):
    fuse.configure(observability=settings)
    assert advice in fuse.run("loop-serve-net", "--addr", "127.0.0.1:0", code=1).stderr


def test_a_trace_follows_a_send_to_the_holder_and_on_to_the_classifier(fuse, model):
    model.script(say("one"), call("bash", command="make a"), say('{"verdict": "deny"}'), say("two"))
    with Receiver() as receiver:
        fuse.configure(
            loop_server={"auth": AUTH},
            permissions={"mode": "auto", "auto": {"classifier_model": "glm"}},
            observability={"traces": receiver.settings()},
        )
        holder, other = Server(fuse), Server(fuse)
        loop_id = holder.client().start(interactive=True)
        receiver.wait("loop.run")
        rpc(other, "Send", {"traceparent": TRACEPARENT}, loopId=loop_id, input="go on")
        _, run = receiver.wait("loop.run", 2)
        receiver.wait("api.request.send")
    assert receiver.ancestry(run.span_id) == ["loop.run", "api.request.send", CALLER_SPAN]
    assert receiver.spans("tool.execute", decision_layer="classifier")
    assert [TRACE_ID in headers["traceparent"] for headers in model.headers[1:]] == [True] * 3
