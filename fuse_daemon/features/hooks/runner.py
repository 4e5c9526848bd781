"""Runs one hook in the loop's sandbox, after its audit record is on disk."""

import json
import os
import time
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct

from fuse_daemon.core.config.foreign.hooks import Hook
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import ROOT, Json, Node
from fuse_daemon.engine.agent.roster import AgentRoster
from fuse_daemon.engine.changes import PendingChange
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.gate.gate import LoopGate
from fuse_daemon.engine.gate.recorder import GatedCall
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.engine.workspace_access import Program, WorkspaceAccess, refuse_unconfined
from fuse_daemon.features.hooks.answer import HookAnswer, read_answer
from fuse_daemon.features.hooks.transcript import transcript_file
from fuse_policy.types import Call, GateDecision, Layer, Verdict

_PERMISSION_MODES = {
    "auto": "acceptEdits",
    "autonomous": "acceptEdits",
    "off": "bypassPermissions",
    "plan": "plan",
}
_TEXT_IS_CONTEXT = ("UserPromptSubmit", "SessionStart")
# These often format files or build, so undo follows them. A guard must stay quick.
_TRACKED = ("PostToolUse", "PostToolUseFailure", "Stop", "SubagentStop", "SessionStart")


class HookRunner(Struct, frozen=True):
    context: LoopContext
    workspace: WorkspaceAccess
    gate: LoopGate
    agents: AgentRoster

    async def run(self, hook: Hook, facts: Json, node: Node = ROOT) -> HookAnswer:
        call = CallContext(f"hook_{os.urandom(8).hex()}", node)
        seq, started, outcome = await self._record(hook, call), time.monotonic(), "cancelled"
        try:
            refuse_unconfined(self.context)
            async with AsyncExitStack() as stack:
                if hook.event in _TRACKED and not hook.background:
                    changes = self.agents.live[ROOT.id].services.dispatcher.changes
                    change = PendingChange("bash", {"command": hook.command}, call)
                    await changes.secure(change)
                    await stack.enter_async_context(changes.during(change))
                if await run_sync(self._reads_transcript, hook):
                    agent = self.agents.live.get(node.id) or self.agents.live[ROOT.id]
                    file = transcript_file(self.context, agent.history.messages)
                    facts = facts | {"transcript_path": str(stack.enter_context(file))}
                ran = await self.workspace.run_program(
                    self._program(hook), self._input(hook, facts), hook.timeout, call
                )
            outcome = "timeout" if ran.timed_out else "error" if ran.code else "success"
            return read_answer(ran, text_is_context=hook.event in _TEXT_IS_CONTEXT)
        except FuseError as error:
            outcome = "error"
            return HookAnswer(failure=str(error).rstrip("."))
        finally:
            with anyio.CancelScope(shield=True):
                seconds = time.monotonic() - started
                await self.gate.recorder.audit.record_outcome(seq, outcome, seconds)

    async def _record(self, hook: Hook, call: CallContext) -> int:
        args = {"command": hook.command, "event": hook.event}
        case = GatedCall(Call("hook", args), call, self.gate.settings.mode)
        reason = f"The user set up or trusted this {hook.event} hook."
        decision = GateDecision(Verdict.ALLOW, Layer.HOOK, reason, hook.title, hook.source)
        return await self.gate.recorder.record(case, decision)

    def _reads_transcript(self, hook: Hook) -> bool:
        from fuse_daemon.services.trust.scripts import mentions

        home = self.context.user_home
        return mentions(
            "transcript", hook.command, self._directory(hook), self.workspace.root, home
        )

    def _program(self, hook: Hook) -> Program:
        project = hook.project or self.workspace.root
        variables = {"CLAUDE_PROJECT_DIR": str(project)}
        return Program(("bash", "-c", hook.command), self._directory(hook), variables, hook.command)

    def _directory(self, hook: Hook) -> Path:
        return hook.project or self.context.workspace

    def _input(self, hook: Hook, facts: Json) -> bytes:
        common = {
            "session_id": self.context.loop_id,
            "transcript_path": os.devnull,
            "cwd": str(self.context.workspace),
            "permission_mode": _PERMISSION_MODES.get(self.gate.settings.mode, "default"),
            "hook_event_name": hook.event,
        }
        # Compact and unescaped, since many hooks read it with `grep`.
        redacted = common | self.context.secrets.redact(facts)
        text = json.dumps(redacted, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="replace") + b"\n"
