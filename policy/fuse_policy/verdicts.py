"""Turns a segment's findings into a verdict, by the mode and the user's patterns."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fuse_policy.findings import Finding, Level
from fuse_policy.restrictions import match_restriction
from fuse_policy.types import (
    BUILT_IN,
    Concern,
    GateDecision,
    Layer,
    Mode,
    Pattern,
    Segment,
    Settings,
    Verdict,
)

_STRICTNESS = (Verdict.ALLOW, Verdict.ASK, Verdict.DENY)
_SMART_ASKS = "Mode smart asks before a change; mode auto would allow this one."


class InspectedSegment(Struct, frozen=True):
    """One segment of a call with its findings, before the mode and rules are applied."""

    tool: str
    text: str
    findings: Sequence[Finding]
    # A session grant covers a later segment only if this is equal.
    identity: object
    # What deny and ask patterns are tried against.
    spellings: Sequence[str] = ()
    # The allow pattern that covers it, and the one that "always" would save.
    approval: Pattern | None = None
    always: str = ""
    span: tuple[int, int] | None = None
    # Whether `trust_sandbox` allows it if it is gray.
    contained: bool = False
    # Other tools whose deny and ask patterns hold for it too, with the spellings to try.
    also: Mapping[str, Sequence[str]] = {}

    def restricted_by(self, patterns: tuple[Pattern, ...]) -> Pattern | None:
        readings = ((self.tool, self.spellings), *self.also.items())
        return next(filter(None, (match_restriction(patterns, *each) for each in readings)), None)


class SegmentVerdict(Struct, frozen=True):
    segment: Segment
    concerns: frozenset[Concern] = frozenset()
    gray: bool = False
    level: Level = Level.READ


def judge_segment(
    subject: InspectedSegment, settings: Settings, grants: Collection[str]
) -> SegmentVerdict:
    worst = max(subject.findings, key=lambda finding: (finding.level, finding.concern is not None))
    concerns = frozenset(finding.concern for finding in subject.findings if finding.concern)
    auto = settings.mode is Mode.AUTO

    def judged(
        verdict: Verdict, layer: Layer, reason: str, by: Pattern | None = None
    ) -> SegmentVerdict:
        rule, source = (by.text, by.source) if by else (worst.rule, BUILT_IN)
        segment = Segment(subject.text, verdict, layer, reason, rule, source, subject.span)
        return SegmentVerdict(segment, level=worst.level)

    if pattern := subject.restricted_by(settings.disabled):
        # The file's name alone: a model and a remote principal read this too.
        where = "the config" if pattern.source == BUILT_IN else os.path.basename(pattern.source)
        return judged(Verdict.DENY, Layer.DISABLED, f"It is disabled in {where}.", pattern)
    if settings.mode is Mode.OFF:
        return judged(Verdict.ALLOW, Layer.MODE_OFF, "Mode off asks nothing.", Pattern("mode: off"))
    if pattern := subject.restricted_by(settings.denying):
        return judged(Verdict.DENY, Layer.RULES, "A deny rule matches it.", pattern)
    if worst.level is Level.DENY:
        return judged(Verdict.DENY, Layer.RULES, worst.reason)

    asking = _rule_that_asks(subject, settings)
    grant = "" if worst.level is Level.FORCED else _grant(subject, by_rule=asking is not None)
    if grant and grant in grants:
        return judged(Verdict.ALLOW, Layer.CACHE, "It was allowed for this session.")
    if asking:
        layer, reason, pattern = asking
        detail = f" {worst.reason}" if worst.level > Level.GRAY else ""
        outcome = judged(Verdict.ASK, layer, reason + detail, pattern)
        segment = replace(outcome.segment, grant=grant)
        return SegmentVerdict(segment, concerns | {Concern.RULE}, level=Level.GUARDED)

    if worst.level is Level.READ or (auto and worst.level is Level.WRITE):
        return judged(Verdict.ALLOW, worst.layer, worst.reason)
    approvable = worst.level < Level.GUARDED
    if approvable and subject.approval:
        layer = Layer.RULES if auto else Layer.SMART_CONFIG
        return judged(Verdict.ALLOW, layer, "An `auto_approve` rule matches it.", subject.approval)
    gray = auto and worst.level is Level.GRAY
    if gray and subject.contained and not concerns:
        reason = "The sandbox contains it."
        return judged(Verdict.ALLOW, Layer.SANDBOX, reason, Pattern("trust_sandbox"))
    if auto or worst.level > Level.GRAY:
        outcome = judged(Verdict.ASK, worst.layer, worst.reason)
    else:
        reason = _SMART_ASKS if worst.level is Level.WRITE else worst.reason
        outcome = judged(Verdict.ASK, Layer.SMART_CONFIG, reason)
    segment = replace(outcome.segment, grant=grant, always=subject.always if approvable else "")
    return SegmentVerdict(segment, concerns, gray, worst.level)


def decide(outcomes: Sequence[SegmentVerdict]) -> GateDecision:
    first = max(outcomes, key=lambda r: (_STRICTNESS.index(r.segment.verdict), r.level)).segment
    asking = [outcome for outcome in outcomes if outcome.segment.verdict is Verdict.ASK]
    return GateDecision(
        *(first.verdict, first.layer, first.reason, first.rule, first.source),
        segments=tuple(outcome.segment for outcome in outcomes),
        gray=first.verdict is Verdict.ASK and all(outcome.gray for outcome in asking),
        concerns=frozenset(concern for outcome in asking for concern in outcome.concerns),
    )


def _rule_that_asks(
    subject: InspectedSegment, settings: Settings
) -> tuple[Layer, str, Pattern] | None:
    if settings.mode is Mode.PROMPT_ALL:
        return Layer.RULES, "Mode prompt-all asks for everything.", Pattern("mode: prompt-all")
    if pattern := subject.restricted_by(settings.asking):
        layer = Layer.RULES if settings.mode is Mode.AUTO else Layer.SMART_CONFIG
        return layer, "A rule in the config asks for it.", pattern
    return None


def _grant(subject: InspectedSegment, by_rule: bool) -> str:
    # With the findings in it, a grant lapses when a link starts to lead somewhere else.
    found = sorted({finding.reason for finding in subject.findings if finding.level > Level.WRITE})
    digest = hashlib.sha256(ascii((subject.identity, found, by_rule)).encode()).hexdigest()
    # Approving one edit tool for a file also approves the other, unless a rule asked.
    tool = "edit_file" if subject.tool == "write_file" and not by_rule else subject.tool
    return f"{tool}:{digest}"
