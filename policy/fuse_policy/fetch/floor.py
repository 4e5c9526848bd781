"""Judges a `web_fetch` call. The checks run in order, and the first that applies decides."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from fuse_policy.fetch.hosts import is_known_good
from fuse_policy.fetch.url import Url, is_private_literal, parse_url
from fuse_policy.patterns import exact_pattern, match, match_host, names_tool
from fuse_policy.restrictions import match_restriction, readings
from fuse_policy.types import (
    BUILT_IN,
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

TOOL = "web_fetch"


def judge_fetch(call: Call, settings: Settings, grants: Collection[str]) -> GateDecision:
    text = call.args.get("url")
    text = text if isinstance(text, str) else ""
    try:
        url = parse_url(text)
    except ValueError as error:
        return _decide(text, Verdict.DENY, Layer.PARSE, f"this URL cannot be fetched: {error}")
    if rule := _restricting(settings.disabled, url):
        return _decide(url, Verdict.DENY, Layer.DISABLED, "the URL is disabled", rule)
    if is_private_literal(url.host) and not is_listed_private(url, settings.private_hosts):
        return _decide(url, Verdict.DENY, Layer.FETCH_FLOOR, private_refusal(url))
    if settings.mode is Mode.OFF:
        return _decide(url, Verdict.ALLOW, Layer.MODE_OFF, "permissions are off")
    return _by_restriction(url, settings) or _by_approval(url, settings, grants)


def is_listed_private(url: Url, private_hosts: Iterable[str]) -> bool:
    return match_host(map(Pattern, private_hosts), url.host, url.port) is not None


def private_refusal(url: Url) -> str:
    entry = f"[{url.host}]:{url.port}" if ":" in url.host else f"{url.host}:{url.port}"
    return (
        f"{url.host} is a private or loopback address; to reach it, the user can add"
        f" `{entry}` to research.private_hosts"
    )


def _by_restriction(url: Url, settings: Settings) -> GateDecision | None:
    auto = settings.mode is Mode.AUTO
    if auto:
        if rule := match_host(settings.fetch_deny, url.host, url.port):
            return _decide(url, Verdict.DENY, Layer.FETCH_FLOOR, "the host is in fetch_deny", rule)
        if rule := _restricting(settings.deny, url):
            return _decide(url, Verdict.DENY, Layer.RULES, "the URL matches a deny rule", rule)
        if rule := match_host(settings.fetch_ask, url.host, url.port):
            return _decide(url, Verdict.ASK, Layer.FETCH_FLOOR, "the host is in fetch_ask", rule)
        if rule := _restricting(settings.ask, url):
            return _decide(url, Verdict.ASK, Layer.RULES, "the URL matches an ask rule", rule)
    layer = Layer.RULES if auto else Layer.SMART_CONFIG
    if settings.mode is Mode.PROMPT_ALL:
        return _decide(url, Verdict.ASK, layer, "mode prompt-all asks for everything")
    if rule := _restricting(settings.always_prompt, url):
        return _decide(url, Verdict.ASK, layer, "the URL matches always_prompt", rule)
    return None


def _by_approval(url: Url, settings: Settings, grants: Collection[str]) -> GateDecision:
    auto = settings.mode is Mode.AUTO
    grant = f"{TOOL}:{url.authority}"
    if grant in grants:
        return _decide(url, Verdict.ALLOW, Layer.CACHE, "the host is allowed for this session")
    if rule := next((rule for rule in settings.auto_approve if _covers(rule, url)), None):
        layer = Layer.RULES if auto else Layer.SMART_CONFIG
        return _decide(url, Verdict.ALLOW, layer, "the URL matches auto_approve", rule)
    if auto and is_known_good(url):
        return _decide(url, Verdict.ALLOW, Layer.FETCH_FLOOR, f"{url.host} is a known-good host")
    layer = Layer.FETCH_FLOOR if auto else Layer.SMART_CONFIG
    reason = f"{url.authority} is not an approved host, and a URL can carry data to its owner"
    always = exact_pattern(TOOL, f"{url.origin}/") + "*"
    segment = Segment(str(url), Verdict.ASK, layer, reason, grant=grant, always=always)
    return GateDecision(Verdict.ASK, layer, reason, segments=(segment,), gray=auto)


def _restricting(rules: Iterable[Pattern], url: Url) -> Pattern | None:
    """A rule that restricts may also match anywhere in the URL, as `web_fetch:*token*` does."""
    spellings = [str(url), url.authority + url.target]
    for rule in rules:
        by_parts = any(_covers(reading, url) for reading in readings(rule.text))
        if by_parts or match_restriction([rule], TOOL, spellings):
            return rule
    return None


def _covers(rule: Pattern, url: Url) -> bool:
    """Matches `[scheme://]host[/path]` part by part, so that a host's `*` cannot reach the path."""
    if match([rule], TOOL):
        return True
    if not names_tool(rule, TOOL):
        return False
    glob = rule.text.partition(":")[2].strip()
    scheme, rest = glob.split("://", 1) if "://" in glob else ("*", glob)
    host, slash, path = rest.partition("/")
    return (
        fnmatchcase(url.scheme, scheme.lower())
        and fnmatchcase(url.authority, host.lower())
        and (not slash or fnmatchcase(url.target, slash + path))
    )


def _decide(
    url: Url | str, verdict: Verdict, layer: Layer, reason: str, rule: Pattern | None = None
) -> GateDecision:
    """Offers no session grant: each ask made here comes from a rule, which outranks one."""
    text, source = (rule.text, rule.source) if rule else ("", BUILT_IN)
    segment = Segment(str(url), verdict, layer, reason, text, source)
    concerns = frozenset({Concern.RULE} if verdict is Verdict.ASK else ())
    return GateDecision(verdict, layer, reason, text, source, (segment,), concerns=concerns)
