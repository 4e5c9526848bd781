"""Listing directories and searching files."""

import os

from fuse_sandbox.worker.files import (
    BOM,
    MAX_RESULT_BYTES,
    SNIFF_BYTES,
    UTF16_BOMS,
    Refusal,
    is_utf8,
    next_line,
    open_regular,
    require_text,
)
from fuse_sandbox.worker.globs import Glob
from fuse_sandbox.worker.walk import Walk, entries, shown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MAX_ENTRIES = 1000
_MAX_SEARCHED_LINE = 1 << 20
_SHOWN_CHARACTERS = 400
_MAX_NAMED = 10


def names(path: str) -> list[bytes]:
    labels = (_label(entry.name, entry) for entry in entries(path)[: 10 * MAX_ENTRIES])
    return [b"\0".join(labels)]


def list_directory(path: str, glob: str) -> list[bytes]:
    pattern = Glob(glob)
    walk = Walk(path, pattern, ignored=True, generated=False)
    if "/" in glob or "**" in glob:
        lines = (_label(name, entry) for name, entry in walk)
    else:
        lines = (_label(each.name, each) for each in entries(path) if pattern.matches(each.name))
    listing = _bounded(lines, MAX_ENTRIES, b"path or glob")
    advice = "Name one in the path or the glob to list it."
    return [_with_notes(listing, b"[No entries.]", walk, "generated", advice)]


def grep(
    path: str, pattern: str, glob: str, ignore_case: bool, limit: int, include_ignored: bool
) -> list[bytes]:
    import re

    try:
        search = re.compile(pattern, re.IGNORECASE if ignore_case else 0).search
    except (re.error, RecursionError, OverflowError) as error:
        raise Refusal(
            f"The pattern is not a valid regular expression ({error}). "
            "Put a backslash before each special character that should match itself."
        ) from None
    walk = Walk(path, Glob(glob), ignored=include_ignored, generated=include_ignored)

    def hits(name: str) -> "Iterator[bytes]":
        with open_regular(name) as file:
            start = file.peek(SNIFF_BYTES)[:SNIFF_BYTES]
            if name == path:
                require_text(name, start)
            elif start.startswith(UTF16_BOMS):
                walk.miss("Not searched, as the encoding is UTF-16", name)
                return
            elif b"\0" in start:
                return
            number, reliable = 0, pattern.isascii()
            while raw := next_line(file, _MAX_SEARCHED_LINE):
                number += 1
                if not (reliable or is_utf8(raw)):
                    walk.miss("Only ASCII can match, as the encoding is not UTF-8", name)
                    reliable = True
                line = raw.removeprefix(BOM).rstrip(b"\r\n").decode(errors="replace")
                if found := search(line):
                    first = max(0, found.start() - _SHOWN_CHARACTERS // 2)
                    part = line[first if len(line) > _SHOWN_CHARACTERS else 0 :]
                    yield os.fsencode(f"{name}:{number}:{part[:_SHOWN_CHARACTERS]}")

    def hits_below() -> "Iterator[bytes]":
        for entry in _each_file_once(walk):
            try:
                yield from hits(shown(entry.path))
            except (OSError, Refusal):
                walk.miss("Could not be read", shown(entry.path))

    lines = hits_below() if os.path.isdir(path) else hits(path)
    listing = _bounded(lines, limit, b"pattern, path or glob")
    advice = "Set include_ignored to search them."
    return [_with_notes(listing, b"[No matches.]", walk, "ignored or generated", advice)]


def _each_file_once(walk: Walk) -> "Iterator[os.DirEntry[str]]":
    """Under its own name, if the walk comes to that, and else under a link's."""
    seen, links = set(), []
    folders: dict[str, str] = {}
    for _, entry in walk:
        if entry.is_symlink():
            links.append(entry)
        elif entry.is_file():
            folder = os.path.dirname(entry.path)
            folders[folder] = folders.get(folder) or os.path.realpath(folder)
            if (real := os.path.join(folders[folder], entry.name)) not in seen:
                seen.add(real)
                yield entry
    for link in links:
        real = os.path.realpath(link)
        if not os.path.isdir(link) and real not in seen and walk.may_follow(link):
            seen.add(real)
            yield link


def _bounded(lines: "Iterator[bytes]", limit: int, what: bytes) -> bytes:
    kept: list[bytes] = []
    size = 0
    for line in lines:
        if len(kept) == limit or size > MAX_RESULT_BYTES:
            kept.append(b"[Only the first %d are shown. Narrow the %s.]" % (len(kept), what))
            break
        kept.append(line)
        size += len(line)
    return b"\n".join(kept)


def _with_notes(listing: bytes, nothing: bytes, walk: Walk, skipped_as: str, advice: str) -> bytes:
    notes = [f"[{why}: {_some(paths)}.]" for why, paths in walk.missed.items()]
    # Nearly every project has such folders, so they are named only when nothing was found.
    if walk.skipped and not listing:
        notes.append(f"[Skipped as {skipped_as}: {_some(walk.skipped)}. {advice}]")
    return b"\n".join([listing or nothing, *map(os.fsencode, notes)])


def _some(paths: list[str]) -> str:
    more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
    return ", ".join(path[:300] for path in paths[:_MAX_NAMED]) + more


def _label(path: str, entry: "os.DirEntry[str]") -> bytes:
    return os.fsencode(path + "/" if os.path.isdir(entry) else path)
