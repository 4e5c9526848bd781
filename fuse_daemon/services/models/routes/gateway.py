"""The route to a model over HTTP: a gateway, or a provider's own API."""

import json
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import anyio

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.base import ModelError
from fuse_daemon.services.models.providers import ModelProvider
from fuse_daemon.services.models.routes.base import Response
from fuse_daemon.services.models.routes.connections import Connections
from fuse_daemon.services.models.routes.http import ConnectionBroken, Unreachable
from fuse_daemon.services.models.wire.failures import Failure
from fuse_daemon.services.network import Upstream
from fuse_daemon.services.pacing import PacedStream
from fuse_proto import __version__

_LISTING_SECONDS = 3
_MAX_LISTING_BYTES = 8 << 20
_PATHS = {"chat": "/chat/completions", "messages": "/messages", "responses": "/responses"}
# What may stand unescaped in a URL's path and query.
_URL_CHARACTERS = "%/:@!$&'()*+,;=?[]"


class GatewayRoute:
    idle_seconds = 300.0
    is_own_child = False
    model_fix = "Check the model's `id` and the URL, which usually ends in /v1, or run `fuse init`."

    def __init__(
        self,
        connections: Connections,
        url: str,
        key: str,
        environment: Mapping[str, str],
        *,
        url_setting: str,
        key_setting: str,
        api: str = "chat",
        provider: ModelProvider | None = None,
    ) -> None:
        provider = provider or ModelProvider()
        try:
            given = urlsplit(url)
            host = (given.hostname or "").encode("idna").decode()
            self._host = f"[{host}]" if ":" in host else host
            self._host += f":{given.port}" if given.port else ""
            if not host or given.scheme not in ("http", "https"):
                raise ValueError
        except ValueError:
            raise ModelError(f"The model's URL is not valid. Correct {url_setting}.") from None
        key = key.strip()
        if not (key.isascii() and key.isprintable()):
            raise ModelError(
                f"The model's key holds a line break or a non-ASCII character. "
                f"Copy it into {key_setting} again."
            )
        path = given.path.rstrip("/").removesuffix(_PATHS[api])
        # Anthropic's SDKs, and so ANTHROPIC_BASE_URL, leave out the version.
        if api == "messages" and not path.endswith("/v1"):
            path += "/v1"
        self._destination = Upstream.of(f"{given.scheme}://{self._host}", environment)
        self._query = f"?{given.query}" if given.query else ""
        self._path, self._completions = path, path + _PATHS[api]
        self._connections = connections
        # A server that is known to exist is waited for. Any other may be a mistake in the config.
        self._exists = provider.is_at(url)
        self._url_setting = url_setting
        self._headers = {"accept-encoding": "identity", "user-agent": f"fuse/{__version__}"}
        if given.username or given.password:
            pair = unquote(f"{given.username}:{given.password or ''}").encode()
            self._headers["authorization"] = f"Basic {b64encode(pair).decode()}"
        elif key and (api, provider.api) != ("messages", "messages"):
            self._headers["authorization"] = f"Bearer {key}"
        if api == "messages":
            self._headers["anthropic-version"] = "2023-06-01"
            self._headers |= {"x-api-key": key} if key else {}
        self.subject = f"{provider.title} at {self._destination.origin}{path}"
        self.key_fix = f"The key is the likely cause: check {key_setting}."

    @asynccontextmanager
    async def send(self, body: bytes, headers: Mapping[str, str]) -> AsyncIterator[Response]:
        async with self._exchange("POST", self._completions, body, headers) as response:
            yield response

    async def list_models(self) -> list[str]:
        """Empty if the server is absent, slow or not a gateway."""
        try:
            return [str(m["id"]) for m in (await self._json(f"{self._path}/models"))["data"]]
        except (LookupError, TypeError):
            return []

    async def ask_json(
        self, path: str, body: Json | None = None, seconds: float = _LISTING_SECONDS
    ) -> Any:
        """Calls an endpoint beside the server's `/v1`. None if it gives no JSON in time."""
        return await self._json(self._path.removesuffix("/v1") + path, body, seconds)

    async def _json(
        self, path: str, body: Json | None = None, seconds: float = _LISTING_SECONDS
    ) -> Any:
        method, content = ("POST", json.dumps(body).encode()) if body else ("GET", b"")
        received = bytearray()
        try:
            with anyio.fail_after(seconds):
                async with self._exchange(method, path, content, {}) as response:
                    while len(received) < _MAX_LISTING_BYTES and (data := await response.read()):
                        received += data
            return json.loads(received)
        except (Failure, TimeoutError, ValueError, RecursionError):
            return None

    @asynccontextmanager
    async def _exchange(
        self, method: str, path: str, body: bytes, headers: Mapping[str, str]
    ) -> AsyncIterator[Response]:
        sent = {"host": self._host, **headers, **self._headers}
        if body:
            sent |= {"content-type": "application/json", "content-length": str(len(body))}
        target = quote(path + self._query, _URL_CHARACTERS)
        async with self._connections.lend(self._destination) as connection:
            try:
                response = await connection.send(method, target, sent, body)
            except ConnectionBroken as error:
                raise self._no_response(error) from None
            self._exists = True
            fields = {k.decode().lower(): v.decode("latin-1") for k, v in response.headers}
            pieces = PacedStream(response.body)

            async def read() -> bytes:
                try:
                    return await anext(pieces, b"")
                except ConnectionBroken as error:
                    raise Failure("broke off the connection", str(error), cut=True) from None

            if 300 <= response.status < 400:
                # To follow it would send the key and the code to a host the user never named.
                target = fields.get("location", "").partition("?")[0]
                fix = f"If you trust that address, put it in {self._url_setting}."
                raise Failure("redirects elsewhere", target, fix=fix, attempts=1)
            yield Response(response.status, fields, read)

    def _no_response(self, error: ConnectionBroken) -> Failure:
        detail = str(error)
        if not isinstance(error, Unreachable):
            return Failure("broke off the connection", detail, outage=self._exists)
        through = " through the proxy" if self._destination.proxy else ""
        fix = f"Start it, correct {self._url_setting}, or choose another model with `fuse init`."
        what, timed_out = f"cannot be reached{through}", error.timed_out
        if "CERTIFICATE_VERIFY_FAILED" in detail:
            fix = "If it has a private certificate authority, name that in SSL_CERT_FILE."
        elif error.by_proxy and detail.startswith("4"):
            fix = "Check the proxy's login and rules."
        elif self._exists:
            fix = f"Check the network, the server and {self._url_setting}."
            return Failure(what, detail, fix=fix, outage=True, timed_out=timed_out)
        return Failure(what, detail, fix=fix, attempts=1, timed_out=timed_out)
