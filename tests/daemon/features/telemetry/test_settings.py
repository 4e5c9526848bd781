"""The `observability` section, the labels that it admits, and level overrides."""

import re
from pathlib import Path

import pytest
import yaml

import fuse_daemon.app.compose
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.observability import Traces
from fuse_daemon.core.errors import LimitReached
from fuse_daemon.core.validation import ValidationError
from fuse_daemon.engine.tool import BuiltinTool
from fuse_daemon.features.telemetry.labels import admitted_labels
from fuse_daemon.features.telemetry.overrides import MAX_PER_TENANT, Overrides
from fuse_daemon.features.telemetry.scrape import scrape_route
from fuse_daemon.features.telemetry.signals import open_signals
from fuse_policy.types import BUILT_IN_TOOLS


def admitted(dimension, settings, **config):
    config["observability"] = {"cardinality": settings}
    return admitted_labels(Config.model_validate(config))[dimension].values


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("metrics: {path: metrics}", "such as /metrics"),
        ("metrics: {path: /-/observability/logging}", "something else"),
        ("metrics: {histogram_buckets: [2, 1]}", "smallest to the largest"),
        ("metrics: {labels: [loop_id]}", "no label can be added"),
        ("traces: {endpoint: 'http://127.0.0.1:4318'}", "host:port"),
        ("traces: {endpoint: ':4317'}", "host and port"),
        ("traces: {headers: {'a b': c}}", "header names"),
        ('traces: {headers: {a: "hush\\nhush"}}', "one line"),
        ("traces: {queue_size: 8, batch_size: 9}", "no larger"),
        ("traces: {batch_timeout: 9999999999999h}", "3600"),
        ("logging: {enabled: true, output: file}", "add `file`"),
        ("cardinality: {hash_version: md5}", "sha256-64-v1"),
        ("cardinality: {tool: {budget: 1, pinned: [a, b]}}", "pin fewer"),
    ],
)
def test_a_bad_setting_says_what_to_write(text, advice):
    with pytest.raises(ValidationError, match=re.escape(advice)) as caught:
        Config.model_validate({"observability": yaml.safe_load(text)})
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("{}", True),
        ("{insecure: false}", False),
        ("{headers: {x-key: a}}", False),
        ("{endpoint: 'collector.example:4317'}", False),
    ],
)
def test_tls_is_off_by_default_only_towards_localhost_and_with_no_headers(text, plain):
    assert Traces.model_validate({"enabled": True} | yaml.safe_load(text)).insecure is plain


@pytest.mark.parametrize(("has_port", "addr"), [(True, None), (False, "127.0.0.1:9464")])
def test_metrics_get_a_port_and_a_token_of_their_own_only_without_a_main_port(
    tmp_path, has_port, addr
):
    config = Config.model_validate({"observability": {"metrics": {"enabled": True}}})
    with open_signals(config) as signals:
        assert scrape_route(tmp_path, config, signals, has_port).addr == addr
    assert (tmp_path / "metrics.token").exists() is not has_port


def test_the_default_catalogs_are_what_the_config_names():
    permissions = {"auto_approve": ["mcp:shop/list", "mcp:shop/get_*", "bash:ls *"]}
    assert admitted("tool", {}, permissions=permissions) == {*BUILT_IN_TOOLS, "mcp:shop/list"}
    auth = [{"token": "t", "tenant": "acme"}]
    assert admitted("tenant", {}, loop_server={"auth": auth}) == {"_default", "acme"}
    assert "mine" in admitted("model", {}, models={"mine": {"id": "x"}})


def test_the_catalog_has_every_built_in_tool():
    tools = {
        tool.name
        for tool in _descendants(BuiltinTool)
        if tool.__module__.startswith("fuse_") and hasattr(tool, "name")
    }
    assert tools == set(BUILT_IN_TOOLS)


def _descendants(kind):
    return [each for child in kind.__subclasses__() for each in (child, *_descendants(child))]


def test_pins_come_first_and_instances_agree_on_the_rest():
    names = [f"t{number}" for number in range(100)]

    def chosen(catalog, salt="pepper"):
        tool = {"budget": 10, "pinned": ["pin"], "catalog": catalog}
        return admitted("tool", {"salt": salt, "tool": tool})

    assert len(chosen(names)) == 10
    assert "pin" in chosen(names)
    assert chosen(names) == chosen(names[::-1]) != chosen(names, "other")


def test_the_manual_lists_every_metric():
    package = Path(fuse_daemon.__file__).parent
    manual = (package.parent / "docs/operations.md").read_text()
    names = yaml.safe_load((package / "features/telemetry/metrics.yml").read_text())
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_a_loops_override_wins_over_its_tenants_until_it_expires():
    now = [0]
    overrides = Overrides(lambda: now[0])
    overrides.put("acme", "", "error", 20)
    overrides.put("acme", "one", "debug", 10)
    assert [overrides.level("acme", loop) for loop in ("one", "two")] == ["debug", "error"]
    assert overrides.level("globex", "one") is None
    now[0] = 10
    assert overrides.level("acme", "one") == "error"
    assert overrides.counts() == {"tenant": 1, "loop": 0}
    now[0] = 20
    assert overrides.level("acme", "one") is None


def test_a_tenant_holds_a_bounded_number_of_overrides():
    now = [0]
    overrides = Overrides(lambda: now[0])
    for number in range(MAX_PER_TENANT):
        overrides.put("acme", str(number), "debug", 1)
    with pytest.raises(LimitReached):
        overrides.put("acme", "more", "debug", 1)
    overrides.put("globex", "more", "debug", 1)
    now[0] = 1
    overrides.put("acme", "more", "debug", 1)
    assert overrides.counts()["loop"] == 1
