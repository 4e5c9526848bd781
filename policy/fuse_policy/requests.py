"""Judges an HTTP request that the credential broker has opened.

The arguments are `method`, `host`, `port` and `path`, and what the broker found: `credential`,
`read_only` (the host is), `reads` (why it only reads), `mutations` (GraphQL's) and `fault`.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from urllib.parse import unquote

from fuse_policy.connections import (
    denied_by,
    disabled_by,
    host_entry,
    match_connection,
    rule_that_asks,
    settled,
)
from fuse_policy.patterns import HTTP, exact_pattern, match, split_pattern
from fuse_policy.restrictions import match_restriction
from fuse_policy.types import (
    Call,
    Concern,
    GateDecision,
    Layer,
    Mode,
    Pattern,
    Segment,
    Settings,
    Verdict,
)
from fuse_policy.verdicts import SegmentVerdict, decide

_READ_ONLY = (
    "`sandbox.network.read_only` names this host, so nothing may be sent to it. "
    "The user can move it to `credentials` or `sandbox.network.allow`."
)
_GRAPHQL_RULE = re.compile(r"(.*/graphql) +\S+", re.IGNORECASE)
_METHOD_AND_HOST = re.compile(r"(\S+)\s+([^/\s]*)(.*)", re.DOTALL)


def request_text(args: Mapping[str, Any]) -> str:
    """Such as "POST api.github.com/repos/a/b/pulls, as github"."""
    text = f"{args.get('method', '')} {_authority(args)}{args.get('path', '')}".strip()
    if mutations := args.get("mutations"):
        text += f" ({', '.join(map(str, mutations))})"
    return f"{text}, as {args['credential']}" if args.get("credential") else text


def is_unread_graphql(args: Mapping[str, Any]) -> bool:
    """A lasting yes to such a request would allow every change to the account."""
    path = str(args.get("path", "")).partition("?")[0].rstrip("/")
    return path.endswith("/graphql") and not args.get("reads") and not args.get("mutations")


def judge_request(call: Call, settings: Settings, grants: Collection[str]) -> GateDecision:
    args, text = call.args, request_text(call.args)
    host, port, reads = host_entry(args.get("host")), args.get("port"), args.get("reads")
    path = str(args.get("path", "")).partition("?")[0]
    spellings = _restricted_spellings(args)

    def matching(patterns: Collection[Pattern]) -> Pattern | None:
        by_host = match_connection(patterns, [host], port)
        found = match_restriction(patterns, HTTP, spellings) or by_host
        if found or reads or args.get("mutations") or args.get("fault"):
            return found
        # A body that the broker could not read may call any mutation that a rule names.
        endpoints = ((each, _GRAPHQL_RULE.fullmatch(each.text)) for each in patterns)
        for rule, endpoint in endpoints:
            if endpoint and match_restriction([Pattern(endpoint[1])], HTTP, spellings):
                return rule
        return None

    if pattern := matching(settings.disabled):
        return settled(text, Verdict.DENY, Layer.DISABLED, disabled_by(pattern), pattern)
    if pattern := matching(settings.denying):
        return settled(text, Verdict.DENY, Layer.RULES, denied_by(pattern), pattern)
    if fault := str(args.get("fault", "")):
        reason = fault[0].upper() + fault[1:]
        return settled(text, Verdict.DENY, Layer.PARSE, reason, Pattern("broker"))
    if args.get("read_only") and not reads:
        return settled(text, Verdict.DENY, Layer.SANDBOX, _READ_ONLY, Pattern("read_only"))
    if settings.mode is Mode.OFF:
        reason = "Mode off asks nothing."
        return settled(text, Verdict.ALLOW, Layer.MODE_OFF, reason, Pattern("mode: off"))

    # One yes covers the reads of a host, but a write only at the same place.
    grant = (
        f"{HTTP}:read {host}:{port}" if reads else f"{HTTP}:{request_text({**args, 'path': path})}"
    )
    is_push = path.endswith("/git-receive-pack")
    concerns = {Concern.PUSH if is_push else Concern.NEW_HOST}
    if asking := rule_that_asks(settings, matching(settings.asking)):
        layer, why, pattern = asking
        grant = f"rule:{pattern.text}:{grant}"
        asks = Segment(text, Verdict.ASK, layer, why, pattern.text, pattern.source, grant=grant)
        concerns.add(Concern.RULE)
    elif reads:
        return settled(text, Verdict.ALLOW, Layer.SAFELIST, f"It is {reads}.", Pattern("read"))
    elif pattern := _approval(settings.auto_approve, args, path):
        layer = Layer.RULES if settings.mode is Mode.AUTO else Layer.SMART_CONFIG
        return settled(text, Verdict.ALLOW, layer, "An `auto_approve` rule matches it.", pattern)
    else:
        # Its path does not tell a forced push from a plain one.
        once = is_push or is_unread_graphql(args)
        grant, always = ("", "") if once else (grant, _rule_for(args, path))
        reason = "A command or hook wants to send this request, which may change something there."
        asks = Segment(
            text, Verdict.ASK, Layer.SANDBOX, reason, "write", grant=grant, always=always
        )
    if grant and grant in grants:
        reason = "It was allowed for this session."
        return settled(text, Verdict.ALLOW, Layer.CACHE, reason, Pattern(grant))
    return decide([SegmentVerdict(asks, frozenset(concerns))])


def _authority(args: Mapping[str, Any]) -> str:
    return f"{host_entry(args.get('host'))}:{args.get('port', 443)}".removesuffix(":443")


def _starts(args: Mapping[str, Any], method: str) -> list[str]:
    """A pattern with no port covers every port."""
    host = host_entry(args.get("host"))
    return [f"{method} {host}", f"{method} {host}:{args.get('port', 443)}"]


def _restricted_spellings(args: Mapping[str, Any]) -> list[str]:
    """Every form in which a server might read the request."""
    method, whole = str(args.get("method", "")), str(args.get("path", ""))
    bare = whole.partition("?")[0]
    plain = re.sub(r";[^/]*", "", re.sub(r"[/\\]+", "/", unquote(bare)))
    paths = {"", whole, bare, plain, plain.rstrip("/"), re.sub(r"\.json$", "", plain)}
    paths |= {f"{plain} {name}" for name in args.get("mutations") or ()}
    methods = (method, "GET") if method == "HEAD" else (method,)
    starts = [start for each in methods for start in _starts(args, each)]
    spellings = [start + path for start in starts for path in paths]
    # A rule that names only the method, or leaves it out, was meant to restrict too.
    return [*methods, *spellings, *(each.partition(" ")[2] for each in spellings)]


def _approval(patterns: Iterable[Pattern], args: Mapping[str, Any], path: str) -> Pattern | None:
    """The query is left out, as a command could end it in whatever a pattern wants."""
    own = [_normalized(each) for each in patterns if split_pattern(each.text)[0] == HTTP]
    subjects = [start + path for start in _starts(args, str(args.get("method", "")))]
    if pattern := match(own, HTTP, subjects):
        return pattern
    names = args.get("mutations") or ()
    found = [match(own, HTTP, [f"{subject} {name}" for subject in subjects]) for name in names]
    return found[0] if found and all(found) else None


def _normalized(pattern: Pattern) -> Pattern:
    parts = _METHOD_AND_HOST.fullmatch(split_pattern(pattern.text)[1] or "")
    if not parts:
        return pattern
    return Pattern(f"{HTTP}:{parts[1].upper()} {parts[2].lower()}{parts[3]}", pattern.source)


def _rule_for(args: Mapping[str, Any], path: str) -> str:
    mutations = args.get("mutations") or ()
    if len(mutations) > 1:
        return ""
    subject = " ".join([f"{args.get('method')} {_authority(args)}{path}", *mutations])
    # The next comment goes to another issue.
    return re.sub(r"/(issues|pulls|merge_requests)/\d+/", r"/\1/*/", exact_pattern(HTTP, subject))
