"""Applies the chunks of a patch to one file's content. Every line that stays keeps its bytes."""

from fuse_sandbox.worker.edit import uses_crlf
from fuse_sandbox.worker.files import BOM, Refusal
from fuse_sandbox.worker.lookalikes import PUNCTUATION
from fuse_sandbox.worker.nearest import nearest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    # Its anchors, its lines with their signs, and whether it is at the file's end.
    ChunkFields = tuple[list[str], list[str], bool]

# Ever more lenient ways to compare a line.
_COMPARISONS: "tuple[Callable[[str], str], ...]" = (
    str,
    str.rstrip,
    str.strip,
    lambda line: line.translate(PUNCTUATION).strip(),
)


class LineFinder:
    """Searches the lines as one text, which takes linear time however alike they are."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._texts: dict[int, tuple[str, list[int]]] = {}

    def find(
        self, wanted: list[str], start: int, *, at_end: bool = False, whole: bool = True
    ) -> int:
        """The first line of the first match, or -1. `whole`: the last line must end there too."""
        from bisect import bisect_left

        start = max(start, len(self._lines) - len(wanted)) if at_end else start
        for level, compared in enumerate(_COMPARISONS):
            text, offsets = self._text(level)
            sought = "".join(f"\n{compared(line)}" for line in wanted) + "\n" * whole
            if (at := text.find(sought, offsets[start])) >= 0:
                return bisect_left(offsets, at)
        return -1

    def _text(self, level: int) -> tuple[str, list[int]]:
        from itertools import accumulate

        if level not in self._texts:
            lines = [f"\n{_COMPARISONS[level](line)}" for line in self._lines]
            self._texts[level] = "".join(lines) + "\n", [0, *accumulate(map(len, lines))]
        return self._texts[level]


def patched(path: str, before: bytes, chunks: "list[ChunkFields]") -> bytes:
    content = before.removeprefix(BOM)
    usual = "\r\n" if uses_crlf(content) else "\n"
    text = content.decode(errors="surrogateescape")
    # An open last line is closed for now, so that lines can follow it.
    is_open = bool(text) and not text.endswith("\n")
    lines = [f"{line}\n" for line in (text + usual * is_open).split("\n")[:-1]]
    finder = LineFinder([_without_ending(line) for line in lines])
    result: list[str] = []
    appended: list[str] = []
    done = 0
    for number, (anchors, signed, at_end) in enumerate(chunks, 1):
        name = f"chunk {number}" if len(chunks) > 1 else "the chunk"
        start = done
        for anchor in anchors:
            start = _find_anchor(finder, anchor, start, path, content) + 1
        if all(line[0] == "+" for line in signed) and (at_end or not anchors):
            appended += [line[1:] + usual for line in signed]
            continue
        at, signed = _find_chunk(finder, signed, start, at_end)
        if at < 0 and start > done:
            # The chunk may repeat its anchor as its first line.
            at, signed = _find_chunk(finder, signed, start - 1, at_end)
        if at < 0:
            raise _miss(finder, signed, path, content, name)
        result += lines[done:at]
        for line in signed:
            if line[0] == "+":
                beside = lines[max(at - 1, 0)] if lines else usual
                result.append(line[1:] + ("\r\n" if beside.endswith("\r\n") else "\n"))
                continue
            result += [lines[at]] * (line[0] == " ")
            at += 1
        done = at
    result += lines[done:] + appended
    if is_open and result:
        result[-1] = _without_ending(result[-1])
    return before[: len(before) - len(content)] + "".join(result).encode(errors="surrogateescape")


def _without_ending(line: str) -> str:
    return line.removesuffix("\n").removesuffix("\r")


def _old_lines(signed: list[str]) -> list[str]:
    return [line[1:] for line in signed if line[0] != "+"]


def _find_anchor(finder: LineFinder, anchor: str, start: int, path: str, content: bytes) -> int:
    # An anchor comes without its indentation, and often without the rest of its line.
    # It may also lie above the last chunk, as when two chunks change one function.
    for whole in (True, False):
        if (at := finder.find([anchor], start, whole=whole)) >= 0:
            return at
        if finder.find([anchor], 0, whole=whole) >= 0:
            return start - 1
    hint = nearest(content, anchor.encode(), "the anchor")
    raise Refusal(f"The line after `@@` is not in {path}: {anchor[:200]!r}.{hint}")


def _find_chunk(
    finder: LineFinder, signed: list[str], start: int, at_end: bool
) -> tuple[int, list[str]]:
    """Where it is, and its lines less an empty last one that only set it off from the next."""
    if not _old_lines(signed):
        return start, signed
    shorter = [signed[:-1]] if signed[-1] == " " and _old_lines(signed[:-1]) else []
    for lines in (signed, *shorter):
        if (at := finder.find(_old_lines(lines), start, at_end=at_end)) >= 0:
            return at, lines
    return -1, signed


def _miss(finder: LineFinder, signed: list[str], path: str, content: bytes, name: str) -> Refusal:
    old = _old_lines(signed)
    if (elsewhere := finder.find(old, 0)) >= 0:
        return Refusal(
            f"The lines of {name} are at line {elsewhere + 1} of {path}, not where the patch puts "
            "them. Chunks go in the file's order, each after its `@@` line, and "
            "`*** End of File` means the very end."
        )
    hint = nearest(content, "\n".join(old).encode(), "the patch")
    return Refusal(f"The lines of {name} are not in {path}. Read the file again.{hint}")
