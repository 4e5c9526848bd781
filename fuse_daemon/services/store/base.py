"""The store's interface. A write is committed when its call returns, and fenced by a lease."""

from collections.abc import Callable, Collection, Sequence
from typing import Literal, Protocol

from msgspec import Struct, field

from fuse_daemon.core.errors import FuseError, Unavailable
from fuse_daemon.core.events import Draft, Event, Json
from fuse_daemon.services.store.database import Session

Status = Literal["running", "parked", "done", "error", "cancelled"]
# Writes in the transaction of some events, and returns fields to add to their payloads.
JointWrite = Callable[[Session], Json]


class StoreError(Unavailable):
    """The store is full, read-only, damaged, unreachable or from a newer release."""


class LeaseLost(FuseError):
    """Another instance owns the loop now. Nothing was written."""


class LoopRecord(Struct, frozen=True):
    id: str
    tenant: str
    subject: str
    workspace: str
    title: str
    model: str
    interactive: bool
    # How the runtime opens the loop again. Never a secret or the environment.
    options: Json = field(default_factory=dict)
    status: Status = "running"
    # The store sets the rest.
    created: float = 0.0
    updated: float = 0.0
    last_seq: int = 0
    # The instance whose lease is live, if any.
    holder: str = ""

    @property
    def live(self) -> bool:
        return self.status in ("running", "parked")


class Lease(Struct, frozen=True):
    loop_id: str
    # Grows with each acquisition, so a write by an earlier holder fails.
    fence: int


class Mail(Struct, frozen=True):
    """A message for whichever instance holds a loop: input, an answer, a cancel."""

    id: int
    kind: str
    body: Json


class Store(Protocol):
    # Unique to this process's connection to the store.
    instance: str

    async def create_loop(self, record: LoopRecord, ttl: float) -> Lease: ...

    async def get_loop(self, tenant: str, loop_id: str) -> LoopRecord | None: ...

    async def list_loops(
        self, tenant: str, subject: str, *, workspace: str = "", prefix: str = "", limit: int = 1000
    ) -> list[LoopRecord]:
        """The most recently updated first. `prefix` narrows by the start of the id."""

    async def count_held(self, tenant: str) -> int:
        """The tenant's loops with a live lease, on all instances."""

    async def update_loop(
        self,
        lease: Lease,
        *,
        model: str,
        options: Json,
        title: str | None = None,
        workspace: str | None = None,
    ) -> None: ...

    async def delete_loop(self, lease: Lease) -> None:
        """Deletes a loop with its events and mail. Its audit records stay."""

    async def acquire(self, loop_id: str, ttl: float, last_seq: int | None = None) -> Lease | None:
        """None while another lease is live, or if the log has grown past the `last_seq` given.

        With SQLite, the lease of a process that has died is not live, whatever time it has left.
        """

    async def renew(self, leases: Collection[Lease], ttl: float) -> set[str]:
        """Returns the loops whose lease was lost."""

    async def release(self, lease: Lease) -> None: ...

    async def append(
        self,
        lease: Lease,
        drafts: Sequence[Draft],
        *,
        status: Status | None = None,
        consumed: Sequence[int] = (),
        joint: JointWrite | None = None,
    ) -> list[Event]:
        """One transaction: numbers the events, sets the status and deletes the consumed mail.

        Once begun, it is not cancelled. A loop's appends keep their order if each is awaited.
        """

    async def read(
        self, loop_id: str, after: int, limit: int, *, skip_kinds: Collection[str] = ()
    ) -> list[Event]:
        """May return fewer than `limit` to bound memory; empty only at the end of the log."""

    async def post(self, loop_id: str, kind: str, body: Json) -> None: ...

    async def mail(self, loop_id: str, after: int = 0) -> list[Mail]:
        """Oldest first. Mail stays until an `append` consumes it."""

    async def mail_sizes(self, loop_id: str) -> list[int]:
        """Returns the stored size of each waiting message, in bytes."""

    async def watch(self, changed: Callable[[str | None], None]) -> None:
        """Until cancelled, reports loops that other instances appended to, posted to or released.

        None stands for any loop, as after a reconnection.
        """
