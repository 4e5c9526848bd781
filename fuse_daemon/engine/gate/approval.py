"""Puts an ask to a person, and keeps what they granted."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial

import anyio
from msgspec import Struct

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Draft
from fuse_daemon.core.payloads import (
    ApprovalRequest,
    ClassifierReport,
    JudgedSegment,
    Notice,
    PermissionDecision,
)
from fuse_daemon.engine.gate.asks import Answer, Asks, new_ask_id
from fuse_daemon.engine.gate.recorder import GatedCall, Recorder
from fuse_policy.access import REQUEST_ACCESS
from fuse_policy.types import BUILT_IN, GateDecision, Layer, Verdict

# Takes the tool and the patterns, and returns the file that they went into.
SaveRules = Callable[[str, list[str]], Awaitable[str]]
_WITHDRAWN = GateDecision(Verdict.DENY, Layer.UNATTENDED, "interrupted before anyone answered")


class Resolution(Struct, frozen=True):
    decision: GateDecision
    audit_seq: int
    by_human: bool = False


class Approvals(Struct):
    recorder: Recorder
    asks: Asks
    session_allow: bool
    # None where the person may not change the user's config.
    save_rules: SaveRules | None
    timeout: float | None
    # Follows the `granted` of the events that this emits, so it outlasts a restart.
    grants: Collection[str]

    async def put(
        self,
        case: GatedCall,
        ask: GateDecision,
        judge_again: Callable[[], Awaitable[GateDecision]],
        diff: str,
        classifier: ClassifierReport | None,
    ) -> Resolution:
        asking = [segment for segment in ask.segments if segment.verdict is Verdict.ASK]
        grants = list(dict.fromkeys(segment.grant for segment in asking))
        rules = list(dict.fromkeys(segment.always for segment in asking))
        earlier = case.context.answers
        if earlier and grants and all(grant in earlier for grant in grants):
            return await self._repeat(case, ask, all(earlier[grant] for grant in grants))
        options = ["once", "no"]
        if self.save_rules and rules and all(rules) and not self._holds_secret(rules):
            options.insert(1, "always")
        if self.session_allow and grants and all(grants):
            options.insert(1, "session")

        ask_id = new_ask_id()
        request = partial(
            ApprovalRequest,
            ask_id=ask_id,
            waiting=True,
            args=dict(case.call.args),
            label=case.context.node.label,
            segments=[
                JudgedSegment(s.text, s.verdict.value, s.reason, s.span) for s in ask.segments
            ],
            diff=diff or case.context.body,
            options=options,
            always=rules if "always" in options else [],
        )
        reply = partial(PermissionDecision, ask_id=ask_id)

        with self.asks.open(ask_id, options) as waiting:
            ask_seq = await self.recorder.record(case, ask, classifier=classifier, event=request)
            outcome = GateDecision(Verdict.DENY, Layer.UNATTENDED, "nobody answered in time")
            try:
                with anyio.move_on_after(self.timeout):
                    while not await waiting.next_answer():
                        if (again := await judge_again()).verdict is Verdict.ALLOW:
                            outcome = again
                            break
            except anyio.get_cancelled_exc_class():
                with anyio.CancelScope(shield=True), suppress(FuseError):
                    await self.recorder.record(case, _WITHDRAWN, answers=ask_seq, event=reply)
                raise

        answer, new_grants = waiting.answer, []
        if answer:
            outcome = await self._apply(case, answer, rules)
            if earlier is not None:
                earlier |= {grant: answer.choice != "no" for grant in grants if grant}
            if answer.choice in ("session", "always"):
                new_grants = [grant for grant in grants if grant]
        by_human = answer is not None
        reply = partial(reply, granted=new_grants)
        seq = await self.recorder.record(
            case, outcome, by_human=by_human, answers=ask_seq, event=reply
        )
        if new_grants:
            self.asks.announce_grant()
        return Resolution(outcome, seq, by_human)

    async def _repeat(self, case: GatedCall, ask: GateDecision, allowed: bool) -> Resolution:
        verdict, verb = (Verdict.ALLOW, "allowed") if allowed else (Verdict.DENY, "refused")
        reason = f"the user {verb} it earlier in this call"
        outcome = GateDecision(verdict, Layer.CACHE, reason, ask.rule, ask.source)
        return Resolution(outcome, await self.recorder.record(case, outcome))

    def _holds_secret(self, rules: list[str]) -> bool:
        return any(map(self.recorder.secrets.found_in, rules))

    async def _apply(self, case: GatedCall, answer: Answer, rules: list[str]) -> GateDecision:
        if answer.choice == "no":
            advice = f" and said: {answer.advice}" if answer.advice else ""
            return GateDecision(Verdict.DENY, Layer.HUMAN, f"the user refused{advice}")
        scope, rule, source = answer.choice, "", BUILT_IN
        if scope == "always" and self.save_rules:
            try:
                source, rule = await self.save_rules(case.call.tool, rules), ", ".join(rules)
            except FuseError as error:
                scope = "session"
                text = f"Allowed for this session only, as the rule could not be saved: {error}"
                await self.recorder.emit(Draft.of(Notice(text), case.context.node))
        words = "for this session" if scope == "session" else scope
        if case.call.tool == REQUEST_ACCESS and scope != "always":
            words = "for this conversation"
        return GateDecision(
            Verdict.ALLOW, Layer.HUMAN, f"the user allowed it {words}", rule, source
        )
