"""`fuse init --profile`, and the hint that leads to it."""

import yaml

from tests.support.scripted_model import call, say

HINT = "fuse init --profile autonomous"


def test_the_hint_comes_once_after_several_asks_that_the_profile_would_allow(fuse, model):
    def hints(*commands):
        model.script(*(call("bash", command=command) for command in commands), say("Done."))
        return fuse.run("work", code=None).stderr.count(HINT)

    assert hints("git push", "cat .env", "git reset --hard", "make a", "make b") == 0
    assert hints("make c", "make d") == 1
    assert hints("make e", "make f", "make g") == 0


def test_a_profile_changes_only_its_own_settings_and_takes_effect(fuse, model):
    def saved():
        return yaml.safe_load((fuse.fuse_home / "config.yml").read_text())

    def runs(*commands):
        model.script(*(call("bash", command=command) for command in commands), say("Done."))
        assert HINT not in fuse.run("work", code=None).stderr
        return sorted(path.name for path in fuse.workspace.iterdir())

    # The only registry that init can find is this one, which it does not contact.
    (fuse.home / ".cargo").mkdir()
    (fuse.home / ".cargo/config.toml").write_text('registries.m.index = "https://rs.example/"')
    fuse.configure(max_turns=9, permissions={"auto": {"deny": ["bash:touch denied"]}})

    fuse.run("init", "--profile", "Careful", env={"PATH": ""})
    assert saved()["permissions"] == {"mode": "smart", "auto": {"deny": ["bash:touch denied"]}}
    assert runs("touch a", "touch b", "touch c") == []

    assert "It still asks" in fuse.run("init", "--profile", "autonomous", env={"PATH": ""}).stdout
    assert (saved()["max_turns"], "models" in saved()) == (9, False)
    assert saved()["sandbox"] == {"network": {"read_only": ["rs.example"]}}
    made = 'echo made > /tmp/name && cp /tmp/name "$(cat /tmp/name).txt"'
    assert runs(made, "touch denied") == ["made.txt"]

    fuse.run("init", "--profile", "careful", env={"PATH": ""})
    assert saved()["permissions"]["auto"]["trust_sandbox"] is False
