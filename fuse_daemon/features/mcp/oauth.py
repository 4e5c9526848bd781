"""OAuth 2.1 logins. The SDK runs the flows; this keeps their state in one private file."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio
import httpx2
from mcp.client.oauth import (
    AuthContext,
    Challenge,
    OAuthApp,
    RegisteredClient,
    ServerSettings,
    StoredTokens,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)
from pydantic import ValidationError

from fuse_daemon.core.config.sections.mcp import McpServer
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.events import Json
from fuse_daemon.features.mcp import files
from fuse_daemon.features.mcp.credentials import client_secret
from fuse_daemon.features.mcp.dialer import Dialer
from fuse_daemon.features.mcp.owner import Owner


class Login:
    """Only `fuse mcps login` is `interactive`: a loop refreshes tokens, and opens no browser."""

    def __init__(self, entry: McpServer, owner: Owner, interactive: bool = False) -> None:
        self._entry, self._owner = entry, owner
        self._path = Path(entry.auth.token_file or owner.folder(entry.name) / "oauth.json")
        self._fix = f"Delete it, and run `fuse mcps login {entry.name}`."
        self.interactive, self.prompted = interactive, False
        self.auth = self._app().auth(entry.url, user_id="local")

    async def authorize(self, auth: UserAuth, challenge: Challenge | None) -> None:
        self.prompted = True
        entries = await self._read()
        if self._entry.auth.client_id and self._note("issuer") not in entries:
            # The client's secret is sent to this issuer alone, whichever the server names later.
            issuer = (await auth.discover()).authorization_server.issuer
            await self._edit(lambda entries: entries.update({self._note("issuer"): issuer}))
        if challenge is None and (wanted := entries.get(self._note("scope"))):
            params = {"error": "insufficient_scope", "scope": wanted}
            challenge = Challenge(server_url=self._entry.url, params=params)
        await authorize_in_browser(auth, challenge)
        await self._edit(lambda entries: entries.pop(self._note("scope"), None))

    async def want(self, scope: str) -> None:
        """Makes the next login ask for these scopes too."""
        await self._edit(lambda entries: entries.update({self._note("scope"): scope[:2000]}))

    async def check(self) -> None:
        """Raises for a damaged file, which the SDK would report without the cause."""
        await self._settings(None)

    async def get(self, key: StoreKey, /) -> str | None:
        value = _current(await self._read(), key)
        self._remember(key, value)
        return value

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        def swap(entries: Json) -> bool:
            if _current(entries, key) != expected:
                return False
            for name, kept in list(entries.items()):
                if name == str(key) or (isinstance(kept, dict) and _expired(kept)):
                    del entries[name]
            if value is not None:
                expires = None if ttl is None else time.time() + ttl
                entries[str(key)] = {"value": value, "expires": expires}
            return True

        self._remember(key, value)
        return bool(await self._edit(swap))

    def _app(self) -> OAuthApp:
        environment = self._owner.environment
        return OAuthApp(
            "fuse",
            store=self,
            authorization_handler=self.authorize if self.interactive else None,
            server_settings=self._settings,
            http_client_factory=lambda: httpx2.AsyncClient(
                transport=Dialer(environment), trust_env=False
            ),
        )

    async def _settings(self, context: AuthContext | None) -> ServerSettings:
        auth, issuer = self._entry.auth, (await self._read()).get(self._note("issuer"))
        secret = client_secret(self._entry, self._owner) or None
        try:
            settings = ServerSettings(
                scopes=auth.scopes or self._entry.scopes or None,
                redirect_uri=auth.redirect_uri or None,
                allow_fixed_redirect_uri=bool(auth.redirect_uri),
            )
        except ValueError as error:
            raise BadRequest(f"Check `auth.scopes` and `auth.redirect_uri`: {error}.") from None
        if auth.client_id and issuer:
            client = RegisteredClient(issuer=issuer, client_id=auth.client_id, client_secret=secret)
            return replace(settings, client=client)
        return settings

    def _note(self, kind: str) -> str:
        return f"{kind}/{self._entry.name}/{self._entry.auth.client_id}"

    def _remember(self, key: StoreKey, value: str | None) -> None:
        with suppress(ValidationError):
            if key.kind == "tokens" and value:
                tokens = StoredTokens.model_validate_json(value).tokens
                for token in (tokens.access_token, tokens.refresh_token) if tokens else ():
                    self._owner.secrets.add(token or "")

    async def _read(self) -> Json:
        return await anyio.to_thread.run_sync(files.read, self._path, self._fix)

    async def _edit(self, change: Callable[[Json], object]) -> object:
        def edit() -> object:
            with files.editing(self._path, self._fix) as entries:
                return change(entries)

        return await anyio.to_thread.run_sync(edit)


def _current(entries: Json, key: StoreKey) -> str | None:
    kept = entries.get(str(key))
    return None if kept is None or _expired(kept) else str(kept["value"])


def _expired(kept: Json) -> bool:
    return bool((kept["expires"] or math.inf) < time.time())
