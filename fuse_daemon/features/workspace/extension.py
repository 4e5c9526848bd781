"""Adds the sandbox, `bash` and the file tools to a loop."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path

import anyio

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Event, Json
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import LoopExtension, Operation
from fuse_daemon.engine.tool import CallContext, Tool
from fuse_daemon.engine.workspace_access import Program, ProgramResult, ServerProcess
from fuse_daemon.features.workspace import programs
from fuse_daemon.features.workspace.access import AccessGrants
from fuse_daemon.features.workspace.access_tool import RequestAccess
from fuse_daemon.features.workspace.bash_tool import Bash
from fuse_daemon.features.workspace.commands import CommandRunner
from fuse_daemon.features.workspace.egress import Egress
from fuse_daemon.features.workspace.file_tools import (
    EditFile,
    Grep,
    ListDirectory,
    ReadFile,
    WriteFile,
)
from fuse_daemon.features.workspace.files import WorkspaceFiles
from fuse_daemon.features.workspace.job_tool import JobTool
from fuse_daemon.features.workspace.jobs import JobTable, stopped_notice
from fuse_daemon.features.workspace.layout import SandboxLayout, lay_out, repository_top
from fuse_daemon.features.workspace.patch_tool import ApplyPatch
from fuse_daemon.features.workspace.port_offers import PortOffers
from fuse_daemon.features.workspace.supervisor import SandboxSupervisor
from fuse_sandbox.live import Job, Sandbox

_WARM_UP_SECONDS = 0.25


class Workspace(LoopExtension):
    def __init__(
        self, context: LoopContext, *, stdio: tuple[int, ...] = (), one_shot: bool = False
    ) -> None:
        self._one_shot = one_shot
        self.root = repository_top(context)
        self.context = context
        self._shared: list[Path] = []
        self._stdio = stdio
        self.egress = egress = Egress(context)
        self._host = self._supervisor = SandboxSupervisor(context)
        if context.config.sandbox.enabled:
            self._supervisor = SandboxSupervisor(context, self._lay_out)
        self._files = files = WorkspaceFiles(context, self._supervisor)
        self._warming = anyio.CancelScope()
        self.shell = CommandRunner(context, self._supervisor, self._host, egress)
        self._job_table = JobTable(context)
        self._grants = AccessGrants(context, self._supervisor, egress)
        self._tools: tuple[Tool, ...] = (
            Bash(context, self.shell, files, self._job_table),
            JobTool(context, self.shell, self._job_table),
            *(tool(files) for tool in (ReadFile, WriteFile, EditFile, ListDirectory, Grep)),
            ApplyPatch(files),
        )
        if context.config.sandbox.enabled and not context.principal.remote:
            self._tools += (RequestAccess(context, files, self._grants),)
            # At level landlock a server is on the host's localhost already.
            if context.config.sandbox.level == "full":
                egress.command_listeners.append(PortOffers(context, egress, self._grants).watch)

    def tools(self) -> Sequence[Tool]:
        return self._tools

    def operations(self) -> Mapping[str, Operation]:
        return {"loop.jobs": self._list_jobs}

    def share_read_only(self, paths: Iterable[Path]) -> None:
        self._shared += paths

    async def read_file(self, path: Path | str, limit: int = 256 << 10) -> bytes:
        return await self._files.operate("read_bytes", str(path), limit)

    async def run_program(
        self, program: Program, input: bytes, timeout: float, call: CallContext
    ) -> ProgramResult:
        return await programs.run_program(self.shell, program, input, timeout, call)

    def open_server(self, program: Program) -> AbstractAsyncContextManager[ServerProcess]:
        return programs.open_server(self.context, program, self._open_sibling)

    def observe(self, event: Event) -> None:
        self._job_table.observe(event)
        self._grants.observe(event)

    async def begin_request(self) -> None:
        await self._job_table.report_lost()
        sandbox = self.context.config.sandbox
        if sandbox.enabled and not (Sandbox.has_worked and sandbox.level == "full"):
            await self._start()
        else:
            # Known to work here: a quick answer then costs no sandbox at all.
            self._start_after(_WARM_UP_SECONDS)

    async def before_change(self) -> None:
        if not self._supervisor.started:
            # It starts while the checkpoint is taken.
            self._start_after(0)

    async def busy(self) -> bool:
        return self._job_table.busy or bool(await self._jobs())

    async def aclose(self) -> None:
        self._warming.cancel()
        if self._one_shot:
            await self._report_still_running()
        await self._job_table.aclose()
        await self._host.aclose()
        await self._supervisor.aclose()
        self.egress.close()

    @asynccontextmanager
    async def _open_sibling(
        self, context: LoopContext, stdio: tuple[int, ...]
    ) -> AsyncIterator[CommandRunner]:
        sibling = Workspace(context, stdio=stdio)
        self.egress.siblings.append(sibling.egress)
        try:
            yield sibling.shell
        finally:
            self.egress.siblings.remove(sibling.egress)
            with anyio.CancelScope(shield=True):
                await sibling.aclose()

    def _lay_out(self) -> SandboxLayout:
        context = self._grants.widened()
        network = self.egress.network(context.config)
        return self.egress.equip(lay_out(context, self.root, self._shared, network, self._stdio))

    async def _start(self) -> None:
        async with self._supervisor.use():
            pass

    def _start_after(self, seconds: float) -> None:
        self._warming.cancel()
        self._warming = anyio.CancelScope()
        self.context.tasks.start_soon(self._warm_up, self._warming, seconds)

    async def _warm_up(self, scope: anyio.CancelScope, seconds: float) -> None:
        # The first tool call reports a failure.
        with scope, suppress(FuseError):
            await anyio.sleep(seconds)
            await self._start()

    async def _jobs(self) -> list[Job]:
        return [
            job for supervisor in {self._supervisor, self._host} for job in await supervisor.jobs()
        ]

    async def _report_still_running(self) -> None:
        with suppress(FuseError):
            started = [self.context.secrets.redact(job.command) for job in await self._jobs()]
            if commands := [*self._job_table.running_commands(), *started]:
                await self.context.notice(stopped_notice(commands))

    async def _list_jobs(self, _: Json) -> Json:
        jobs = [{"pid": job.pid, "command": job.command} for job in await self._jobs()]
        return {"jobs": self.context.secrets.redact([*self._job_table.describe(), *jobs])}
