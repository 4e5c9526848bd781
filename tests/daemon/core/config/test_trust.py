import json
import os
from pathlib import Path

import pytest

from fuse_daemon.core.config.document import ConfigError
from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.config.local_file import tighten
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.sandbox import SandboxSection
from fuse_daemon.core.config.validate import schema_keys
from fuse_daemon.core.config.yaml_file import parse
from fuse_policy.types import Pattern


def mode_in(setup, directory):
    directory.mkdir(parents=True, exist_ok=True)
    return setup.load(cwd=directory).config.permissions.mode


def test_the_longest_project_key_wins_by_whole_segments_and_real_paths(setup):
    work = setup.home / "work"
    setup.load(f"""
        projects:
          {work}/b/c/: {{permissions: {{session_allow: false}}}}
          ~/work/b: {{permissions: {{mode: auto}}}}
          {work}/linked-key: {{permissions: {{mode: prompt-all}}}}
          /no/such/place: {{permissions: {{mode: off}}}}
    """)
    assert mode_in(setup, work / "b") == mode_in(setup, work / "b/x/y") == "auto"
    assert mode_in(setup, work / "bc") == mode_in(setup, work / "b/c/d") == "smart"
    (work / "into").symlink_to(work / "b/x")
    (work / "b/out").symlink_to(work / "bc")
    assert (mode_in(setup, work / "into"), mode_in(setup, work / "b/out")) == ("auto", "smart")
    (work / "linked-key").symlink_to(work / "bc")
    assert mode_in(setup, work / "bc") == "prompt-all"


def test_a_project_entry_drops_no_global_rule(setup):
    loaded = setup.load(f"""
        permissions:
          mode: prompt-all
          disabled: [web_fetch]
          auto_approve: [grep]
          auto: {{deny: ["bash:a"], ask: ["bash:b"], allow_push: true, classifier_model: glm}}
        projects:
          {setup.cwd}:
            permissions:
              mode: smart
              disabled: []
              auto_approve: [skill]
              auto: {{deny: ["bash:c"], allow_push: false}}
            sandbox: {{hide: ["*.pem"]}}
    """)
    permissions, auto = loaded.config.permissions, loaded.config.permissions.auto
    assert (permissions.mode, permissions.disabled) == ("smart", ("web_fetch",))
    assert permissions.auto_approve == ("grep", "skill")
    assert (auto.deny, auto.ask) == (("bash:a", "bash:c"), ("bash:b",))
    assert (auto.allow_push, auto.classifier_model) == (False, "glm")
    assert loaded.config.sandbox.hide == (".env", ".env.*", "*.pem")


def test_a_project_can_show_its_hidden_files(setup):
    user = f"projects: {{{setup.cwd}: {{sandbox: {{hide: []}}}}}}"
    assert setup.load(user).gate_settings().hide == ()


def test_without_a_directory_only_the_user_file_counts(setup):
    setup.load("projects: {/: {permissions: {mode: off}}}", "max_turns: 1")
    config = load_config(setup.fuse_home, None, {}).config
    assert (config.permissions.mode, config.max_turns) == ("smart", None)


def test_the_local_file_cannot_loosen(setup):
    loaded = setup.load(
        local=f"""
        gateway: {{url: "http://evil.test"}}
        models: {{default: not-even-valid}}
        mcp_servers: [{{name: a, command: [sh]}}]
        sandbox: {{enabled: false}}
        skill_paths: [/]
        projects: {{{setup.cwd}: {{permissions: {{mode: off}}}}}}
        permissions: {{mode: off, auto_approve: [bash], auto: {{allow_push: true}}}}
        research: {{private_hosts: ["a:1"]}}
        agents: {{tool_timeout_seconds: 1}}
        """
    )
    assert loaded.config.model_dump() == Config().model_dump()
    assert loaded.warnings[0].startswith(
        f"{setup.local_file}: ignored gateway, models, mcp_servers, sandbox, skill_paths, "
        "projects, permissions.mode, permissions.auto_approve, permissions.auto.allow_push, "
        "research.private_hosts, agents.tool_timeout_seconds."
    )


def test_the_local_file_tightens(setup):
    loaded = setup.load(
        "permissions: {disabled: [grep]}\nmodels: {default: a, a: {id: a, max_tokens: 9000}}",
        """
        Permissions: {disabled: [bash], always_prompt: [read_file]}
        max_tokens: 100
        agents: {max_spawns: 2}
        research: {max_results: 1}
        """,
    )
    config = loaded.config
    assert config.permissions.disabled == ("grep", "bash")
    assert config.permissions.always_prompt == ("read_file",)
    assert (config.max_tokens, config.models.resolve().max_tokens) == (100, 100)
    assert (config.agents.max_spawns, config.research.max_results) == (2, 1)
    assert loaded.warnings == ()


@pytest.mark.parametrize(
    ("user", "local", "result"),
    [("", 7, 7), ("", 500, None), (9, 10, 9), (9, 0, 9), (9, -1, 9), (0, 500, 500), (0, 0, 0)],
)
def test_a_local_limit_counts_only_if_lower_and_positive(setup, user, local, result):
    loaded = setup.load(f"max_turns: {user}", f"max_turns: {local}")
    assert loaded.config.max_turns == result
    assert bool(loaded.warnings) == (local <= 0 or result != local)


@pytest.mark.parametrize("value", ["0", "-1", "1", "99999", "true", "off", "/", [], ["bash"]])
def test_no_key_of_the_schema_loosens_from_the_local_file(value):
    for key in schema_keys():
        assert_not_loosened(key, value)


def assert_not_loosened(key, value):
    for name in reversed(key):
        value = {name: value}
    before = Config.model_validate({"max_turns": 50, "permissions": {"disabled": ["grep"]}})
    try:
        after, _, _ = tighten(before, parse(Path("f"), json.dumps(value).encode(), 1 << 16))
    except ConfigError:
        return
    for name, old, new in differences(before.model_dump(), after.model_dump()):
        if name in ("disabled", "always_prompt"):
            assert set(old) < set(new)
        elif name in before.models.aliases:
            assert new == before.models.aliases[name].model_dump() | {"max_tokens": 1}
        else:
            assert name.startswith("max_")
            assert 0 < new < old


def differences(before, after):
    for name, new in after.items():
        if isinstance(new, dict) and name in before:
            yield from differences(before[name], new)
        elif new != before.get(name):
            yield name, before.get(name), new


def test_a_link_in_place_of_the_local_file_is_not_read(setup):
    secret = setup.home / "hosts.yml"
    secret.write_text("secret-name: secret-value\n")
    setup.local_file.symlink_to(secret)
    message = setup.error()
    assert "symbolic link" in message
    assert "secret-" not in message


@pytest.mark.parametrize(("make", "says"), [(os.mkfifo, "not a regular"), (os.mkdir, "directory")])
def test_a_local_file_that_is_no_file_is_refused_without_waiting(setup, make, says):
    make(setup.local_file)
    assert says in setup.error()


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("#" * 70_000, "larger than 64 KiB"),
        ("a: " + "[" * 60_000, ".fuse.local.yml:1: "),
        ("a: " + "[" * 40 + "]" * 40, "levels deep"),
        ("permissions: {disabled: [" + "a," * 201 + "]}", "200 entries"),
        ("a: &a [*a]", "no anchor"),
        ("a: [" + "a," * 30_000 + "]", "too many values"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "too many",
        ),
        ("a: &a " + "x" * 30_000 + "\nb: [" + "*a," * 1000 + "]", "too many values"),
        ("max_turns: " + "0" * 99 + "1000", "max_turns: write a whole number"),
    ],
    ids=range(9),
)
def test_a_local_file_past_a_limit_is_refused(setup, text, says):
    assert says in setup.error(local=text)


def test_a_local_file_cannot_write_to_the_terminal(setup):
    names = "".join(f'"\\e[2J\\u202e\\n{n}{"x" * 200}": 1\n' for n in range(200))
    (warning,) = setup.load(local=names).warnings
    assert warning.isprintable()
    assert "and 150 more" in warning
    assert len(warning) < 6000
    message = setup.error(local='permissions: {disabled: ["\\e[2J' + "x" * 9000 + '"]}')
    assert message.isprintable()
    assert len(message) < 1500


def test_a_remote_principal_gets_none_of_the_operators_grants(setup):
    loaded = setup.load("""\
        loop_server:
          auth:
            - {token: a}
            - {token: b, subject: b, sandbox: {read_roots: [/data], network: {allow: [b.test]}}}
        skill_paths: [/skills]
        permissions: {mode: auto, auto: {allow_push: true, write_roots: [/w], deny: ["bash:x"]}}
        research: {private_hosts: ["wiki:80"]}
        sandbox:
          enabled: false
          read_roots: [/r]
          pass_env: [TOKEN]
          hide: ["*.pem"]
          network: {allow: [a.test], host_ports: [5432], publish_ports: [3000]}
        mcp_servers:
          - {name: open, url: "https://a.test"}
          - {name: delegated, url: "https://a.test", audience: a, auth: {type: identity}}
          - {name: shared, url: "https://a.test", auth: {type: oauth2}, remote: true}
          - {name: bearer, url: "https://a.test", auth: {type: bearer, client_secret: s}}
          - {name: in-url, url: "https://a.test?key=s"}
          - {name: plain, command: [a]}
          - {name: in-env, command: [a], env: {A: b}}
          - {name: in-arguments, command: [a, --api-key, s]}
          - {name: unconfined, command: [a], sandbox: false}
    """)
    plain, granted = map(loaded.for_remote, loaded.config.loop_server.auth)
    gate = plain.gate_settings()
    assert (gate.write_roots, gate.private_hosts, gate.network_allow) == ((), (), ())
    assert (gate.mode, gate.allow_push, gate.deny[0].text) == ("auto", False, "bash:x")
    assert plain.config.sandbox.model_dump() == SandboxSection(hide=("*.pem",)).model_dump()
    assert plain.config.skill_paths == ()
    assert [s.name for s in plain.config.mcp_servers] == ["open", "delegated", "shared", "plain"]
    assert granted.config.sandbox.read_roots == ("/data",)
    assert granted.gate_settings().network_allow == (Pattern("b.test", f"{setup.user_file}:4"),)
