"""Judges a sandboxed command's connection to a host.

The arguments are `host` and `port`. `addresses` lists the host's private addresses, if it has any.
`forwarded` marks a port of the host's localhost that the user has opened to the sandbox.
"""

from collections.abc import Collection, Iterable
from ipaddress import IPv6Address, ip_address

from fuse_policy.patterns import match_host, split_pattern, validate_host_pattern
from fuse_policy.restrictions import match_restriction
from fuse_policy.types import (
    NETWORK,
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

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def judge_connection(call: Call, settings: Settings, grants: Collection[str]) -> GateDecision:
    host, port = host_entry(call.args.get("host")), call.args.get("port")
    addresses = [str(address) for address in call.args.get("addresses") or ()]
    shown = f" ({', '.join(addresses)})" if addresses else ""
    text = f"connect to {host}:{port}{shown}"

    def matching(patterns: Iterable[Pattern]) -> Pattern | None:
        return match_connection(patterns, [host, *map(host_entry, addresses)], port)

    if pattern := matching(settings.disabled):
        return settled(text, Verdict.DENY, Layer.DISABLED, disabled_by(pattern), pattern)
    if pattern := matching(settings.denying):
        return settled(text, Verdict.DENY, Layer.RULES, denied_by(pattern), pattern)
    if not isinstance(port, int) or not is_one_host(host):
        reason = "That is not a host and a port."
        return settled(text, Verdict.DENY, Layer.PARSE, reason, Pattern("host"))

    exact = [each for each in settings.network_allow if is_one_host(each.text.removesuffix(":*"))]
    allowing = match_host(exact if addresses else settings.network_allow, host, port)
    # A yes to a name is not a yes to the user's own network, nor to each service on that machine.
    private = bool(addresses) and not allowing
    if private and not all(map(_may_be_granted, addresses)):
        reason = (
            "It is a private address that a prompt cannot open, as cloud machines keep their keys "
            f"there. The user can add {host}:{port} to `sandbox.network.allow`."
        )
        return settled(text, Verdict.DENY, Layer.SANDBOX, reason, Pattern("private-address"))
    entry = f"{host}:{port}" if private else host
    grant, concerns = f"{NETWORK}:{entry}{shown if private else ''}", {Concern.NEW_HOST}
    reason = (
        f"A command or hook wants to reach {host}, which `sandbox.network.allow` does not name."
    )
    if private:
        concerns.add(Concern.UNSANDBOXED)
        reason = (
            f"A command or hook wants to reach {entry}, at the private address "
            f"{', '.join(addresses)}, which `sandbox.network.allow` does not name."
        )
    asks = Segment(text, Verdict.ASK, Layer.SANDBOX, reason, "new-host", grant=grant, always=entry)

    if asking := rule_that_asks(settings, matching(settings.asking)):
        layer, why, pattern = asking
        grant = f"rule:{pattern.text}:{grant}"
        why += f" {reason}" if private else ""
        asks = Segment(text, Verdict.ASK, layer, why, pattern.text, pattern.source, grant=grant)
        concerns.add(Concern.RULE)
    elif allowing:
        reason = "`sandbox.network.allow` names it."
        return settled(text, Verdict.ALLOW, Layer.RULES, reason, allowing)
    elif call.args.get("forwarded"):
        reason = "The user has opened this port to the sandbox."
        return settled(text, Verdict.ALLOW, Layer.RULES, reason, Pattern("host_ports"))
    elif settings.mode is Mode.OFF and not private:
        reason = "Mode off asks nothing."
        return settled(text, Verdict.ALLOW, Layer.MODE_OFF, reason, Pattern("mode: off"))
    if grant in grants:
        reason = "It was allowed for this session."
        return settled(text, Verdict.ALLOW, Layer.CACHE, reason, Pattern(grant))
    return decide([SegmentVerdict(asks, frozenset(concerns))])


def match_connection(patterns: Iterable[Pattern], hosts: list[str], port: object) -> Pattern | None:
    """The first restricting rule that names one of these spellings of a host."""
    if any(host in LOOPBACK for host in hosts):
        hosts = [*hosts, *LOOPBACK]
    spellings = [each for host in hosts for each in (host.strip("[]"), f"{host}:{port}")]
    for pattern in patterns:
        tool, glob = split_pattern(pattern.text)
        # As a glob, `[::1]` would be a set of characters, and `a.example:*` would need its port.
        as_host = [Pattern(glob)] if tool == NETWORK and glob else []
        if match_restriction([pattern], NETWORK, spellings) or (
            isinstance(port, int) and any(match_host(as_host, host, port) for host in hosts)
        ):
            return pattern
    return None


def rule_that_asks(
    settings: Settings, matched: Pattern | None
) -> tuple[Layer, str, Pattern] | None:
    if settings.mode is Mode.PROMPT_ALL:
        return Layer.RULES, "Mode prompt-all asks for everything.", Pattern("mode: prompt-all")
    if matched and settings.mode is not Mode.OFF:
        layer = Layer.RULES if settings.mode is Mode.AUTO else Layer.SMART_CONFIG
        return layer, f"The rule `{matched.text}` asks for it.", matched
    return None


def settled(text: str, verdict: Verdict, layer: Layer, reason: str, by: Pattern) -> GateDecision:
    return decide([SegmentVerdict(Segment(text, verdict, layer, reason, by.text, by.source))])


def disabled_by(pattern: Pattern) -> str:
    return f"The rule `{pattern.text}` in `permissions.disabled` matches it."


def denied_by(pattern: Pattern) -> str:
    return f"The deny rule `{pattern.text}` in `permissions.auto.deny` matches it."


def host_entry(host: object) -> str:
    """As the config spells it. An IPv4 address has one spelling, even when IPv6 wraps it."""
    name = str(host or "").lower().rstrip(".").strip("[]")
    if ":" not in name:
        return name
    try:
        return str(IPv6Address(name).ipv4_mapped or f"[{name}]")
    except ValueError:
        return f"[{name}]"


def is_one_host(entry: str) -> bool:
    """A command chooses this text, and "always" would save it, so it must not be a glob."""
    try:
        validate_host_pattern(entry)
    except ValueError:
        return False
    return len(entry) < 256 and set(entry).isdisjoint("*? \t\n")


def _may_be_granted(address: str) -> bool:
    try:
        parsed = ip_address(host_entry(address).strip("[]"))
    except ValueError:
        return False
    return not (parsed.is_link_local or parsed.is_multicast or parsed.is_unspecified)
