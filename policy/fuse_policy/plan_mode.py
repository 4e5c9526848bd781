"""Mode plan: tightens a decision of mode autonomous, so that nothing changes.

The sandbox's read-only mounts stop a command's writes. This stops all that acts beyond them. No
rule, grant or flag loosens it.
"""

from collections.abc import Callable

from msgspec.structs import replace

from fuse_policy.access import REQUEST_ACCESS
from fuse_policy.patterns import HTTP
from fuse_policy.types import (
    NETWORK,
    Call,
    Concern,
    GateDecision,
    Layer,
    Mode,
    Place,
    Settings,
    Verdict,
)
from fuse_proto.tools import traits_of

_RULE = "mode: plan"
_ADVICE = "Put this step in the plan, and call exit_plan."
_OPAQUE = (
    "Mode plan changes nothing, and fuse cannot tell whether this does. "
    "Allow it only if it just reads."
)


def tighten_for_plan(
    call: Call, decision: GateDecision, place: Place, judge: Callable[[Settings], GateDecision]
) -> GateDecision:
    """`judge` judges the call again under other settings, with no grants."""
    if decision.verdict is Verdict.DENY:
        return decision
    if change := _change(call, place, judge):
        reason = f"Mode plan changes nothing, and {change}. {_ADVICE}"
        return GateDecision(Verdict.DENY, Layer.PLAN, reason, _RULE)
    if call.tool != NETWORK and not call.tool.startswith("mcp:"):
        return decision
    reason = f"{_OPAQUE} {decision.reason}" if decision.concerns else _OPAQUE
    segments = tuple(
        replace(each, verdict=Verdict.ASK, layer=Layer.PLAN, reason=reason, grant="", always="")
        for each in decision.segments
    )
    # With this concern, only a person can say yes.
    concerns = decision.concerns | {Concern.UNSANDBOXED}
    return GateDecision(
        Verdict.ASK, Layer.PLAN, reason, _RULE, segments=segments, concerns=concerns
    )


def _change(call: Call, place: Place, judge: Callable[[Settings], GateDecision]) -> str:
    traits, args = traits_of(call.tool), call.args
    if traits.edits:
        return "this edits a file"
    if call.tool == HTTP and not args.get("reads"):
        return "this request may write"
    if call.tool == REQUEST_ACCESS and any(map(args.get, ("write", "host_port", "publish_port"))):
        return "this asks for more than reading"
    if not traits.runs or not (call.tool == "bash" or args.get("input")):
        return ""
    if args.get("unsandboxed"):
        return "this would run outside the sandbox"
    # Without the user's rules, which could allow a change before it is recognized as one.
    if not place.sandboxed:
        proven = judge(Settings(Mode.SMART)).verdict is Verdict.ALLOW
        return "" if proven else "with the sandbox off, only a command that provably reads runs"
    bare = judge(Settings(Mode.AUTO, trust_sandbox=True))
    return "this pushes or publishes" if Concern.PUSH in bare.concerns else ""
