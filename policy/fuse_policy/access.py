"""Judges `request_access`, which widens the sandbox. Only a person can allow it."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from glob import glob

from msgspec.structs import replace

from fuse_policy.connections import denied_by, disabled_by, match_connection, settled
from fuse_policy.restrictions import match_restriction
from fuse_policy.sensitive import hidden_rule, inside, path_rules
from fuse_policy.types import (
    NETWORK,
    Call,
    Concern,
    GateDecision,
    Layer,
    Pattern,
    Place,
    Segment,
    Settings,
    Verdict,
)
from fuse_policy.verdicts import SegmentVerdict, decide

REQUEST_ACCESS = "request_access"
# The starts of the grants that outlive a finished run.
LASTING_GRANTS = ("access:", f"{NETWORK}:")
# Each kind of access, with the config key under which "always" saves it.
CONFIG_KEYS = {
    "read": "sandbox.read_roots",
    "write": "permissions.auto.write_roots",
    "host_port": "sandbox.network.host_ports",
    "publish_port": "sandbox.network.publish_ports",
}
_EFFECTS = {
    "read": "Commands could read {}.",
    "write": "Commands could change {}, its git hooks too. Undo does not cover it.",
    "host_port": "Commands could reach the service on your localhost:{}.",
    "publish_port": "The sandbox's server would be open at http://localhost:{} on this machine.",
}
# The sandbox has its own of each, and the host's holds other programs' sockets and memory.
_KERNEL = ("/proc", "/sys", "/dev", "/run", "/var/run")
_MOUNTED_DRIVES = "/run/media"
_PRIVATE = ("/tmp", "/var/tmp", "/var/cache")
_SYSTEM = ("/bin", "/boot", "/etc", "/lib", "/lib64", "/sbin", "/usr")


def access_grant(kind: str, value: object) -> str:
    """What a loop's grants hold once this access has taken effect."""
    return f"access:{kind}:{value}"


def with_granted_roots(settings: Settings, grants: Collection[str]) -> Settings:
    start = access_grant("write", "")
    roots = [grant.removeprefix(start) for grant in grants if grant.startswith(start)]
    return replace(settings, write_roots=(*settings.write_roots, *roots)) if roots else settings


def judge_access(
    call: Call, settings: Settings, place: Place, grants: Collection[str]
) -> GateDecision:
    verdicts = []
    for kind, value in wanted(call):
        text = f"{kind} {value}"
        for patterns, layer, because in (
            (settings.disabled, Layer.DISABLED, disabled_by),
            (settings.denying, Layer.RULES, denied_by),
        ):
            pattern = match_restriction(patterns, REQUEST_ACCESS, [text, str(value)])
            if kind == "host_port":
                pattern = pattern or match_connection(patterns, ["localhost"], value)
            if pattern:
                return settled(text, Verdict.DENY, layer, because(pattern), pattern)
        if kind in ("read", "write") and (why := path_refusal(kind, str(value), settings, place)):
            reason = f"It cannot be granted, as it {why}."
            return settled(text, Verdict.DENY, Layer.SANDBOX, reason, Pattern("never-granted"))
        if access_grant(kind, value) in grants:
            known = Segment(text, Verdict.ALLOW, Layer.CACHE, "It was granted already.")
            verdicts.append(SegmentVerdict(known))
            continue
        asks = Segment(
            *(text, Verdict.ASK, Layer.SANDBOX, _EFFECTS[kind].format(value), "access"),
            # Not the access itself, which counts only once it has taken effect.
            grant=f"asked:{text}",
            always=f"{CONFIG_KEYS[kind]}: {value}",
        )
        verdicts.append(SegmentVerdict(asks, frozenset({Concern.UNSANDBOXED})))
    if not verdicts:
        reason = f"It names none of {', '.join(CONFIG_KEYS)}."
        return settled(REQUEST_ACCESS, Verdict.DENY, Layer.PARSE, reason, Pattern("access"))
    return decide(verdicts)


def wanted(call: Call) -> Iterator[tuple[str, str | int]]:
    for kind in CONFIG_KEYS:
        given = call.args.get(kind) or []
        yield from ((kind, value) for value in (given if isinstance(given, list) else [given]))


def path_refusal(kind: str, path: str, settings: Settings, place: Place) -> str:
    """Why no yes can open this path, to follow "it"."""
    if "\0" in path or not path.isprintable() or os.path.realpath(path) != path:
        return "is not a real, absolute path"
    if inside(path, place.fuse_home) or inside(place.fuse_home, path):
        return "holds fuse's own keys and config, or lies among them. Name another folder"
    if inside(place.home, path):
        return "holds the user's whole home. Name a folder further down"
    in_kernel = any(inside(path, top) for top in _KERNEL) and not inside(path, _MOUNTED_DRIVES)
    if in_kernel or any(inside(top, path) for top in _PRIVATE):
        return "is the system's own, or private to the sandbox. Name another folder"
    if kind == "write" and any(inside(path, top) for top in _SYSTEM):
        return "holds the system's programs or settings"
    rules = [
        *path_rules("secret", place.home),
        hidden_rule(settings.hide, place.workspace, place.home),
        *(path_rules("protected", place.home) if kind == "write" else ()),
    ]
    for rule in rules:
        if rule.covers(path, path.split("/")):
            return rule.reason
    if store := next(_stores_near(path, place), ""):
        return f"would expose {store}, a store of credentials. Name a folder further down"
    return ""


def _stores_near(path: str, place: Place) -> Iterator[str]:
    """The known stores of credentials that lie in this path, or that it lies in, links followed."""
    for rule in path_rules("secret", place.home):
        for written in rule.paths:
            store = place.home + written[1:] if written[0] == "~" else written
            found = [] if inside(store, "/proc") else map(os.path.realpath, glob(store))
            if any(inside(each, path) or inside(path, each) for each in (store, *found)):
                yield written
        if rule.name == "login-file":
            with suppress(OSError):
                yield from filter(rule.names_it, os.listdir(path))
