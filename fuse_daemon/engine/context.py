"""What the composition root hands to each extension of a loop."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from anyio.abc import TaskGroup
from msgspec import Struct, field

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.events import Draft, Emit
from fuse_daemon.core.payloads import Notice
from fuse_daemon.core.principal import Principal
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.tool import Review, Ruling


class LoopContext(Struct, frozen=True):
    loop_id: str
    principal: Principal
    # For a remote principal, without the operator's own grants.
    config: Config
    # The starting client's; the daemon's own for a remote loop. It holds keys: never store it.
    environment: Mapping[str, str]
    workspace: Path
    user_home: Path
    fuse_home: Path
    # Writable by the loop alone, under `<fuse_home>/tmp`.
    scratch: Path
    secrets: Secrets
    review: Review
    emit: Emit
    # For a part's background tasks, which must catch their own errors. Cancelled after `aclose`.
    tasks: TaskGroup
    # Records the outcome of a step that `review` allowed, and the seconds that it took.
    conclude: Callable[[Ruling, str, float], Awaitable[None]] | None = None
    # Whether an ask would reach a person who expects to be asked.
    attended: Callable[[], bool] = lambda: False
    # Whether mode plan is on. Its listeners run before each of its model calls.
    read_only: Callable[[], bool] = lambda: False
    on_read_only: set[Callable[[], Awaitable[None]]] = field(default_factory=set)

    async def notice(self, text: str) -> None:
        """Tells the user, and not the model."""
        await self.emit(Draft.of(Notice(text)))
