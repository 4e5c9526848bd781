"""The live area at the foot of the terminal: activity, a panel, the input box, the status line."""

from collections.abc import Callable
from functools import lru_cache

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from prompt_toolkit.layout import (
    BufferControl,
    ConditionalContainer,
    Container,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.processors import AfterInput
from prompt_toolkit.widgets import SearchToolbar

from fuse_client.display.style import clip
from fuse_client.shell.live import activity_rows, status_rows
from fuse_client.shell.shell import Shell

_HINT = "Ask for anything. / for commands, @ for files, ! to run"
# It must not invite a sentence, whose first letter could be an answer.
_ANSWER_HINT = "Press a key from above, or Esc"
_MAX_INPUT_ROWS = 10
_MAX_MENU_ROWS = 7
_FRAME_ROWS = 4  # two rules, a gap, and a row that keeps the live area off the top edge


class LiveArea:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        prompts = shell.prompts
        search = SearchToolbar(backward_search_prompt="  search history: ", ignore_case=True)
        self._draft = self._input(
            shell.draft, lambda: _ANSWER_HINT if prompts.rows else _HINT, search
        )
        self._field = self._input(
            prompts.field, lambda: prompts.active.placeholder if prompts.active else "", None
        )
        takes_text = Condition(lambda: prompts.takes_text)
        parts: list[Container] = [
            _rows(self._above),
            ConditionalContainer(self._draft, ~takes_text),
            ConditionalContainer(self._field, takes_text),
            HSplit([search]),
            _rows(self._below),
            Window(height=Dimension(preferred=0), always_hide_cursor=True),
        ]
        self.layout = Layout(HSplit(parts), focused_element=self._draft)

    def update(self) -> None:
        room = self._shell.screen.height - _FRAME_ROWS - len(self._status()) - 1
        self._shell.prompts.update(self._shell.conversation.state, room)
        self.focus()

    def focus(self) -> None:
        if not self.layout.is_searching:
            self.layout.focus(self._field if self._shell.prompts.takes_text else self._draft)

    def _input(
        self, buffer: Buffer, hint: Callable[[], str], search: SearchToolbar | None
    ) -> Window:
        screen = self._shell.screen

        def placeholder() -> StyleAndTextTuples:
            if buffer.text or is_searching():  # a search shows its match in the empty box
                return []
            return _fragments(screen.paint(clip(hint(), screen.width - 4), "dim"))

        return Window(
            BufferControl(
                buffer,
                input_processors=[AfterInput(placeholder)],
                search_buffer_control=search.control if search else None,
                preview_search=True,
            ),
            get_line_prefix=lambda line, wraps: [("bold", "  " if line or wraps else "> ")],
            height=lambda: Dimension(min=1, max=self._input_rows()),
            dont_extend_height=True,
            wrap_lines=True,
        )

    def _input_rows(self) -> int:
        if self._shell.prompts.rows:  # a panel must never be squeezed
            return 1
        return max(1, min(_MAX_INPUT_ROWS, self._shell.screen.height // 3))

    def _above(self) -> list[str]:
        screen, conversation = self._shell.screen, self._shell.conversation
        if panel := self._shell.prompts.rows:
            return ["", *panel, self._rule()]
        activity = activity_rows(conversation.state, screen.width, screen.paint)
        answer = conversation.transcript.answer
        rows = [*(answer.preview() if answer else ()), "", *activity]
        typed = min(self._shell.draft.text.count("\n") + 1, self._input_rows())
        room = screen.height - _FRAME_ROWS - len(self._status()) - len(self._menu()) - typed
        return [*rows[-max(1, room) :], self._rule()]

    def _below(self) -> list[str]:
        return [self._rule(), *self._menu(), *self._status()]

    def _status(self) -> list[str]:
        screen, conversation = self._shell.screen, self._shell.conversation
        return status_rows(
            conversation.state.facts, screen.width, screen.paint, connected=conversation.connected
        )

    def _menu(self) -> list[str]:
        screen, menu = self._shell.screen, self._shell.draft.complete_state
        if not menu or self._shell.prompts.rows:
            return []
        first = max(0, (menu.complete_index or 0) - _MAX_MENU_ROWS + 1)
        rows = []
        for index, completion in list(enumerate(menu.completions))[first : first + _MAX_MENU_ROWS]:
            chosen = index == menu.complete_index
            name = clip(f"{'>' if chosen else ' '} {completion.display_text:<16}", screen.width - 2)
            note = clip(completion.display_meta_text, screen.width - len(name) - 2)
            rows.append(f"{screen.paint(name, 'cyan bold' * chosen)} {screen.paint(note, 'dim')}")
        return rows

    def _rule(self) -> str:
        return self._shell.screen.paint("─" * (self._shell.screen.width - 1), "dim")


def _rows(source: Callable[[], list[str]]) -> Window:
    def text() -> StyleAndTextTuples:
        return [part for row in source() for part in (*_fragments(row), ("", "\n"))][:-1]

    return Window(FormattedTextControl(text), dont_extend_height=True, always_hide_cursor=True)


@lru_cache(maxsize=256)
def _fragments(row: str) -> StyleAndTextTuples:
    """Merged into runs: prompt_toolkit's parser makes a fragment of each character."""
    runs: StyleAndTextTuples = []
    for style, text, *_ in to_formatted_text(ANSI(row)):
        if runs and runs[-1][0] == style:
            text = runs.pop()[1] + text
        runs.append((style, text))
    return runs
