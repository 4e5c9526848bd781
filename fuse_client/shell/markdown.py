"""Draws one Markdown block with rich. Imported after the prompt is up, as rich is slow to load."""

import html
import io
import textwrap
from collections.abc import Iterable
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Heading, Markdown, MarkdownElement, TableElement
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.theme import Theme

from fuse_client.display.style import Paint
from fuse_client.shell.blocks import MarkdownBlock
from fuse_client.shell.wrapping import plain, wrap
from fuse_proto.text import printable

# With HTML, images and link definitions on, rich would leave `Vec<T>` or `[1]: url` out.
_PARSER = (
    MarkdownIt("commonmark", {"html": False, "maxNesting": 100})
    .enable(["strikethrough", "table"])
    .disable(["image", "reference", "code"])
)
_STYLES = {f"markdown.h{level}": "bold" for level in range(1, 7)} | {
    "markdown.code": "cyan",
    "markdown.code_block": "none",
    "markdown.block_quote": "italic",
    "markdown.item.bullet": "dim",
    "markdown.item.number": "dim",
    "markdown.link": "underline",
    "markdown.link_url": "cyan",
    "markdown.table.border": "dim",
    "markdown.table.header": "bold",
}
_CONSOLE = Console(file=io.StringIO(), theme=Theme(_STYLES), emoji=False, markup=False)
_LONGEST_HIGHLIGHTED_LINE = 400  # some lexers take quadratic time


class _LeftHeading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _WholeTable(TableElement):
    """Folds a cell that rich would cut short."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "heading_open": _LeftHeading,
        "table_open": _WholeTable,
    }


def render(block: MarkdownBlock, width: int, paint: Paint) -> list[str]:
    text = printable(block.text).expandtabs(4)
    if block.language is not None:
        return _code(text, block.language, paint)
    markdown = _Markdown("", code_theme="ansi_dark", hyperlinks=False)
    markdown.parsed = _PARSER.parse(textwrap.dedent(text))
    for token in markdown.parsed:
        for child in token.children or ():
            if child.type == "softbreak":  # models mean their line breaks
                child.type = "hardbreak"
    options = _CONSOLE.options.update(width=max(width, 10))
    rows = [_styled(row, paint) for row in _CONSOLE.render_lines(markdown, options, pad=False)]
    # Markdown can swallow text: a table's surplus cell, a link's title, very deep nesting.
    if _letters(plain("".join(rows))) < _letters(html.unescape(text)):
        return [row for line in text.rstrip().split("\n") for row in wrap(line, width)]
    filled = [index for index, row in enumerate(rows) if plain(row).strip()]
    return rows[filled[0] : filled[-1] + 1] if filled else []


def _letters(text: str) -> int:
    return sum(map(str.isalpha, text))


def _code(text: str, language: str, paint: Paint) -> list[str]:
    """Code is not wrapped or padded, so that it can be copied."""
    lines = text.split("\n")
    if not (language and paint.colour) or max(map(len, lines)) > _LONGEST_HIGHLIGHTED_LINE:
        return lines
    highlighted = Syntax("", language, theme="ansi_dark").highlight(text)
    rows = highlighted.split(allow_blank=True)[: len(lines)]
    return [_styled(row.render(_CONSOLE), paint) for row in rows]


def _styled(row: Iterable[Segment], paint: Paint) -> str:
    parts = []
    for segment in row:
        text = printable(segment.text)  # again: Markdown decodes `&#x202e;`
        if segment.style and paint.terminal and text.strip():
            style = segment.style if paint.colour else segment.style.without_color
            text = style.render(text, color_system=ColorSystem.STANDARD)
        parts.append(text)
    return "".join(parts).rstrip(" ")
