"""deploy/, as far as it can be run without Docker."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.errors import FuseError
from tests.support.harness import PATIENCE, wait_for
from tests.support.net import plan, served
from tests.support.scripted_model import fail
from tests.support.telemetry import Receiver
from tests.support.web_site import WebSite

DEPLOY = Path(__file__).parents[2] / "deploy"
STACK = DEPLOY / "observability"
DASHBOARD = json.loads((STACK / "grafana/dashboards/fuse.json").read_text())


def read(name):
    return yaml.safe_load((STACK / name).read_text())


@contextmanager
def prometheus(root, target):
    """The real one, with the stack's own files and shorter intervals. Yields its API."""
    config = read("prometheus.yml")
    config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
    (root / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(STACK / "alerts.yml", root)
    flags = [
        flag
        for flag in read("compose.yml")["services"]["prometheus"]["command"]
        if flag.startswith("--enable-feature")
    ]
    flags += [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]
    with (
        (root / "log").open("w") as log,
        subprocess.Popen(["prometheus", *flags], cwd=root, stderr=log) as process,
    ):
        try:
            wait_for(lambda: "Server is ready" in (root / "log").read_text())
            addr = re.search(r'"Listening on" address=(\S+)', (root / "log").read_text())[1]

            def api(path, **params):
                url = f"http://{addr}/api/v1/{path}"
                reply = httpx.get(url, params=params, timeout=PATIENCE, trust_env=False).json()
                assert reply["status"] == "success", reply
                return reply["data"]

            yield api
        finally:
            process.kill()


def test_prometheus_scrapes_fuse_and_answers_every_panel_and_alert(tmp_path):
    settings = read("fuse.yml")["observability"]
    # Spelled unlike the main address, which would make them one listener.
    settings["metrics"]["bind"] = "127.0.0.2:0"
    settings["logging"]["file"] = str(tmp_path / "fuse.log")
    with (
        Receiver() as receiver,
        WebSite() as site,
        served(tmp_path, observability=settings | {"traces": receiver.settings()}) as server,
    ):
        receiver.reject = 1
        target = wait_for(lambda: re.search(r"serving /metrics on http://(\S+)\n", server.log()))[1]
        with prometheus(tmp_path, target) as api:
            connect = f"curl -s --noproxy '' -x $HTTP_PROXY http://127.0.0.1:{site.server_port}/"
            steps = connect, ["spawn_agent", {"label": "a", "task": "b"}], ["invented", {}]
            steps += (["web_fetch", {"url": site.url}],)
            server.client().run(plan(*steps))
            server.model.script(fail(400))
            server.client().run()

            def answer(query):
                query = query.replace("$tenant", "acme").replace("$__rate_interval", "5m")
                return api("query", query=query)["result"]

            wait_for(lambda: answer('rate(fuse_loop_operations_total{outcome="error"}[5m])'))
            queries = [
                target["expr"]
                for panel in DASHBOARD["panels"]
                for target in panel["targets"]
                if "expr" in target
            ]
            assert len(queries) == len(DASHBOARD["panels"]) - 1
            assert [query for query in queries if not answer(query)] == []

            def rules():
                return api("rules")["groups"][0]["rules"]

            wait_for(lambda: {rule["health"] for rule in rules()} == {"ok"})
            known = {*api("label/__name__/values")}
            assert {*re.findall(r"fuse_\w+", str(rules()) + json.dumps(DASHBOARD))} <= known
            wait_for(
                lambda: server.client().run() and answer('ALERTS{alertname="FuseTelemetryDropped"}')
            )

            [series, *_] = api("query_exemplars", query="fuse_tool_call_duration_seconds_bucket")
            [source] = read("grafana/provisioning/datasources/fuse.yml")["datasources"][:1]
            label = source["jsonData"]["exemplarTraceIdDestinations"][0]["name"]
            assert (
                series["exemplars"][0]["labels"][label] == receiver.wait("tool.execute")[0].trace_id
            )


def test_each_alert_fires_on_its_fault_and_not_otherwise(tmp_path):
    faults = {
        "FuseDown": 'up{job="fuse"}',
        "FuseRunsFailing": 'fuse_loop_operations_total{operation="run", outcome="error"}',
        "FuseModelFailing": 'fuse_model_calls_total{outcome="error"}',
        "FuseSandboxCannotStart": 'fuse_sandbox_starts_total{outcome="error"}',
        "FuseApprovalsWaiting": "fuse_approvals_waiting",
        "FuseLeaseTakeovers": "fuse_lease_takeovers_total",
        "FuseTelemetryDropped": "fuse_observability_dropped_total",
        "FuseLogReopenFailed": 'fuse_observability_log_reopens_total{outcome="error"}',
        "FuseLabelOverflow": 'fuse_metrics_label_overflow_total{dimension="tenant"}',
    }
    assert faults.keys() == {rule["alert"] for rule in read("alerts.yml")["groups"][0]["rules"]}
    series = [
        {"series": name, "values": "1x30 0x30" if alert == "FuseDown" else "0x30 1+1x30"}
        for alert, name in faults.items()
    ]
    firing = 'count(ALERTS{alertstate="firing"})'
    checks = [
        {"expr": firing, "eval_time": "30m", "exp_samples": []},
        {
            "expr": firing,
            "eval_time": "60m",
            "exp_samples": [{"labels": "{}", "value": len(faults)}],
        },
    ]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(
        yaml.safe_dump({"rule_files": [str(STACK / "alerts.yml")], "tests": [test]})
    )
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], check=True)


@pytest.mark.parametrize("example", ["observability", "postgres"])
def test_compose_accepts_the_file_and_every_port_is_on_loopback(example):
    variables = dict.fromkeys(["POSTGRES_PASSWORD", "LLM_GATEWAY_URL", "LLM_GATEWAY_KEY"], "x")
    command = ["docker-compose", "-f", DEPLOY / example / "compose.yml", "config", "-q"]
    subprocess.run(command, env={"PATH": os.environ["PATH"]} | variables, check=True)
    services = read(f"../{example}/compose.yml")["services"].values()
    ports = [port for service in services for port in service.get("ports", ())]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_the_parts_of_the_stack_point_at_each_other():
    services = read("compose.yml")["services"]
    mounts = [mount.split(":")[0] for service in services.values() for mount in service["volumes"]]
    assert [mount for mount in mounts if not (STACK / mount).exists()] == []
    fuse, collector = read("fuse.yml")["observability"], read("collector.yml")
    assert read("prometheus.yml")["scrape_configs"][0]["static_configs"][0]["targets"] == [
        fuse["metrics"]["bind"]
    ]
    assert f"{fuse['traces']['endpoint']}:4317" in services["collector"]["ports"]
    for part, names in collector["service"]["pipelines"]["traces"].items():
        assert set(names) == collector[part].keys()
    listens = read("tempo.yml")["distributor"]["receivers"]["otlp"]["protocols"]["grpc"]["endpoint"]
    assert collector["exporters"]["otlp/tempo"]["endpoint"] == listens.replace("0.0.0.0", "tempo")
    sources = read("grafana/provisioning/datasources/fuse.yml")["datasources"]
    assert {panel["datasource"]["uid"] for panel in DASHBOARD["panels"]} == {
        s["uid"] for s in sources
    }


def test_the_example_configs_load_and_the_cluster_needs_a_token_of_its_own(tmp_path):
    def load(text):
        (tmp_path / "config.yml").write_text(text)
        return load_config(tmp_path, None, {"HOME": str(tmp_path)})

    assert load((STACK / "fuse.yml").read_text()).warnings == ()
    cluster = (DEPLOY / "postgres/config.example.yml").read_text()
    assert load(cluster.replace("token:", "token: 0123456789abcdef")).warnings == ()
    with pytest.raises(FuseError, match="token"):
        load(cluster)
