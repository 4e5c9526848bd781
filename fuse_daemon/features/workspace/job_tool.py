"""The `job` tool, and the start of a job by `bash`."""

import re

import anyio

from fuse_daemon.core.errors import BadRequest, Forbidden
from fuse_daemon.core.events import Json
from fuse_daemon.core.validation import Field, Validated
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import (
    BadArguments,
    BuiltinTool,
    CallContext,
    Details,
    Objection,
    Outcome,
    ToolResult,
)
from fuse_daemon.features.workspace.commands import CommandRunner
from fuse_daemon.features.workspace.file_tools import Text, with_notes
from fuse_daemon.features.workspace.job import BackgroundJob
from fuse_daemon.features.workspace.jobs import JobTable
from fuse_daemon.features.workspace.live_output import LiveOutput
from fuse_sandbox.clock import Clock
from fuse_sandbox.live import Sandbox
from fuse_sandbox.running import Ran

MAX_WAIT_SECONDS = 3600
# One input together with the earlier input that the gate must read again.
MAX_INPUT_CHARACTERS = 16_000
_ANSWER_SECONDS = 2
# Long enough for a command that fails at once to say so in the first result.
_START_SECONDS = 0.25
_SILENT_TERMINAL_SECONDS = 10


class JobArguments(Validated):
    id: int
    input: Text = Field("", description="End a line with \\n. Ctrl+C is \\u0003, EOF \\u0004")
    wait_seconds: float | None = Field(None, ge=0, description="Until it ends or prompts")
    stop: bool = False


class JobTool(BuiltinTool[JobArguments]):
    name = "job"
    description = "Get a job's new output and exit code, type into it, or stop it."
    arguments = JobArguments

    def __init__(self, context: LoopContext, shell: CommandRunner, jobs: JobTable) -> None:
        super().__init__()
        self._context, self._shell, self._jobs = context, shell, jobs

    def check(self, args: Json) -> Json:
        """Adds what the gate must know of the job. The model cannot give those arguments."""
        args = super().check(args)
        job = self._jobs.find(args["id"])
        if not (typed := args.get("input")):
            return args
        if problem := _input_problem(job, typed):
            raise BadArguments(problem)
        facts = {
            "command": job.command,
            "working_dir": job.directory if job.directory != "." else "",
            "earlier": job.earlier_input,
            "unsandboxed": job.unsandboxed,
        }
        return args | {name: value for name, value in facts.items() if value}

    def objection_blocks(self, args: Json) -> bool:
        return True

    def objection(self, args: Json) -> Objection | None:
        """Names the pushes that a shell is told to make, so that one yes covers them."""
        from fuse_policy.job_input import is_shell  # Slow to import.

        if not args.get("input") or args.get("unsandboxed") or not is_shell(args["command"]):
            return None
        # After a change of directory, the prompt could name the wrong repository.
        if re.search(r"\b(cd|pushd)\b", f"{args['command']}\n{args.get('earlier', '')}"):
            return None
        return self._shell.transfers.objection(args["input"], args.get("working_dir") or ".")

    async def run(self, args: Json, call: CallContext) -> ToolResult:
        return await self.execute(JobArguments.model_validate(args), call, args.get("earlier", ""))

    async def execute(self, args: JobArguments, call: CallContext, earlier: str = "") -> ToolResult:
        """`earlier` is the input after which the gate judged the new."""
        job, live = self._jobs.find(args.id), LiveOutput(self._context, call)
        if args.input and job.unsandboxed and not call.human_approved:
            raise Forbidden("Input to a job outside the sandbox needs a person's yes each time.")
        seconds = args.wait_seconds
        if seconds is None:
            seconds = _ANSWER_SECONDS if args.input else 0

        async def look(sandbox: Sandbox, command: str, directory: str, clock: Clock) -> Ran:
            if args.input:
                await _type(job, args.input, earlier)
            with clock.running():
                await job.wait(live)
            if args.stop:
                await job.stop()
            return Ran(job.unread, 0)

        # As around a command, the sandbox's protections are checked and its refusals explained.
        seconds = min(seconds, MAX_WAIT_SECONDS)
        ran = await self._shell.run(args.input, job.directory, seconds, call, execute=look)
        unended = args.input and args.input[-1].isprintable() and "\x1b" not in args.input
        hint = " The input had no newline at its end." if unended else ""
        return job_result(job, ran, f"Job {job.id} is running.{hint}")


class JobStart:
    """Runs a `bash` call that has `background` or `tty`."""

    def __init__(self, jobs: JobTable, job: BackgroundJob, live: LiveOutput, wait: bool) -> None:
        self._jobs, self._job, self._live, self._wait = jobs, job, live, wait

    async def run(self, sandbox: Sandbox, command: str, directory: str, clock: Clock) -> Ran:
        """Without `background`, it becomes a job only if it seems to wait for input."""
        job = self._job
        job.command = command
        self._jobs.start(job, sandbox)
        try:
            if self._wait:
                with clock.running():
                    await job.wait(self._live, _SILENT_TERMINAL_SECONDS)
            else:
                with anyio.move_on_after(_START_SECONDS):
                    await job.ended.wait()
            if job.failure:
                raise job.failure
            if clock.expired:
                await job.stop()
            elif not (self._wait and job.ran):
                await self._jobs.register(job)
        except anyio.get_cancelled_exc_class():
            await job.stop()
            raise
        ran = job.ran or Ran("", 0)
        return Ran(job.unread, ran.code, clock.expired, ran.job_log)


def job_result(job: BackgroundJob, ran: Ran, if_running: str) -> ToolResult:
    """Reads the output and the status at one moment, so a job that has ended has said all."""
    output = job.take_output()
    if not job.ended.is_set():
        return ToolResult(with_notes(output, [if_running, *ran.notes]), redacted=True)
    notes = [f"Job {job.id} {job.status}."]
    if job.ran and job.ran.job_log and not job.stopped:
        notes.append(f"A process that it started goes on. Its output is in {job.ran.job_log}")
    code = job.ran.code if job.ran and not job.stopped else None
    outcome: Outcome = "success" if job.stopped or code == 0 else "error"
    details = Details(exit_code=code, ended_job=job.id)
    return ToolResult(with_notes(output, [*notes, *ran.notes]), outcome, details, redacted=True)


def _input_problem(job: BackgroundJob, typed: str) -> str:
    if job.ended.is_set():
        return f"Job {job.id} {job.status}, so it takes no input. Leave it out to get the output."
    if not job.tty and typed != "\x03":
        if job.input_closed:
            return f"The input of job {job.id} was closed by \\u0004."
        if "\x03" in typed or "\x04" in typed[:-1]:
            return "With no tty, send \\u0003 alone, and \\u0004 only at the end."
    if len(job.earlier_input) + len(typed) > MAX_INPUT_CHARACTERS:
        return (
            f"An input, or all input to a shell, may have {MAX_INPUT_CHARACTERS} characters. "
            "Put long text in a file, or start a new job."
        )
    return ""


async def _type(job: BackgroundJob, typed: str, earlier: str) -> None:
    from fuse_policy.job_input import is_shell, unfinished  # Slow to import.

    if job.earlier_input != earlier:
        raise BadRequest(f"Job {job.id} got other input meanwhile, so this was not sent.")
    so_far = job.earlier_input + typed
    job.earlier_input = so_far if is_shell(job.command) else unfinished(so_far)
    job.input_closed |= not job.tty and typed.endswith("\x04")
    # What the gate remembers and what the job gets must not part.
    with anyio.CancelScope(shield=True):
        await job.write(typed)
