"""One undo or rewind, planned and ready to be carried out."""

from collections.abc import Callable

import anyio
from msgspec import Struct
from msgspec.structs import asdict

from fuse_daemon.core.errors import BadRequest, FuseError
from fuse_daemon.core.events import Json
from fuse_daemon.core.rewind_payloads import ConversationForked, ConversationRewound
from fuse_daemon.engine.hosting import rewinds
from fuse_daemon.features.checkpoints import wording
from fuse_daemon.features.checkpoints.conversation import ConversationLog
from fuse_daemon.features.checkpoints.helper import HelperConnection
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from fuse_daemon.services.store.base import Store

_RESTORE_SECONDS = 3600


class Purpose(Struct, frozen=True):
    """What a revert is for. It is stored with it, so that another process can finish it."""

    # `undo` or `rewind`.
    kind: str
    id: str
    loop_id: str
    # The conversation's last event when the revert was planned.
    after_seq: int
    # The conversation goes back to before this event. 0 leaves it.
    to_seq: int = 0
    # The conversation stays, and a new one, with the revert's id, starts there.
    fork: bool = False
    # For a rewind, the number of the request. For an undo, whether it takes back a revert.
    number: int = 0
    redo: bool = False


class Revert(Struct, frozen=True):
    manager: CheckpointManager
    store: Store
    helper: HelperConnection
    # Tells this process's loop host that a loop has news.
    announce: Callable[[str], None]
    # None if there is nothing to undo, or the conversation was removed.
    log: ConversationLog | None
    purpose: Purpose
    scope: Json
    plan: Json
    # Shown before the plan's files, and after them.
    irreversible: list[str]
    conversation_line: str
    # The message that a rewind takes out of the conversation, for the user to edit.
    text: str = ""

    @property
    def is_empty(self) -> bool:
        plan = self.plan
        return not (plan["count"] or plan["git"] or self.purpose.to_seq or plan["resuming"])

    def describe(self) -> Json:
        plan, purpose = self.plan, self.purpose
        extent = wording.extent(plan["count"], bool(plan["git"]), bool(purpose.to_seq))
        question = f"Undo the changes to {extent}?"
        if purpose.kind == "rewind":
            question = f"Rewind {extent} to before request {purpose.number}?"
        return {name: plan[name] for name in ("changes", "git", "unfinished", "uncertain")} | {
            "skipped": [{"path": e["path"], "reason": e["reason"]} for e in plan["skipped"]],
            "lines": wording.plan_lines(plan, self.irreversible, self.conversation_line),
            "question": question,
            "empty": self.is_empty,
            # It must leave something that the conversation may have changed, and the user has not.
            "incomplete": plan["damaged"] or plan["shared"],
            "digest": f"{plan['digest']}-{purpose.to_seq}",
            "applied": False,
            "text": self.text,
        }

    async def apply(self) -> Json:
        """Cancelling it while files are written leaves it unfinished. The rest is shielded.

        In the answer, `whole` is false if a part could not be done.
        """
        plan, purpose, loop_id = self.plan, self.purpose, self.purpose.loop_id
        record = {
            # A fork's revert is the fork's to undo, and comes before all of its events.
            "loop": purpose.id if purpose.fork else loop_id,
            "seq": -1 if purpose.fork else purpose.after_seq,
            "request": purpose.id,
            "purpose": asdict(purpose),
            "conversation": bool(purpose.to_seq) and not purpose.fork,
        }
        order = {"scope": self.scope, "digest": plan["digest"], "record": record}
        done = await self.helper.ask("revert_files", _RESTORE_SECONDS, **order)
        lines = wording.leave_lines(done["failed"], "failed")
        if done["again"]:
            lines.append(f"The {purpose.kind} is unfinished. Fix the cause, and run it again.")
            return self.describe() | {"applied": True, "whole": False, "lines": lines}
        with anyio.CancelScope(shield=True):
            try:
                await self.helper.ask("revert_git")
                moved = await self._move_conversation()
                await self.helper.ask("finish")
            except FuseError as error:
                lines += [str(error), f"The {purpose.kind} is unfinished. Run it again."]
                return self.describe() | {"applied": True, "whole": False, "lines": lines}
        paths = [change["path"] for change in plan["changes"]]
        paths += [action["what"] for action in plan["git"]]
        if moved and not purpose.fork and (paths or self.scope["spans"]):
            self.manager.take_undo_note(loop_id)
        elif paths:
            self.manager.note_undo(loop_id, paths, purpose.redo)
        whole = not (done["count"] or plan["damaged"])
        lines += self._outcome(plan["count"] - done["count"], moved, whole)
        outcome = {"applied": True, "whole": whole, "lines": lines}
        return self.describe() | outcome | {"loop_id": record["loop"]}

    async def _move_conversation(self) -> bool:
        purpose = self.purpose
        if not (self.log and purpose.to_seq):
            return False
        record = self.log.record
        if purpose.fork:
            ancestors = {
                span["loop"]: min(span["until"] or purpose.to_seq, purpose.to_seq)
                for span in self.log.spans()
            }
            forked = ConversationForked(record.id, purpose.to_seq, ancestors)
            await rewinds.fork(self.store, record, purpose.id, forked)
        elif not self.log.rewind_event(purpose.id):
            # It has gone on since an interruption, and the user must not lose that.
            if self.log.has_request_after(purpose.after_seq):
                return False
            rewound = ConversationRewound(purpose.id, purpose.to_seq, purpose.number)
            await rewinds.amend(self.store, record, rewound, lambda: self.announce(record.id))
            if not (await ConversationLog.read(self.store, record)).rewind_event(purpose.id):
                raise BadRequest("The conversation has started to work again.")
        return True

    def _outcome(self, files: int, moved: bool, whole: bool) -> list[str]:
        purpose = self.purpose
        extent = wording.extent(files, bool(self.plan["git"]), moved and not purpose.fork)
        lines = [f"Undid the changes to {extent}. `fuse undo` brings them back."]
        if purpose.kind == "rewind":
            lines = [
                f"Rewound {extent} to before request {purpose.number}. `fuse undo` takes that back."
            ]
        if purpose.fork:
            lines = lines if files or self.plan["git"] else []
            lines.append(f"The new conversation is {purpose.id}.")
        return lines if whole else [*lines, "Some of it could not be brought back: see above."]
