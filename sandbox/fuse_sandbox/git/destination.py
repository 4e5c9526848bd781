"""Which server or path a push or fetch will talk to, by the real config. Pure."""

from urllib.parse import unquote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from fuse_sandbox.git import GitError, config, rules, settings
from fuse_sandbox.git.invocation import Invocation

_PORTS = {"http": 80, "https": 443}


class Destination(Struct, frozen=True):
    remote: str
    # As the config or the command spells it, and after `insteadOf`. Either may hold a token.
    written: str
    url: str
    scheme: str
    user: str
    host: str
    # 0 leaves the choice to the user's SSH config.
    port: int
    path: str
    # The user configured it, or has approved it before.
    confirmed: bool

    @property
    def local(self) -> bool:
        return self.scheme == "file"


def each(call: Invocation, values: config.Values) -> list[Invocation]:
    """A fetch from several remotes as one for each, since credentials go to one at a time."""
    if call.verb != "fetch" or {"--all", "--multiple"}.isdisjoint(call.options):
        return [call]
    options = tuple(option for option in call.options if option not in ("--all", "--multiple"))
    wanted = (
        name
        for name in sorted(config.remotes(values))
        if config.last(values, f"remote.{name}.skipfetchall") != "true"
    )
    return [replace(call, options=options, operands=(name,)) for name in call.operands or wanted]


def find(call: Invocation, values: config.Values, branch: str) -> Destination | None:
    """None for what needs no credentials, such as git://. A path is not checked."""
    pushing, remotes = call.verb == "push", config.remotes(values)
    keys = [f"branch.{branch}.pushremote", "remote.pushdefault"] if pushing else []
    default = next(iter(remotes)) if len(remotes) == 1 else "origin"
    chosen = [config.last(values, key) for key in (*keys, f"branch.{branch}.remote")]
    remote = next(filter(None, (*call.operands[:1], *chosen, default)))
    push_urls = values.get(f"remote.{remote}.pushurl", []) if pushing else []
    written, *others = push_urls or values.get(f"remote.{remote}.url", [remote])
    url = _rewritten(written, values, "pushinsteadof") if pushing and not push_urls else None
    url = url or _rewritten(written, values, "insteadof") or written
    local = url.startswith("file:///") or ":" not in url.partition("/")[0]
    if not (local or rules.is_network_url(rules.without_credentials(url))) or url[:6] == "git://":
        return None
    if (pushing and others) or (not pushing and "--all" in call.options and len(remotes) > 1):
        raise GitError("Credentials go to one server at a time. Name one remote, with one URL.")
    confirmed = written in settings.urls(values)
    confirmed &= written not in values.get(settings.UNCONFIRMED, [])
    if local:
        path = unquote(url[7:]) if url.startswith("file://") else url
        return Destination(remote, written, url, "file", "", "", 0, path, confirmed)
    if "://" not in url:
        end = url.index(":", url.find("]:") + 1)
        user, _, host = url[:end].rpartition("@")
        scheme, host, port, path = "ssh", host.strip("[]"), 0, url[end + 1 :]
    else:
        try:
            parts = urlsplit(url)
            port = parts.port or _PORTS.get(parts.scheme, 0)
        except ValueError:
            raise GitError(
                f"The URL of {rules.without_credentials(remote)} is malformed."
            ) from None
        scheme, user, host = parts.scheme, parts.username or "", parts.hostname or ""
        path = unquote(parts.path[1:] if parts.path[:2] == "/~" else parts.path)
    return Destination(remote, written, url, scheme, user, host, port, path, confirmed)


def _rewritten(url: str, values: config.Values, kind: str) -> str | None:
    matches = [
        (prefix, key[4 : -len(kind) - 1])
        for key, prefixes in values.items()
        if key.startswith("url.") and key.endswith(f".{kind}")
        for prefix in prefixes
        if url.startswith(prefix)
    ]
    if not matches:
        return None
    prefix, base = max(matches, key=lambda match: len(match[0]))
    return base + url.removeprefix(prefix)
