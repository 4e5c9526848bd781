"""Takes the snapshots of one request: on each side of each call that may change the workspace."""

import math
import time
from collections.abc import Callable, Sequence

from fuse_daemon.core.errors import FuseError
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
        self._begun_at = self._taken_at = -math.inf
        self._taken_of: list[str] | None = None
        # Just after a snapshot, the next one and the call's start share an order.
        self._owes_snapshot = False
        # Paths that no checkpoint holds. A folder's ends in a slash.
        self.unsaved: list[str] = []
        self.has_run_a_call = False

    @property
    def is_alive(self) -> bool:
        return self._helper.is_alive

    async def finish(self, *, just_taken: bool = False) -> WorkspaceChanged | None:
        """Takes the last snapshot, and returns what the request has changed.

        `just_taken`: the latest snapshot was still under way when the request ended.
        """
        young = time.monotonic() - self._begun_at < _FRESH_SECONDS
        snapshot = not (just_taken and young and self._taken_of is None)
        total = (await self._tell(snapshot=snapshot, last=True))["total"]
        return WorkspaceChanged(**total) if total else None

    async def snapshot(self, paths: list[str] | None = None, at: float = 0) -> list[str]:
        """Returns the unsaved paths that a call has deleted since the snapshot before.

        With `paths`, it may look at those alone. `at` is when a call ended, if not just now.
        """
        self._begun_at = time.monotonic()
        answer = await self._tell(snapshot=True, only=paths, at=at)
        self._taken_at, self._taken_of = time.monotonic(), paths
        return list(answer["lost"])

    async def prepare_call(self, paths: list[str] | None) -> None:
        """Before a call's verdict, so that `unsaved` is known."""
        self._owes_snapshot = self._is_fresh(paths)
        if not self._owes_snapshot:
            await self.snapshot(paths)

    async def begin_call(
        self, call_id: str, paths: list[str] | None = None, named: Sequence[str] = ()
    ) -> Json:
        """What changes from here on is this call's doing.

        `paths` are all that it can change. `named` are its own even while another task's call runs.
        """
        self._calls.append(call := {"id": call_id, "paths": paths, "named": paths or list(named)})
        judged_with, owed, self._owes_snapshot = set(self.unsaved), self._owes_snapshot, False
        try:
            await self._tell(snapshot=owed or not self._is_fresh(paths), only=paths)
            if owed and not judged_with.issuperset(self.unsaved):
                raise FuseError("a file has just appeared that no checkpoint can hold")
        except BaseException:
            self._calls.remove(call)
            self._neighbourhood.set_running(self._calls)
            raise
        self.has_run_a_call = True
        return call

    async def end_call(self, call: Json, at: float = 0) -> list[str]:
        """If this fails, the call still runs for the store, until a snapshot succeeds."""
        self._calls.remove(call)
        return await self.snapshot(call["paths"], at)

    def _is_fresh(self, paths: list[str] | None) -> bool:
        young = time.monotonic() - self._taken_at < _FRESH_SECONDS
        return young and self._taken_of in (None, paths)

    async def _tell(
        self, snapshot: bool, last: bool = False, only: list[str] | None = None, at: float = 0
    ) -> Json:
        order: Json = {"loop": self._loop_id, "seq": self._seq(), "calls": list(self._calls)}
        self._neighbourhood.set_running(self._calls)
        order |= {"contested": self._neighbourhood.take_contested(), "time": at or time.time()}
        try:
            answer = await self._helper.ask(
                "track", snapshot=snapshot, last=last, only=only, **order
            )
        except FuseError:
            self._taken_at = -math.inf
            raise
        self.unsaved = answer["unsaved"]
        return answer
