"""A connection to a fuse server."""

import os
import ssl
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from protobuf import Message

import grpc
from fuse_client.errors import ClientError, UsageError
from fuse_proto.gen.fuse.loop.v1 import loop_pb as pb
from fuse_proto.hosts import is_loopback

Reply = TypeVar("Reply", bound=Message[Any])
_CALL_SECONDS = 60.0
_OPTIONS = [
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
]


def parse_target(remote: str) -> tuple[str, bool]:
    """`host:port`, and whether to use TLS. Beyond this machine, only `http://` turns it off."""
    try:
        parts = urlsplit(remote if "://" in remote else f"//{remote}")
        host, port = parts.hostname, parts.port or {"http": 80, "https": 443}[parts.scheme]
        if not host or parts.scheme not in ("", "http", "https") or parts.path.strip("/"):
            raise ValueError
    except (KeyError, ValueError):
        raise UsageError("--remote takes HOST:PORT, such as 127.0.0.1:8787.") from None
    tls = parts.scheme == "https" if parts.scheme else not is_loopback(host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}", tls


class RemoteServer:
    def __init__(self, remote: str) -> None:
        self._target, self._tls = parse_target(remote)
        token = os.environ.get("FUSE_TOKEN", "").strip()
        if not token or not (token.isascii() and token.isprintable()):
            raise ClientError("--remote needs the server's bearer token in FUSE_TOKEN.")
        self._metadata = (("authorization", f"Bearer {token}"),)
        # Without the scheme, a host called `unix` would name a socket file.
        name = f"dns:///{self._target}"
        if self._tls:
            # The system's authorities, or SSL_CERT_FILE, in place of gRPC's own list.
            roots = ssl.get_default_verify_paths().cafile
            trust = grpc.ssl_channel_credentials(Path(roots).read_bytes() if roots else None)
            self._channel = grpc.secure_channel(name, trust, _OPTIONS)
        else:
            self._channel = grpc.insecure_channel(name, [*_OPTIONS, ("grpc.enable_http_proxy", 0)])

    def call(self, rpc: str, request: Message[Any], reply: type[Reply]) -> Reply:
        method: Any = self._channel.unary_unary(f"/fuse.loop.v1.{rpc}")
        try:
            data = method(request.to_binary(), metadata=self._metadata, timeout=_CALL_SECONDS)
        except grpc.RpcError as error:
            raise self.failure(error) from None
        return reply.from_binary(data)

    def observe(self, loop_id: str, from_seq: int) -> Any:
        """A stream of `ObserveEvent`, which another thread may `cancel()`."""
        path = "/fuse.loop.v1.LoopService/Observe"
        method: Any = self._channel.unary_stream(path, None, pb.ObserveEvent.from_binary)
        request = pb.ObserveRequest(loop_id=loop_id, from_seq=from_seq)
        return method(request.to_binary(), metadata=self._metadata)

    def failure(self, error: grpc.RpcError) -> ClientError:
        if error.code() is grpc.StatusCode.UNAUTHENTICATED:
            return ClientError(f"{self._target} does not know the token in FUSE_TOKEN.")
        if error.code() is grpc.StatusCode.UNAVAILABLE:
            other = "has no TLS, write http://" if self._tls else "uses TLS, write https://"
            return ClientError(
                f"{self._target} is unavailable: {error.details()}\n"
                f"Check that `fuse loop-serve-net` runs there. If it {other}{self._target}."
            )
        return ClientError(f"{self._target}: {error.details()}")

    def close(self) -> None:
        self._channel.close()
