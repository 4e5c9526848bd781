"""The model's text as it streams: closed blocks go to the scrollback, the open one stays live."""

from fuse_client.shell.blocks import BlockSplitter, MarkdownBlock
from fuse_client.shell.scrollback import Scrollback

_MAX_PREVIEW_CHARACTERS = 3500


class StreamedAnswer:
    def __init__(self, screen: Scrollback) -> None:
        self._screen = screen
        self._splitter = BlockSplitter()
        self._pieces: list[str] = []
        self._begun = False
        self._preview: tuple[tuple[MarkdownBlock, int], list[str]] | None = None

    def feed(self, text: str) -> None:
        self._pieces.append(text)
        self._print(self._splitter.feed(text))

    def finish(self, whole: str = "") -> None:
        """`whole` is the stored answer, of which a part may not have been streamed here."""
        streamed = "".join(self._pieces)
        if whole.startswith(streamed):
            self.feed(whole[len(streamed) :])
        self._print(self._splitter.finish())

    def preview(self) -> list[str]:
        block = self._splitter.open_block()
        if not block.text.strip():
            return []
        if len(block.text) > _MAX_PREVIEW_CHARACTERS:
            block = MarkdownBlock(block.text[-_MAX_PREVIEW_CHARACTERS:], language="")
        key = (block, self._screen.width)
        if not self._preview or self._preview[0] != key:
            self._preview = (key, self._rows(block))
        return [""] * (block.spaced or not self._begun) + self._preview[1]

    def _print(self, blocks: list[MarkdownBlock]) -> None:
        for block in blocks:
            if rows := self._rows(block):
                self._screen.add(rows, spaced=block.spaced or not self._begun)
                self._begun = True

    def _rows(self, block: MarkdownBlock) -> list[str]:
        from fuse_client.shell.markdown import render

        rows = render(block, self._screen.width - 3, self._screen.paint)
        return [f"  {row}" if row else "" for row in rows]
