"""The shell's one loop: starts it at the first message, follows it, and finds it again."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from fuse_client.daemon.connection import dial, dial_or_start
from fuse_client.daemon.link import DaemonLink
from fuse_client.daemon.wire import ENDS, Json
from fuse_client.errors import ClientError, Disconnected, Refused
from fuse_client.shell.scrollback import Scrollback
from fuse_client.shell.state import LoopView
from fuse_client.shell.transcript import Transcript
from fuse_proto.local import fuse_home, socket_path
from fuse_proto.text import printable

_REPLAYED_EVENTS = 400
_REPLAYED_STEPS = 24
_STEPS = ("user.input", "model.call.end", "tool.result")
_REDIAL_SECONDS = 0.5


class Conversation:
    def __init__(
        self, link: socket.socket, settings: Json, facts: Json, screen: Scrollback, *, verbose: bool
    ) -> None:
        self.settings = settings
        self.state = LoopView(facts)
        self.transcript = Transcript(screen, verbose=verbose)
        self.on_event: Callable[[Json], None] = lambda event: None
        self.on_reconnect: Callable[[], None] = lambda: None
        self.usable_models: list[str] | None = None
        self._screen = screen
        self._link: DaemonLink | None = DaemonLink(link, self._notified)
        self._connected = asyncio.Event()
        self._observing = False
        self._ended = False
        # Another client opened the loop, so it has that one's environment and `--approve-all`.
        self._foreign = False
        self._held: list[Json] | None = None  # events wait here while a replay arrives
        self._arrived = asyncio.Event()

    @property
    def connected(self) -> bool:
        return self._link is not None

    async def call(self, method: str, **params: object) -> Json:
        if not self._link:
            (await asyncio.to_thread(dial_or_start)).link.close()
            await self._connected.wait()
        if not self._link:
            raise Disconnected
        return await self._link.call(method, **params)

    async def control(self, method: str, **params: object) -> Json:
        """Calls a method on this loop, which wakes with these settings if it sleeps."""
        lasting = {name: self.settings.get(name) for name in ("answers", "trace")}
        return await self.call(method, loop_id=self.state.loop_id, **lasting, **params)

    async def send(self, text: str, attachments: list[Json]) -> None:
        if self.state.loop_id:
            await self.ready()
            await self.control("loop.send", input=text, attachments=attachments)
        else:
            await self._start(text, attachments=attachments)

    async def ready(self) -> None:
        """Starts or resumes the loop if needed, and subscribes to its events."""
        if not self.state.loop_id:
            await self._start("")
        elif self._ended or (self._foreign and not self.state.working):
            resumed = await self.control("loop.resume", interactive=True)
            self.transcript.warn(resumed.get("warnings"))
            self._ended = self._foreign = self._observing = False
            await self.refresh()  # a mode chosen for the finished run has lapsed
        await self._observe()

    async def open(self, loop_id: str) -> None:
        """Leaves the present loop for another, or for a new one if `loop_id` is empty."""
        if self.state.loop_id:
            await self.control("loop.unobserve")
        self.transcript.end_answer()
        self.state = LoopView(self.state.facts, loop_id, outbox=self.state.outbox)
        self._observing = self._ended = False
        self._foreign = bool(loop_id)
        if loop_id:
            await self._replay()
        await self.refresh()

    async def finish(self) -> None:
        if self.state.loop_id and self._link and not self._ended:
            with suppress(Refused):  # it was removed, or another process has taken it up
                await self.control("loop.finish")

    async def change(self, **choice: str) -> None:
        if self.state.loop_id:
            await self.ready()
            await self.control("loop.set", **choice)
        await self.refresh(**choice)
        self.settings |= choice

    async def find_usable_models(self) -> None:
        self.usable_models = (await self.call("loop.models"))["models"]

    def offered_models(self) -> dict[str, str]:
        """Alias to id, for the present model and those that can answer."""
        facts = self.state.facts
        offered = (*(self.usable_models or ()), facts["model"])
        return {each["alias"]: each["id"] for each in facts["models"] if each["alias"] in offered}

    async def refresh(self, **choice: str) -> None:
        if self.state.loop_id:
            self.state.describe(await self.control("loop.describe"))
        else:
            chosen = {key: self.settings[key] for key in ("model", "mode") if key in self.settings}
            self.state.describe(await self.call("loop.describe", **chosen | choice))
        self.transcript.warn(self.state.facts.get("warnings"))

    async def catch_up(self) -> None:
        if self.state.loop_id:
            await self._observe()
        await self.refresh()

    async def stay_connected(self) -> None:
        while self._link:
            self._connected.set()
            await self._link.serve()
            self._connected.clear()
            self._link, self._observing = None, False
            self._arrived.set()
            self.state.asks.clear()
            self.state.working_since = None
            self._link = DaemonLink(await self._redial(), self._notified)
            self._screen.say("Reconnected to the daemon.", "dim")
            self.on_reconnect()

    async def _redial(self) -> socket.socket:
        await asyncio.sleep(_REDIAL_SECONDS)
        # A daemon that was stopped on purpose removes its socket, and should stay stopped.
        if os.path.exists(socket_path(fuse_home())):
            self._screen.say("Lost the daemon. Reconnecting…", "yellow", mark="!")
            try:
                return (await asyncio.to_thread(dial_or_start)).link
            except ClientError as error:
                self._screen.say(printable(str(error)), "red", mark="✗")
        else:
            message = "The daemon has stopped. Your next message starts it and reconnects."
            self._screen.say(message, "yellow", mark="!")
        while not (daemon := await asyncio.to_thread(dial)):
            await asyncio.sleep(_REDIAL_SECONDS)
        return daemon.link

    async def _start(self, task: str, **extras: object) -> None:
        params = self.settings | extras
        started = await self.call("loop.start", task=task, interactive=True, **params)
        self.state.loop_id = started["loop_id"]
        self.transcript.warn(started.get("warnings"))
        await self._observe()

    async def _observe(self) -> None:
        if not self._observing:
            self._observing = True
            await self.control("loop.observe", from_seq=self.state.last_seq)

    async def _replay(self) -> None:
        """Draws only the end of the log, so that a long conversation opens as fast as a short."""
        held: list[Json] = []
        self._held = held
        self._observing = True
        try:
            observed = await self.control("loop.observe", from_seq=0, tail=_REPLAYED_EVENTS)
            while self._link and (held[-1]["seq"] if held else 0) < observed["last_seq"]:
                self._arrived.clear()
                await self._arrived.wait()
        finally:
            self._held = None
        steps = [event["seq"] for event in held if event["kind"] in _STEPS]
        first = steps[-_REPLAYED_STEPS] if len(steps) > _REPLAYED_STEPS else 0
        if held and (first or held[0]["seq"] > 1):
            hint = f"fuse attach {self.state.loop_id} 2>&1 | less"
            self._screen.say(f"… Earlier turns: {hint}", "dim")
        for event in held:
            if event["seq"] >= first:
                self.transcript.show(event, self.state)
            self._take(event)

    def _notified(self, method: str, params: Json) -> None:
        if params.get("loop_id") != self.state.loop_id:
            return
        if method == "loop.error":
            self._observing = False
            self.state.stop_work()
            self._screen.say(printable(params["message"]), "red", mark="✗")
        elif method == "loop.event" and self._held is not None:
            self._held.append(params["event"])
            self._arrived.set()
        elif method == "loop.event" and (event := params["event"])["seq"] > self.state.last_seq:
            self.transcript.show(event, self.state)
            self._take(event)
            self.on_event(event)
        self._screen.redraw()

    def _take(self, event: Json) -> None:
        self.state.apply(event)
        if event["kind"] in (*ENDS, "user.input"):
            self._ended = event["kind"] == "loop.finished"
            self._observing = not self._ended
