"""The patterns that users write: `tool`, `tool:glob`, and host globs."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from fuse_policy.types import BUILT_IN_TOOLS, NETWORK, Pattern

# Not a model's tool: a request that the credential broker has opened.
HTTP = "http"
KNOWN_TOOLS = (*BUILT_IN_TOOLS, "mcp", NETWORK, HTTP)
_GLOB_CHARACTER = re.compile(r"[*?\[]")
_CHARACTER_SET = re.compile(r"\[!?+.[^\]]*\]", re.DOTALL)
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[\w*?.-]+))(?::(?P<port>[0-9]{1,5}|\*))?")


def validate_pattern(text: str) -> None:
    """Raises ValueError for a pattern that could never match what its author meant."""
    tool, glob = split_pattern(text)
    if not re.fullmatch(r"[a-z0-9_-]+|\*", tool):
        raise ValueError(
            f"{text!r} does not start with a tool's name; write `tool` or `tool:glob`,"
            " such as `web_fetch` or `bash:git *`"
        )
    if tool.startswith("mcp_"):
        raise ValueError(f"{text!r} names no tool; write an MCP tool as `mcp:<server>/<tool>`")
    if tool not in (*KNOWN_TOOLS, "*"):
        from difflib import get_close_matches

        # Other bare names pass, as a config may name tools that only the Go program had.
        if near := get_close_matches(tool, KNOWN_TOOLS, 1, 0.75):
            raise ValueError(f"{text!r} names no tool; did you mean `{near[0]}`?")
        if glob is not None:
            raise ValueError(f"{text!r} names no tool; a command's pattern starts with `bash:`")
    if glob == "":
        raise ValueError(f"{text!r} has nothing after the colon; write `{tool}` or `{tool}:*`")
    if tool == HTTP and glob and re.match(r"//|[^/]*://", glob):
        raise ValueError(f"{text!r} holds a scheme; write `http:METHOD host/path`")
    if glob and "[" in _CHARACTER_SET.sub("", glob):
        raise ValueError(f"{text!r} has an unclosed `[`; close it, or write `[[]` for a plain one")


def validate_host_pattern(text: str) -> None:
    parts = _HOST.fullmatch(text.strip().lower())
    if not parts:
        raise ValueError(
            f"{text!r} is not a host; write a name, a glob or host:port, with no scheme or path,"
            " such as `*.example.com` or `example.com:8443`"
        )
    if (parts["name"] or "").startswith("."):
        raise ValueError(f"{text!r} starts with a dot; write `*{text.strip()}` for subdomains")
    if parts["port"] not in (None, "*") and not 0 < int(parts["port"]) < 65536:
        raise ValueError(f"{text!r} has no valid port; use 1 to 65535")


def match_host(patterns: Iterable[Pattern], host: str, port: int | None = None) -> Pattern | None:
    """The first pattern that covers the host. One without a port covers every port."""
    name = _canonical_host(host)
    for pattern in patterns:
        parts = _HOST.fullmatch(pattern.text.strip().lower())
        if (
            parts
            and parts["port"] in (None, "*", str(port))
            and fnmatchcase(name, _canonical_host(parts["v6"] or parts["name"]))
        ):
            return pattern
    return None


def match(patterns: Iterable[Pattern], tool: str, subjects: Iterable[str] = ()) -> Pattern | None:
    """The first pattern that names the whole tool, or whose glob matches one of the subjects."""
    tool, _, mcp_name = tool.partition(":")
    subjects = (mcp_name,) if mcp_name else tuple(subjects)
    for pattern in patterns:
        named, glob = split_pattern(pattern.text)
        if named in (tool, "*") and (
            glob in (None, "*") or any(_covers(tool, glob, subject) for subject in subjects)
        ):
            return pattern
    return None


def names_tool(pattern: Pattern, tool: str) -> bool:
    """Whether the pattern could match some call of this built-in tool."""
    return split_pattern(pattern.text)[0] in (tool, "*")


def exact_pattern(tool: str, subject: str) -> str:
    """A pattern that matches this subject alone, or "" if none can be written."""
    glob = _GLOB_CHARACTER.sub(r"[\g<0>]", subject)
    if not subject or subject != subject.strip() or not subject.isprintable():
        return ""
    if tool == "bash" and _is_bare(glob):
        # `bash:make` would cover every argument.
        return f"bash:{glob[:-1]}[{glob[-1]}]" if glob[-1].isalnum() else ""
    return f"{tool}:{glob}"


def _covers(tool: str, glob: str, subject: str) -> bool:
    if tool == "bash" and _is_bare(glob):
        return subject.partition(" ")[0] == glob
    if tool == "mcp" and "/" not in glob:
        glob += "/*"
    # A segment's words are joined by one space, however the pattern's author spaced them.
    spaced = " ".join(glob.split()) if tool == "bash" else glob
    return fnmatchcase(subject, glob) or fnmatchcase(subject, spaced)


def _is_bare(glob: str) -> bool:
    return " " not in glob and not _GLOB_CHARACTER.search(glob)


def split_pattern(text: str) -> tuple[str, str | None]:
    tool, colon, glob = text.partition(":")
    return tool.strip().lower(), glob.strip() if colon else None


def _canonical_host(host: str) -> str:
    host = host.lower().strip("[]").rstrip(".")
    try:
        return host if host.isascii() else host.encode("idna").decode()
    except UnicodeError:
        return host
