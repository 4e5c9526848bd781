"""The hooks through which telemetry watches loops. These do nothing; none may block or raise."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

from fuse_daemon.core.events import Event
from fuse_daemon.core.principal import Principal


class TelemetryHooks:
    def requested(self, loop_id: str) -> None:
        """A caller starts the loop or sends it input. This runs in the caller's task."""

    def caller(self) -> str:
        """The trace context of the calling task, to travel with its input."""
        return ""

    def received(self, loop_id: str, caller: str) -> None:
        """The holder has read an input, which may have been sent to another instance."""

    def opened(self, loop_id: str, principal: Principal, taken_over: bool) -> None:
        """This instance now holds the loop."""

    def event(self, loop_id: str, event: Event) -> None:
        """Each event that this instance has committed."""

    def closed(self, loop_id: str) -> None:
        """The loop has finished, gone to sleep, or lost its lease."""

    def headers(self, loop_id: str, node_id: str, call_id: str) -> Mapping[str, str]:
        """Trace context for a tool call, or for the agent's model call if `call_id` is empty."""
        return {}

    def storing(self, loop_id: str, operation: str) -> AbstractContextManager[object]:
        """Around the store's `append` or `replay`."""
        return nullcontext()
