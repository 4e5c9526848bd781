"""The `bash` tool."""

import anyio
from msgspec.structs import replace

from fuse_daemon.core.events import Json
from fuse_daemon.core.validation import Field, Validated, field_validator
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import BuiltinTool, CallContext, Objection, Outcome, ToolResult
from fuse_daemon.features.workspace.commands import CommandRunner, Execute
from fuse_daemon.features.workspace.file_tools import PathText, Text, with_notes
from fuse_daemon.features.workspace.files import WorkspaceFiles
from fuse_daemon.features.workspace.git_transfers import may_transfer
from fuse_daemon.features.workspace.job import BackgroundJob
from fuse_daemon.features.workspace.job_tool import JobStart, job_result
from fuse_daemon.features.workspace.jobs import JobTable
from fuse_daemon.features.workspace.live_output import LiveOutput
from fuse_daemon.features.workspace.output_text import redacted_output
from fuse_sandbox.running import Ran

MAX_SECONDS = 3600
# The kernel takes 128 KiB in one argument.
MAX_COMMAND_BYTES = 120_000


class BashArguments(Validated):
    command: Text
    timeout_seconds: int = Field(0, ge=0)
    working_dir: PathText = ""
    background: bool = Field(False, description="Return at once, as a job")
    tty: bool = Field(False, description="On a terminal, for REPLs and prompts")
    unsandboxed: bool = Field(False, description="Last resort; the user must approve")

    @field_validator("command")
    @classmethod
    def _runnable(cls, command: str) -> str:
        if not command.strip() or "\0" in command:
            raise ValueError("give a command, with no NUL character")
        if len(command.encode()) > MAX_COMMAND_BYTES:
            raise ValueError(f"over {MAX_COMMAND_BYTES} bytes; use write_file for long text")
        return command


class Bash(BuiltinTool[BashArguments]):
    name = "bash"
    description = (
        "Run a command in a fresh, sandboxed bash in the workspace. "
        "Only files and jobs persist between calls, and only jobs take input."
    )
    arguments = BashArguments

    def __init__(
        self, context: LoopContext, shell: CommandRunner, files: WorkspaceFiles, jobs: JobTable
    ) -> None:
        super().__init__()
        self._context, self._shell, self._files, self._jobs = context, shell, files, jobs
        self._default_seconds = context.config.agents.tool_timeout_seconds

    def check(self, args: Json) -> Json:
        args = super().check(args)
        if "working_dir" in args:
            args["working_dir"] = self._files.expand(args["working_dir"]) or "."
        return args

    def objection_blocks(self, args: Json) -> bool:
        return may_transfer(args["command"])

    def objection(self, args: Json) -> Objection | None:
        # At level landlock git goes through the proxy, like any other program.
        if args.get("unsandboxed") or self._files.level == "landlock":
            return None
        return self._shell.transfers.objection(args["command"], args.get("working_dir") or ".")

    async def execute(self, args: BashArguments, call: CallContext) -> ToolResult:
        seconds = min(args.timeout_seconds, MAX_SECONDS) or self._default_seconds
        directory, live = args.working_dir or ".", LiveOutput(self._context, call)
        job: BackgroundJob | None = None
        execute: Execute = live.run
        if args.background or args.tty:
            job = BackgroundJob(args.command, directory, tty=args.tty, unsandboxed=args.unsandboxed)
            execute = JobStart(self._jobs, job, live, wait=not args.background).run
        try:
            ran = await self._shell.run(
                args.command,
                directory,
                seconds,
                call,
                unsandboxed=args.unsandboxed,
                execute=execute,
            )
        except anyio.get_cancelled_exc_class():
            await live.keep(job.unread if job else "")
            raise
        if job and job.id:
            result = job_result(job, ran, "It goes on: use the job tool.")
            return replace(result, text=f"[Started job {job.id}.]\n{result.text}")
        return self._result(ran, seconds, redacted=bool(job or ran.cut))

    def _result(self, ran: Ran, seconds: int, redacted: bool) -> ToolResult:
        outcome: Outcome = "error" if ran.code else "success"
        notes = [f"Exit code {ran.code}."] if ran.code else []
        if ran.timed_out:
            outcome = "timeout"
            notes = [
                f"Timed out after {seconds} s and was stopped. "
                "Raise timeout_seconds, or start it with `background`."
            ]
        if ran.job_log:
            notes.append(f"A background job goes on. Its output is in {ran.job_log}")
        output = redacted_output(ran, self._context.secrets)
        text = with_notes(output, [*notes, *ran.notes]) or "[No output.]"
        return ToolResult(text, outcome, {"exit_code": ran.code}, redacted=redacted)
