"""Pure judgements of what may cross between the real git directory and the mirror."""

import re
import tomllib
from collections.abc import Collection
from pathlib import Path

_TABLE = tomllib.loads(Path(__file__).with_name("rules.toml").read_text())
_READABLE_KEY, _STATE_FILE, _STEP_FILE = (
    re.compile("|".join(_TABLE[name])) for name in ("readable_keys", "state_files", "step_files")
)
_USERINFO = re.compile(r"(?i)(?<=http://)[^/\s]*@|(?<=https://)[^/\s]*@|(?<=://)[^/\s]*:[^/\s]*@")
_HOST = r"(\w[\w.%:-]*@)?(\w[\w.-]*|\[[0-9a-fA-F:]+\])"
_NETWORK_URL = re.compile(
    rf"(https?|ssh|git)://{_HOST}(:\d+)?/[!-~]*|(?![^/]*::|[^/]*://){_HOST}:(?!-)[!-~]+", re.ASCII
)
_BAD_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|/\.|//|\.lock(/|$)|[/.]$")
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def without_credentials(text: str) -> str:
    return _USERINFO.sub("", text)


def is_network_url(url: str) -> bool:
    return bool(_NETWORK_URL.fullmatch(url))


def is_readable_key(key: str) -> bool:
    return bool(_READABLE_KEY.fullmatch(key))


def is_writable(key: str, value: str, remotes: Collection[str]) -> bool:
    for keys, values in _TABLE["writable_keys"].items():
        if re.fullmatch(keys, key):
            if values == "url":
                return is_network_url(value)
            if values == "remote":
                return value == "." or value in remotes
            return bool(re.fullmatch(values, value))
    return False


def is_ref_name(name: str) -> bool:
    return name.startswith("refs/") and not _BAD_REF.search(name)


def is_object_id(text: str) -> bool:
    return bool(_OBJECT_ID.fullmatch(text))


def ref_refusal(name: str, value: str | None) -> str:
    """Why the sandbox may not give a ref this value, or delete it. Empty if it may."""
    target = value[5:] if value and value.startswith("ref: ") else ""
    if name == "HEAD" and target and not target.startswith("refs/heads/"):
        return "it must name a branch"
    for names, reason in _TABLE["private_refs"].items():
        if re.fullmatch(names, name) or re.fullmatch(names, target):
            return str(reason)
    return ""


def is_private_file(name: str) -> bool:
    return name in _TABLE["private_files"]


def is_ref_value(value: str) -> bool:
    return is_object_id(value) or (value[:5] == "ref: " and is_ref_name(value[5:]))


def is_reflog(name: str) -> bool:
    return name == "logs/HEAD" or (name.startswith("logs/") and is_ref_name(name[5:]))


def harmless_state(name: str, content: bytes, existing: bytes = b"") -> bytes | None:
    """What the real directory may get of a state file. The user's own steps are in `existing`."""
    if _STATE_FILE.fullmatch(name) or is_reflog(name):
        return content
    if _STEP_FILE.fullmatch(name):
        own, harmless = set(existing.split(b"\n")), _TABLE["harmless_step"].encode()
        return b"\n".join(
            line if line in own or re.fullmatch(harmless, line) else b"# " + line
            for line in content.split(b"\n")
        )
    for names, contents in _TABLE["checked_files"].items():
        if re.fullmatch(names, name) and re.fullmatch(contents.encode(), content):
            return content
    return None
