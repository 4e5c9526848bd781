"""The route to an OpenAI-compatible server."""

import json
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from urllib.parse import quote, unquote, urlsplit

import anyio
import httpcore2

from fuse_daemon.services.models.base import ModelError
from fuse_daemon.services.models.chat.failures import MAX_ATTEMPTS, Failure
from fuse_daemon.services.models.routes.base import Response
from fuse_daemon.services.models.routes.connections import Connections
from fuse_daemon.services.network import Destination
from fuse_daemon.services.pacing import PacedStream
from fuse_proto import __version__

_CONNECT_SECONDS = 10
_LISTING_SECONDS = 3
_MAX_LISTING_BYTES = 8 << 20
_UNREACHABLE = (httpcore2.ConnectError, httpcore2.ConnectTimeout, httpcore2.ProxyError)
_BROKEN = (*_UNREACHABLE, httpcore2.NetworkError, httpcore2.ProtocolError, OSError)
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
    ) -> None:
        try:
            given = urlsplit(url)
            host = (given.hostname or "").encode("idna").decode()
            self._host = f"[{host}]" if ":" in host else host
            self._host += f":{given.port}" if given.port else ""
            if not host or given.scheme not in ("http", "https"):
                raise ValueError
        except ValueError:
            raise ModelError(f"The gateway's URL is not valid. Correct {url_setting}.") from None
        key = key.strip()
        if not (key.isascii() and key.isprintable()):
            raise ModelError(
                f"The gateway's key holds a line break or a non-ASCII character. "
                f"Copy it into {key_setting} again."
            )
        path = given.path.rstrip("/").removesuffix("/chat/completions")
        self._destination = Destination.of(f"{given.scheme}://{self._host}", environment)
        self._query = f"?{given.query}" if given.query else ""
        self._listing, self._completions = f"{path}/models", f"{path}/chat/completions"
        self._connections = connections
        self._has_answered = False
        self._url_setting = url_setting
        self._headers = {"accept-encoding": "identity", "user-agent": f"fuse/{__version__}"}
        if given.username or given.password:
            pair = unquote(f"{given.username}:{given.password or ''}").encode()
            self._headers["authorization"] = f"Basic {b64encode(pair).decode()}"
        elif key:
            self._headers["authorization"] = f"Bearer {key}"
        self.subject = f"The gateway at {self._destination.origin}{path}"
        self.key_fix = f"The key is the likely cause: check {key_setting}."

    @asynccontextmanager
    async def send(self, body: bytes, headers: Mapping[str, str]) -> AsyncIterator[Response]:
        fields = {**headers, "content-type": "application/json"}
        async with self._exchange("POST", self._completions, body, fields) as response:
            yield response

    async def list_models(self) -> list[str]:
        """Empty if the server is absent, slow or not a gateway."""
        body = bytearray()
        try:
            with anyio.fail_after(_LISTING_SECONDS):
                async with self._exchange("GET", self._listing, b"", {}) as response:
                    while len(body) < _MAX_LISTING_BYTES and (data := await response.read()):
                        body += data
            return [str(model["id"]) for model in json.loads(body)["data"]]
        except (Failure, TimeoutError, ValueError, LookupError, TypeError, RecursionError):
            return []

    @asynccontextmanager
    async def _exchange(
        self, method: str, path: str, body: bytes, headers: Mapping[str, str]
    ) -> AsyncIterator[Response]:
        length = {"content-length": str(len(body))} if body else {}
        request = httpcore2.Request(
            method,
            self._destination.origin + quote(path + self._query, _URL_CHARACTERS),
            headers=list((length | {"host": self._host, **headers, **self._headers}).items()),
            content=body,
            extensions={"timeout": {"connect": _CONNECT_SECONDS}},
        )
        async with self._connections.lend(self._destination) as pool:
            try:
                response = await pool.handle_async_request(request)
            except _BROKEN as error:
                raise self._failure(error) from None
            self._has_answered = True
            fields = {k.decode().lower(): v.decode("latin-1") for k, v in response.headers}
            pieces = PacedStream(response.aiter_stream())

            async def read() -> bytes:
                try:
                    return await anext(pieces, b"")
                except _BROKEN as error:
                    raise self._failure(error) from None

            try:
                if 300 <= response.status < 400:
                    # To follow it would send the key and the code to a host the user never named.
                    target = fields.get("location", "").partition("?")[0]
                    fix = f"If you trust that address, put it in {self._url_setting}."
                    raise Failure("redirects elsewhere", target, fix=fix, attempts=1)
                yield Response(response.status, fields, read)
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()

    def _failure(self, error: BaseException) -> Failure:
        if not isinstance(error, _UNREACHABLE):
            return Failure("broke off the connection", str(error))
        detail = _first_cause(error)
        through = " through the proxy" if self._destination.proxy else ""
        fix = f"Start it, correct {self._url_setting}, or choose another model with `fuse init`."
        if "CERTIFICATE_VERIFY_FAILED" in detail:
            fix = "If it has a private certificate authority, name that in SSL_CERT_FILE."
        # One that has answered before is probably restarting. One that never has is not there.
        attempts = MAX_ATTEMPTS if self._has_answered else 1
        what, timed_out = f"cannot be reached{through}", isinstance(error, httpcore2.ConnectTimeout)
        return Failure(what, detail, fix=fix, attempts=attempts, timed_out=timed_out)


def _first_cause(error: BaseException) -> str:
    if isinstance(error, httpcore2.ConnectTimeout):
        return f"no answer in {_CONNECT_SECONDS} s"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    cause = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    cause = cause or next((arg for arg in error.args if isinstance(arg, BaseException)), None)
    return _first_cause(cause) if cause else str(error)
