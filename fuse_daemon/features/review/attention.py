"""Applies the rules of attention.toml to a conversation's changed files."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from fnmatch import translate
from functools import cache
from importlib.resources import files
from typing import Any

from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.conversation_changes import ChangedFile
from fuse_daemon.features.review.report import Attention

TABLE = tomllib.loads(files(__package__).joinpath("attention.toml").read_text())
SECRET_PATTERNS = {name: re.compile(pattern) for name, pattern in TABLE["secrets"].items()}
# Patterns can take quadratic time, and a longer line is generated code.
_LINE_CHARACTERS = 2000


def file_attention(file: ChangedFile, secrets: Secrets) -> Iterator[Attention]:
    added, removed = _changed_lines(file.patch)
    text = "\n".join(added)
    looks = [name for name, pattern in SECRET_PATTERNS.items() if pattern.search(text)]
    if secrets.found_in(text):
        yield Attention("secret", file.path, "it holds one of your keys")
    elif looks:
        yield Attention("secret", file.path, f"it holds what looks like {looks[0]}")
    if file.status == "deleted" and (file.ignored or file.untracked or not file.saved):
        fate = "a rewind brings it back" if file.saved else "no checkpoint holds it"
        yield Attention("deleted_data", file.path, f"deleted, and not in git; {fate}")
        return
    added, removed = ([line[:_LINE_CHARACTERS] for line in lines] for lines in (added, removed))
    # Several rules may share a reason, and then their names are listed together.
    found: dict[tuple[str, str], list[str]] = {}
    for rule in TABLE["rule"]:
        if _has_path(rule, "paths", file.path) and not _has_path(rule, "except", file.path):
            if rule.get("last_resort") and any(kind == rule["kind"] for kind, _ in found):
                continue
            names = _apply(rule, file.status, added, removed)
            if names is not None:
                found.setdefault((rule["kind"], rule["reason"]), []).extend(names)
    for (kind, reason), names in found.items():
        listed = ", ".join(dict.fromkeys(names))
        yield Attention(kind, file.path, f"{reason}: {listed}" if listed else reason)


def _apply(
    rule: dict[str, Any], status: str, added: Sequence[str], removed: Sequence[str]
) -> list[str] | None:
    """Returns None if the rule does not apply, and else the names that it found."""
    if status not in ([rule["status"]] if "status" in rule else ["added", "modified"]):
        return None
    if "names" in rule:
        before = set(_named(rule, removed))
        return [name for name, spec in _named(rule, added) if (name, spec) not in before] or None
    for key, more, fewer in ("added", added, removed), ("removed", removed, added):
        if key in rule and len(_matching(rule[key], more)) <= len(_matching(rule[key], fewer)):
            return None
    if pattern := rule.get("rewritten"):
        old, new = _matching(pattern, removed), _matching(pattern, added)
        if set(old) <= set(new) or _without_layout(removed) == _without_layout(added):
            return None
    return []


def _named(rule: dict[str, Any], lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields each name with the rest of its entry, so that a new comma is no change."""
    for line in lines:
        if "within" in rule:
            line = part[1] if (part := re.search(rule["within"], line)) else ""
        for found in re.finditer(rule["names"], line):
            entry = re.match(r'(?:"[^"]*"|[^,])*', line[found.start() :])
            yield next(filter(None, found.groups())), entry[0].rstrip("] }") if entry else ""


def _matching(pattern: str, lines: Sequence[str]) -> list[str]:
    search = re.compile(pattern).search
    return [_without_layout([line]) for line in lines if search(line)]


def _without_layout(lines: Sequence[str]) -> str:
    """Leaves out what a formatter changes."""
    return re.sub(r"""[\s'"`,;]""", "", "".join(lines))


def _has_path(rule: dict[str, Any], key: str, path: str) -> bool:
    return key in rule and bool(_globs(tuple(rule[key])).match(f"/{path}"))


@cache
def _globs(globs: tuple[str, ...]) -> re.Pattern[str]:
    lists = (TABLE["paths"][glob[1:]] if glob[0] == "@" else [glob] for glob in globs)
    return re.compile("|".join(translate(f"*/{glob}") for each in lists for glob in each), re.I)


def _changed_lines(patch: str) -> tuple[list[str], list[str]]:
    lines = patch.partition("\n@@")[2].replace("\r\n", "\n").split("\n")[1:]
    return [s[1:] for s in lines if s[:1] == "+"], [s[1:] for s in lines if s[:1] == "-"]
