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
    errno.EACCES: "Check its mode with `ls -l`.",
    errno.ENOSPC: "Free some disk space. The file is unchanged.",
}


class WorkspaceFiles:
    def __init__(self, context: LoopContext, supervisor: SandboxSupervisor) -> None:
        self._context, self._supervisor = context, supervisor

    def expand(self, path: str) -> str:
        for name, directory in (
            ("~", self._context.user_home),
            ("$FUSE_SCRATCH", self._context.scratch),
        ):
            if path == name or path.startswith(f"{name}/"):
                return f"{directory}{path[len(name) :]}"
        return path

    def take_notes(self, written: str) -> list[str]:
        notes, protection = self._supervisor.take_notes(), self._supervisor.protection
        target = real(self._context.workspace / written)
        if protection and not protection.layers.is_shared(target):
            notes.append("That directory is private to the sandbox: the user cannot see the file.")
        return notes

    async def operate(
        self, operation: str, path: str, *arguments: object, call: CallContext | None = None
    ) -> bytes:
        seconds = self._context.config.agents.tool_timeout_seconds
        async with self._supervisor.use() as sandbox:
            protection = self._supervisor.protection
            # This only explains. The sandbox's mounts are what refuses.
            target = real(self._context.workspace / path)
            if not (block := _foreseen(operation, target, path, protection)):
                try:
                    return await sandbox.operate(operation, path, *arguments, timeout=seconds)
                except TimeoutError:
                    advice = f"Stopped after {seconds} s. Ask for less at a time."
                    raise LimitReached(advice) from None
                except OperationFailed as error:
                    if not (block := _cause(error, target, path, protection)):
                        raise _explained(path, error) from None
        if call:
            await self._context.emit(block.event(call))
        raise Forbidden(block.text)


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
