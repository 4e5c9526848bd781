"""Takes the snapshots of one request: on each side of each call that may change the workspace."""

import math
import time
from collections.abc import Callable, Sequence

from fuse_daemon.core.events import Json
from fuse_daemon.core.rewind_payloads import WorkspaceChanged
from fuse_daemon.features.checkpoints.helper import HelperConnection
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from fuse_daemon.features.checkpoints.neighbours import Neighbourhood

# A snapshot this young still stands for the start of a call.
_FRESH_SECONDS = 0.1


class RequestTracker:
    def __init__(
        self,
        manager: CheckpointManager,
        helper: HelperConnection,
        loop_id: str,
        seq: Callable[[], int],
    ) -> None:
        """`seq` gives the event of the user's latest input."""
        self._helper, self._loop_id, self._seq = helper, loop_id, seq
        self._neighbourhood = Neighbourhood(manager.workspace, manager.work_tree())
        self._calls: list[Json] = []
        self._taken_at = -math.inf
        self._taken_of: list[str] | None = None
        # Paths that no checkpoint holds. A folder's ends in a slash.
        self.unsaved: list[str] = []
        self.has_run_a_call = False

    @property
    def is_alive(self) -> bool:
        return self._helper.is_alive

    async def finish(self) -> WorkspaceChanged | None:
        """Takes the last snapshot, and returns what the request has changed."""
        total = (await self._tell(snapshot=True, last=True))["total"]
        return WorkspaceChanged(**total) if total else None

    async def snapshot(self, paths: list[str] | None = None) -> list[str]:
        """Returns the unsaved paths that a call has deleted since the snapshot before.

        With `paths`, it may look at those alone.
        """
        answer = await self._tell(snapshot=True, only=paths)
        self._taken_at, self._taken_of = time.monotonic(), paths
        return list(answer["lost"])

    async def begin_call(
        self, call_id: str, paths: list[str] | None = None, named: Sequence[str] = ()
    ) -> Json:
        """What changes from here on is this call's doing.

        `paths` are all that it can change. `named` are its own even while another task's call runs.
        """
        self._calls.append(call := {"id": call_id, "paths": paths, "named": paths or list(named)})
        fresh = time.monotonic() - self._taken_at < _FRESH_SECONDS
        fresh &= self._taken_of in (None, paths)
        try:
            await self._tell(snapshot=not fresh, only=paths)
        except BaseException:
            self._calls.remove(call)
            self._neighbourhood.set_running(self._calls)
            raise
        self.has_run_a_call = True
        return call

    async def end_call(self, call: Json) -> list[str]:
        """If this fails, the call still runs for the store, until a snapshot succeeds."""
        self._calls.remove(call)
        return await self.snapshot(call["paths"])

    async def _tell(
        self, snapshot: bool, last: bool = False, only: list[str] | None = None
    ) -> Json:
        order: Json = {"loop": self._loop_id, "seq": self._seq(), "calls": list(self._calls)}
        self._neighbourhood.set_running(self._calls)
        order["contested"] = self._neighbourhood.take_contested()
        answer = await self._helper.ask("track", snapshot=snapshot, last=last, only=only, **order)
        self.unsaved = answer["unsaved"]
        return answer
