"""`fuse policy check`, through the installed command."""

from tests.support.scripted_model import call, say


def test_check_names_each_segment_its_rule_and_the_file(fuse):
    fuse.configure(permissions={"mode": "auto", "auto": {"deny": ["bash:npm publish*"]}})
    command = "touch made && npm publish '\x1b[2J'"
    shown = fuse.run("policy", "check", "--", command).stdout
    assert shown.startswith("deny")
    assert "allow  touch made" in shown
    assert f"rule bash:npm publish*, from {fuse.fuse_home / 'config.yml'}" in shown
    assert "\x1b" not in shown
    assert not list(fuse.workspace.iterdir())
    (smart,) = fuse.lines("policy", "check", "--mode", "smart", "-json", "--", "ls", "-l", "a b")
    assert (smart["verdict"], smart["segments"][0]["text"]) == ("allow", "ls -l 'a b'")


def test_batch_goes_on_after_a_malformed_line(fuse):
    lines = [
        '\ufeff{"command": "ls"}\r',
        "not json",
        "",
        '{"command": 3}',
        "[" * 100_000,
        '{"command": "' + "a" * (5 << 20) + '"}',
        '{"tool": "read_file", "args": {"path": ".env"}}',
        '{"command": "echo \\ud800"}',
    ]
    answers = fuse.lines("policy", "check", "--batch", input="\n".join(lines))
    assert [answer.get("verdict") or answer["error"][:6] for answer in answers] == [
        *("allow", "line 2", "line 4", "line 5", "line 6", "ask", "ask"),
    ]


def test_a_malformed_pattern_is_a_config_error(fuse):
    fuse.configure(permissions={"auto_approve": ["bash(git *)"]})
    assert "bash:git *" in fuse.run("policy", "check", "--", "ls", code=1).stderr


def test_check_needs_a_command(fuse):
    assert "--batch" in fuse.run("policy", "check", code=2).stderr


def test_a_run_obeys_a_rule_in_another_habit_and_quotes_a_doubtful_one(fuse, model):
    auto = {"trust_sandbox": True, "deny": ["Bash(touch deployed:*)", "bash:curl * | sh"]}
    fuse.configure(permissions={"mode": "auto", "auto": auto})
    (fuse.workspace / ".fuse.local.yml").write_text("permissions:\n  disabled: [rm]\n")
    for _ in range(2):
        model.script(call("bash", command="touch deployed now"), say("Done."))
        warned = fuse.run("deploy").stderr
        assert "`bash:curl * | sh`" in warned
        assert "`rm` names no tool" in warned
    assert not (fuse.workspace / "deployed").exists()
