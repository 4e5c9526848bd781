"""Slash commands."""

from collections.abc import Awaitable, Callable

from prompt_toolkit.application import run_in_terminal

from fuse_client.display import modes
from fuse_client.display.style import age, clip
from fuse_client.errors import UsageError
from fuse_client.options import MODES, mode_named, nearest
from fuse_client.shell.conversation import Conversation
from fuse_client.shell.panels import Picker
from fuse_client.shell.prompts import Prompts
from fuse_client.shell.reports import Reports
from fuse_client.shell.rewind import RewindDialog
from fuse_client.shell.scrollback import Scrollback
from fuse_client.shell.trust import ask_for_trust
from fuse_client.shell.wrapping import wrap
from fuse_proto.text import one_line

Action = Callable[[], Awaitable[object]]

# Name to (argument, description).
BUILT_IN = {
    "/help": ("", "Show the commands and keys"),
    "/model": ("[ALIAS]", "Switch the model"),
    "/mode": ("[NAME]", "Show or set the permission mode"),
    "/verbose": ("", "Show whole tool output, or fold it again"),
    "/approvals": ("", "Waiting approvals, and this session's grants"),
    "/queue": ("", "Messages that wait for the next turn"),
    "/agents": ("", "The subagent tree"),
    "/jobs": ("", "Background jobs in the sandbox"),
    "/mcp": ("", "MCP servers and their state"),
    "/review": ("", "What this conversation has done, on one screen"),
    "/diff": ("", "What this conversation has changed"),
    "/undo": ("", "Take back the latest request's changes"),
    "/rewind": ("[N]", "Go back to before any request"),
    "/context": ("", "The window's use, and what was loaded or skipped"),
    "/cost": ("", "Tokens and cost so far"),
    "/compact": ("", "Summarize the conversation to make room"),
    "/clear": ("", "Start a new conversation"),
    "/resume": ("[ID]", "Open an earlier conversation"),
    "/audit": ("", "The latest permission decisions"),
    "/trust": ("", "See and approve what this repository would run"),
    "/detach": ("", "Leave, and let the work go on"),
    "/exit": ("", "End the work and its jobs, and leave"),
    "/quit": ("", "The same as /exit"),
}
_KEYS = {
    "Enter": "Send; while fuse works, queue",
    "Ctrl+J": "New line",
    "Esc": "Interrupt",
    "Esc Esc": "Rewind",
    "Shift+Tab": "Cycle the modes: careful, autonomous, plan",
    "@, !": "Attach a file; run a command in the sandbox",
    "Ctrl+V": "Paste an image",
    "Ctrl+R": "Search earlier messages",
    "Ctrl+G": "Write in $EDITOR",
    "Ctrl+O": "Show the latest folded output",
    "Ctrl+D": "Leave; work in progress goes on",
}


class Commands:
    def __init__(
        self,
        conversation: Conversation,
        screen: Scrollback,
        prompts: Prompts,
        *,
        schedule: Callable[[Action], None],
        leave: Callable[[bool], None],
    ) -> None:
        self._conversation = conversation
        self._screen = screen
        self._prompts = prompts
        self._schedule = schedule
        self._leave = leave
        self._reports = Reports(conversation, screen)
        self._rewinds = RewindDialog(conversation, prompts, self._show, self._then, self._resume)

    def descriptions(self) -> dict[str, str]:
        described = {name: description for name, (_, description) in BUILT_IN.items()}
        for skill in self._conversation.state.facts["skills"]:
            described.setdefault(
                one_line(skill["command"]), clip(one_line(skill["description"]), 60)
            )
        return described

    async def is_skill(self, name: str) -> bool:
        if name not in self.descriptions():
            await self._conversation.refresh()  # it may have been written a moment ago
        return name in self.descriptions()

    def unknown(self, name: str) -> UsageError:
        guess = nearest(name, tuple(self.descriptions()))
        hint = f"Did you mean {guess}? " if guess else ""
        return UsageError(f"Unknown command {name}. {hint}Usage: /help lists the commands.")

    async def run(self, name: str, argument: str) -> None:
        """`/name` is the method `name` of `Reports`, or `_name` of this class."""
        if argument and not BUILT_IN[name][0]:
            raise UsageError(f"Usage: {name} takes no argument.")
        if name == "/diff":
            await self._screen.page([f"  {line}" for line in await self._reports.diff()])
        elif report := getattr(self._reports, name[1:], None):
            self._show(await report())
        else:
            command = getattr(self, f"_{name[1:]}")
            await (command(argument) if BUILT_IN[name][0] else command())

    def _show(self, lines: list[str]) -> None:
        width = self._screen.width - 1
        self._screen.add([row for line in lines for row in wrap(f"  {line}", width, "    ")])

    def _table(self, rows: dict[str, str]) -> list[str]:
        width, paint = self._screen.width - 1, self._screen.paint
        return [
            row[2:]
            for name, text in rows.items()
            for row in wrap(f"  {paint(f'{name:<15}', 'bold')} {text}", width, " " * 18)
        ]

    async def _help(self) -> None:
        commands = {
            f"{name} {BUILT_IN.get(name, ('',))[0]}": description
            for name, description in self.descriptions().items()
        }
        self._show([*self._table(commands), "", *self._table(_KEYS)])

    async def _mode(self, name: str) -> None:
        if not name:
            facts = self._conversation.state.facts
            active = facts["mode"]
            marked = {
                f"{'*' if each == active else ' '} {each}": modes.note(each, facts)
                for each in MODES
            }
            self._show([f"mode: {active}", *self._table(marked)])
        elif (mode := mode_named(name)) not in MODES:
            raise UsageError(f"Unknown mode {name!r}. Usage: /mode [{'|'.join(MODES)}]")
        else:
            await self._conversation.change(mode=mode)
            self._show([f"The mode is {mode} from the next turn."])

    async def _model(self, alias: str) -> None:
        await self._conversation.refresh()
        await self._conversation.find_usable_models()
        facts, offered = self._conversation.state.facts, self._conversation.offered_models()
        models = {name: one_line(f"{name:<16} {model_id}") for name, model_id in offered.items()}
        # A name that is typed out may be any alias, as a gateway need not list all that it serves.
        aliases = [model["alias"] for model in facts["models"]]
        known = {name.lower(): name for name in aliases} | {name: name for name in aliases}
        if not alias:
            cursor = list(models).index(facts["model"]) if facts["model"] in models else 0
            self._prompts.open(Picker("Model", models, self._then(self._model), cursor=cursor))
        elif not (chosen := known.get(alias) or known.get(alias.lower())):
            raise UsageError(f"Unknown model {alias!r}. Usage: /model [{' | '.join(models)}]")
        else:
            await self._conversation.change(model=chosen)
            self._show([f"The model is {one_line(chosen)} from the next turn."])

    async def _verbose(self) -> None:
        transcript = self._conversation.transcript
        transcript.verbose = not transcript.verbose
        self._show([f"Verbose is {'on' if transcript.verbose else 'off'}."])

    async def _trust(self) -> None:
        workspace = self._conversation.state.facts["workspace"]
        await run_in_terminal(lambda: ask_for_trust(workspace), in_executor=True)
        await self._conversation.refresh()

    async def _undo(self) -> None:
        await self._rewinds.undo()

    async def _rewind(self, number: str) -> None:
        await self._rewinds.rewind(number)

    async def _compact(self) -> None:
        if not self._conversation.state.last_seq:
            self._show(["Nothing to compact yet."])
            return
        await self._conversation.ready()
        seen = self._conversation.state.last_seq
        await self._conversation.control("loop.compact")
        if self._conversation.state.last_seq == seen:
            self._conversation.state.start_work()

    async def _clear(self) -> None:
        facts = self._conversation.state.facts
        self._conversation.settings |= {"model": facts["model"], "mode": facts["mode"]}
        await self._put_aside()
        await self._conversation.open("")
        self._show(["A new conversation starts with your next message."])

    async def _resume(self, wanted: str) -> None:
        conversation = self._conversation
        if wanted:
            loop_id = (await conversation.call("loop.find", loop_id=wanted))["loop_id"]
            if loop_id != conversation.state.loop_id:
                await self._put_aside()
                await conversation.open(loop_id)
            self._screen.say(f"You are in conversation {loop_id}.", "dim")
            return
        listed = await conversation.call("loop.list", cwd=conversation.state.facts["workspace"])
        choices = {
            loop["loop_id"]: f"{age(loop['updated']):<9} {one_line(loop['title'])}"
            for loop in listed["loops"]
            if loop["loop_id"] != conversation.state.loop_id
        }
        if choices:
            self._prompts.open(Picker("Resume", choices, self._then(self._resume)))
        else:
            self._show(["This directory has no other conversation."])

    async def _put_aside(self) -> None:
        state = self._conversation.state
        if state.working:
            self._show([f"The work goes on. To follow it: /resume {state.loop_id}"])
        elif state.loop_id:
            await self._conversation.finish()

    async def _detach(self) -> None:
        self._leave(False)

    async def _exit(self) -> None:
        self._leave(True)

    _quit = _exit

    def _then(self, command: Callable[[str], Awaitable[None]]) -> Callable[[str], None]:
        def chosen(value: str) -> None:
            self._prompts.open(None)
            self._schedule(lambda: command(value))

        return chosen
