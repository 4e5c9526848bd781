"""The gate's entry point: a call and its settings in, a decision out."""

from collections.abc import Collection

from msgspec.structs import replace

from fuse_policy import tools
from fuse_policy.access import REQUEST_ACCESS, judge_access, with_granted_roots
from fuse_policy.connections import judge_connection
from fuse_policy.findings import Finding, Level
from fuse_policy.patterns import HTTP
from fuse_policy.plan_mode import tighten_for_plan
from fuse_policy.requests import judge_request
from fuse_policy.restrictions import restricts_tool
from fuse_policy.types import (
    NETWORK,
    Call,
    Concern,
    GateDecision,
    Layer,
    Mode,
    Place,
    Segment,
    Settings,
    Verdict,
)
from fuse_policy.verdicts import InspectedSegment, decide, judge_segment
from fuse_proto.tools import traits_of

_NO_OBJECTION = Finding(Level.READ, "", "")
_NO_INPUT = Finding(Level.READ, "job", "It only looks at a job, or stops it.", layer=Layer.SAFELIST)


def judge(
    call: Call, settings: Settings, place: Place, grants: Collection[str] = ()
) -> GateDecision:
    """`grants` holds the `Segment.grant` of each segment that was allowed for the session."""
    decision = _by_tool(call, settings.resolved(), place, grants)
    if settings.mode is Mode.PLAN:
        return tighten_for_plan(call, decision, place, lambda bare: _by_tool(call, bare, place, ()))
    return decision


def _by_tool(call: Call, settings: Settings, place: Place, grants: Collection[str]) -> GateDecision:
    settings = with_granted_roots(settings, grants)
    if call.tool == REQUEST_ACCESS:
        return judge_access(call, settings, place, grants)
    if call.tool == "bash":
        return _bash(call, settings, place, grants)
    if call.tool == "job":
        return _job(call, settings, place, grants)
    if traits_of(call.tool).patch:
        from fuse_policy.patches import inspect_patch

        found = inspect_patch(call, settings, place)
        return decide([judge_segment(subject, settings, grants) for subject in found])
    if call.tool == "web_fetch":
        from fuse_policy.fetch.floor import judge_fetch

        return judge_fetch(call, settings, grants)
    if call.tool == HTTP:
        return judge_request(call, settings, grants)
    if call.tool == NETWORK:
        return judge_connection(call, settings, grants)
    return decide([judge_segment(tools.inspect_call(call, settings, place), settings, grants)])


def _bash(call: Call, settings: Settings, place: Place, grants: Collection[str]) -> GateDecision:
    command, directory = call.args.get("command"), call.args.get("working_dir") or "."
    unsandboxed = bool(call.args.get("unsandboxed"))
    if not isinstance(command, str) or not tools.is_path(directory):
        reason = "Its `command` or `working_dir` is missing, or is not valid text."
        malformed = Finding(Level.FORCED, "unparsed", reason, layer=Layer.PARSE)
        found = [InspectedSegment("bash", "bash", [malformed], None)]
    elif settings.mode is Mode.OFF and not restricts_tool(settings.disabled, "bash"):
        found = [InspectedSegment("bash", command, [_NO_OBJECTION], None, span=(0, len(command)))]
    else:
        from fuse_policy.bash.segments import inspect_command  # Slow to import.

        place = replace(place, sandboxed=False) if unsandboxed else place
        if call.args.get("background") or call.args.get("tty"):
            from fuse_policy.job_input import inspect_start

            found = inspect_start(command, directory, settings, place)
        else:
            found = inspect_command(command, directory, settings, place)
    decision = decide([judge_segment(subject, settings, grants) for subject in found])
    return _outside_sandbox(decision) if unsandboxed else decision


def _job(call: Call, settings: Settings, place: Place, grants: Collection[str]) -> GateDecision:
    typed, earlier, command = (call.args.get(key) or "" for key in ("input", "earlier", "command"))
    directory = call.args.get("working_dir") or "."
    unsandboxed = bool(typed and call.args.get("unsandboxed"))
    if not all(map(tools.is_path, (typed, earlier, command, directory))) or (typed and not command):
        return GateDecision(
            Verdict.DENY, Layer.PARSE, "Its input is not valid text, or has no job."
        )
    if not typed or (settings.mode is Mode.OFF and not restricts_tool(settings.disabled, "bash")):
        found = [InspectedSegment("job", "job", [_NO_INPUT], None, [command])]
    else:
        from fuse_policy import job_input  # Slow to import.

        if reason := job_input.refusal(command, earlier, typed):
            return GateDecision(Verdict.DENY, Layer.PARSE, reason, "unreadable-input")
        place = replace(place, sandboxed=False) if unsandboxed else place
        found = job_input.inspect_input(command, directory, earlier, typed, settings, place)
    decision = decide([judge_segment(subject, settings, grants) for subject in found])
    return _outside_sandbox(decision) if unsandboxed else decision


def _outside_sandbox(decision: GateDecision) -> GateDecision:
    if decision.verdict is Verdict.DENY:
        return decision
    reason = "It would run outside the sandbox, which only a person can approve."
    segments = tuple(
        replace(segment, grant="", always="")
        if segment.verdict is Verdict.ASK
        else Segment(segment.text, Verdict.ASK, Layer.SANDBOX, reason, span=segment.span)
        for segment in decision.segments
    )
    concerns = decision.concerns | {Concern.UNSANDBOXED}
    return GateDecision(
        Verdict.ASK, Layer.SANDBOX, reason, "unsandboxed", segments=segments, concerns=concerns
    )
