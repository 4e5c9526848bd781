"""A loop's jobs: their numbers, and the events that tell of their start and end."""

from contextlib import suppress

from fuse_daemon.core.errors import FuseError, LimitReached, NotFound
from fuse_daemon.core.events import Draft, Event, Json
from fuse_daemon.core.payloads import JobEnded, JobStarted
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.features.workspace.job import BackgroundJob
from fuse_proto.text import one_line
from fuse_sandbox.live import Sandbox

MAX_RUNNING = 16
MAX_KEPT = 64
_COMMAND_CHARACTERS = 200
_NAMED_IN_NOTICE = 5
_LOST = "was stopped, as fuse finished or went idle"


class JobTable:
    def __init__(self, context: LoopContext) -> None:
        self._context = context
        self._jobs: dict[int, BackgroundJob] = {}
        self._running: list[BackgroundJob] = []
        self._last_id = 0
        # By id, the command of each job whose end is not in the log.
        self._open: dict[int, str] = {}
        self._closed = False

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def running_commands(self) -> list[str]:
        return [self._shown(job) for job in self._running]

    def observe(self, event: Event) -> None:
        match data := event.data:
            case JobStarted():
                self._last_id = max(self._last_id, data.id)
                self._open[data.id] = data.command
            case JobEnded():
                self._open.pop(data.id, None)

    async def report_lost(self) -> None:
        """Jobs end with the loop, also in a crash, and the model may still count on them."""
        lost = [JobEnded(n, text, _LOST) for n, text in self._open.items() if n not in self._jobs]
        if lost:
            await self._context.emit(*map(Draft.of, lost))

    async def aclose(self) -> None:
        """Call it before the sandbox stops."""
        self._closed, self._jobs = True, {}
        with suppress(FuseError):
            await self.report_lost()

    def start(self, job: BackgroundJob, sandbox: Sandbox) -> None:
        if len(self._running) >= MAX_RUNNING:
            raise LimitReached(f"{MAX_RUNNING} jobs are running. Stop one with the job tool first.")
        self._running.append(job)
        self._context.tasks.start_soon(self._run, job, sandbox)

    async def register(self, job: BackgroundJob) -> None:
        """Gives the job its number."""
        job.id = self._last_id = self._last_id + 1
        self._jobs[job.id] = job
        if len(self._jobs) > MAX_KEPT:
            del self._jobs[next(n for n, each in self._jobs.items() if each.ended.is_set())]
        started = Draft.of(JobStarted(job.id, self._shown(job)))
        await self._context.emit(started, *([self._end(job)] if job.ended.is_set() else []))

    def find(self, number: int) -> BackgroundJob:
        if job := self._jobs.get(number):
            return job
        if 0 < number <= self._last_id:
            raise NotFound(f"Job {number} has ended, and its output is gone. Start it again.")
        running = ", ".join(str(job.id) for job in self._running if job.id)
        advice = f"Running: {running}." if running else "Start one with bash and `background`."
        raise NotFound(f"There is no job {number}. {advice}")

    def describe(self) -> list[Json]:
        return [
            {"id": job.id, "command": self._shown(job), "status": job.status, "output": job.recent}
            for job in self._jobs.values()
        ]

    async def _run(self, job: BackgroundJob, sandbox: Sandbox) -> None:
        try:
            await job.run(sandbox, self._context.secrets)
        finally:
            self._running.remove(job)
        if job.id and not self._closed:
            with suppress(FuseError):
                await self._context.emit(self._end(job))

    def _end(self, job: BackgroundJob) -> Draft:
        code = job.ran.code if job.ran else None
        return Draft.of(JobEnded(job.id, self._shown(job), job.status, code))

    def _shown(self, job: BackgroundJob) -> str:
        return self._context.secrets.redact(job.command)[:_COMMAND_CHARACTERS]


def stopped_notice(commands: list[str]) -> str:
    named = ", ".join(f"`{one_line(command)}`" for command in commands[:_NAMED_IN_NOTICE])
    more = f" and {len(commands) - _NAMED_IN_NOTICE} more" if commands[_NAMED_IN_NOTICE:] else ""
    return (
        f"The task's end stopped what still ran in the background: {named}{more}. "
        "In `fuse shell`, it would go on between requests."
    )
