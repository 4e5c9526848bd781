"""A remote loop's events, each once and in order, however often the connection drops."""

import json
import queue
import threading
import time
from collections import deque
from typing import Any

import grpc
from fuse_client.daemon.wire import Json
from fuse_client.errors import ClientError
from fuse_client.remote.server import RemoteServer
from fuse_proto.gen.fuse.loop.v1 import loop_pb as pb

_READ_AHEAD = 1000
_RETRY_SECONDS = 0.5
_GIVE_UP_SECONDS = 120.0
# Three missed keepalives.
_SILENCE_SECONDS = 60.0
_PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.UNKNOWN)


class Follower:
    """A thread reads, so that a prompt can see that its ask was settled elsewhere."""

    def __init__(self, server: RemoteServer, loop_id: str, from_seq: int) -> None:
        self._server, self._loop_id, self._seq = server, loop_id, from_seq
        # None is a keepalive.
        self._arrived: queue.Queue[Json | ClientError | None] = queue.Queue(_READ_AHEAD)
        self._ahead: deque[Json | ClientError] = deque()
        self._stream: Any = server.observe(loop_id, from_seq)
        self._closed = threading.Event()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def next(self) -> Json:
        while not self._ahead:
            try:
                if item := self._arrived.get(timeout=_SILENCE_SECONDS):
                    self._ahead.append(item)
            except queue.Empty:
                self._stream.cancel()
        if isinstance(item := self._ahead.popleft(), ClientError):
            raise item
        return item

    def upcoming(self) -> list[Json]:
        """The events that have arrived and that `next` has not yet given."""
        while len(self._ahead) < _READ_AHEAD and not self._arrived.empty():
            if item := self._arrived.get():
                self._ahead.append(item)
        return [item for item in self._ahead if isinstance(item, dict)]

    def close(self) -> None:
        self._closed.set()
        while self._reader.is_alive():
            self._stream.cancel()
            while not self._arrived.empty():
                self._arrived.get()
            self._reader.join(0.02)

    def _read(self) -> None:
        failing_since = None
        while True:
            try:
                for message in self._stream:
                    failing_since = None
                    self._seq = message.event.seq if message.event else self._seq
                    self._arrived.put(_to_json(message.event) if message.event else None)
                return self._arrived.put(ClientError("the loop has ended."))
            except grpc.RpcError as error:
                failing_since = failing_since or time.monotonic()
                hopeless = time.monotonic() - failing_since > _GIVE_UP_SECONDS
                if hopeless or error.code() not in _PASSING:
                    return self._arrived.put(self._server.failure(error))
            except ValueError:
                return self._arrived.put(ClientError("the server sent an event that is not JSON."))
            if self._closed.wait(_RETRY_SECONDS):
                return None
            self._stream = self._server.observe(self._loop_id, self._seq)


def _to_json(event: pb.Event) -> Json:
    return {
        "seq": event.seq,
        "ts": event.ts.to_datetime().strftime("%Y-%m-%dT%H:%M:%S.%fZ") if event.ts else "",
        "node_id": event.node_id,
        "parent_id": event.parent_id,
        "depth": event.depth,
        "turn": event.turn,
        "kind": event.kind,
        "payload": json.loads(event.payload),
    }
