"""Appends finished lines above the live area, in the same write that redraws it: no flicker."""

import os
import sys
from typing import Any

from prompt_toolkit.application import Application, run_in_terminal
from prompt_toolkit.data_structures import Size
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.renderer import Renderer

from fuse_client.display.style import Paint
from fuse_client.shell.wrapping import wrap

_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"  # synchronized output


class FrameOutput(Vt100_Output):
    in_frame = False

    def __init__(self) -> None:
        super().__init__(sys.stdout, _size, os.environ.get("TERM"), enable_cpr=False)

    def flush(self) -> None:
        if not self.in_frame:
            super().flush()

    def erase_down(self) -> None:
        # From the second column: from the top left corner, tmux saves the screen as scrollback.
        self.write_raw("\x1b[K\x1b[C\x1b[J\r")

    def get_default_color_depth(self) -> ColorDepth:
        return ColorDepth.DEPTH_4_BIT if Paint(True).colour else ColorDepth.DEPTH_1_BIT


class ReflowRenderer(Renderer):
    """Also erases the extra rows that a terminal makes by wrapping when it narrows."""

    def erase(self, leave_alternate_screen: bool = True) -> None:
        screen, columns = self.last_rendered_screen, _size().columns
        if screen and screen.cursor_positions:
            focused = (
                window for window in screen.visible_windows if not window.always_hide_cursor()
            )
            cursor = screen.get_cursor_position(next(focused, screen.visible_windows[0]))
            ends = [
                max((x for x, cell in screen.data_buffer[y].items() if cell.char != " "), default=0)
                for y in range(cursor.y)
            ]
            self.output.cursor_up(sum(end // columns for end in [*ends, cursor.x]))
        super().erase(leave_alternate_screen)


class Scrollback:
    def __init__(self) -> None:
        self.output = FrameOutput()
        self.paint = Paint(True)
        self._app: Application[Any] | None = None
        self._pending: list[str] = []
        self._after_blank = True
        self._shape: tuple[Size, int] | None = None

    @property
    def width(self) -> int:
        return _size().columns

    @property
    def height(self) -> int:
        return _size().rows

    def serve(self, app: Application[Any]) -> None:
        self._app = app
        app.renderer = ReflowRenderer(app.renderer.style, self.output)
        app.before_render += self._begin_frame
        app.after_render += self._end_frame

    def add(self, lines: list[str], *, spaced: bool = False) -> None:
        if not lines:
            return
        if spaced and not self._after_blank:
            self._pending.append("")
        self._pending += lines
        self._after_blank = not lines[-1]
        self.redraw()

    def say(self, text: str, style: str = "", *, mark: str = " ") -> None:
        """Prints a message from fuse itself. `text` must be printable already."""
        rows = [row for line in text.split("\n") for row in wrap(line, self.width - 3)]
        marked = [f"{' ' if index else mark} {row}" for index, row in enumerate(rows)]
        self.add([self.paint(row, style) for row in marked], spaced=True)

    async def page(self, lines: list[str]) -> None:
        """Opens the pager if the lines are taller than the screen, and else adds them."""
        from fuse_proto.pager import page

        text = "".join(f"{line}\n" for line in lines)
        is_tall = len(lines) >= self.height - 1
        if not (is_tall and await run_in_terminal(lambda: page(text), in_executor=True)):
            self.add([row for line in lines for row in wrap(line, self.width - 1, "    ")])

    def redraw(self) -> None:
        if self._app:
            self._app.invalidate()

    def flush(self) -> None:
        self.output.write_raw("".join(f"{line}\r\n" for line in self._pending))
        self._pending.clear()
        self.output.flush()

    def _begin_frame(self, app: Application[Any]) -> None:
        self.output.in_frame = True
        self.output.write_raw(_BEGIN_FRAME)
        size = _size()
        shape = (size, app.layout.container.preferred_height(size.columns, size.rows).preferred)
        # A row that is only written over keeps its old length when the terminal wraps it again.
        if self._pending or shape != self._shape:
            self._shape = shape
            app.renderer.erase()
            self.flush()

    def _end_frame(self, _: Application[Any]) -> None:
        self.output.write_raw(_END_FRAME)
        self.output.in_frame = False
        self.output.flush()


def _size() -> Size:
    try:
        columns, rows = os.get_terminal_size(1)
    except OSError:  # the terminal has been closed
        columns = rows = 0
    return Size(rows=rows or 24, columns=columns or 80)
