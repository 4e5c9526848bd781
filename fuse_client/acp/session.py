"""One conversation as the editor sees it: its updates, its prompts and its asks."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress

from acp import RequestError
from acp.connection import Connection

from fuse_client.acp import permissions, settings
from fuse_client.acp.daemon import INTERNAL_ERROR, DaemonClient
from fuse_client.acp.updates import UpdateTranslator, chunk, notice, tool_call
from fuse_client.daemon.wire import ENDS, Json, is_ask, settled_ask

_STOP_REASONS = {"refusal": "refusal", "turn_limit": "max_turn_requests"}


class _Prompt:
    def __init__(self, started: bool) -> None:
        # Whether the loop has taken it up, so that the next end is this prompt's.
        self.started, self.cancelled = started, False
        self.stop_reason: asyncio.Future[str] = asyncio.get_running_loop().create_future()


class EditorSession:
    def __init__(
        self, loop_id: str, client: Json, daemon: DaemonClient, editor: Connection
    ) -> None:
        self.id, self.facts = loop_id, Json()
        self.warnings: list[str] = []
        self._client, self._daemon, self._editor = client, daemon, editor
        self._translator = UpdateTranslator(client["cwd"])
        # It holds no more than the loop's log does.
        self.events: asyncio.Queue[Json] = asyncio.Queue()
        self._seq = self._replay_end = 0
        self._observing = False
        self._replayed = asyncio.Event()
        self._prompts: list[_Prompt] = []
        self._unanswered: dict[str, Json] = {}
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._truncated, self._cause = False, ""
        self._tasks: set[asyncio.Task[None]] = set()
        self.start_soon(self._relay())

    async def call(self, method: str, **params: object) -> Json:
        return await self._daemon.call(method, loop_id=self.id, client=self._client, **params)

    async def open(self, *, resume: bool, replay: bool = True) -> None:
        """Returns once the editor has had the history."""
        if resume:
            resumed = await self.call("loop.resume", interactive=True)
            self.warnings = resumed["warnings"]
        await self.describe()
        if not replay:
            self._seq = self.facts["last_seq"]
            self._unanswered = {ask["payload"]["ask_id"]: ask for ask in self.facts["asks"]}
        self._replay_end, self._observing = self.facts["last_seq"], True
        self._replayed.clear()
        await self.call("loop.observe", from_seq=self._seq, at_once=True)
        self._catch_up()
        await self._replayed.wait()

    async def describe(self) -> None:
        usable = self.facts.get("usable") or (await self.call("loop.models"))["models"]
        self.facts = await self.call("loop.describe") | {"usable": usable}
        # A session may be loaded from another folder than its own.
        self._translator.directory = self.facts["workspace"]
        self._translator.context_window = self.facts["context_window"]

    async def run(self, method: str, **params: object) -> str:
        """Starts work in the loop, and returns why it stopped."""
        self._prompts.append(prompt := _Prompt(started=False))
        # The daemon may hold the message already, so a withdrawn prompt is followed to its end.
        work = asyncio.create_task(self._run(prompt, method, params))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            # The editor withdrew the request. If it has gone, `leave` came first.
            prompt.cancelled = True
            if self._observing and prompt.started and not prompt.stop_reason.done():
                self.start_soon(self._interrupt())
            raise

    async def _run(self, prompt: _Prompt, method: str, params: Json) -> str:
        try:
            if not self._observing:
                await self.open(resume=True)
            await self.send(*map(notice, self.warnings))
            self.warnings, prompt.started = [], method != "loop.send"
            if prompt.cancelled:
                return "cancelled"
            await self.call(method, **params)
            return await prompt.stop_reason
        finally:
            self._prompts.remove(prompt)

    async def cancel(self) -> None:
        for prompt in self._prompts:
            prompt.cancelled = True
        await self._interrupt()

    async def _interrupt(self) -> None:
        await self.call("loop.interrupt")

    async def leave(self, *, refuse_asks: bool = True) -> None:
        """The work goes on in the daemon."""
        self._observing = False
        for task in self._tasks:
            task.cancel()
        for ask_id in list(self._asking) if refuse_asks else ():
            await self._answer(self._unanswered[ask_id]["payload"], None)
        self._end("cancelled", everyone=True)

    def fail(self, message: str) -> None:
        """The events have stopped. The next prompt picks them up where they did."""
        self._observing = False
        self._replayed.set()
        self._end(RequestError(INTERNAL_ERROR, message), everyone=True)

    async def send(self, *updates: Json) -> None:
        for update in updates:
            params = {"sessionId": self.id, "update": update}
            await self._editor.send_notification("session/update", params)

    def start_soon(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        async def run() -> None:
            with suppress(RequestError, ConnectionError):
                await work

        self._tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _relay(self) -> None:
        while True:
            event = await self.events.get()
            if event["seq"] > self._seq:
                self._seq = event["seq"]
                await self.send(*self._translator.translate(event))
                await self._follow(event, event["payload"], live=self._seq > self._replay_end)
                self._catch_up()

    async def _follow(self, event: Json, payload: Json, live: bool) -> None:
        kind = "" if event["depth"] else event["kind"]
        if is_ask(event):
            self._unanswered[payload["ask_id"]] = event
        elif ask_id := settled_ask(event):
            self._unanswered.pop(ask_id, None)
            if asking := self._asking.pop(ask_id, None):
                asking.cancel()
        elif kind == "user.input" and payload.get("by") != "fuse":
            if live and (own := next((p for p in self._prompts if not p.started), None)):
                own.started = True
                if own.cancelled:
                    self.start_soon(self._interrupt())
            else:
                await self.send(
                    chunk("user_message_chunk", payload.get("typed") or payload["content"])
                )
        elif kind == "model.call.end":
            self._truncated = payload.get("truncated", False)
        elif kind == "error":
            self._cause = payload.get("cause", "")
            if not live or self._cause in _STOP_REASONS:
                await self.send(notice(payload["err"]))
        elif kind == "loop.settings" and live:
            with suppress(RequestError):
                await self.describe()
            await self.send(*settings.updates(self.facts))
        elif kind in ENDS and live:
            self._observing = kind == "loop.parked"
            self._end(self._outcome(payload), everyone=not self._observing)

    def _outcome(self, end: Json) -> str | RequestError:
        if end["status"] == "error":
            return _STOP_REASONS.get(self._cause) or RequestError(INTERNAL_ERROR, end["content"])
        if end["status"] == "cancelled":
            return "cancelled"
        return "max_tokens" if self._truncated else "end_turn"

    def _end(self, outcome: str | RequestError, everyone: bool) -> None:
        for prompt in self._prompts:
            if prompt.stop_reason.done() or not (prompt.started or everyone):
                continue
            if prompt.cancelled or isinstance(outcome, str):
                prompt.stop_reason.set_result("cancelled" if prompt.cancelled else str(outcome))
            else:
                prompt.stop_reason.set_exception(outcome)

    def _catch_up(self) -> None:
        """An ask in the history may have its answer further on, so none is put before the end."""
        if self._seq >= self._replay_end:
            self._replayed.set()
            for ask_id in self._unanswered.keys() - self._asking.keys():
                self._asking[ask_id] = self.start_soon(self._put(self._unanswered[ask_id]))

    async def _put(self, event: Json) -> None:
        ask = event["payload"]
        call = self._translator.calls.get((event["node_id"], ask.get("tool_call_id")))
        # A question, or a connection that a command makes, is shown as a step of its own.
        call_id = call.id if call and call.name == ask["tool"] else ask["ask_id"]
        if is_apart := call_id == ask["ask_id"]:
            await self.send(tool_call(call_id, permissions.title(ask), ask.get("tool", "")))
        request = permissions.permission_request(ask, call_id, self._translator.directory)
        reply = None
        try:
            with suppress(RequestError):
                params = {"sessionId": self.id} | request
                reply = await self._editor.send_request("session/request_permission", params)
            await self._answer(ask, reply)
        finally:
            if is_apart:
                refused = permissions.answer_for(ask, reply) == permissions.answer_for(ask, None)
                status = {"toolCallId": call_id, "status": "failed" if refused else "completed"}
                await self.send({"sessionUpdate": "tool_call_update"} | status)

    async def _answer(self, ask: Json, reply: object) -> None:
        with suppress(RequestError):  # A terminal may have been quicker.
            answer = permissions.answer_for(ask, reply)
            await self.call("loop.answer", ask_id=ask["ask_id"], **answer)
