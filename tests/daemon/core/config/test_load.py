import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuse_daemon.core.config.credentials import config_secrets
from fuse_daemon.core.config.document import ConfigError
from fuse_daemon.core.config.load import load_config, parse_user_file
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import BadRequest
from fuse_policy.types import Mode, Pattern, Settings

SECRET = "sk-do-not-print-4711"


def test_no_file_gives_the_defaults(setup):
    loaded = setup.load()
    assert loaded.config.model_dump() == Config().model_dump()
    assert loaded.gate_settings() == Settings()
    assert loaded.config.models.resolve().id == "cloud/deepseek-v4-flash"
    assert (loaded.warnings, loaded.model_configured) == ((), False)


def test_the_environment_wins_unless_it_is_empty(setup):
    user = "gateway: {url: 'http://file.test/v1', key: from-file}"
    gateway = setup.load(user, LLM_GATEWAY_URL="http://env.test", LLM_GATEWAY_KEY="").config.gateway
    assert (gateway.url, gateway.key.get_secret_value()) == ("http://env.test", "from-file")
    assert setup.error(LLM_GATEWAY_URL="env.test:4000").startswith("LLM_GATEWAY_URL: write a full")


@pytest.mark.parametrize(
    ("user", "environment", "configured"),
    [
        ("gateway:\n  url:\nmodels:\n", {}, False),
        ("gateway: {url: 'http://localhost:4000/v1'}", {}, True),
        ("", {"LLM_GATEWAY_KEY": "k"}, True),
        ("models: {default: kimi}", {}, True),
    ],
)
def test_it_tells_whether_the_user_chose_a_model(setup, user, environment, configured):
    loaded = setup.load(user, local="max_tokens: 1\nmodels: {default: glm}", **environment)
    assert loaded.model_configured == configured


def test_values_take_their_type_from_the_schema(setup):
    config = setup.load("""
        permissions: {mode: off, session_allow: off}
        agents: {max_concurrent: -1}
        skill_paths: [~/skills/]
        loop_server:
          lease_ttl: 1m30s
          auth: [{token: 0012, tenant: no, subject: 1.10}]
        mcp_servers:
          - {name: a, command: [run, "", 8080], env: {DEBUG: true}, sandbox: false}
    """).config
    assert (config.permissions.mode, config.permissions.session_allow) == (Mode.OFF, False)
    assert (config.agents.max_concurrent, config.loop_server.lease_ttl) == (16, 90)
    assert config.skill_paths == (f"{setup.home}/skills",)
    entry, server = config.loop_server.auth[0], config.mcp_servers[0]
    assert (entry.token.get_secret_value(), entry.tenant, entry.subject) == ("0012", "no", "1.10")
    assert (server.command, server.sandbox.enabled) == (("run", "", "8080"), False)
    assert server.env["DEBUG"].get_secret_value() == "true"


CLEAN = "permissions:\n  mode: auto\n  disabled:\n    - web_fetch\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("permissions", "Permissions").replace("mode: auto", "MODE: Auto"),
        CLEAN + "    -\n  auto:\n  auto_approve: ~\nmax_turns: ''\nresearch: {provider: ''}\n",
        "---\n" + CLEAN + "---\n",
        "permissions:\n  <<: {mode: off, disabled: [web_fetch]}\n  mode: auto\n",
    ],
)
def test_a_file_as_people_save_it_works_like_a_clean_one(setup, saved):
    loaded = setup.load(saved)
    assert loaded.warnings == ()
    assert loaded.config.model_dump() == setup.load(CLEAN).config.model_dump()


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ("\npermissions:\n  mode: yolo", 3, "permissions.mode: it must be 'off', 'prompt-all'"),
        ("max_turns: many", 1, "max_turns: write a whole number"),
        ("max_tokens: true", 1, "max_tokens: write a whole number"),
        ("loop_server:\n  lease_ttl: 30", 2, "loop_server.lease_ttl: write a duration"),
        ("permissions:\n  disabled: bash", 2, "permissions.disabled: write a list"),
        ("permissions:\n  disabled:\n  - bash\n  - git push", 4, "disabled[1]: 'git push' does"),
        ("permissions:\n  always_prompt:\n  - bash: git", 3, "always_prompt[0]: write one piece"),
        ("permissions:\n  auto:\n    fetch_deny: [*.a.test]", 3, "Put quotes around"),
        ("sandbox:\n  network: {allow: ['http://a.test']}", 2, "allow[0]: 'http://a.test' is not"),
        ("projects:\n  app:\n    permissions: {mode: auto}", 2, "projects.app: write an absolute"),
        ("models:\n  default: kimmi", 2, "Did you mean `kimi`?"),
        ("models:\n  mine:\n    max_tokens: 5", 2, "models.mine: add `id`"),
        ("max_turns: 1\nmax_turns: 2", 2, "max_turns is set twice"),
        ("max_turns: 1\nMax_Turns: 2", 2, "set twice"),
        ("max_turns: 1\n---\nmax_tokens: 2", 3, "a second document"),
        ("gateway:\n\turl: x", 2, "Indent with spaces"),
        ("permissions:\n\xa0 mode: auto", 2, "no-break space"),
        ("# mine\n```yaml\nmax_turns: 1\n```", 2, "a Markdown fence"),
        ("permissions:\n  mode:auto", 1, "a space after each colon"),
        ("max_turns:\xa01", 1, "no-break space"),
        ("permissions:\n  always_prompt: ['bash:git\xa0push*']", 2, "character U+00A0"),
        ("permissions:\n  auto: {deny: ['bash:rm\u200b *']}", 2, "character U+200B"),
        ("sandbox:\n  hide:\n  - secrets.json\xa0", 3, "hide[0]: it holds the invisible"),
        ("- a list", 1, "expected lines of `key: value`"),
        (b"\n# caf\xe9 au lait\n", 2, "Save it as UTF-8"),
        ("loop_server:\n  auth:\n  - token:\n    tenant: a", 3, "auth[0].token: add this key"),
        (f'gateway:\n  key: "{SECRET}\n\n\n', 2, "close each quote"),
        (f"gateway:\n  key: [{SECRET}]", 2, "gateway.key: write one piece"),
        (f"gateway:\n  key: *{SECRET}", 2, "Put quotes around"),
        (f"gateway:\n  key: !{SECRET}", 2, "Put quotes around"),
        (f"gateway:\n  url: {SECRET}", 2, "gateway.url: write a full URL"),
        (f"gateway: {SECRET}", 1, "gateway: write indented lines"),
        (f"models:\n  a: {{id: a, api_key_env: {SECRET}}}", 2, "not its value"),
        (f"loop_server:\n  auth: [{{token: {SECRET}}}, {{token: {SECRET}}}]", 2, "same token"),
        ("loop_server:\n  auth: [{token: a, subject: local}]", 2, "this machine's own user"),
        ("loop_server:\n  auth: [{token: a}, {token: b, workspace: /b}]", 2, "its own subject"),
    ],
)
def test_an_error_names_file_line_and_fix_and_no_secret(setup, text, line, says):
    message = setup.error(text)
    assert message.startswith(f"{setup.user_file}:{line}: ")
    assert says in message
    assert SECRET not in message


def test_a_rule_that_names_a_program_as_a_tool_is_noticed(setup):
    loaded = setup.load("Permissions:\n  auto:\n    deny:\n    - Bash\n    - '*'\n    - rm")
    (warning,) = loaded.warnings
    assert warning.startswith(f"{setup.user_file}:6: the rule `rm` names no tool")
    assert loaded.due_warnings() == loaded.due_warnings() == (warning,)


def test_a_question_gets_no_full_stop(setup):
    assert setup.error("permissions: {disabled: [bsah]}").endswith("did you mean `bash`?")


def test_a_variable_in_the_gateway_key_is_noticed_unless_the_environment_wins(setup):
    (warning,) = setup.load("gateway:\n  key: ${MY_KEY}").warnings
    assert warning.startswith(f"{setup.user_file}:2: gateway.key: variables are not expanded")
    assert setup.load(LLM_GATEWAY_KEY=SECRET).warnings == ()


def test_a_named_file_must_exist_and_a_misnamed_one_is_noticed(setup):
    with pytest.raises(ConfigError, match="does not exist"):
        load_config(setup.fuse_home, None, {}, user_file=setup.home / "other.yml")
    (setup.fuse_home / "config.yaml").write_text("max_turns: 1")
    assert "Rename it to config.yml" in setup.load().warnings[0]


@pytest.mark.parametrize("suffix", [".yaml", ".YAML", ".yml.txt"])
def test_a_misnamed_file_is_named_beside_the_right_one_too(setup, suffix):
    misnamed = [setup.fuse_home / f"config{suffix}", setup.cwd / f".fuse.local{suffix}"]
    for path in misnamed:
        path.write_text("permissions: {disabled: [bash]}")
    loaded = setup.load("max_turns: 9", local="max_turns: 5")
    assert [warning.partition(" is not read")[0] for warning in loaded.due_warnings()] == [
        str(path) for path in misnamed
    ]
    named = pytest.raises(ConfigError, match=f"No model. .*config{suffix} is not read")
    with named, loaded.naming_unread_files():
        raise ConfigError("No model.")


def test_a_linked_file_is_read_and_one_higher_in_the_repository_is_named(setup):
    (setup.fuse_home / "config.yaml").write_text("max_turns: 7")
    setup.user_file.symlink_to("config.yaml")
    for folder in (".git", "src"):
        (setup.cwd / folder).mkdir()
    (setup.cwd / ".fuse.local.yml").write_text("max_turns: 5")
    assert load_config(setup.fuse_home, setup.cwd, {}).warnings == ()
    (warning,) = load_config(setup.fuse_home, setup.cwd / "src", {}).warnings
    assert warning.startswith(f"{setup.cwd}/.fuse.local.yml is not read")


def test_a_repositorys_rules_are_not_dropped_in_silence(setup):
    (setup.cwd / ".fuse.local.yaml").write_text("permissions: {disabled: [bash]}")
    assert "Rename it to .fuse.local.yml" in setup.load().due_warnings()[0]
    (setup.cwd / ".fuse.local.yaml").unlink()
    (warning,) = setup.load(local="permissions.disabled: [bash]").due_warnings()
    assert "In place of a dot" in warning


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("permisions: {mode: auto}", "Did you mean `permissions`?"),
        ("permissions.mode: auto", "In place of a dot"),
        ("permissions: {auto.trust_sandbox: true}", "In place of a dot"),
        ("mode: auto", "Did you mean `permissions.mode`?"),
        ("permissions: {deny: [bash]}", "Did you mean `permissions.auto.deny`?"),
        ("projects: {/a: {sandbox: {hid: [a]}}}", "Did you mean `projects./a.sandbox.hide`?"),
        ("models: {a: {id: a, max_token: 1}}", "Did you mean `models.a.max_tokens`?"),
        ("models: {defualt: kimi}", "Did you mean `models.default`?"),
        ("mcp_servers: [{name: a, command: [a], evn: {A: b}}]", "`mcp_servers[0].env`?"),
        ("workflows: {a: {b: c}}", "a feature of the Go tool"),
        ("throughput: {tokens_per_minute: 5}", "a feature of the Go tool"),
    ],
)
def test_an_unknown_key_is_a_warning(setup, text, says):
    (warning,) = setup.load(text).warnings
    assert warning.startswith(f"{setup.user_file}:1: ")
    assert says in warning


def test_unknown_keys_are_due_once_per_change_and_ignored_keys_always(setup):
    unknown, ignored = setup.load("colour: red", "gateway: {url: x}").due_warnings()
    assert "colour" in unknown
    assert setup.load().due_warnings() == (ignored,)
    assert setup.load("colour: blue").due_warnings() == (unknown, ignored)


def test_warnings_repeat_if_they_cannot_be_remembered(setup):
    (setup.fuse_home / "config-warned").mkdir()
    assert len(setup.load("colour: red").due_warnings()) == len(setup.load().due_warnings()) == 1


def test_an_unknown_classifier_is_a_warning(setup):
    (warning,) = setup.load("permissions:\n  auto: {classifier_model: glmm}").warnings
    assert f"{setup.user_file}:2: permissions.auto.classifier_model: Unknown" in warning


def test_a_change_is_seen_though_size_and_time_are_the_same(setup):
    setup.load("max_turns: 1")
    before = setup.user_file.stat()
    setup.user_file.write_text("max_turns: 2")
    os.utime(setup.user_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert setup.load().config.max_turns == 2


def test_aliases_add_to_and_adjust_the_built_in_ones(setup):
    models = setup.load("models: {llama: {context_window: 9}, qwen-local: {id: q}}").config.models
    llama, qwen = models.resolve("llama"), models.resolve("qwen-local")
    assert (llama.id, llama.max_tokens, llama.context_window) == ("local/llama3.1:8b", 2048, 9)
    assert (qwen.id, qwen.max_tokens) == ("q", None)
    with pytest.raises(BadRequest, match=r"Did you mean `kimi`\? Choose one of claude, "):
        models.resolve("cloud/kimi-k3")


def test_each_pattern_knows_its_line(setup):
    user = f"""\
        permissions:
          always_prompt:
            - "bash:git push*"
        projects:
          {setup.cwd}:
            permissions:
              always_prompt: [write_file]
    """
    assert setup.load(user, "\npermissions: {always_prompt: [grep]}").gate_settings() == Settings(
        always_prompt=(
            Pattern("bash:git push*", f"{setup.user_file}:3"),
            Pattern("write_file", f"{setup.user_file}:7"),
            Pattern("grep", f"{setup.local_file}:2"),
        )
    )


def test_every_credential_is_known_for_redaction_and_hidden_from_repr(setup):
    loaded = setup.load("""
        gateway: {url: "https://me:secret-1@a.test", key: secret-2}
        tool_identity: {signing_key: secret-3}
        loop_server: {auth: [{token: secret-4}]}
        research:
          custom:
            url: https://a.test/?q={query}&api_key=secret-5&format=json
            headers: {Authorization: Bearer secret-6, Accept: application/json}
        mcp_servers:
          - name: a
            command: [server, --api-key, secret-7, --token=secret-8, --root, documents]
            env: {A_TOKEN: secret-9, B_TOKEN: "${B}", LEVEL: information}
          - {name: b, url: "https://b.test", auth: {type: bearer, client_secret: secret-10}}
    """)
    expected = {f"secret-{n}" for n in range(1, 11)} | {"Bearer secret-6"}
    assert set(config_secrets(loaded.config)) == expected
    assert "secret-" not in repr(loaded) + repr(loaded.config.loop_server)


fragments = st.sampled_from(
    [
        *("permissions", "models", "projects", "mcp_servers", "sandbox", "auto", "default", "/a"),
        *(": ", ":\n  ", "\n", "\n- ", "- ", "[", "]", "{", "}", ", ", "? ", "&a ", "*a", "<<"),
        *("!!str ", "~", '"', "|\n", "---\n", "1", "\x1b", '"\\e"', '"\\0"', "é"),
    ]
)


@settings(derandomize=True, deadline=None, max_examples=1000, database=None)
@given(st.lists(fragments, max_size=14).map("".join))
def test_any_text_loads_or_gives_a_printable_error(text):
    try:
        messages = parse_user_file("f", text.encode(), "/home/me").unknown_keys
    except ConfigError as error:
        messages = (str(error),)
    assert all(message.startswith("f:") and message.isprintable() for message in messages)
