"""The config's `mcp_servers` and `tool_identity` sections."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from fuse_daemon.core.config.fields import (
    AbsolutePath,
    AnyCase,
    Duration,
    HostPattern,
    Port,
    Section,
    Url,
    VariableName,
)
from fuse_daemon.core.secrets import credentials_in, environment_secrets
from fuse_daemon.core.validation import Field, SecretStr, model_validator

AuthType = Literal["none", "bearer", "static", "oauth2", "identity", "oauth-exchange"]
_WORD = re.compile(r"[A-Z]?[a-z]*\d{0,4}")
_MIN_PATH_KEY = 16


class McpAuth(Section):
    type: Annotated[AuthType, AnyCase] = "none"
    client_id: str = ""
    client_secret: SecretStr | None = None
    scopes: tuple[str, ...] = ()
    token_file: AbsolutePath | None = None
    redirect_uri: Url = ""

    @property
    def delegates(self) -> bool:
        return self.type in ("identity", "oauth-exchange")


class McpNetwork(Section):
    allow: tuple[HostPattern, ...] = ()
    host_ports: tuple[Port, ...] = ()


class McpSandbox(Section):
    enabled: bool = True
    pass_env: tuple[VariableName, ...] = ()
    read_roots: tuple[AbsolutePath, ...] = ()
    write_roots: tuple[AbsolutePath, ...] = ()
    network: McpNetwork = McpNetwork()

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        return {"enabled": given} if isinstance(given, str | bool) else given


class McpServer(Section):
    """One server's entry. Keys that conflict disable only this server: see `mcp.faults`."""

    name: str
    transport: Annotated[Literal["stdio", "streamable-http", "http", "sse"], AnyCase] = "stdio"
    command: tuple[str, ...] = ()
    url: Url = ""
    # `${VAR}` is still unexpanded in these two.
    env: dict[str, SecretStr] = Field({})
    headers: dict[str, SecretStr] = Field({})
    audience: str = ""
    scopes: tuple[str, ...] = ()
    auth: McpAuth = McpAuth()
    sandbox: McpSandbox = McpSandbox()
    remote: bool = False
    startup_wait: Duration = 5.0
    timeout: Duration | None = None

    @model_validator(mode="before")
    @classmethod
    def _transport_from_url(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("url") and not given.get("command"):
            return {"transport": "streamable-http"} | given
        return given

    @property
    def argument_secrets(self) -> list[str]:
        """Returns the secrets to redact from the command and URL, except plain words."""
        found = [secret for pair in self._arguments() for secret in environment_secrets(pair)]
        return found + self._path_keys()

    def _path_keys(self) -> list[str]:
        """Finds keys in the URL's path, which some hosted servers use in place of a login."""
        parts = urlsplit(self.url).path.split("/") if self.auth.type == "none" else []
        return [
            part
            for part in parts
            if len(part) >= _MIN_PATH_KEY and not all(map(_WORD.fullmatch, re.split("[-_.]", part)))
        ]

    def _arguments(self) -> Iterator[dict[str, str]]:
        """Reads `--api-key X`, `--token=X` and `TOKEN=X` as names with their values."""
        for previous, word in zip(("", *self.command), self.command, strict=False):
            name, _, value = word.partition("=")
            follows_option = previous.startswith("-") and "=" not in previous
            option = previous if follows_option and not word.startswith("-") else ""
            yield {option.replace("-", "_"): word}
            if value:
                yield {name.replace("-", "_"): value}

    @property
    def carries_operator_grants(self) -> bool:
        """Whether a call would use a credential, a file or a host that the operator lent it."""
        if self.transport == "stdio":
            in_arguments = any(map(credentials_in, self._arguments()))
            return bool(self.env) or in_arguments or self.sandbox != McpSandbox()
        own_login = bool(self.headers) or (self.auth.type != "none" and not self.auth.delegates)
        return own_login or "@" in self.url or "?" in self.url or bool(self._path_keys())


class ToolIdentity(Section):
    signing_key: SecretStr | None = None
    ttl: Duration = 300.0
    local_subject: str = "local"
