"""Shows one panel at a time, and decides when a key may answer it.

A key answers an ask only if the ask was on the screen first and the user had paused in typing.
"""

import select
import time
from collections.abc import Callable

from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document

from fuse_client.daemon.wire import Json
from fuse_client.display import fetches
from fuse_client.errors import ClientError
from fuse_client.shell.panels import ApprovalPanel, Panel, PlanPanel, QuestionPanel
from fuse_client.shell.scrollback import Scrollback
from fuse_client.shell.state import LoopView
from fuse_client.shell.wrapping import wrap

_TYPING_PAUSE_SECONDS = 1.0
_BETWEEN_ASKS_SECONDS = 0.4  # a double tap must not answer the next one


class Prompts:
    def __init__(
        self, screen: Scrollback, draft: Buffer, answer: Callable[[str, Json], None]
    ) -> None:
        self.field = Buffer(multiline=False)
        self.dialog: Panel | None = None  # opened by the user, so it goes before any ask
        self.rows: list[str] = []
        self._screen = screen
        self._draft = draft
        self._answer = answer
        self._ask_id = ""
        self._ask: Panel | None = None
        self._waiting = 0
        self._shown = self._armed = False
        self._quiet_at = 0.0
        self._body: tuple[tuple[Panel, int], list[str]] | None = None
        self._printed: Panel | None = None
        draft.on_text_changed += self._typed

    @property
    def active(self) -> Panel | None:
        return self.dialog or (self._ask if self._armed else None)

    @property
    def takes_text(self) -> bool:
        return bool(self.active and self.active.placeholder)

    def open(self, dialog: Panel | None) -> None:
        self.dialog = dialog
        self.field.reset()
        self._hold(_BETWEEN_ASKS_SECONDS)

    def prefill(self, text: str) -> None:
        """Puts a message in the input box for editing, before whatever is typed there."""
        self._draft.document = Document("\n".join(filter(None, [text, self._draft.text])))

    async def edit_plan(self) -> None:
        from fuse_client.display.editor import edit

        if isinstance(panel := self.active, PlanPanel):
            edited = await run_in_terminal(lambda: edit(panel.text), in_executor=True)
            if not edited:
                raise ClientError("The editor gave no plan, so it is unchanged. Check $EDITOR.")
            panel.edited, panel.title, self._body, self._printed = edited, "Your plan", None, None

    def press(self, key: str) -> bool:
        return bool(self.active and self.active.press(key, self.field.text))

    def update(self, state: LoopView, room: int) -> None:
        """Call just before drawing. `room` is how many rows the panel may have."""
        ask_id, self._waiting = next(iter(state.asks), ""), len(state.asks)
        if ask_id != self._ask_id:
            self._turn_to(ask_id, state)
        if self._ask and not self._armed and not self.dialog:
            unread_keys = select.select([0], [], [], 0)[0]
            commanding = self._draft.text.startswith("/")
            self._armed = time.monotonic() >= self._quiet_at and not (unread_keys or commanding)
            if self._armed and not self._shown:
                # Made only now, and never changed: a key answers no more than was on the screen.
                self._ask = self._panel(state.asks[ask_id], state)
                self._shown = True
                self._screen.output.bell()
        panel = self.dialog or (self._ask if self._shown else None)
        self.rows = self._draw(panel, room) if panel else []

    def _draw(self, panel: Panel, room: int) -> list[str]:
        paint, width = self._screen.paint, self._screen.width - 3
        colour = "cyan" if self.dialog else "yellow"
        title = paint(panel.title, f"{colour} bold")
        if not self.dialog and self._waiting > 1:
            title += paint(f" · {self._waiting - 1} more waiting", "dim")
        controls = [paint("Keys go to your message until you pause.", "dim")]
        if self.active:
            controls = panel.controls(width, paint, self.field.text)
        head, foot = wrap(title, width), [row for line in controls for row in wrap(line, width)]
        body = self._fitted_body(panel, width, room - len(head) - len(foot) - 1)
        rows = [*head, *body, *[""] * bool(body), *foot]
        return [f"{paint('┃', colour)} {row}" for row in rows[-max(room, 1) :]]

    def _fitted_body(self, panel: Panel, width: int, room: int) -> list[str]:
        """Returns the panel's body. One that does not fit is printed whole in the scrollback."""
        paint = self._screen.paint
        if not self._body or self._body[0] != (panel, width):
            wrapped = [row for line in panel.body(paint) for row in wrap(line, width, "  ")]
            self._body = ((panel, width), wrapped)
        rows = self._body[1]
        if len(rows) <= max(room, 0):
            return rows
        if self._printed is not panel:
            self._printed = panel
            whole = [f"{paint('┃', 'dim')} {row}" for row in [panel.title, *rows]]
            self._screen.add(whole, spaced=True)
        start, end = rows[: max(room - 3, 0)], rows[-2:] if room > 3 else []
        hidden = len(rows) - len(start) - len(end)
        return [*start, paint(f"… {hidden} more lines: scroll up to read all", "yellow"), *end]

    def _turn_to(self, ask_id: str, state: LoopView) -> None:
        if self._ask:
            self._hold(_BETWEEN_ASKS_SECONDS)
        if not self.dialog:
            self.field.reset()
        self._ask_id, self._ask, self._shown, self._armed = ask_id, None, False, False
        if event := state.asks.get(ask_id):
            self._ask = self._panel(event, state)
            if fetches.by_host(event["payload"]):
                self._hold(fetches.GATHER_SECONDS)

    def _panel(self, event: Json, state: LoopView) -> Panel:
        ask = fetches.gathered(event["payload"], [each["payload"] for each in state.asks.values()])

        def answered(answer: Json) -> None:
            self._hold(_BETWEEN_ASKS_SECONDS)
            for each in fetches.answers(ask, answer):
                if (ask_id := each.pop("ask_id")) in state.asks:
                    self._answer(ask_id, each)

        if ask.get("plan"):
            return PlanPanel(ask, answered)
        return (QuestionPanel if event["kind"] == "question.ask" else ApprovalPanel)(ask, answered)

    def _typed(self, draft: Buffer) -> None:
        self._hold(_TYPING_PAUSE_SECONDS)

    def _hold(self, seconds: float) -> None:
        self._armed = False
        self._quiet_at = max(self._quiet_at, time.monotonic() + seconds)
