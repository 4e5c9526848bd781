"""The credentials that fuse sends to one server, and their removal from its replies."""

import asyncio
import re
from typing import Any

import anyio

from fuse_daemon.core.config.credentials import header_secrets
from fuse_daemon.core.config.sections.mcp import McpServer
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.secrets import map_text
from fuse_daemon.core.validation import SecretStr
from fuse_daemon.features.mcp.encoding import INVALID
from fuse_daemon.features.mcp.owner import Owner
from fuse_daemon.services.identity.keys import signing_key
from fuse_daemon.services.identity.tokens import TokenMinter, without_tokens


class Credentials:
    def __init__(self, entry: McpServer, owner: Owner) -> None:
        self._entry, self._owner = entry, owner
        self._minter: TokenMinter | None = None
        self._token = ""
        self._written: dict[str, str] = {}

    async def load(self) -> None:
        entry, owner = self._entry, self._owner
        for name, written in entry.headers.items():
            value = owner.expand(written.get_secret_value(), f"headers.{name}").strip()
            for secret in header_secrets({name: SecretStr(value)}):
                owner.secrets.add(secret)
            if not re.fullmatch("[ -~]*", value):
                raise BadRequest(f"`headers.{name}` must be one line of ASCII.")
            self._written[name] = value
        if entry.auth.delegates:
            identity, principal = owner.config.tool_identity, owner.principal
            key = await anyio.to_thread.run_sync(
                signing_key, identity, owner.fuse_home, principal.tenant
            )
            scopes = entry.scopes or entry.auth.scopes
            self._minter = TokenMinter(key, principal, entry.audience, scopes, identity.ttl)
        elif entry.auth.type in ("bearer", "static"):
            self._token = re.sub("(?i)^bearer +", "", client_secret(entry, owner))
            owner.secrets.add(self._token)
            if not re.fullmatch(r"[!-~][ -~]*", self._token):
                raise BadRequest("`auth.client_secret` must be one line of ASCII.")

    def expect_request(self) -> None:
        """Signs a token at the caller's next wait, which for a call is the sync of its decision."""
        if self._minter:
            asyncio.get_running_loop().call_soon(self._minter.sign_ahead)

    def headers(self) -> dict[str, str]:
        """For one HTTP request. An OAuth token is added by the SDK."""
        return self._written | self._authorization()

    def _authorization(self) -> dict[str, str]:
        if minter := self._minter:
            return {"Authorization": f"Bearer {minter.mint()}", "MCP-Resource": minter.audience}
        return {"Authorization": f"Bearer {self._token}"} if self._token else {}

    def clean(self, text: str) -> str:
        text = self._minter.scrub(text) if self._minter else without_tokens(text)
        # JSON can spell half of a surrogate pair, which no store or model takes.
        return (
            self._owner.secrets.redact(text)
            .replace(INVALID, "\ufffd")
            .encode(errors="replace")
            .decode()
        )

    def clean_json(self, data: Any) -> Any:
        return map_text(data, self.clean)


def client_secret(entry: McpServer, owner: Owner) -> str:
    written = entry.auth.client_secret.get_secret_value() if entry.auth.client_secret else ""
    secret = owner.expand(written, "auth.client_secret").strip()
    owner.secrets.add(secret)
    return secret
