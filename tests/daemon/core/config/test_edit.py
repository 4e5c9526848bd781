import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from fuse_daemon.core.config import splice
from fuse_daemon.core.config.document import ConfigError
from fuse_daemon.core.config.edit import (
    add_mcp_server,
    add_project_host,
    add_project_rule,
    remove_mcp_server,
    set_keys,
)
from fuse_daemon.core.config.yaml_file import parse
from fuse_daemon.core.errors import NotFound

LAYOUTS = [
    "",
    "# only a comment, no newline",
    "---\n# a marker\n",
    "{}",
    "max_turns: 3",
    "projects:   # später 日本 🙂\nmax_turns: 3\n",
    "projects: {}  # none yet\n",
    "projects: ~\n",
    "projects:\n    DIR:\n",
    "projects:\n    DIR/:\n        Permissions:\n            mode: auto # why\n\n# next\n",
    "projects:\n  DIR:\n    permissions:\n      auto_approve: []   # rules\n      mode: off\n",
    "projects:\n  DIR:\n    permissions:\n      auto_approve:\n      - grep # é\n# x\nmax_turns: 3",
    "projects:\n  DIR:\n    permissions:\n      auto_approve: [\n        grep, # é\n      ]\n",
    '{"projects": {"DIR": {"permissions": {"mode": "auto"}}}}',
    "models:\n  kimi:\n    system_prefix: |\n      Be brief.\n\n# end\n",
    "models:\n  a: &a {id: x}\n  b: *a\n...\n",
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_saved_rule_applies_and_keeps_every_comment(setup, layout, bom, newline):
    old = bom + layout.replace("DIR", str(setup.cwd)).replace("\n", newline)
    before = setup.load(old.encode()).config
    for _ in range(2):
        add_project_rule(setup.user_file, setup.cwd, 'bash:echo "a: #b" *')
    after, new = setup.load().config, setup.user_file.read_bytes().decode()
    added = (*before.permissions.auto_approve, 'bash:echo "a: #b" *')
    assert after.permissions == before.permissions.model_copy(update={"auto_approve": added})
    assert (after.max_turns, after.models) == (before.max_turns, before.models)
    assert new.startswith(bom)
    assert all(line[line.index("#") :] in new for line in old.splitlines() if "#" in line)
    if "\r\n" in old:
        assert new.count("\n") == new.count("\r\n")


def test_a_saved_rule_keeps_the_entry_above_and_stays_in_its_directory(setup):
    setup.load(f"""
        permissions: {{auto_approve: [grep]}}
        projects:
          {setup.cwd.parent}:
            permissions: {{mode: auto, auto: {{deny: ["bash:npm publish*"]}}}}
    """)
    add_project_rule(setup.user_file, setup.cwd, "bash:make test")
    here = setup.load().config.permissions
    assert (here.mode, here.auto.deny) == ("auto", ("bash:npm publish*",))
    assert here.auto_approve == ("grep", "bash:make test")
    assert setup.load(cwd=setup.cwd.parent).config.permissions.auto_approve == ("grep",)


def test_a_saved_host_joins_the_global_ones(setup):
    setup.load("sandbox: {network: {allow: [a.example]}}")
    add_project_host(setup.user_file, setup.cwd, "b.example:443")
    assert setup.load().config.sandbox.network.allow == ("a.example", "b.example:443")


def test_a_directory_name_cannot_inject_keys(setup):
    hostile = setup.cwd / 'x": {}\npermissions:\n  mode: off\n#\x85\u2028'
    hostile.mkdir()
    add_project_rule(setup.user_file, hostile, "grep")
    permissions = setup.load(cwd=hostile).config.permissions
    assert (permissions.mode, permissions.auto_approve) == ("smart", ("grep",))


def test_an_edit_that_would_spread_through_an_anchor_is_refused(setup):
    old = f"permissions: &a {{auto_approve: [grep]}}\nprojects:\n  {setup.cwd}: {{permissions: *a}}"
    setup.load(old)
    with pytest.raises(ConfigError, match="by hand"):
        add_project_rule(setup.user_file, setup.cwd, "bash:make")
    assert setup.user_file.read_text() == old


def test_concurrent_edits_all_land(setup):
    patterns = {f"bash:tool{n}" for n in range(16)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda p: add_project_rule(setup.user_file, setup.cwd, p), patterns))
    assert set(setup.load().config.permissions.auto_approve) == patterns
    assert list(setup.fuse_home.iterdir()) == [setup.user_file]


def test_a_link_and_the_mode_survive(setup):
    real = setup.home / "dotfiles.yml"
    real.write_text("max_turns: 3 # few\n")
    real.chmod(0o640)
    setup.user_file.symlink_to(real)
    set_keys(setup.user_file, {("max_turns",): 9})
    assert setup.user_file.is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("max_turns: 9 # few\n", 0o640)
    real.chmod(0o444)
    with pytest.raises(ConfigError, match="read-only"):
        set_keys(setup.user_file, {("max_turns",): 1})


def test_a_new_file_is_private_and_starts_with_the_header(tmp_path):
    path = tmp_path / "new" / "config.yml"
    values = {("models", "default"): "m", ("models", "m"): {"id": "a/b:1", "max_tokens": 5}}
    set_keys(path, values, header="# Hello.\n")
    assert path.read_text() == (
        '# Hello.\nmodels:\n  default: m\n  m:\n    id: "a/b:1"\n    max_tokens: 5\n'
    )
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_set_keys_replaces_a_block_and_repairs_a_config(setup):
    setup.error("models:\n  m:\n    id: old\n    max_tokens: 1\n  # chosen\n  default: gone\n")
    set_keys(setup.user_file, {("models", "default"): "m", ("models", "m"): {"id": "new"}})
    assert setup.user_file.read_text() == "models:\n  m:\n    id: new\n  # chosen\n  default: m\n"


@pytest.mark.parametrize("old", ["max_turns: 3\n", "max_turns: [\n", "models: 3\n"])
def test_a_bad_edit_changes_nothing(setup, old):
    setup.user_file.write_text(old)
    with pytest.raises(ConfigError):
        set_keys(setup.user_file, {("models", "default"): "nothing"})
    assert setup.user_file.read_text() == old


@pytest.mark.parametrize(
    "old",
    [
        "mcp_servers:\n- name: a # first\n  command: [a]\n\n# Limits\nmax_turns: 3\n",
        "mcp_servers:\n    -   name: a\n        command:\n          - a\n# Limits\n",
    ],
)
def test_adding_and_removing_a_server_restores_the_file(setup, old):
    setup.load(old)
    add_mcp_server(setup.user_file, {"name": "b", "command": ("npx", "-y", "007", "null")})
    assert setup.load().config.mcp_servers[1].command == ("npx", "-y", "007", "null")
    with pytest.raises(ConfigError, match="already has"):
        add_mcp_server(setup.user_file, {"name": "b", "command": ["x"]})
    remove_mcp_server(setup.user_file, "b")
    assert setup.user_file.read_text() == old
    with pytest.raises(NotFound, match="It has: a"):
        remove_mcp_server(setup.user_file, "b")
    remove_mcp_server(setup.user_file, "a")
    assert setup.load().config.mcp_servers == ()
    assert "# Limits" in setup.user_file.read_text()


@pytest.mark.parametrize(("gone", "left"), [("a", "b"), ("b", "a")])
def test_a_server_leaves_a_one_line_list(setup, gone, left):
    setup.load("mcp_servers: [{name: a, command: [a]}, {name: b, command: [b]}]\n")
    remove_mcp_server(setup.user_file, gone)
    assert [server.name for server in setup.load().config.mcp_servers] == [left]


@pytest.mark.parametrize("broken", ["oops", "{name: [x]}"])
def test_a_broken_entry_is_not_removed_in_place_of_the_named_one(setup, broken):
    old = f"mcp_servers:\n- {broken}\n- {{name: a, command: [a]}}\n"
    setup.user_file.write_text(old)
    with pytest.raises(ConfigError, match=r"config.yml:2: mcp_servers\[0\]"):
        remove_mcp_server(setup.user_file, "a")
    with pytest.raises(NotFound, match="has no MCP server `b`"):
        remove_mcp_server(setup.user_file, "b")
    assert setup.user_file.read_text() == old


names = st.sampled_from("abc")
texts = st.text(min_size=1, max_size=8)
blocks = st.dictionaries(
    names, st.dictionaries(names, texts | st.lists(texts, max_size=2), max_size=3), max_size=3
)


@settings(max_examples=300)
@given(blocks, names, names, texts | st.lists(texts), st.sampled_from([True, False, None]))
def test_put_changes_one_value_in_any_layout(data, outer, inner, value, flow):
    def read(text):
        return parse(None, text.encode(), 1 << 20).data

    text = yaml.safe_dump(data, default_flow_style=flow, default_style='"', allow_unicode=True)
    expected = read(text)
    expected.setdefault(outer, {})[inner] = value
    assert read(splice.put(text, (outer, inner), value)) == expected
