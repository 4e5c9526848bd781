"""One request of a loop: from the user's input to the final answer."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from msgspec import Struct

from fuse_daemon.core.context_payloads import InputReady
from fuse_daemon.core.errors import Forbidden, FuseError, LimitReached
from fuse_daemon.core.events import ROOT, Draft, Json
from fuse_daemon.core.payloads import Notice, UserInput
from fuse_daemon.engine.hosting.interfaces import LoopParts
from fuse_daemon.engine.hosting.journal import Journal
from fuse_daemon.engine.tool import ToolResult
from fuse_daemon.services.models.base import ModelError, ToolCall
from fuse_daemon.services.store.base import Mail


class RequestRunner(Struct):
    journal: Journal
    parts: LoopParts
    # What the user has sent that the model has not seen yet.
    queue: list[Mail]
    _instructed: bool = False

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
            with anyio.CancelScope(shield=True):
                draft = Draft.of(message, ROOT, turn)
                await self.journal.emit(draft, status="running", consumed=[mail.id])
                self.queue.remove(mail)
        return message

    async def _admit(self, message: UserInput, *, alone: bool = False) -> bool:
        """Whether the model gets it. The refusal of a request's only message ends the request."""
        if message.held:
            content, typed = message.content, message.typed or message.content
            try:
                for extension in self.parts.extensions:
                    content = await extension.prepare_input(typed, content)
            except (Forbidden, LimitReached) as error:
                if alone:
                    raise
                await self.journal.emit(Draft.of(Notice(str(error))))
                return False
            await self.journal.emit(Draft.of(InputReady(content), ROOT, message.turn))
        return True

    async def answer(self) -> str:
        agent, extensions = self.parts.agent, self.parts.extensions
        if self.queue or self.journal.state.answer is None:
            await self._tell_of_jobs()
        first = None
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
        agent, call = self.parts.agent, ToolCall(f"call_{os.urandom(8).hex()}", name, args)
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
