"""Takes each push or fetch of a sandboxed command to the gate, and runs it with credentials.

Invariant: no transfer runs without a decision of its own, whatever program asked for it.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.errors import FuseError
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext, Objection, Ruling
from fuse_daemon.features.workspace.egress import Egress
from fuse_daemon.features.workspace.layout import repository_top
from fuse_sandbox.git import GitError, invocation
from fuse_sandbox.view.roots import Roots, real

if TYPE_CHECKING:
    from fuse_daemon.features.workspace.git_forecast import Forecast
    from fuse_daemon.features.workspace.git_sync import GitSync
    from fuse_sandbox.git.remote import RemoteResult
    from fuse_sandbox.git.transfer import Transfer

_MENTION = re.compile(rf"\b({'|'.join(invocation.VERBS)})\b")
_MAX_FORECASTS = 64
_MAX_SECONDS = 3600


class _Command(Struct, frozen=True):
    call: CallContext
    # What the prompt showed, if a person said yes to it.
    approved: "Forecast | None"


def may_transfer(command: str) -> bool:
    return "git" in command and bool(_MENTION.search(command, command.index("git")))


class GitTransfers:
    def __init__(self, context: LoopContext, egress: Egress) -> None:
        self._context, self._egress = context, egress
        self._forecasts: dict[tuple[str, str], Forecast] = {}
        self._running: list[_Command] = []
        # A background job's transfer counts for the latest command.
        self._latest = _Command(CallContext(""), None)
        # The local repositories that were allowed, each with its verb's direction.
        self._allowed: set[tuple[str, bool]] = set()
        self._typed: Forecast | None = None
        self._one_at_a_time = anyio.Lock()

    def objection(self, command: str, directory: str) -> Objection | None:
        """What the prompt for a command line says of its transfers. Blocking."""
        context = self._context
        if context.principal.remote or not context.config.sandbox.enabled:
            return None
        if not may_transfer(command):
            return None
        from fuse_daemon.features.workspace.git_forecast import forecast

        found = forecast(command, context.workspace / directory, self._roots(), context.environment)
        self._forecasts = dict([*self._forecasts.items()][-_MAX_FORECASTS:])
        self._forecasts[command, directory] = found
        return self._objection(found.transfers) if found.transfers else None

    def allow_typed(self, command: str) -> None:
        """For `fuse sandbox run`, which has no gate: allows what the user's own line spells out."""
        self.objection(command, ".")
        self._typed = self._forecasts.get((command, "."))

    @contextmanager
    def during(
        self, git: "GitSync", command: str, directory: str, call: CallContext
    ) -> Iterator[None]:
        git.transfer = self._answer_sandbox
        shown = self._forecasts.pop((command, directory), None)
        running = _Command(call, shown if call.human_approved else None)
        self._running.append(running)
        # A look at a job runs no command, so the yes to that job's push still holds.
        if command:
            self._latest = running
        try:
            yield
        finally:
            self._running = [other for other in self._running if other is not running]

    async def _answer_sandbox(
        self, git: "GitSync", directory: str, arguments: list[str]
    ) -> list[str]:
        """The answer for the sandbox's stand-in for git."""
        if self._context.principal.remote:
            return []
        if (call := invocation.parse(arguments, directory)) is None:
            return ["yours", invocation.HINT]
        try:
            async with self._one_at_a_time:
                return await self._answer(git, call)
        except (GitError, FuseError, OSError) as error:
            return ["done", "128", "", f"fuse: {error}\n"]

    async def _answer(self, git: "GitSync", call: invocation.Invocation) -> list[str]:
        from fuse_sandbox.git.transfer import plan

        await git.sync()
        if (mirror := git.guard.mirror_at(real(call.directory))) is None:
            inside = real(call.directory).is_relative_to(self._context.workspace)
            return ["yours", invocation.HINT if inside else ""]
        facts = (self._roots(), self._context.environment, mirror.private_settings)
        planned = await run_sync(plan, call, mirror.layout, *facts)
        if not any(transfer for _, transfer in planned):
            return []
        if self._context.read_only():
            raise GitError(f"git {call.verb} did not run, as mode plan changes no repository.")
        if not mirror.saved:
            raise GitError(f"git {call.verb} did not run, as the last changes are not yet saved.")
        code, output, errors = 0, "", ""
        merge: tuple[str, ...] = ()
        for each, transfer in planned:
            if transfer is None:
                errors += f"fuse: `{shlex.join(each.words)}` was left out. Run it on its own.\n"
            elif result := await self._run(git, transfer):
                code, merge = code or result.exit_code, result.merge
                output, errors = output + result.output, errors + result.errors
            else:
                note = f"fuse: no person approved {transfer.address}, so git gets no access to it."
                if len(planned) == 1:
                    return ["yours", note]
                code, errors = 1, f"{errors}{note}\n"
        return ["done", str(code), output, errors, *merge]

    async def _run(self, git: "GitSync", transfer: "Transfer") -> "RemoteResult | None":
        """None if it needs a person's yes, and got none, or only a rule's or a flag's."""
        from fuse_sandbox.git.remote import RemoteResult, RemoteRun

        if (ruling := await self._review(transfer)) is None:
            return None
        if not ruling.allowed:
            return RemoteResult(128, "", f"fuse: {ruling.reason}\n")
        started, outcome = anyio.current_time(), "error"
        try:
            if not (transfer.to.confirmed or ruling.by_human or self._is_allowed(transfer)):
                outcome = "blocked"
                return None
            if transfer.to.local:
                self._allowed.add(_access(transfer))
            result = await RemoteRun(transfer, git.guard, self._egress.distrusted).run(_MAX_SECONDS)
            outcome = "error" if result.exit_code else "success"
        finally:
            if conclude := self._context.conclude:
                with anyio.CancelScope(shield=True), suppress(FuseError):
                    await conclude(ruling, outcome, anyio.current_time() - started)
        await git.tell(result.notes)
        await git.sync()
        return result

    async def _review(self, transfer: "Transfer") -> Ruling | None:
        showing = (
            each
            for each in (*self._running, self._latest)
            if each.approved and each.approved.shows(transfer)
        )
        covered = next(showing, None)
        if not (covered or self._latest).call.id:
            # No gate judged this command, so none can judge its transfer.
            typed = self._typed and self._typed.shows(transfer)
            return Ruling(True, by_human=True) if typed else None
        step = replace(
            (covered or self._latest).call,
            objection=self._objection([transfer]),
            shown_before=covered is not None,
        )
        args = {"command": shlex.join(transfer.call.words)}
        if (directory := real(transfer.call.directory)) != self._context.workspace:
            args["working_dir"] = str(directory)
        with self._egress.clocks_paused():
            return await self._egress.review("bash", args, step)

    def _objection(self, transfers: "Sequence[Transfer]") -> Objection:
        asks = any(
            not self._is_allowed(transfer) if transfer.to.local else not transfer.to.confirmed
            for transfer in transfers
        )
        text = " ".join(dict.fromkeys(map(str, transfers)))
        return Objection("ask" if asks else "explain", "sandbox", text)

    def _is_allowed(self, transfer: "Transfer") -> bool:
        return transfer.to.local and _access(transfer) in self._allowed

    def _roots(self) -> Roots:
        context = self._context
        written = map(real, context.config.permissions.auto.write_roots)
        read = map(real, context.config.sandbox.read_roots)
        home, private = real(context.user_home), real(context.fuse_home)
        workspace = context.workspace
        return Roots(
            workspace, repository_top(context), home, private, (workspace, *written), tuple(read)
        )


def _access(transfer: "Transfer") -> tuple[str, bool]:
    return transfer.to.path, transfer.call.verb == "push"
