"""Applies rules/commands.toml, which lists the commands that always ask or are denied."""

import re
from collections.abc import Sequence
from functools import cache

from fuse_policy import rules
from fuse_policy.arguments import Argument
from fuse_policy.findings import Finding, Level
from fuse_policy.patterns import match_host
from fuse_policy.programs.effects import Effects
from fuse_policy.types import Concern

_ADDRESS = re.compile(
    r"(?:[a-z]+://([\w.-]+|\[::1\])|(localhost|[\w-]+(?:\.[\w-]+)+))(?::(\d{1,5}))?(?:[/?].*)?"
)
_LOOPBACK = ("localhost", "127.0.0.1", "0.0.0.0", "[::1]")
_URL_HOST = re.compile(
    r"[a-z]+://(?:[^/@\s]*@)?(?P<host>\[::1\]|[^/:?\s]+)(?::\d+)?"
    r"|(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?=[:/]|$)"
)
_USES_THE_PROXY = ("curl", "wget", "http", "https", "xh")
_TAKES_A_FILE = ("-o", "--output", "-O", "-d", "--data", "-T")


def apply(effects: Effects, command: str, arguments: Sequence[Argument]) -> None:
    texts = [argument.text for argument in arguments]
    for name in _rules_by_command().get(command, ()):
        rule = rules.load("commands")[name]
        if "argument" in rule and not any(re.fullmatch(rule["argument"], t) for t in texts):
            continue
        if "unless" in rule and any(re.fullmatch(rule["unless"], t, re.DOTALL) for t in texts):
            continue
        spared = rule.get("unless_contained") if effects.files.trusts_sandbox else None
        if spared and any(re.fullmatch(spared, text) for text in texts):
            continue
        concern = Concern(rule["concern"]) if "concern" in rule else None
        if rule.get("egress"):
            if texts in (["--version"], ["--help"]) or _stays_near(effects, texts):
                continue
            if effects.files.trusts_sandbox and texts in (["-V"], ["-h"]):
                continue
            proxied = effects.files.trusts_sandbox and command in _USES_THE_PROXY
            if proxied and _names_no_other_host(effects, arguments):
                continue
            # In the sandbox, the proxy asks about the host when the connection is made.
            concern = None if effects.files.place.sandboxed else Concern.NEW_HOST
        effects.note(Finding(Level[rule["level"].upper()], name, rule["reason"], concern))


def has_rules(command: str) -> bool:
    return command in _rules_by_command()


def _stays_near(effects: Effects, texts: list[str]) -> bool:
    """Whether each address is loopback or listed. A wrong guess only makes the command gray."""
    near, hosts = [], (*effects.settings.network_allow, *effects.settings.brokered_hosts)
    for before, text in zip(["", *texts], texts, strict=False):
        address = _ADDRESS.fullmatch(text)
        if address and (address[1] or before not in _TAKES_A_FILE):
            host = address[1] or address[2]
            port = int(address[3] or (443 if text.startswith("https") else 80))
            near.append(host in _LOOPBACK or match_host(hosts, host, port))
        elif "://" in text and text[:1].isalpha() and " " not in text:
            return False
    return bool(near) and all(near)


def _names_no_other_host(effects: Effects, arguments: Sequence[Argument]) -> bool:
    """Whether each address is near or computed. The proxy asks about a host that is not allowed."""
    texts = [argument.text for argument in arguments]
    urls = [found for text in texts if (found := _URL_HOST.match(text))]
    for before, text in zip(["", *texts], texts, strict=False):
        is_a_value = before.startswith("-") if urls else before in _TAKES_A_FILE
        if not is_a_value and not _URL_HOST.match(text) and _ADDRESS.fullmatch(text):
            return False
    return (bool(urls) or not all(argument.known for argument in arguments)) and all(
        url["host"] in (*_LOOPBACK, None)
        or url["host"][0] == "$"
        or url["host"].endswith(".localhost")
        or _stays_near(effects, [url[0]])
        for url in urls
    )


@cache
def _rules_by_command() -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for name, rule in rules.load("commands").items():
        for command in rule["commands"]:
            index.setdefault(command, []).append(name)
    return index
