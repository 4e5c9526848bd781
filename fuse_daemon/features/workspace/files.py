"""A loop's file operations. They run in the sandbox, so no link can lead them to the host."""

import errno
import os
from pathlib import Path
from typing import TYPE_CHECKING

from fuse_daemon.core.errors import BadRequest, Forbidden, FuseError, LimitReached, NotFound
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.features.workspace import blocks
from fuse_daemon.features.workspace.supervisor import SandboxSupervisor
from fuse_sandbox.live import OperationFailed
from fuse_sandbox.view.roots import real
from fuse_sandbox.view.survey import LOCAL_CONFIG

if TYPE_CHECKING:
    from fuse_daemon.features.workspace.protection import Protection

_CHANGES = ("write", "edit")
_ADVICE = {
    errno.ENOENT: "Check the path with list_directory.",
    errno.ENOTDIR: "A part of that path is a file.",
    errno.EEXIST: "A part of that path is a file.",
    errno.ELOOP: "A link on that path leads back to itself.",
    errno.EACCES: "Check its mode with `ls -l`.",
    errno.ENOSPC: "Free some disk space. The file is unchanged.",
}


class WorkspaceFiles:
    def __init__(self, context: LoopContext, supervisor: SandboxSupervisor) -> None:
        self._context, self._supervisor = context, supervisor
        self._told: set[Path] = set()

    def expand(self, path: str) -> str:
        for name, directory in (
            ("~", self._context.user_home),
            ("$FUSE_SCRATCH", self._context.scratch),
        ):
            if path == name or path.startswith(f"{name}/"):
                return f"{directory}{path[len(name) :]}"
        return path

    async def operate(
        self, operation: str, path: str, *arguments: object, call: CallContext | None = None
    ) -> bytes:
        return (await self._reply(operation, path, arguments, call))[0]

    async def change(
        self, operation: str, path: str, *arguments: object, call: CallContext | None
    ) -> tuple[bytes, list[str]]:
        """The diff, and notes for the result. With no `call`, it only previews."""
        diff, note = (await self._reply(operation, path, (*arguments, bool(call)), call))[:2]
        if not call:
            return diff, []
        notes = [note[:4000].decode(errors="replace"), await self._note_if_private(path)]
        return diff, [*filter(None, notes), *self._supervisor.take_notes()]

    async def _reply(
        self, operation: str, path: str, arguments: tuple[object, ...], call: CallContext | None
    ) -> list[bytes]:
        seconds = self._context.config.agents.tool_timeout_seconds
        async with self._supervisor.use() as sandbox:
            protection = self._supervisor.protection
            # This only explains. The sandbox's mounts are what refuses.
            target = real(self._context.workspace / path)
            if not (block := _foreseen(operation, target, path, protection)):
                inside = self._in_sandbox(path, target)
                try:
                    fields = await sandbox.reply_to(operation, inside, *arguments, timeout=seconds)
                    return [*fields, b"", b""]
                except TimeoutError:
                    advice = f"Stopped after {seconds} s. Ask for less at a time."
                    raise LimitReached(advice) from None
                except OperationFailed as error:
                    if not (block := _cause(error, target, path, protection)):
                        raise _explained(path, error) from None
        if call:
            await self._context.emit(block.event(call))
        raise Forbidden(block.text)

    def _in_sandbox(self, path: str, target: Path) -> str:
        """A path may reach a shared file through one of the host's links that the sandbox lacks."""
        workspace, protection = self._context.workspace, self._supervisor.protection
        written = os.path.abspath(workspace / path)
        direct = written == str(target) and ".." not in path.split("/")
        # The links in /proc differ for each process.
        if (
            direct
            or written.startswith(("/proc/", "/dev/fd/", "/dev/std"))
            or _loops(workspace / path)
        ):
            return path
        if protection and not protection.layers.is_shared(target):
            return path
        name = target.relative_to(workspace) if target.is_relative_to(workspace) else target
        return f"{name}/" if path.endswith("/") else str(name)

    async def _note_if_private(self, path: str) -> str:
        """Tells the model, and once for each directory the user, of a file that the host lacks."""
        protection, target = self._supervisor.protection, real(self._context.workspace / path)
        if not protection or protection.layers.shows(target):
            return ""
        note = f"{target} is private to the sandbox: it is not on the user's machine."
        if protection.layers.is_shared(target):
            note = f"{target} is in a copy that is private to the sandbox, and may stay there."
        if target.parent not in self._told:
            self._told.add(target.parent)
            await self._context.notice(note.replace("the user's", "your"))
        return note


def _loops(path: Path) -> bool:
    """`real` finds a way past such a link, where the gate and the kernel find none."""
    try:
        path.stat()
    except OSError as error:
        return error.errno == errno.ELOOP
    return False


def _foreseen(
    operation: str, target: Path, path: str, protection: "Protection | None"
) -> blocks.BlockedAccess | None:
    changes = operation in _CHANGES
    if changes and LOCAL_CONFIG in (target.name, os.path.basename(path)):
        return blocks.reserved(Path(LOCAL_CONFIG))
    if changes and protection and protection.reserved.is_vacant(target):
        return blocks.reserved(target)
    if not protection or not (block := blocks.for_path(target, protection)):
        return None
    if block.reason == "write":
        return block if changes else None
    if protection.covers.holder(target):
        return block
    return blocks.read_only() if changes else None


def _cause(
    failure: OperationFailed, target: Path, path: str, protection: "Protection | None"
) -> blocks.BlockedAccess | None:
    if protection and failure.number in (errno.EROFS, errno.EBUSY):
        return blocks.read_only(path)
    if protection and failure.number == errno.ENOENT:
        # Named as given: where the host's own links lead is not the model's to see.
        return blocks.for_path(target, protection, shown=path)
    return None


def _explained(path: str, failure: OperationFailed) -> FuseError:
    if not failure.number:
        return BadRequest(str(failure))
    kind = NotFound if failure.number == errno.ENOENT else BadRequest
    return kind(f"{path[:300]}: {failure}. {_ADVICE.get(failure.number, '')}".strip())
