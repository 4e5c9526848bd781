"""`/undo` and `/rewind`: a picker of requests, then the plan, then its outcome."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from fuse_client.daemon.wire import Json
from fuse_client.display.style import Paint, age
from fuse_client.errors import UsageError
from fuse_client.shell.conversation import Conversation
from fuse_client.shell.panels import Panel, Picker
from fuse_client.shell.prompts import Prompts
from fuse_client.shell.wrapping import flow
from fuse_proto.text import one_line

# A key, its hint, and what it changes in the plan.
_VARIANTS: dict[str, tuple[str, Json]] = {
    "b": ("both", {"only": "", "fork": False}),
    "f": ("files only", {"only": "files", "fork": False}),
    "c": ("conversation only", {"only": "conversation"}),
    "k": ("fork", {"fork": True}),
    "a": ("also what no call changed", {"all": True}),
}


@dataclass
class RewindPanel(Panel):
    title: str = field()
    lines: list[str]
    hints: dict[str, str]
    chosen: Callable[[str], None]

    def body(self, paint: Paint) -> list[str]:
        return self.lines

    def controls(self, width: int, paint: Paint, typed: str) -> list[str]:
        hints = [f"{paint(f'[{key}]', 'bold')} {hint}" for key, hint in self.hints.items()]
        return flow(hints, "   ", width)

    def press(self, key: str, typed: str) -> bool:
        if mine := key.lower() in self.hints:
            self.chosen(key.lower())
        return mine


@dataclass
class RewindDialog:
    conversation: Conversation
    prompts: Prompts
    show: Callable[[list[str]], None]
    # Closes the panel, and runs a step with the chosen value.
    then: Callable[[Callable[[str], Awaitable[None]]], Callable[[str], None]]
    switch_to: Callable[[str], Awaitable[None]]

    async def undo(self) -> None:
        if self.conversation.state.loop_id:
            await self._offer("undo", {})
        else:
            self.show(["Nothing to undo."])

    async def rewind(self, number: str = "") -> None:
        if number and not number.isdecimal():
            raise UsageError("Usage: /rewind [N] goes back to just before request N.")
        if not self.conversation.state.loop_id:
            self.show(["Nothing to rewind."])
        elif number:
            await self._offer("rewind", {"number": int(number), "only": "", "fork": False})
        elif requests := (await self.conversation.control("loop.requests"))["requests"]:
            choices = {str(request["number"]): _row(request) for request in requests}
            picker = Picker("Rewind to just before", choices, self.then(self.rewind))
            picker.cursor = len(choices) - 1
            self.prompts.open(picker)
        else:
            self.show(["Nothing to rewind."])

    async def _offer(self, kind: str, params: Json) -> None:
        plan = await self.conversation.control(f"loop.{kind}", **params)
        self.conversation.transcript.warn(plan["notices"])
        lines = list(map(one_line, plan["lines"]))
        keys = "a" * plan["uncertain"]
        if kind == "rewind":
            keys = ("bc" if params["only"] == "files" else "bfck") + keys
        if plan["empty"] and not keys:
            self.show([f"Nothing to {kind}.", *lines])
            return
        hints = {"n": "no"} if plan["empty"] else {"y": "yes", "n": "no"}
        hints |= {k: _VARIANTS[k][0] for k in keys if not _VARIANTS[k][1].items() <= params.items()}

        async def answered(key: str) -> None:
            if key == "y":
                await self._apply(kind, params | {"apply": True, "digest": plan["digest"]})
            elif key == "n":
                self.show(["Nothing was undone."])
            else:
                await self._offer(kind, params | _VARIANTS[key][1])

        title = f"Nothing to {kind}." if plan["empty"] else plan["question"]
        self.prompts.open(RewindPanel(title, lines, hints, self.then(answered)))

    async def _apply(self, kind: str, params: Json) -> None:
        done = await self.conversation.control(f"loop.{kind}", **params)
        if params.get("fork") and done.get("whole"):
            mode = self.conversation.state.facts["mode"]
            await self.switch_to(done["loop_id"])
            await self.conversation.change(mode=mode)
        self.show([one_line(line).replace("`fuse undo`", "/undo") for line in done["lines"]])
        if done.get("whole") and done["text"]:
            self.prompts.prefill(done["text"])


def _row(request: Json) -> str:
    text = one_line(" ".join(request["text"].split()))
    return f"{request['number']:>3}  {age(request['ts']):<9} {text}"
