"""The model that judges gray calls. It sees the user's messages and the call, and nothing else."""

import json
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

import anyio
from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.payloads import ClassifierReport
from fuse_daemon.engine.agent.history import clip
from fuse_daemon.engine.agent.prompt import prompt
from fuse_daemon.services.models.base import Model, Request, UserMessage
from fuse_policy.types import Call, Place, Verdict

TIMEOUT_SECONDS = 15.0
DENIALS_IN_A_ROW = 3
DENIALS_IN_ALL = 50
# A longer call goes to a person: a clipped one could hide its harm in the part left out.
_MAX_CALL_CHARACTERS = 32_000
_MAX_CACHED = 1024
_FENCE = re.compile(r"\A```(?:json)?|```\Z")


class ClassifierVerdict(Struct, frozen=True):
    verdict: Verdict
    reason: str
    # `success`, `error` or `timeout`.
    outcome: str = "success"
    seconds: float = 0.0
    cached: bool = False


class Classifier:
    def __init__(
        self,
        alias: str,
        open_model: Callable[[str], Awaitable[Model]],
        user_messages: Callable[[], Sequence[str]],
    ) -> None:
        self._alias, self._open_model, self._user_messages = alias, open_model, user_messages
        self._cache: dict[str, ClassifierVerdict] = {}
        self._messages_seen = 0
        self._in_a_row = self._in_all = 0

    def valve(self) -> str:
        """Returns a reason to ask a person, if the classifier has denied too many calls."""
        self._notice_new_message()
        if self._in_a_row >= DENIALS_IN_A_ROW:
            return f"the classifier denied {self._in_a_row} calls in a row; allow this one to go on"
        if self._in_all >= DENIALS_IN_ALL:
            return f"the classifier has denied {self._in_all} calls; allow this one to go on"
        return ""

    def reopen_valve(self) -> None:
        self._in_a_row = 0
        if self._in_all >= DENIALS_IN_ALL:
            self._in_all = 0

    async def classify(
        self, call: Call, place: Place, headers: Mapping[str, str]
    ) -> ClassifierVerdict:
        self._notice_new_message()
        key = json.dumps({"tool": call.tool, "args": call.args}, sort_keys=True)
        if len(key) > _MAX_CALL_CHARACTERS:
            return ClassifierVerdict(
                Verdict.ASK, "the call is too long for the classifier", "error"
            )
        opinion = self._cache.get(key) or await self._consult(call, place, headers)
        if opinion.outcome == "success" and len(self._cache) < _MAX_CACHED:
            self._cache[key] = replace(opinion, cached=True, seconds=0.0)
        if opinion.verdict is Verdict.DENY:
            self._in_a_row += 1
            self._in_all += 1
        elif opinion.verdict is Verdict.ALLOW:
            self._in_a_row = 0
        return opinion

    def describe(self, opinion: ClassifierVerdict) -> ClassifierReport:
        verdict, seconds = opinion.verdict.value, round(opinion.seconds, 3)
        return ClassifierReport(self._alias, verdict, opinion.outcome, opinion.cached, seconds)

    def _notice_new_message(self) -> None:
        # What the user says next can allow or forbid what was judged before.
        if len(self._user_messages()) != self._messages_seen:
            self._messages_seen = len(self._user_messages())
            self._cache.clear()
            self._in_a_row = 0

    async def _consult(
        self, call: Call, place: Place, headers: Mapping[str, str]
    ) -> ClassifierVerdict:
        case = {
            "user_messages": [clip(text, 1000) for text in self._user_messages()[-20:]],
            "workspace": place.workspace,
            "sandboxed": place.sandboxed,
            "call": {"tool": call.tool, "args": call.args},
        }
        message = UserMessage(json.dumps(case))
        request = Request(prompt("classify"), [message], max_tokens=2048, headers=headers)
        started = time.monotonic()
        try:
            with anyio.fail_after(TIMEOUT_SECONDS):
                reply = await (await self._open_model(self._alias)).complete(request)
            opinion = _parse(reply.message.content)
        except TimeoutError:
            reason = f"the classifier gave no answer in {TIMEOUT_SECONDS:.0f}s"
            opinion = ClassifierVerdict(Verdict.ASK, reason, "timeout")
        except FuseError as error:
            opinion = ClassifierVerdict(Verdict.ASK, f"the classifier failed: {error}", "error")
        return replace(opinion, seconds=time.monotonic() - started)


def _parse(text: str) -> ClassifierVerdict:
    # Only a whole reply counts: JSON found inside prose may be a quote of the hostile call.
    try:
        reply = json.loads(_FENCE.sub("", text.strip()))
        verdict = Verdict(reply["verdict"].lower())
        return ClassifierVerdict(verdict, str(reply.get("reason") or "no reason given")[:500])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return ClassifierVerdict(Verdict.ASK, "the classifier's reply was not a verdict", "error")
