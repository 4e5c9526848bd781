"""What the shell does with a line, an answer or an interrupt."""

import asyncio
import re
from contextlib import suppress

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import ThreadedCompleter
from prompt_toolkit.document import Document

from fuse_client.daemon.attachments import mentioned_files
from fuse_client.daemon.wire import ENDS, Json
from fuse_client.errors import ClientError, Disconnected
from fuse_client.shell.commands import BUILT_IN, Action, Commands
from fuse_client.shell.completion import ShellCompleter
from fuse_client.shell.conversation import Conversation
from fuse_client.shell.history import MessageHistory
from fuse_client.shell.pastes import Pastes
from fuse_client.shell.prompts import Prompts
from fuse_client.shell.scrollback import Scrollback
from fuse_proto.local import fuse_home
from fuse_proto.text import one_line, printable

_SLASH_CALL = re.compile(r"(/[^\s/]*)(?:\s+(.*))?", re.DOTALL)  # `/etc/hosts is…` is a message
_MAX_WAITING_ACTIONS = 256
_TICK_SECONDS = 1 / 8
_FAREWELL_SECONDS = 3  # a daemon that hangs must not keep the user from leaving


class Shell:
    def __init__(self, conversation: Conversation, screen: Scrollback) -> None:
        self.conversation = conversation
        self.screen = screen
        self.pastes = Pastes()
        self._history = MessageHistory(fuse_home())
        self._actions: asyncio.Queue[Action] = asyncio.Queue(_MAX_WAITING_ACTIONS)
        completer = ShellCompleter(
            lambda: self.commands.descriptions(),
            lambda: conversation.state.facts,
            conversation.offered_models,
        )
        self.draft = Buffer(
            history=self._history,
            completer=ThreadedCompleter(completer),
            complete_while_typing=True,
            tempfile_suffix=".md",
        )
        self.prompts = Prompts(screen, self.draft, self._answer)
        self.commands: Commands = Commands(
            conversation, screen, self.prompts, schedule=self.schedule, leave=self.leave
        )
        self.draft.on_text_changed += self._prepare_model_menu
        conversation.on_event = self._after_event
        conversation.on_reconnect = lambda: self.schedule(self._catch_up)

    def schedule(self, action: Action) -> None:
        """Actions run one at a time, in the order in which they were typed."""
        if self._actions.full():
            self.screen.say("Too much is waiting for the daemon. Try again.", "red", mark="✗")
        else:
            self._actions.put_nowait(action)

    async def work(self) -> None:
        while True:
            await self._attempt(await self._actions.get())

    async def animate(self) -> None:
        """Turns the spinner, and lets a waiting ask notice a pause in typing."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if self.conversation.state.working or self.conversation.state.asks:
                self.screen.redraw()

    @property
    def holds_command(self) -> bool:
        """Whether the input box holds a built-in command, which is one line."""
        return self.draft.text.partition(" ")[0].lower() in BUILT_IN

    async def paste_image(self) -> None:
        from fuse_client.shell.clipboard import clipboard_image

        image = {"data": await asyncio.to_thread(clipboard_image)}
        self.draft.insert_text(self.pastes.add_image(image))

    def unfold(self) -> None:
        transcript = self.conversation.transcript
        if transcript.folded is transcript.folded_diff:
            self._at_once(lambda: self.screen.page(transcript.folded))
        else:
            transcript.unfold()

    def submit(self) -> None:
        text = self.pastes.expand(self.draft.text).strip().encode(errors="replace").decode()
        if not text:
            return
        # Before the long pastes are expanded: an `@` in them attaches nothing.
        typed, workspace = self.draft.text, self.conversation.state.facts["workspace"]
        attachments = [*self.pastes.images_in(typed), *mentioned_files(typed, workspace)]
        self.draft.reset(append_to_history=True)
        slash = _SLASH_CALL.fullmatch(text)
        name = slash[1].lower() if slash else ""
        if slash and name in BUILT_IN:
            self.schedule(lambda: self._run_command(name, slash[2] or ""))
        elif slash:
            self.schedule(lambda: self._call_skill(name, text, attachments))
        elif text.startswith("!"):
            self.schedule(lambda: self._run_in_sandbox(text[1:].strip()))
        else:
            self.conversation.state.outbox.append(text)
            self.schedule(lambda: self._send(text, attachments))

    def interrupt(self) -> None:
        if self.conversation.state.working and self.conversation.connected:
            self._at_once(lambda: self.conversation.control("loop.interrupt"))
        elif self.conversation.state.waiting_messages:
            self.schedule(lambda: self.conversation.control("loop.interrupt"))

    def leave(self, finish: bool) -> None:
        async def leave() -> None:
            try:
                if finish:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self.conversation.finish(), _FAREWELL_SECONDS)
            finally:
                if not get_app().is_done:
                    get_app().exit()

        self._at_once(leave)

    def _prepare_model_menu(self, draft: Buffer) -> None:
        if draft.text == "/model" and self.conversation.usable_models is None:
            self.schedule(self.conversation.find_usable_models)

    def _answer(self, ask_id: str, answer: Json) -> None:
        self.conversation.state.settle(ask_id)
        self._at_once(lambda: self.conversation.control("loop.answer", ask_id=ask_id, **answer))

    async def _run_command(self, name: str, argument: str) -> None:
        self.screen.say(one_line(f"{name} {argument}".strip()), "cyan", mark=">")
        await self.commands.run(name, argument)

    async def _call_skill(self, name: str, text: str, attachments: list[Json]) -> None:
        if not await self.commands.is_skill(name):
            raise self.commands.unknown(name)
        self.conversation.state.outbox.append(text)
        await self._send(text, attachments)

    async def _run_in_sandbox(self, command: str) -> None:
        if not command:
            raise ClientError("Usage: !COMMAND runs a command in the sandbox.")
        await self.conversation.ready()
        await self.conversation.control("loop.run", command=command)

    async def _send(self, text: str, attachments: list[Json]) -> None:
        self.conversation.state.outbox.remove(text)
        self.conversation.state.unlogged.append(text)
        try:
            await self.conversation.send(text, attachments)
        except Disconnected:
            pass  # it may have arrived; `_catch_up` finds out
        except ClientError:
            self._hand_back([text])
            raise

    async def _catch_up(self) -> None:
        await self.conversation.catch_up()
        state = self.conversation.state
        # What the daemon has neither logged nor queued is lost, unless it goes back in the box.
        if state.last_seq >= state.facts.get("last_seq", 0):
            queued = state.facts.get("queue") or ()
            self._hand_back([text for text in state.unlogged if text not in queued])

    def _hand_back(self, texts: list[str]) -> None:
        for text in texts:
            self.conversation.state.claim(text)
        if texts:
            self.draft.document = Document("\n".join([*texts, self.draft.text]).rstrip("\n"))

    def _after_event(self, event: Json) -> None:
        kind, payload = event["kind"], event["payload"]
        state = self.conversation.state
        if kind in (*ENDS, "loop.settings"):
            self.schedule(self._catch_up)
        elif kind == "user.input" and not event["depth"]:
            logged = payload.get("typed") or payload["content"]
            if state.claim(logged):
                self._history.save(state.loop_id, logged)

    def _at_once(self, action: Action) -> None:
        get_app().create_background_task(self._attempt(action))

    async def _attempt(self, action: Action) -> None:
        try:
            await action()
        except Disconnected:
            self.screen.say("The daemon went away before it answered.", "red", mark="✗")
        except ClientError as error:
            self.screen.say(printable(str(error)), "red", mark="✗")
        self.screen.redraw()
