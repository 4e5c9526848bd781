"""Runs a loop's commands, and adds what the sandbox has to say about them."""

import errno
import os
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fuse_daemon.core.errors import BadRequest, Forbidden
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.features.workspace import blocks
from fuse_daemon.features.workspace.egress import Egress
from fuse_daemon.features.workspace.git_transfers import GitTransfers
from fuse_daemon.features.workspace.supervisor import SandboxSupervisor
from fuse_sandbox.clock import Clock
from fuse_sandbox.live import OperationFailed, Sandbox
from fuse_sandbox.running import Ran

if TYPE_CHECKING:
    from fuse_daemon.features.workspace.protection_base import SandboxProtection

_NO_CALL = CallContext("")
# The step that runs the command in its directory, once the sandbox is ready.
Execute = Callable[[Sandbox, str, str, Clock], Awaitable[Ran]]


class CommandRunner:
    def __init__(
        self,
        context: LoopContext,
        supervisor: SandboxSupervisor,
        host: SandboxSupervisor,
        egress: Egress,
    ) -> None:
        self._context, self._supervisor, self._host, self._egress = (
            context,
            supervisor,
            host,
            egress,
        )
        self.transfers = GitTransfers(context, egress)

    async def run(
        self,
        command: str,
        directory: str = ".",
        timeout: float = 120,
        call: CallContext = _NO_CALL,
        *,
        unsandboxed: bool = False,
        execute: Execute = Sandbox.run,
    ) -> Ran:
        supervisor = self._supervisor
        if unsandboxed and supervisor is not self._host:
            if not call.human_approved or self._context.principal.remote:
                raise Forbidden(
                    "Only a person's yes to this very call runs it outside the sandbox, and "
                    "nobody gave one. Run it without `unsandboxed`, or ask the user to run it."
                )
            supervisor = self._host
        async with supervisor.use() as sandbox:
            if protection := supervisor.protection:
                ran, found = await self._confined(
                    sandbox, protection, command, directory, timeout, call, execute
                )
            else:
                ran, found = await _run(execute, sandbox, command, directory, Clock(timeout)), []
        for block in {block.reason: block for block in found}.values():
            await self._context.emit(block.event(call))
        notes = [*(block.text for block in found), *supervisor.take_notes()]
        return replace(ran, notes=tuple(notes))

    async def _confined(
        self,
        sandbox: Sandbox,
        protection: "SandboxProtection",
        command: str,
        directory: str,
        timeout: float,
        call: CallContext,
        execute: Execute,
    ) -> tuple[Ran, list[blocks.BlockedAccess]]:
        clock, git = Clock(timeout), protection.git_sync
        with (
            self.transfers.during(git, command, directory, call) if git else nullcontext(),
            self._egress.during(call, command, clock, sandbox) as guard,
        ):
            ran = await _run(execute, sandbox, command, directory, clock)
        found = [
            blocks.BlockedAccess("network", text)
            for text in self._egress.take_blocks(guard, failed=ran.code != 0)
        ]
        found += blocks.explain(command, ran.output, protection)
        for path in protection.private_writes.take():
            if not any(str(path) in block.text for block in found):
                found.append(replace(blocks.unshared(path), reason="write"))
        return ran, found


async def _run(
    execute: Execute, sandbox: Sandbox, command: str, directory: str, clock: Clock
) -> Ran:
    try:
        return await execute(sandbox, command, directory, clock)
    except OperationFailed as error:
        if error.number in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG):
            raise BadRequest(
                f"Cannot run in {directory}: {os.strerror(error.number)}. "
                "Set working_dir to a directory in the workspace, or leave it out."
            ) from None
        raise BadRequest(f"The command could not start: {error}.") from None
