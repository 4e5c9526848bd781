"""`grpc.health.v1.Health`. It needs no token, so it touches no store."""

from collections.abc import AsyncIterator

import anyio
from connectrpc.code import Code
from connectrpc.errors import ConnectError

from fuse_daemon.api.net.calls import Context
from fuse_daemon.api.net.refusals import unavailable
from fuse_daemon.engine.hosting.host import LoopHost
from fuse_proto.gen.grpc.health.v1.health_pb import HealthCheckRequest, HealthCheckResponse

Status = HealthCheckResponse.ServingStatus
_SERVICES = ("", "fuse.loop.v1.LoopService", "fuse.loop.v1.ControlService")
_MAX_WATCHERS = 256
_POLL_SECONDS = 0.5


class Health:
    def __init__(self, host: LoopHost) -> None:
        self._host = host
        self._watchers = 0

    async def check(self, request: HealthCheckRequest, _: Context) -> HealthCheckResponse:
        if request.service not in _SERVICES:
            raise ConnectError(Code.NOT_FOUND, "This server has no such service.")
        return HealthCheckResponse(status=self._status(request.service))

    async def watch(
        self, request: HealthCheckRequest, _: Context
    ) -> AsyncIterator[HealthCheckResponse]:
        if self._watchers >= _MAX_WATCHERS:
            raise ConnectError(Code.RESOURCE_EXHAUSTED, "Too many watch the health. Use Check.")
        self._watchers += 1
        try:
            last = None
            while last is not Status.NOT_SERVING:
                if (status := self._status(request.service)) is not last:
                    yield HealthCheckResponse(status=(last := status))
                else:
                    await anyio.sleep(_POLL_SECONDS)
        finally:
            self._watchers -= 1
        raise unavailable()

    def _status(self, service: str) -> Status:
        if self._host.draining:
            return Status.NOT_SERVING
        return Status.SERVING if service in _SERVICES else Status.SERVICE_UNKNOWN
