"""What an edit that missed probably meant, so that the next try can copy it."""

from fuse_sandbox.worker.lookalikes import differences, fold

_MAX_SHOWN_LINES = 20
_MAX_SHOWN_CHARACTERS = 200
_MAX_NAMED = 4
_MAX_CLUES = 200
# A line as common as `}` says nothing of the place.
_MAX_PLACES = 100
_MAX_COMPARED_LINES = 20_000


def nearest(content: bytes, old: bytes, name: str = "old_string") -> str:
    """Numbered lines with a sentence before them, or nothing. `name` is what to call `old`."""
    text, sent = content.decode(errors="replace"), old.decode().strip(" \t\r\n")
    lines, sent_lines = (each.replace("\r\n", "\n").split("\n") for each in (text, sent))
    bare, wanted = list(map(_bare, lines)), list(map(_bare, sent_lines))
    start = _by_equal_lines(bare, wanted)
    if start is None and (start := _by_similar_line(bare, wanted)) is None:
        return ""
    pairs = [(n, *pair) for n, pair in enumerate(zip(lines[start:], sent_lines, strict=False))]
    differing = [pair for pair in pairs if _unspaced(pair[1]) != _unspaced(pair[2])]
    unseen = (
        f" Line {start + offset + 1} has {difference}."
        for offset, line, meant in differing[:_MAX_SHOWN_LINES]
        for difference in differences(line, meant, name)
    )
    named = "".join(sentence for sentence, _ in zip(unseen, range(_MAX_NAMED), strict=False))
    end = start + len(wanted)
    if differing and len(wanted) > _MAX_SHOWN_LINES:
        start += max(0, differing[0][0] - 2)
    shown = enumerate(lines[start : min(end, start + _MAX_SHOWN_LINES)], start + 1)
    listing = "".join(f"\n{number}\t{line[:_MAX_SHOWN_CHARACTERS]}" for number, line in shown)
    # A terminal would write over the line.
    listing = listing.replace("\r", "\\r")
    spacing_only = not differing and len(pairs) == len(wanted)
    how = ", which differ only in tabs and spaces" if spacing_only else ""
    return f"{named} The nearest lines{how}:{listing}"


def _unspaced(line: str) -> str:
    return line.replace(" ", "").replace("\t", "")


def _bare(line: str) -> str:
    return "".join(fold(line).split())


def _by_equal_lines(lines: list[str], wanted: list[str]) -> int | None:
    """Each line that is in both votes for where the text starts."""
    places: dict[str, list[int]] = {line: [] for line in wanted[:_MAX_CLUES] if line}
    for number, line in enumerate(lines):
        if line in places:
            places[line].append(number)
    votes: dict[int, int] = {}
    for offset, line in enumerate(wanted[:_MAX_CLUES]):
        if len(numbers := places.get(line, [])) <= _MAX_PLACES:
            for start in (max(0, number - offset) for number in numbers):
                votes[start] = votes.get(start, 0) + len(line)
    return max(votes, key=votes.__getitem__, default=None)


def _by_similar_line(lines: list[str], wanted: list[str]) -> int | None:
    from difflib import get_close_matches

    clue = max(wanted, key=len)
    cut = [line[:_MAX_SHOWN_CHARACTERS] for line in lines[:_MAX_COMPARED_LINES]]
    number = next((number for number, line in enumerate(lines) if clue and clue in line), None)
    if (
        number is None
        and clue
        and (close := get_close_matches(clue[:_MAX_SHOWN_CHARACTERS], cut, 1))
    ):
        number = cut.index(close[0])
    return None if number is None else max(0, number - wanted.index(clue))
