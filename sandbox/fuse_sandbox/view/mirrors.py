"""The package mirrors that the user has set up, without their credentials."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

_PIP = (".config/pip/pip.conf", ".pip/pip.conf", "/etc/pip.conf")
_INDEX = r"^\s*index[-_]url\s*[=:]\s*[\"']?([^\s\"']+)"
# By the variable that carries it inside: other variables that set it, then files and a pattern.
_SOURCES = {
    "PIP_INDEX_URL": ((), _PIP, _INDEX),
    "PIP_EXTRA_INDEX_URL": ((), _PIP, r"^\s*extra[-_]index[-_]url\s*[=:]\s*(\S+)"),
    "UV_DEFAULT_INDEX": (("UV_INDEX_URL",), (".config/uv/uv.toml", "/etc/uv/uv.toml"), _INDEX),
    "npm_config_registry": (
        ("NPM_CONFIG_REGISTRY",),
        (".npmrc", "/etc/npmrc"),
        r"^\s*registry\s*=\s*[\"']?([^\s\"']+)",
    ),
    "COREPACK_NPM_REGISTRY": ((), (), ""),
    "GOPROXY": ((), (".config/go/env",), r"^GOPROXY=([^\s,|]+)"),
}


def mirrors(environment: Mapping[str, str], home: Path) -> dict[str, str]:
    """Variables that point package managers at them."""
    found = {}
    for name, (others, files, pattern) in _SOURCES.items():
        urls = [environment.get(variable, "") for variable in (name, *others)]
        for file in files:
            with suppress(OSError):
                text = (home / file).read_text("utf-8-sig", "replace")
                urls += re.findall(pattern, text, re.MULTILINE)
        if url := without_credentials(next(filter(None, urls), "")):
            found[name] = url
    with suppress(OSError):
        # Without these, Go would ask public servers about private modules.
        text = (home / ".config/go/env").read_text("utf-8-sig", "replace")
        found |= re.findall(r"^(GOPRIVATE|GONOPROXY|GONOSUMDB|GOSUMDB)=([^\s@]+)$", text, re.M)
    return found


def without_credentials(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(re.split(r"[\s,|]", url.strip())[0])
        if parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.path:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return ""
