"""Notices an ask that waits while no client follows the loop."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio
from msgspec import Struct

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Event
from fuse_daemon.core.payloads import ApprovalRequest, QuestionAsked
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import LoopExtension
from fuse_daemon.engine.gate.asks import Asks
from fuse_daemon.features.notify.channels import UserTerminal, run_command
from fuse_proto.text import one_line

# A client that has just started the loop has this long to follow it.
_CHECK_SECONDS = 1.0


class UserPresence(Struct, frozen=True):
    # The device of the terminal that opened the loop, if one did.
    terminal: str
    asks: Asks
    is_watching: Callable[[], bool]


class Notifier(LoopExtension):
    """Asks that wait together make one notification."""

    def __init__(self, context: LoopContext, root: Path, user: UserPresence) -> None:
        """`root` is the top of what the agent may write."""
        self._context, self._user = context, user
        self._terminal = UserTerminal(user.terminal if context.config.notify.terminal else "")
        self._root, self._watching = root, False

    def observe(self, event: Event) -> None:
        asks = isinstance(event.data, ApprovalRequest | QuestionAsked)
        if asks and not self._watching and not self._context.principal.remote:
            self._watching = True
            self._context.tasks.start_soon(self._watch)

    async def _watch(self) -> None:
        told = False
        await anyio.sleep(_CHECK_SECONDS)
        while self._user.asks.waiting:
            if self._user.is_watching():
                told = False
            elif not told:
                told = True
                self._context.tasks.start_soon(self._tell)
            await anyio.sleep(_CHECK_SECONDS)
        self._watching = False

    async def _tell(self) -> None:
        context = self._context
        # No text of the model's: the user's command may put the message into a script or a page.
        place = one_line(context.workspace.name)
        message = f"fuse needs your answer in {place}. Run: fuse attach {context.loop_id}"
        self._terminal.show(message)
        if not context.config.notify.command:
            return
        if failure := await run_command(context, self._root, message):
            with suppress(FuseError):
                await context.notice(f"notify.command {failure}. Check it in your config.")
