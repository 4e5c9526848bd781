"""The logins that the user's package tools keep for their registries."""

import netrc
import re
import tomllib
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec import Struct

_URL_WITH_LOGIN = re.compile(r"""https://[^\s/@"']+@[^\s/"',|]+""")
_INDEX_VARIABLE = re.compile(r"(PIP|UV)_(EXTRA_|DEFAULT_)?INDEX(_URL)?|(GO)PROXY")
_NPM_LINE = re.compile(r"^\s*//([^/\s]+)/\S*?:(_authToken|_auth)\s*=\s*[\"']?([^\s\"']+)", re.M)


class StoredLogin(Struct, frozen=True):
    # `host`, or `host:port` if that is not 443.
    host: str
    token: str
    username: str = ""
    # The variable in which the tool itself looks for the token, if there is one.
    variable: str = ""

    __repr__ = object.__repr__  # It holds a secret.


class StoredLogins:
    """Reads files in the user's home only, as a project could plant a host."""

    def __init__(self, environment: Mapping[str, str], home: Path) -> None:
        self._environment, self._home = environment, home
        self._settings = Path(environment.get("XDG_CONFIG_HOME") or home / ".config")
        self.readers: dict[str, Callable[[], Iterator[StoredLogin]]] = {
            "npm": self._npm,
            "pip": lambda: self._in_urls("PIP", "pip/pip.conf", home / ".pip/pip.conf"),
            "uv": lambda: self._in_urls("UV", "uv/uv.toml"),
            "go": lambda: self._in_urls("GO", "go/env"),
            "cargo": self._cargo,
            "maven": self._maven,
            "netrc": self._netrc,
        }

    def of(self, tool: str) -> list[StoredLogin]:
        """A file that the tool itself could not read yields nothing. Blocking."""
        found: list[StoredLogin] = []
        with suppress(OSError, ValueError, SyntaxError, AttributeError, netrc.NetrcParseError):
            for login in self.readers[tool]():
                found += [login] if login.host and login.token else []
        return found

    def _npm(self) -> Iterator[StoredLogin]:
        for authority, key, value in _NPM_LINE.findall(_text(self._home / ".npmrc")):
            token, variable = self._expanded(value, r"\$\{(\w+)\??\}")
            if key == "_authToken":
                yield StoredLogin(_host(f"//{authority}"), token, variable=variable)
            else:
                user, _, password = b64decode(token).decode().partition(":")
                yield StoredLogin(_host(f"//{authority}"), password, user)

    def _in_urls(self, prefix: str, *files: Path | str) -> Iterator[StoredLogin]:
        texts = [
            value
            for name, value in self._environment.items()
            if name.startswith(prefix) and _INDEX_VARIABLE.fullmatch(name)
        ]
        texts += [re.sub(r"(?m)^\s*[#;].*", "", _text(self._settings / file)) for file in files]
        for text in _URL_WITH_LOGIN.findall("\n".join(texts)):
            url = urlsplit(text)
            user, password = unquote(url.username or ""), unquote(url.password or "")
            yield StoredLogin(_host(text), password or user, user if password else "")

    def _cargo(self) -> Iterator[StoredLogin]:
        folder = Path(self._environment.get("CARGO_HOME") or self._home / ".cargo")
        indexes, tokens = (
            tomllib.loads(_text(folder / name)).get("registries", {})
            for name in ("config.toml", "credentials.toml")
        )
        for name, entry in indexes.items():
            variable = f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_TOKEN"
            token = self._environment.get(variable) or tokens.get(name, {}).get("token", "")
            host = _host(str(entry.get("index", "")).removeprefix("sparse+"))
            yield StoredLogin(host, str(token), variable=variable)

    def _maven(self) -> Iterator[StoredLogin]:
        from xml.etree import ElementTree

        settings = ElementTree.fromstring(_text(self._home / ".m2/settings.xml").lstrip())
        places = [*settings.iterfind(".//{*}mirror"), *settings.iterfind(".//{*}repository")]
        urls = {each.findtext("{*}id"): each.findtext("{*}url", "").strip() for each in places}
        for server in settings.iterfind(".//{*}server"):
            (user, _), (password, variable) = (
                self._expanded(server.findtext(f"{{*}}{name}", "").strip(), r"\$\{env\.(\w+)\}")
                for name in ("username", "password")
            )
            # Only Maven can open a password in braces.
            if not password.startswith("{"):
                host = _host(urls.get(server.findtext("{*}id"), ""))
                yield StoredLogin(host, password, user, variable)

    def _netrc(self) -> Iterator[StoredLogin]:
        for host, (user, _, password) in netrc.netrc(self._home / ".netrc").hosts.items():
            if host != "default":
                yield StoredLogin(_host(f"//{host}"), password or "", user)

    def _expanded(self, value: str, reference: str) -> tuple[str, str]:
        """The value, and the variable that it came from."""
        named = re.fullmatch(reference, value)
        return (self._environment.get(named[1], ""), named[1]) if named else (value, "")


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig") if path.is_file() else ""


def _host(text: str) -> str:
    url = urlsplit(text)
    name = url.hostname or ""
    if url.scheme not in ("", "https") or not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name):
        return ""
    return name if url.port in (None, 443) else f"{name}:{url.port}"
