"""A sandboxed command's connection to a host."""

from collections.abc import Collection

from fuse_policy.patterns import match, match_host, validate_host_pattern
from fuse_policy.types import (
    NETWORK,
    Call,
    Concern,
    Decision,
    Layer,
    Mode,
    Pattern,
    Segment,
    Settings,
    Verdict,
)
from fuse_policy.verdicts import SegmentVerdict, decide


def judge_connection(call: Call, settings: Settings, grants: Collection[str]) -> Decision:
    host, port = str(call.args.get("host", "")).lower().rstrip("."), call.args.get("port")
    entry = f"[{host}]" if ":" in host and host[0] != "[" else host
    text, grant = f"connect to {entry}:{port}", f"{NETWORK}:{host}"
    spellings = [host, f"{entry}:{port}"]

    def only(verdict: Verdict, layer: Layer, reason: str, by: Pattern) -> Decision:
        return decide([SegmentVerdict(Segment(text, verdict, layer, reason, by.text, by.source))])

    if pattern := match(settings.disabled, NETWORK, spellings):
        return only(Verdict.DENY, Layer.DISABLED, "It is disabled in the config.", pattern)
    if pattern := match(settings.denying, NETWORK, spellings):
        return only(Verdict.DENY, Layer.RULES, "A deny rule matches it.", pattern)
    if not isinstance(port, int) or not _is_one_host(entry):
        return only(Verdict.DENY, Layer.PARSE, "That is not a host and a port.", Pattern("host"))
    if pattern := match_host(settings.network_allow, host, port):
        return only(Verdict.ALLOW, Layer.RULES, "`sandbox.network.allow` names it.", pattern)
    if settings.mode is Mode.OFF:
        return only(Verdict.ALLOW, Layer.MODE_OFF, "Mode off asks nothing.", Pattern("mode: off"))
    if grant in grants:
        return only(Verdict.ALLOW, Layer.CACHE, "It was allowed for this session.", Pattern(grant))
    reason = f"A command wants to reach {entry}, which `sandbox.network.allow` does not name."
    asks = Segment(text, Verdict.ASK, Layer.SANDBOX, reason, "new-host", grant=grant, always=entry)
    return decide([SegmentVerdict(asks, frozenset({Concern.NEW_HOST}))])


def _is_one_host(entry: str) -> bool:
    """A command chooses this text, and "always" would save it, so it must not be a glob."""
    try:
        validate_host_pattern(entry)
    except ValueError:
        return False
    return len(entry) < 256 and set(entry).isdisjoint("*? \t\n")
