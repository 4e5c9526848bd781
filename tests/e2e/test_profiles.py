"""`fuse init --profile`, and the hint that leads to it."""

from tests.support.scripted_model import call, say

HINT = "fuse init --profile autonomous"


def test_the_hint_comes_once_after_several_asks_that_the_profile_would_allow(fuse, model):
    def hints(*commands):
        model.script(*(call("bash", command=command) for command in commands), say("Done."))
        return fuse.run("work", code=None).stderr.count(HINT)

    assert hints("git push", "cat .env", "git reset --hard", "make a", "make b") == 0
    assert hints("make c", "make d") == 1
    assert hints("make e", "make f", "make g") == 0
