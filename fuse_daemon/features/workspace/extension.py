"""Adds the sandbox, `bash` and the file tools to a loop."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Event, Json
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import LoopExtension, Operation
from fuse_daemon.engine.tool import Tool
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
from fuse_daemon.features.workspace.jobs import JobTable
from fuse_daemon.features.workspace.layout import SandboxLayout, lay_out, repository_top
from fuse_daemon.features.workspace.patch_tool import ApplyPatch
from fuse_daemon.features.workspace.port_offers import PortOffers
from fuse_daemon.features.workspace.supervisor import SandboxSupervisor
from fuse_sandbox.live import Job, Sandbox

MAX_INSTRUCTION_BYTES = 32 << 10
_WARM_UP_SECONDS = 0.25


class Workspace(LoopExtension):
    def __init__(self, context: LoopContext, *, stdio: tuple[int, ...] = ()) -> None:
        self.root = repository_top(context)
        self._context = context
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
            egress.command_listeners.append(PortOffers(context, egress, self._grants).watch)

    def tools(self) -> Sequence[Tool]:
        return self._tools

    def operations(self) -> Mapping[str, Operation]:
        return {"loop.jobs": self._list_jobs}

    def share_read_only(self, paths: Iterable[Path]) -> None:
        self._shared += paths

    async def read_file(self, path: Path | str, limit: int = 256 << 10) -> bytes:
        return await self._files.operate("read_bytes", str(path), limit)

    async def list_directory(self, path: Path | str) -> list[str]:
        names = await self._files.operate("names", str(path))
        return [os.fsdecode(name) for name in names.split(b"\0") if name]

    async def instructions(self) -> str:
        """Each AGENTS.md from the repository's top down. The nearest is the last to be cut."""
        workspace, room = self._context.workspace, MAX_INSTRUCTION_BYTES
        sections: list[str] = []
        for directory in (workspace, *workspace.parents):
            path = directory / "AGENTS.md"
            if not directory.is_relative_to(self.root) or not os.path.lexists(path):
                continue
            await self._start()
            try:
                content = await self.read_file(path, room + 1)
            except FuseError as error:
                await self._context.notice(f"{path} was not read. {error}")
                continue
            if len(content) > room:
                limit = f"{MAX_INSTRUCTION_BYTES >> 10} KiB"
                await self._context.notice(f"{path} was cut, as instructions hold {limit} at most.")
            if text := content[:room].decode("utf-8-sig", "replace").replace("\r\n", "\n").strip():
                sections.insert(0, f"Project instructions from {path}:\n{text}")
            room -= len(content[:room])
        return "\n\n".join(sections)

    def observe(self, event: Event) -> None:
        self._job_table.observe(event)
        self._grants.observe(event)

    async def begin_request(self) -> None:
        await self._job_table.report_lost()
        if self._context.config.sandbox.enabled and not Sandbox.has_worked:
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
        await self._job_table.aclose()
        await self._host.aclose()
        await self._supervisor.aclose()
        self.egress.close()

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
        self._context.tasks.start_soon(self._warm_up, self._warming, seconds)

    async def _warm_up(self, scope: anyio.CancelScope, seconds: float) -> None:
        # The first tool call reports a failure.
        with scope, suppress(FuseError):
            await anyio.sleep(seconds)
            await self._start()

    async def _jobs(self) -> list[Job]:
        return [
            job for supervisor in {self._supervisor, self._host} for job in await supervisor.jobs()
        ]

    async def _list_jobs(self, _: Json) -> Json:
        jobs = [{"pid": job.pid, "command": job.command} for job in await self._jobs()]
        return {"jobs": self._context.secrets.redact([*self._job_table.describe(), *jobs])}
