"""The classifier's timeout, cache and valve."""

from types import SimpleNamespace

import anyio
import pytest

from fuse_daemon.engine.gate import classifier as module
from fuse_daemon.engine.gate.classifier import DENIALS_IN_ALL, Classifier
from fuse_policy.types import Call, Place

pytestmark = pytest.mark.anyio
PLACE = Place("/project", "/home", "/home/.fuse", "/scratch", "/bin")


class Judge:
    """Gives these verdicts in turn; None is silence."""

    def __init__(self, *verdicts):
        self.verdicts, self.messages = list(verdicts), ["build it"]
        self.classifier = Classifier("judge", self._open, lambda: self.messages)

    async def _open(self, _alias):
        return self

    async def complete(self, _request):
        if (verdict := self.verdicts.pop(0)) is None:
            await anyio.sleep_forever()
        return SimpleNamespace(message=SimpleNamespace(content=f'{{"verdict": "{verdict}"}}'))

    async def on(self, command):
        return await self.classifier.classify(Call("bash", {"command": command}), PLACE, {})


async def test_a_silent_classifier_asks_and_is_tried_again(monkeypatch):
    monkeypatch.setattr(module, "TIMEOUT_SECONDS", 0.01)
    judge = Judge(None, "allow")
    silent = await judge.on("make")
    assert (silent.verdict, silent.outcome) == ("ask", "timeout")
    assert (await judge.on("make")).verdict == "allow"


async def test_a_new_message_voids_the_cache():
    judge = Judge("allow", "deny")
    assert [(await judge.on("make")).cached for _ in "ab"] == [False, True]
    judge.messages.append("stop building")
    assert (await judge.on("make")).verdict == "deny"


async def test_a_call_too_long_to_show_whole_is_not_classified():
    assert (await Judge("allow").on("make " + "a" * 40_000)).verdict == "ask"


async def test_the_valve_closes_after_many_denials_in_all():
    judge = Judge("allow", "deny")
    for _ in range(DENIALS_IN_ALL):
        assert not judge.classifier.valve()
        await judge.on("make")
        await judge.on("make deploy")
    assert f"{DENIALS_IN_ALL} calls" in judge.classifier.valve()
    judge.classifier.reopen_valve()
    assert not judge.classifier.valve()
