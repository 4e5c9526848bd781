"""A rentals server that knows each caller by fuse's delegation token, and keeps their favorites.

fuse identity jwks > keys.json
python -m fuse_daemon.mcp.demo.rentals --jwks keys.json
"""

import argparse
import json
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jwt
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fuse_daemon.core.events import Json
from fuse_daemon.services.identity.keys import tenant_key

# From a token to the key and algorithm that must have signed it.
Keys = Callable[[str], tuple[Any, str]]
WRITE_SCOPE = "rentals:write"


def public_keys(jwks: str) -> Keys:
    """`jwks` is a URL or a file."""
    if jwks.startswith(("http://", "https://")):
        client = jwt.PyJWKClient(jwks)
        return lambda token: (client.get_signing_key_from_jwt(token).key, "RS256")
    keys = jwt.PyJWKSet.from_json(Path(jwks).read_text())
    return lambda token: (keys[jwt.get_unverified_header(token)["kid"]].key, "RS256")


def shared_key(secret: str) -> Keys:
    def find(token: str) -> tuple[bytes, str]:
        # The claim only picks the key. A false one fails the signature.
        tenant = jwt.decode(token, options={"verify_signature": False})["tenant"]
        return tenant_key(secret, tenant), "HS256"

    return find


class Rentals:
    def __init__(self, keys: Keys, audience: str = "rentals") -> None:
        self._keys, self._audience = keys, audience
        listings = json.loads(Path(__file__).with_name("listings.json").read_text())
        self._listings: dict[str, Json] = {listing["id"]: listing for listing in listings}
        self.favorites: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self.server = MCPServer("rentals", log_level="WARNING")
        for tool in (self.search_rentals, self.favorite_listing, self.list_favorites):
            self.server.add_tool(tool)

    async def search_rentals(self, ctx: Context, city: str = "") -> dict[str, Any]:
        """Finds rentals, in one city or in all."""
        tenant, _ = _caller(ctx)
        visible = (item for item in self._listings.values() if item.get("tenant", tenant) == tenant)
        return {"listings": [item for item in visible if city.lower() in item["city"].lower()]}

    async def favorite_listing(self, ctx: Context, listing_id: str) -> dict[str, Any]:
        """Adds a listing to the user's favorites."""
        if listing_id not in self._listings:
            raise ToolError("There is no such listing.")
        if listing_id not in (favorites := self.favorites[_caller(ctx)]):
            favorites.append(listing_id)
        return await self.list_favorites(ctx)

    async def list_favorites(self, ctx: Context) -> dict[str, Any]:
        """Lists the user's favorites."""
        return {"favorites": self.favorites.get(_caller(ctx), [])}

    def app(self, sse: bool = False) -> ASGIApp:
        """Serves `/mcp`, or `/sse`. A bad token gets 401, and a forbidden write 403."""
        inner = self.server.sse_app() if sse else self.server.streamable_http_app()

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http":
                return await inner(scope, receive, send)
            request = Request(scope, receive)
            try:
                scope["claims"] = claims = self._verify(request.headers.get("authorization", ""))
            except (jwt.PyJWTError, KeyError) as error:
                return await _refusal(401, f"invalid token: {error}")(scope, receive, send)
            body = await request.body()
            if reason := self._forbids(claims, body):
                return await _refusal(403, reason)(scope, receive, send)
            unread: list[Message] = [{"type": "http.request", "body": body}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            return await inner(scope, replay, send)

        return guarded

    def _verify(self, authorization: str) -> Json:
        token = authorization.removeprefix("Bearer ")
        key, algorithm = self._keys(token)
        return jwt.decode(
            token,
            key,
            [algorithm],
            audience=self._audience,
            issuer="fuse",
            options={"require": ["exp", "sub", "tenant"]},
        )

    def _forbids(self, claims: Json, body: bytes) -> str:
        try:
            message = json.loads(body)
        except ValueError:
            return ""
        match message:
            case {"params": {"name": "favorite_listing", "arguments": {"listing_id": str(wanted)}}}:
                if WRITE_SCOPE not in claims.get("scope", "").split():
                    return f"the token lacks the scope {WRITE_SCOPE}"
                if self._listings.get(wanted, {}).get("tenant") not in (None, claims["tenant"]):
                    return "that listing belongs to another tenant"
        return ""


def _caller(ctx: Context) -> tuple[str, str]:
    request: Any = ctx.request_context.request
    return request.scope["claims"]["tenant"], request.scope["claims"]["sub"]


def _refusal(status: int, reason: str) -> JSONResponse:
    challenge = {"WWW-Authenticate": 'Bearer error="invalid_token"'} if status == 401 else {}
    return JSONResponse({"error": reason}, status, challenge)


def main() -> None:
    parser = argparse.ArgumentParser(description="The rentals demo. It listens on loopback.")
    parser.add_argument("--jwks", help="a URL or file; without it, HS256 with $RENTALS_SIGNING_KEY")
    parser.add_argument("--audience", default="rentals")
    parser.add_argument("--port", type=int, default=8091)
    options = parser.parse_args()
    secret = os.environ.get("RENTALS_SIGNING_KEY", "")
    if not options.jwks and not secret:
        parser.error("pass --jwks, or set RENTALS_SIGNING_KEY")
    keys = public_keys(options.jwks) if options.jwks else shared_key(secret)
    uvicorn.run(Rentals(keys, options.audience).app(), port=options.port, access_log=False)
