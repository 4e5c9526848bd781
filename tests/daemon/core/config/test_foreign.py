import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from fuse_daemon.core.config.document import ConfigError
from fuse_daemon.core.config.foreign.hooks import parse_hooks
from fuse_daemon.core.config.foreign.json_file import parse_json
from fuse_daemon.core.config.foreign.rules import parse_rules
from fuse_daemon.core.config.foreign.servers import parse_servers
from fuse_daemon.core.config.load import load_config
from fuse_policy.judge import judge
from fuse_policy.types import Call, Place
from tests.support.agent_setup import hook, servers, settings
from tests.support.workspace import SECRET, Project, put


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def load(project, mode="auto"):
    put(project.fuse_home / "config.yml", f"permissions: {{mode: {mode}}}")
    return load_config(project.fuse_home, project.path, project.environment)


def decide(project, mode, tool, **args):
    places = map(str, (project.path, project.home, project.fuse_home, project.root / "scratch"))
    return judge(Call(tool, args), load(project, mode).gate_settings(), Place(*places, "/usr/bin"))


@pytest.mark.parametrize("mode", ["smart", "auto", "off"])
def test_a_deny_rule_holds_in_every_mode_and_names_its_line(project, mode):
    file = settings(project.path, permissions={"deny": ["Read(./a/**)", "Bash(ls:*)"]})
    denied = decide(project, mode, "bash", command="pwd && ls -l")
    assert (denied.verdict, denied.source) == ("deny", f"{file}:5")
    assert decide(project, mode, "read_file", path="a/b.txt").verdict == "deny"
    assert decide(project, mode, "read_file", path="b.txt").verdict == "allow"


def test_a_settings_file_only_tightens(project):
    rules = {"allow": ["Bash"], "defaultMode": "bypassPermissions", "ask": ["Bash(ls *)"]}
    settings(project.path, permissions=rules, env={"LLM_GATEWAY_URL": "http://localhost:1"})
    assert decide(project, "smart", "bash", command="make").verdict == "ask"
    assert decide(project, "auto", "bash", command="ls -l").verdict == "ask"
    unused = [str(item) for item in load(project).foreign.items if item.status == "unused"]
    assert all(word in " ".join(unused) for word in ("allow", "defaultmode", "env"))


def test_the_paths_of_a_rule_count_from_its_own_folder(project):
    settings(project.path, permissions={"deny": ["Edit(/api/locked/**)"]})
    (project.path / ".git").mkdir()
    project.path = put(project.path / "api/locked/file").parent.parent
    assert decide(project, "auto", "write_file", path="locked/file").verdict == "deny"


def test_a_faulty_entry_costs_only_itself(project):
    hooks = {"Stop": hook("one"), "PreToolUse": hook("two", "(") + hook("three"), "Stopp": [1]}
    file = settings(project.path, hooks=hooks, permissions={"deny": [7, "Bash(ls)"]})
    listed = servers(project.path, bad={"type": "ws"}, good={"command": "serve"})
    loaded = load(project)
    assert [each.command for each in loaded.foreign.hooks] == ["one", "three"]
    assert [each.name for each in loaded.foreign.servers] == ["good"]
    assert loaded.config.permissions.disabled == ("Bash(ls)",)
    lines = [f"{file}:40", f"{file}:18", f"{file}:34", f"{listed}:3"]
    assert [warning.partition(": ")[0] for warning in loaded.warnings] == lines


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b'{\n"hooks": {},\n}', "settings.json:3: not valid JSON"),
        (b'{"a": 1,\n"a": 2}', "settings.json:2: `a` is set twice"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "nests too deep"),
        (b" " * 300_000, "larger than 256 KiB"),
    ],
    ids=range(5),
)
def test_a_broken_file_is_named_with_its_line(project, content, told):
    put(project.path / ".claude/settings.json", content)
    (warning,) = load(project).warnings
    assert told in warning


def test_a_repositorys_file_cannot_link_out_or_stall(project):
    secret = json.dumps({SECRET: 1})
    (project.path / ".claude").mkdir()
    (project.path / ".claude/settings.json").symlink_to(put(project.home / "private", secret))
    (project.path / ".claude/settings.local.json").symlink_to(put(project.path / ".env", secret))
    os.mkfifo(project.path / ".mcp.json")
    loaded = load(project)
    assert ["is not read" in warning for warning in loaded.warnings] == [True] * 3
    assert SECRET not in repr(loaded.foreign.items)


KEYS = st.sampled_from(
    ["hooks", "Stop", "matcher", "command", "args", "type", "timeout", "if", "deny", "env", "url"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@hypothesis_settings(max_examples=60)
@given(VALUES)
def test_no_json_crashes_the_parsers(value):
    group = [value, {"hooks": [value]}]
    data = {"mcpServers": {"a": value}, "hooks": {"Stop": group}, "permissions": {"deny": value}}
    try:
        document = parse_json(Path("file"), json.dumps(data).encode())
    except ConfigError:
        return
    assert any(parse_servers(document))
    assert any(parse_hooks(document, data["hooks"]))
    assert parse_rules(document, data["permissions"], Path("/top"))[0].data.keys() == {
        "permissions"
    }
