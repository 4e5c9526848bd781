"""Serves one connection to a brokered host.

Invariant: the host is not even looked up before the guard has allowed a request, and every
request reaches the guard exactly once, the malformed ones too.
"""

import ssl
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from http import HTTPStatus

import h11
from anyio.abc import ByteStream
from anyio.to_thread import run_sync
from msgspec.structs import replace

from fuse_sandbox.egress import dial
from fuse_sandbox.egress.broker import checks
from fuse_sandbox.egress.broker.connection import HostConnection, StaleConnection
from fuse_sandbox.egress.broker.logins import LoginHeader, take_logins
from fuse_sandbox.egress.broker.reads import RequestPurpose, purpose_of_post
from fuse_sandbox.egress.broker.scrub import Scrubber
from fuse_sandbox.egress.broker.tls import TlsStream
from fuse_sandbox.egress.brokered_host import BrokeredCredential, BrokeredHost
from fuse_sandbox.egress.guard import BrokeredRequest, ConnectionGuard, Target
from fuse_sandbox.egress.messages import (
    FAILURES,
    Headers,
    HttpStream,
    ProxyRefusal,
    end_to_end,
    header,
    relayed,
    report,
)
from fuse_sandbox.egress.network import Network
from fuse_sandbox.egress.relay import BROKEN

# How much of a body is read before the decision. A longer one counts as a write.
MAX_INSPECTED = 2 << 20
_TLS_HANDSHAKE = b"\x16"
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
# With a token, the reply must come whole and uncompressed, or the token could hide in it.
_HIDING = (b"accept-encoding", b"range", b"if-range")
_PINNED = (
    "fuse opens TLS to {} to judge each request, and a program left without sending one. If it "
    "pins certificates or has its own list of them, make it trust $SSL_CERT_FILE. Or the user "
    "can move the host from `credentials` or `sandbox.network.read_only` to "
    "`sandbox.network.allow`."
)


class BrokerSession:
    def __init__(
        self, network: Network, guard: ConnectionGuard, target: Target, host: BrokeredHost
    ) -> None:
        self._guard, self._target, self._host = guard, target, host
        self._secure = False
        self._server_name = ""
        self._connection = HostConnection(network, guard, target, host)
        # Every token that this connection has sent: a server may echo one in a later reply.
        self._tokens: set[str] = set()
        self._scrubber = Scrubber(())

    async def serve_tunnel(self, stream: ByteStream, received: bytes) -> None:
        """What the client sends through the tunnel may be TLS or plain HTTP."""
        try:
            received = received or await stream.receive()
            if received[:1] == _TLS_HANDSHAKE:
                authority, self._secure = self._host.authority, True
                stream = TlsStream(stream, authority.server_context(self._target.host))
                await self._accept(stream, received)
                self._server_name, received = authority.server_name(stream.session), b""
            client = HttpStream(stream, serving=True, received=received)
            while await self._serve_next(client):
                client.parser.start_next_cycle()
            await stream.send_eof()
        except BROKEN:
            pass
        finally:
            await self._connection.close()

    async def serve_plain(self, client: HttpStream, request: h11.Request, path: str) -> None:
        """One request that came to the proxy as an http:// URL."""
        try:
            await self._serve(client, request, path, last=True)
        finally:
            await self._connection.close()

    async def _accept(self, stream: TlsStream, received: bytes) -> None:
        # Said beforehand: many programs check the certificate after the handshake, and just leave.
        self._guard.suspect(self._target, _PINNED.format(self._target))
        try:
            await stream.handshake(received)
        except ssl.SSLError:
            self._guard.explain(_PINNED.format(self._target))
            raise

    async def _serve_next(self, client: HttpStream) -> bool:
        """Whether the connection can take another request."""
        try:
            request = await client.receive_request()
        except h11.RemoteProtocolError:
            fault = "it is not a well-formed HTTP/1.1 request with one stated length."
            await self._guard.decide_request(BrokeredRequest(self._target, "", "", fault=fault))
            refusal = ProxyRefusal(fault, HTTPStatus.BAD_REQUEST)
            await client.refuse(await report(self._guard, self._target, refusal))
            return False
        await self._serve(client, request, request.target.decode(), last=False)
        return client.is_reusable

    async def _serve(
        self, client: HttpStream, request: h11.Request, path: str, *, last: bool
    ) -> None:
        asked = BrokeredRequest(
            self._target, request.method.decode(), path, read_only_host=self._host.read_only
        )
        body, logins, headers = client.body(), list[LoginHeader](), Headers()
        try:
            try:
                logins, headers = self._check(request, path)
                asked, body = await self._inspect(asked, request, body)
            except (ProxyRefusal, h11.RemoteProtocolError) as fault:
                # The query may hold a stranger's token.
                text = str(fault) if isinstance(fault, ProxyRefusal) else "its body is malformed."
                asked = replace(asked, path=path.partition("?")[0], fault=text)
            asked = replace(asked, credential=logins[0].credential.name if logins else "")
            async with client.while_connected(1):
                refusal = await self._guard.decide_request(asked) or asked.fault
            if refusal:
                raise ProxyRefusal(refusal)
            await self._pass_on(client, asked, logins, headers, body, last)
        except FAILURES as error:
            if client.parser.our_state is h11.SEND_RESPONSE and not isinstance(
                error, StaleConnection
            ):
                await client.refuse(await report(self._guard, self._target, error))

    def _check(self, request: h11.Request, path: str) -> tuple[list[LoginHeader], Headers]:
        if self._server_name.lower().removesuffix(".") not in ("", self._target.host):
            raise ProxyRefusal(f"its TLS handshake names another host than {self._target.host}.")
        checks.check_head(request, path, self._target, 443 if self._secure else 80)
        logins, headers = take_logins(end_to_end(request), self._host.credentials)
        if logins and not self._secure:
            raise ProxyRefusal("a token is sent over TLS only. Use an https:// URL.")
        return logins, headers

    async def _inspect(
        self, asked: BrokeredRequest, request: h11.Request, rest: AsyncIterator[bytes]
    ) -> tuple[BrokeredRequest, AsyncIterator[bytes]]:
        """Says what the request is for, and returns its whole body to be read again."""
        buffer = bytearray()
        async for chunk in rest:
            buffer += chunk
            if len(buffer) > MAX_INSPECTED:
                break
        start, purpose = bytes(buffer), RequestPurpose()
        content_type = header(request, b"content-type").decode("latin-1")
        if start:
            await run_sync(checks.check_form, content_type, start)
        if asked.method in _SAFE_METHODS:
            purpose = (
                RequestPurpose()
                if start or checks.may_mutate(asked.path)
                else RequestPurpose("a read")
            )
        elif asked.method == "POST" and len(start) <= MAX_INSPECTED:
            encoding = header(request, b"content-encoding").decode("latin-1").lower()
            purpose = await run_sync(purpose_of_post, asked.path, content_type, encoding, start)

        async def whole() -> AsyncIterator[bytes]:
            yield start
            async for chunk in rest:
                yield chunk

        return replace(asked, reads=purpose.reads, mutations=purpose.mutations, body=start), whole()

    async def _pass_on(
        self,
        client: HttpStream,
        asked: BrokeredRequest,
        logins: list[LoginHeader],
        headers: Headers,
        body: AsyncIterable[bytes],
        last: bool,
    ) -> None:
        # A reply to a request with no login may hold the token too, such as a page of logs.
        for credential in self._host.credentials:
            with suppress(ProxyRefusal):
                await self._token(credential)
        if self._tokens:
            headers = [pair for pair in headers if pair[0].lower() not in _HIDING]
            headers.append((b"Accept-Encoding", b"identity"))
        headers += [
            (each.header, each.value(await self._token(each.credential))) for each in logins
        ]
        server = await self._connection.send(asked, headers, body, secure=self._secure)
        async with client.while_connected(dial.SECONDS):
            response = await self._connection.receive_response()
        if logins and response.status_code == HTTPStatus.UNAUTHORIZED:
            logins[0].credential.rejected()
        await self._guard.before_reply(asked)
        reply: AsyncIterable[bytes] = server.body()
        if self._tokens:
            response, reply = self._scrubber.reply(response, reply)
        # A client would send a cookie back, and be refused for it.
        kept = end_to_end(response, [b"set-cookie", b"alt-svc"])
        await client.send_message(relayed(response, kept, close=last), reply)

    async def _token(self, credential: BrokeredCredential) -> str:
        token = await credential.token()
        if token not in self._tokens:
            self._tokens.add(token)
            self._scrubber = Scrubber(self._tokens)
        return token
