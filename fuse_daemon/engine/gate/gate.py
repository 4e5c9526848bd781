"""Decides a call: the policy first, then the classifier, then a person or their stand-in.

Invariant: a Ruling is returned only after its decision is committed. If that fails, this raises.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.errors import BadRequest, FuseError, NotFound
from fuse_daemon.core.events import Draft, Json
from fuse_daemon.core.payloads import ClassifierReport, Notice
from fuse_daemon.engine.changes import NoWayBack
from fuse_daemon.engine.gate import profile_hint
from fuse_daemon.engine.gate.approval import Approvals, Resolution
from fuse_daemon.engine.gate.approval_mode import ApprovalMode, automatic_answer
from fuse_daemon.engine.gate.classifier import Classifier
from fuse_daemon.engine.gate.flow_guard import FlowGuard
from fuse_daemon.engine.gate.recorder import GatedCall, Recorder
from fuse_daemon.engine.tool import CallContext, Objection, Ruling
from fuse_policy.flow import guard_flow
from fuse_policy.patterns import HTTP
from fuse_policy.types import Call, Concern, GateDecision, Layer, Mode, Settings, Verdict
from fuse_proto.tools import edited_paths, traits_of

# Judging parses and reads the disk, so it stays off the event loop. One thread shares the parsers.
JUDGING = ThreadPoolExecutor(1, "gate")
_LOCAL_USER = (ApprovalMode.WAIT, ApprovalMode.TERMINAL, ApprovalMode.NOBODY)
_CANNOT_APPLY = GateDecision(Verdict.DENY, Layer.EDIT_SCOPE, "the change cannot be applied")


class LoopGate(Struct):
    settings: Settings
    recorder: Recorder
    approvals: Approvals
    classifier: Classifier | None
    answers: ApprovalMode
    contained: bool
    flow: FlowGuard | None = None

    async def decide(
        self,
        tool: str,
        args: Json,
        call: CallContext,
        *,
        objection: Objection | None = None,
        preview: Callable[[Json], Awaitable[str]] | None = None,
        typed_by_user: bool = False,
        secure: Callable[[], Awaitable[NoWayBack | None]] | None = None,
    ) -> Ruling:
        """`secure` takes the checkpoint of a call that may change something and may be allowed."""
        settings, place = self.settings, self.recorder.place
        case = GatedCall(Call(tool, args), call, settings.mode)
        risk: NoWayBack | None = None

        async def judge_now() -> GateDecision:
            judged = _with_objection(
                await self._judge(case.call, settings), objection, settings.mode
            )
            return _with_risk(judged, risk, settings.mode)

        decision, opinion = await judge_now(), None
        if (
            decision.verdict is Verdict.ASK
            and decision.gray
            and not (typed_by_user or call.shown_before)
        ):
            decision, opinion = await self._classify(case, decision)
        only_reads = {segment.layer for segment in decision.segments} == {Layer.SAFELIST}
        if secure and decision.verdict is not Verdict.DENY and not only_reads:
            risk = await secure()
            decision = _with_risk(decision, risk, settings.mode)

        if decision.verdict is Verdict.ASK and objection and objection.verdict == "explain":
            decision = replace(decision, reason=f"{decision.reason} {objection.reason}")

        if decision.verdict is not Verdict.ASK:
            seq = await self.recorder.record(case, decision, classifier=opinion)
            settled = Resolution(decision, seq)
        elif typed_by_user:
            typed = GateDecision(Verdict.ALLOW, Layer.HUMAN, "the user typed this command")
            settled = await self._answer_at_once(case, decision, typed, opinion)
        elif call.shown_before:
            shown = GateDecision(Verdict.ALLOW, Layer.HUMAN, "the user allowed it with its command")
            settled = await self._answer_at_once(case, decision, shown, opinion)
        elif answer := automatic_answer(
            self.answers, tool, decision, self.contained and place.sandboxed
        ):
            outcome = GateDecision(answer.verdict, Layer.UNATTENDED, answer.reason)
            settled = await self._answer_at_once(case, decision, outcome, opinion)
        else:
            try:
                diff = await preview(args) if preview else ""
            except FuseError as error:
                if await self._may_tell(error, case.call, decision, settings):
                    await self._answer_at_once(case, decision, _CANNOT_APPLY, opinion)
                    return Ruling(False, str(error))
                diff = ""
            settled = await self.approvals.put(case, decision, judge_now, diff, opinion)

        if decision.verdict is Verdict.ASK and not (typed_by_user or objection or risk):
            await self._suggest_profile(case, settings)
        if settled.decision.verdict is not Verdict.ALLOW:
            return Ruling(False, _refusal(decision, settled.decision))
        if decision.layer is Layer.VALVE and self.classifier:
            self.classifier.reopen_valve()
        return Ruling(True, "", settled.by_human, settled.audit_seq, only_reads)

    async def review(self, tool: str, args: Json, call: CallContext) -> Ruling:
        flow = self.flow
        if flow and traits_of(tool).outside:
            flow.links.follow_redirect(call.node.id, call.id, args["url"])
        before = flow and flow.marked_by
        ruling = await self.decide(tool, args, call, objection=call.objection)
        if flow and flow.marked_by != before and ruling.allowed and not ruling.by_human:
            # The mark came meanwhile, and the proxy may keep this ruling for later connections.
            return await self.decide(tool, args, call, objection=call.objection)
        return ruling

    async def conclude(self, ruling: Ruling, outcome: str, seconds: float) -> None:
        if self.flow:
            await self.flow.call_ended(ruling.audit_seq)
        await self.recorder.audit.record_outcome(ruling.audit_seq, outcome, seconds)

    async def _judge(
        self, call: Call, settings: Settings, grants: Collection[str] | None = None
    ) -> GateDecision:
        grants = frozenset(self.approvals.grants) if grants is None else grants
        place, flow = self.recorder.place, self.flow

        def work() -> GateDecision:
            from fuse_policy.judge import judge

            judged = judge(call, settings, place, grants)
            return guard_flow(call, judged, settings, place, grants, flow.state) if flow else judged

        # These need no parser or disk, so judging them is quicker than the hop to the thread.
        quick = call.tool.startswith("mcp:") or call.tool == HTTP
        return work() if quick else await asyncio.wrap_future(JUDGING.submit(work))

    async def _suggest_profile(self, case: GatedCall, settings: Settings) -> None:
        fuse_home = Path(self.recorder.place.fuse_home)
        if self.answers in _LOCAL_USER and profile_hint.is_pending(fuse_home, settings):
            # Without the session's grants, which the answer to this very ask may have added.
            autonomous = await self._judge(case.call, profile_hint.as_autonomous(settings), ())
            if autonomous.verdict is Verdict.ALLOW and profile_hint.count_ask(fuse_home):
                await self.recorder.emit(Draft.of(Notice(profile_hint.HINT), case.context.node))

    async def _may_tell(
        self, failure: FuseError, call: Call, ask: GateDecision, settings: Settings
    ) -> bool:
        """Whether the model hears why its change cannot apply, in place of a pointless prompt."""
        if ask.concerns or not isinstance(failure, BadRequest | NotFound):
            return False
        # The failure may quote the file.
        readings = [
            Call("read_file", {"path": path}) for path in edited_paths(call.tool, call.args)
        ]
        verdicts = {(await self._judge(reading, settings)).verdict for reading in readings}
        return verdicts == {Verdict.ALLOW}

    async def _classify(
        self, case: GatedCall, gray: GateDecision
    ) -> tuple[GateDecision, ClassifierReport | None]:
        if self.classifier is None:
            return gray, None
        if reason := self.classifier.valve():
            return _for_a_person(gray, Layer.VALVE, reason), None
        redacted = Call(case.call.tool, self.recorder.secrets.redact(dict(case.call.args)))
        opinion = await self.classifier.classify(
            redacted, self.recorder.place, case.context.headers
        )
        layer = Layer.CACHE if opinion.cached else Layer.CLASSIFIER
        decision = replace(gray, verdict=opinion.verdict, layer=layer, reason=opinion.reason)
        return decision, self.classifier.describe(opinion)

    async def _answer_at_once(
        self,
        case: GatedCall,
        ask: GateDecision,
        outcome: GateDecision,
        opinion: ClassifierReport | None,
    ) -> Resolution:
        by_human = outcome.layer is Layer.HUMAN
        ask_seq = await self.recorder.record(case, ask, classifier=opinion)
        seq = await self.recorder.record(case, outcome, by_human=by_human, answers=ask_seq)
        return Resolution(outcome, seq, by_human)


def _with_objection(
    decision: GateDecision, objection: Objection | None, mode: Mode
) -> GateDecision:
    if objection is None or objection.verdict == "explain":
        return decision
    layer = Layer(objection.layer)
    if objection.verdict == "deny" and decision.layer is not Layer.DISABLED:
        return GateDecision(Verdict.DENY, layer, objection.reason)
    # Mode `off` waives fuse's own asks, and not those of a hook that the user set up.
    if decision.verdict is Verdict.DENY or (mode is Mode.OFF and layer is not Layer.HOOK):
        return decision
    hides_an_ask = layer is Layer.HOOK and decision.verdict is Verdict.ASK
    also = f" {decision.reason}" if Concern.FLOW in decision.concerns or hides_an_ask else ""
    return _for_a_person(decision, layer, objection.reason + also)


def _with_risk(decision: GateDecision, risk: NoWayBack | None, mode: Mode) -> GateDecision:
    if not risk or decision.verdict is Verdict.DENY:
        return decision
    if mode is Mode.OFF and not risk.asks_in_mode_off:
        return decision
    also = f" {decision.reason}" if decision.concerns else ""
    return _for_a_person(decision, Layer.CHECKPOINT, risk.reason + also)


def _for_a_person(decision: GateDecision, layer: Layer, reason: str) -> GateDecision:
    """Builds an ask that no classifier, grant or unattended policy may answer."""
    return GateDecision(Verdict.ASK, layer, reason, concerns=decision.concerns | {Concern.RULE})


def _refusal(judged: GateDecision, outcome: GateDecision) -> str:
    """Names each segment that failed, and why, so that the model can rephrase."""
    failed = [segment for segment in judged.segments if segment.verdict is not Verdict.ALLOW]
    if [segment.reason for segment in failed] == [outcome.reason] == [judged.reason]:
        return f"Permission denied: `{failed[0].text[:200]}`: {outcome.reason}"
    lines = [f"Permission denied: {outcome.reason.rstrip('.')}."]
    lines += [f"- `{segment.text[:200]}`: {segment.reason}" for segment in failed[:10]]
    if judged is not outcome and all(segment.reason != judged.reason for segment in failed):
        lines.append(f"- {judged.reason}")
    return "\n".join(lines)
