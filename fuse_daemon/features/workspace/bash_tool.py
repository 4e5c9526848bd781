"""The `bash` tool."""

import anyio
from pydantic import BaseModel, Field, field_validator

from fuse_daemon.core.events import Json
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import BuiltinTool, CallContext, Objection, Outcome, ToolResult
from fuse_daemon.features.workspace.commands import CommandRunner
from fuse_daemon.features.workspace.file_tools import PathText, Text, with_notes
from fuse_daemon.features.workspace.files import WorkspaceFiles
from fuse_daemon.features.workspace.live_output import LiveOutput
from fuse_daemon.features.workspace.output_text import redacted_output

MAX_SECONDS = 3600
# The kernel takes 128 KiB in one argument.
MAX_COMMAND_BYTES = 120_000


class BashArguments(BaseModel):
    command: Text
    timeout_seconds: int = Field(0, ge=0)
    working_dir: PathText = ""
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
        "Run a command in a fresh, sandboxed bash in the workspace, with no stdin. "
        "Only files and background jobs (`cmd &`) persist between calls."
    )
    arguments = BashArguments

    def __init__(self, context: LoopContext, shell: CommandRunner, files: WorkspaceFiles) -> None:
        super().__init__()
        self._context, self._shell, self._files = context, shell, files
        self._default_seconds = context.config.agents.tool_timeout_seconds

    def check(self, args: Json) -> Json:
        args = super().check(args)
        if "working_dir" in args:
            args["working_dir"] = self._files.expand(args["working_dir"]) or "."
        return args

    def objection(self, args: Json) -> Objection | None:
        reason = self._shell.push_objection(args["command"], args.get("working_dir", "."))
        return Objection("ask", "sandbox", reason) if reason else None

    async def execute(self, args: BashArguments, call: CallContext) -> ToolResult:
        seconds = min(args.timeout_seconds, MAX_SECONDS) or self._default_seconds
        live = LiveOutput(self._context, call)
        try:
            ran = await self._shell.run(
                args.command,
                args.working_dir or ".",
                seconds,
                call,
                unsandboxed=args.unsandboxed,
                execute=live.run,
            )
        except anyio.get_cancelled_exc_class():
            await live.keep()
            raise
        outcome: Outcome = "error" if ran.code else "success"
        notes = [f"Exit code {ran.code}."] if ran.code else []
        if ran.timed_out:
            outcome = "timeout"
            notes = [
                f"Timed out after {seconds} s and was stopped. "
                "Raise timeout_seconds, or start it in the background with `&`."
            ]
        if ran.job_log:
            notes.append(f"A background job goes on. Its output is in {ran.job_log}")
        output = redacted_output(ran, self._context.secrets)
        text = with_notes(output, [*notes, *ran.notes]) or "[No output.]"
        return ToolResult(text, outcome, {"exit_code": ran.code})
