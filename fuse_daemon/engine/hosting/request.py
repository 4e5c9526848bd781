"""One request of a loop: from the user's input to the final answer."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from msgspec import Struct, field

from fuse_daemon.core.context_payloads import InputReady
from fuse_daemon.core.errors import Forbidden, FuseError, LimitReached
from fuse_daemon.core.events import ROOT, Draft, Json
from fuse_daemon.core.payloads import Notice, UserInput
from fuse_daemon.engine.answer_schema import SchemaMismatch, conforming, instruction
from fuse_daemon.engine.hosting.attachments import MessageExtras
from fuse_daemon.engine.hosting.interfaces import LoopParts
from fuse_daemon.engine.hosting.journal import Journal
from fuse_daemon.engine.tool import ToolResult
from fuse_daemon.services.models.base import ModelError, ToolCall
from fuse_daemon.services.store.base import Mail

_SCHEMA_RETRIES = 2


class RequestRunner(Struct):
    journal: Journal
    parts: LoopParts
    # What the user has sent that the model has not seen yet.
    queue: list[Mail]
    _instructed: bool = False
    # The logged messages whose attached files have yet to be read.
    _unread: list[UserInput] = field(default_factory=list)

    async def take_input(self) -> bool:
        if self.queue or self.journal.state.answer is None:
            await self._tell_of_jobs()
        taken = False
        while self.queue:
            taken |= await self._admit(await self._log_input())
        return taken

    async def _log_input(self) -> UserInput:
        mail, turn = self.queue[0], self.parts.agent.history.turn + 1
        content = typed = mail.body["input"]
        try:
            for extension in self.parts.extensions:
                content = await extension.expand_input(content)
        finally:
            # Logged even if it could not be expanded, or it would be tried for ever.
            held = any(extension.holds_input(typed) for extension in self.parts.extensions)
            message = UserInput(turn, content, typed if content != typed else "", held=held)
            message = MessageExtras.of_mail(mail.body).added_to(message)
            with anyio.CancelScope(shield=True):
                draft = Draft.of(message, ROOT, turn)
                await self.journal.emit(draft, status="running", consumed=[mail.id])
                self.queue.remove(mail)
        self._unread.append(message)
        return message

    async def _admit(self, message: UserInput, *, alone: bool = False) -> bool:
        """Whether the model gets it. The refusal of a request's only message ends the request."""
        if message.held:
            content, typed = message.content, message.typed or message.content
            try:
                for extension in self.parts.extensions:
                    content = await extension.prepare_input(typed, content)
            except (Forbidden, LimitReached) as error:
                self._unread.remove(message)
                if alone:
                    raise
                await self.journal.emit(Draft.of(Notice(str(error))))
                return False
            await self.journal.emit(Draft.of(InputReady(content), ROOT, message.turn))
        await self._read_attachments()
        return True

    async def _read_attachments(self) -> None:
        """With the agent's own tools, so that the gate, the sandbox and redaction all hold."""
        agent, messages, self._unread = self.parts.agent, self._unread, []
        for path in (path for message in messages for path in message.files):
            tool = "list_directory" if path.endswith("/") else "read_file"
            call = ToolCall(_call_id(), tool, {"path": path})
            dispatcher, turn = agent.services.dispatcher, agent.history.turn
            await dispatcher.run(call, agent.tools(), ROOT, turn, attached=True)

    async def answer(self) -> str:
        agent, extensions = self.parts.agent, self.parts.extensions
        if self.queue or self.journal.state.answer is None:
            await self._tell_of_jobs()
        first, self._unread = None, []
        while self.queue and not (first and first.held):
            first = await self._log_input()
        if not first and agent.history.held and self.journal.state.answer is None:
            raise FuseError("This stopped before the model got your last message. Send it again.")
        async with self.open():
            if first:
                await self._admit(first, alone=True)
            if first and first.held:
                await self.take_input()
            if not self._instructed:
                agent.instructions = [
                    *agent.instructions,
                    *[await p.instructions() for p in extensions],
                ]
                self._instructed = True
            # After a crash the model's answer may be there already.
            answer = self.journal.state.answer
            if answer is None:
                await self._tell_of_jobs()
                answer = await agent.run()
            if faults := "\n\n".join(
                filter(None, [await p.critique(answer, ROOT) for p in extensions])
            ):
                answer = await self._repair(faults) or answer
            if schema := self.journal.state.output_schema:
                return await self._conform(answer, schema)
            for extension in extensions:
                answer = await extension.annotate(answer, ROOT)
            return answer

    async def _tell_of_jobs(self) -> None:
        """Only before a model call that is due anyway: the end of a job starts none."""
        if news := "\n".join(self.journal.state.job_news.values()):
            turn = self.parts.agent.history.turn + 1
            await self.journal.emit(
                Draft.of(UserInput(turn, news, by="fuse"), ROOT, turn), status="running"
            )

    async def _repair(self, faults: str) -> str:
        """Asks the model to fix its answer. Returns "" on a failure, so the first one is kept."""
        turn = self.parts.agent.history.turn + 1
        await self.journal.emit(Draft.of(UserInput(turn, faults, by="fuse"), ROOT, turn))
        try:
            return await self.parts.agent.run()
        except (ModelError, LimitReached) as error:
            await self.journal.emit(Draft.of(Notice(f"The repair failed: {error}")))
            return ""

    async def _conform(self, answer: str, schema: str, retries: int = _SCHEMA_RETRIES) -> str:
        try:
            return await anyio.to_thread.run_sync(conforming, answer, schema)
        except SchemaMismatch as mismatch:
            fault = f"The answer does not fit the output schema: {mismatch}."
        if not retries:
            raise FuseError(f"{fault} Loosen the schema, or try a stronger model.")
        turn = self.parts.agent.history.turn + 1
        again = UserInput(turn, f"{fault}\n\n{instruction(schema)}", by="fuse")
        notice = Notice(f"{fault} Asking again.")
        await self.journal.emit(Draft.of(notice), Draft.of(again, ROOT, turn))
        return await self._conform(await self.parts.agent.run(), schema, retries - 1)

    async def compact(self) -> str:
        if not await self.parts.agent.compact():
            await self.journal.emit(Draft.of(Notice("There is nothing to compact yet.")))
        return ""

    async def run_typed(self, command: str) -> str:
        async with self.open():
            await self.call_tool("bash", {"command": command}, typed_by_user=True)
        return ""

    async def call_tool(self, name: str, args: Json, typed_by_user: bool = False) -> ToolResult:
        """Runs a call that no model made. It passes the same gate."""
        agent, call = self.parts.agent, ToolCall(_call_id(), name, args)
        dispatcher, turn = agent.services.dispatcher, agent.history.turn
        return await dispatcher.run(call, agent.tools(), ROOT, turn, typed_by_user)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        try:
            for extension in self.parts.extensions:
                await extension.begin_request()
            yield
        finally:
            with anyio.CancelScope(shield=True):
                for extension in self.parts.extensions:
                    await extension.end_request()


def _call_id() -> str:
    return f"call_{os.urandom(8).hex()}"
