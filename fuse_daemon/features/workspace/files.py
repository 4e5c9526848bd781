"""A loop's file operations. They run in the sandbox, so no link can lead them to the host."""

import errno
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fuse_daemon.core.errors import BadRequest, Forbidden, FuseError, LimitReached, NotFound
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.features.workspace import blocks
from fuse_daemon.features.workspace.supervisor import SandboxSupervisor
from fuse_sandbox.live import OperationFailed
from fuse_sandbox.spec import SandboxLevel
from fuse_sandbox.view.roots import real

if TYPE_CHECKING:
    from fuse_daemon.features.workspace.protection_base import SandboxProtection
    from fuse_proto.patch import FilePatch

# Makes an operation's arguments from its paths as the sandbox knows them.
Arguments = Callable[[Mapping[str, str]], tuple[object, ...]]
_CHANGES = ("write", "edit", "patch")
# Within one frame of the worker.
_PIECE = 6 << 20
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

    @property
    def sandboxed(self) -> bool:
        return self._context.config.sandbox.enabled

    @property
    def level(self) -> SandboxLevel:
        return self._context.config.sandbox.level

    async def read_whole(self, path: str, limit: int, call: CallContext) -> bytes:
        """Stops soon after `limit` bytes."""
        data = bytearray()
        while len(data) <= limit:
            data += (piece := await self.operate("read_bytes", path, _PIECE, len(data), call=call))
            if len(piece) < _PIECE:
                break
        return bytes(data)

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
        paths = {path: self._target(path)}
        return (
            await self._reply(operation, paths, lambda inside: (inside[path], *arguments), call)
        )[0]

    async def change(
        self, operation: str, path: str, *arguments: object, call: CallContext | None
    ) -> tuple[bytes, list[str]]:
        """The diff, and notes for the result. With no `call`, it only previews."""
        paths = {path: self._target(path)}
        return await self._change(operation, paths, lambda inside: (inside[path], *arguments), call)

    async def patch(
        self, files: "list[FilePatch]", call: CallContext | None
    ) -> tuple[bytes, list[str]]:
        """Like `change`."""
        workspace = self._context.workspace
        named = [path for file in files for path in (file.path, file.move_to) if path]
        paths = {path: self._target(path) for path in named}
        for path in (file.path for file in files if file.action == "Delete" or file.move_to):
            if (link := Path(os.path.abspath(workspace / path))).is_symlink():
                # The link itself goes, and not the file that it leads to.
                paths[path] = real((workspace / path).parent) / link.name
                if (
                    sum(Path(os.path.abspath(workspace / n)).is_relative_to(link) for n in named)
                    > 1
                ):
                    raise BadRequest(f"{path} is a symbolic link. Remove it in a patch of its own.")

        def arguments(inside: Mapping[str, str]) -> tuple[object, ...]:
            plain = [
                (f.action, list(map(tuple, f.chunks)), inside[f.path], inside.get(f.move_to, ""))
                for f in files
            ]
            return (plain,)

        return await self._change("patch", paths, arguments, call)

    def _target(self, path: str) -> Path:
        return real(self._context.workspace / path)

    async def _change(
        self,
        operation: str,
        paths: Mapping[str, Path],
        arguments: Arguments,
        call: CallContext | None,
    ) -> tuple[bytes, list[str]]:
        reply = await self._reply(
            operation, paths, lambda inside: (*arguments(inside), bool(call)), call
        )
        if not call:
            return reply[0], []
        notes = [reply[1][:4000].decode(errors="replace")]
        notes += [await self._note_if_private(target) for target in paths.values()]
        return reply[0], [*filter(None, notes), *self._supervisor.take_notes()]

    async def _reply(
        self,
        operation: str,
        paths: Mapping[str, Path],
        arguments: Arguments,
        call: CallContext | None,
    ) -> list[bytes]:
        """`paths` maps each path as it was given to where it leads on the host."""
        seconds = self._context.config.agents.tool_timeout_seconds
        async with self._supervisor.use() as sandbox:
            protection = self._supervisor.protection
            # This only explains. The sandbox's mounts are what refuses.
            foreseen = (_foreseen(operation, paths[path], path, protection) for path in paths)
            if not (block := next(filter(None, foreseen), None)):
                inside = {path: self._in_sandbox(path, target) for path, target in paths.items()}
                try:
                    fields = await sandbox.reply_to(operation, *arguments(inside), timeout=seconds)
                    return [*fields, b"", b""]
                except TimeoutError:
                    advice = f"Stopped after {seconds} s. Ask for less at a time."
                    raise LimitReached(advice) from None
                except OperationFailed as error:
                    path, target = next(iter(paths.items()))
                    if not (block := _cause(error, target, path, protection)):
                        raise _explained(path, error) from None
        if call:
            await self._context.emit(block.event(call))
        raise Forbidden(f"No file was changed. {block.text}" if len(paths) > 1 else block.text)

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

    async def _note_if_private(self, target: Path) -> str:
        """Tells the model, and once for each directory the user, of a file that the host lacks."""
        protection = self._supervisor.protection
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
    operation: str, target: Path, path: str, protection: "SandboxProtection | None"
) -> blocks.BlockedAccess | None:
    from fuse_sandbox.view.survey import LOCAL_CONFIG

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
    failure: OperationFailed, target: Path, path: str, protection: "SandboxProtection | None"
) -> blocks.BlockedAccess | None:
    if protection and failure.number in (errno.EROFS, errno.EBUSY):
        return blocks.read_only(path)
    if protection and protection.layout.spec.uses_landlock and failure.number == errno.EACCES:
        return blocks.denied(target, protection, shown=path)
    if protection and failure.number == errno.ENOENT:
        # Named as given: where the host's own links lead is not the model's to see.
        return blocks.for_path(target, protection, shown=path)
    return None


def _explained(path: str, failure: OperationFailed) -> FuseError:
    if not failure.number:
        return BadRequest(str(failure))
    kind = NotFound if failure.number == errno.ENOENT else BadRequest
    return kind(f"{path[:300]}: {failure}. {_ADVICE.get(failure.number, '')}".strip())
