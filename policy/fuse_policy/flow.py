"""The flow guard: once a conversation has read outside text, whatever can carry data out asks.

It works on the policy's decision. No allow rule, mode or earlier grant answers its asks, and it
loosens one thing only: mode auto follows a given link, which holds nothing of the conversation.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Container

from msgspec import Struct
from msgspec.structs import replace

from fuse_policy.connections import host_entry
from fuse_policy.findings import Finding, Level
from fuse_policy.patterns import HTTP, exact_pattern, match
from fuse_policy.requests import is_unread_graphql
from fuse_policy.types import (
    BUILT_IN,
    NETWORK,
    Call,
    Concern,
    GateDecision,
    Layer,
    Place,
    Segment,
    Settings,
    Verdict,
)

UNTRUSTED_WORKSPACE = "the files of a workspace that `fuse trust` has not recorded"
# "Always" saves an MCP tool under this key.
HARMLESS_KEY = "permissions.harmless_tools"
_GIVEN = "The user or an earlier result gave this link, so it carries no data."
_GRANTED = "It was allowed for this session, after the outside text."


class FlowState(Struct, frozen=True):
    """What the flow guard knows of a conversation."""

    # The outside text that it has read, such as "the page https://…". Empty if it is not marked.
    marked_by: str = ""
    # The URLs that the user or an outside result gave, as `parse_url` spells them.
    links: Container[str] = ()
    # The ports of the host that a person has opened since the mark.
    host_ports: Container[int] = ()


class WayOut(Struct, frozen=True):
    # Completes "…, and ".
    danger: str
    # A yes for the session covers a later segment only if this is equal. None offers no such yes.
    identity: object
    always: str = ""


def guard_flow(
    call: Call,
    decision: GateDecision,
    settings: Settings,
    place: Place,
    grants: Collection[str],
    state: FlowState,
) -> GateDecision:
    if decision.verdict is Verdict.DENY:
        return decision
    if call.tool == "web_fetch" and decision.segments[0].text in state.links:
        return _allowed(decision, _GIVEN) if decision.gray else decision
    if not state.marked_by:
        return decision

    way_out = _ways_out(call, settings.resolved(), place, state)
    segments = tuple(
        _guarded(segment, way, state.marked_by, grants) if (way := way_out(segment)) else segment
        for segment in decision.segments
    )
    if segments == decision.segments:
        return decision
    asking = [segment for segment in segments if segment.verdict is Verdict.ASK]
    if not asking:
        return replace(_allowed(decision, _GRANTED), segments=segments)
    own = next((segment for segment in asking if segment.layer is Layer.FLOW_GUARD), None)
    first, concerns = own or asking[0], decision.concerns | ({Concern.FLOW} if own else set())
    return GateDecision(
        *(Verdict.ASK, first.layer, first.reason, first.rule, first.source),
        segments=segments,
        gray=decision.gray and not own,
        concerns=concerns,
    )


def _guarded(segment: Segment, way: WayOut, marked_by: str, grants: Collection[str]) -> Segment:
    """One prompt answers both the guard and whatever else asks about the segment."""
    asked = segment.verdict is Verdict.ASK
    grant = ""
    if way.identity is not None and (segment.grant or not asked):
        # A grant of its own, as one from before the mark was given without the warning.
        digest = hashlib.sha256(ascii((way.identity, segment.grant)).encode()).hexdigest()
        grant = f"flow:{digest}"
    if grant and grant in grants:
        verdict, reason = Verdict.ALLOW, _GRANTED
    else:
        verdict, reason = Verdict.ASK, f"This conversation has read {marked_by}, and {way.danger}."
        reason += f" {segment.reason[:1].upper()}{segment.reason[1:]}" * asked
    always = way.always if segment.always or not asked else ""
    rule, source = (segment.rule, segment.source) if asked else ("flow_guard", BUILT_IN)
    return Segment(
        segment.text, verdict, Layer.FLOW_GUARD, reason, rule, source, segment.span, grant, always
    )


def _allowed(decision: GateDecision, reason: str) -> GateDecision:
    ruling = Verdict.ALLOW, Layer.FLOW_GUARD, reason, "flow_guard"
    return GateDecision(*ruling, segments=(Segment(decision.segments[0].text, *ruling),))


def _ways_out(
    call: Call, settings: Settings, place: Place, state: FlowState
) -> Callable[[Segment], WayOut | None]:
    """Tells for each segment of the call how it could carry data out, if it can."""
    args, way = call.args, None
    if call.tool == "bash":
        return _ways_of_command(call, settings, place)
    if call.tool == "web_fetch":
        danger = "a URL that neither the user nor a result gave can carry data out"
        return lambda segment: WayOut(danger, (call.tool, segment.text.split("/")[2]))
    if call.tool == NETWORK:
        if not (args.get("forwarded") and args.get("port") in state.host_ports):
            target = host_entry(args.get("host")), args.get("port")
            way = WayOut("a connection can carry data out", target)
    elif call.tool == HTTP and not args.get("reads"):
        path = str(args.get("path", "")).partition("?")[0]
        where = [path, *map(args.get, ("method", "host", "port", "credential", "mutations"))]
        # Its path does not tell a forced push from a plain one.
        once = path.endswith("/git-receive-pack") or is_unread_graphql(args)
        way = WayOut("this request can carry data out", None if once else where)
    elif call.tool.startswith("mcp:") and not match(settings.harmless_tools, call.tool):
        pattern = exact_pattern("mcp", call.tool.partition(":")[2])
        way = WayOut(
            f"an MCP tool that `{HARMLESS_KEY}` does not list can carry data out",
            (call.tool, json.dumps(args, sort_keys=True, default=repr)),
            f"{HARMLESS_KEY}: {pattern}" if pattern else "",
        )
    elif call.tool == "job" and args.get("input") and not _is_confined(call, place):
        way = WayOut("no proxy judges this job's connections", None)
    return lambda segment: way


def _ways_of_command(
    call: Call, settings: Settings, place: Place
) -> Callable[[Segment], WayOut | None]:
    """In the sandbox only a push counts: the proxy judges the rest when it connects."""
    from fuse_policy.bash.segments import inspect_command  # Slow to import.

    command, directory = call.args.get("command"), call.args.get("working_dir") or "."
    confined = _is_confined(call, place)
    # A push that the text hides comes to the gate as a plain `git push` when it runs.
    if not isinstance(command, str) or (confined and "push" not in command):
        return lambda segment: None

    def leaves(finding: Finding) -> bool:
        return finding.concern is Concern.PUSH or (not confined and finding.level >= Level.GRAY)

    found = inspect_command(command, str(directory), settings, replace(place, sandboxed=confined))
    leaving = {each.text for each in found if any(map(leaves, each.findings))}
    danger = "a push carries data out" if confined else "no proxy judges this command's connections"

    def way_out(segment: Segment) -> WayOut | None:
        # In mode off the whole command is one segment.
        if segment.text in leaving or (leaving and segment.text == command):
            return WayOut(danger, (directory, segment.text) if confined else (directory, command))
        return None

    return way_out


def _is_confined(call: Call, place: Place) -> bool:
    return place.sandboxed and not call.args.get("unsandboxed")
