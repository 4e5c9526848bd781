"""Finds what a Markdown report cites, and which of it the run cannot back."""

import re
from collections.abc import Container
from urllib.parse import unquote

from msgspec import Struct

from fuse_policy.fetch.url import parse_url

_FENCE = re.compile(r"[ \t]*(`{3,}|~{3,})[^`]*$")
_CODE = re.compile(r"`[^`\n]*`")
_NUMBERS = r"[0-9]{1,3}(?: ?[-\u2013] ?[0-9]{1,3})?"
_MARKER = re.compile(rf"[\[\u3010]\^?({_NUMBERS}(?: ?[,;] ?{_NUMBERS})*)\\?[\]\u3011](?!\(http)")
_ENTRY = re.compile(
    r"[\s>*|+-]*(?:\\?[\[\u3010]\^?([0-9]{1,3})\\?[\]\u3011]|([0-9]{1,3})(?:[.)]\**\s|\s*\|))"
)
_HEADING = re.compile(
    r"[\s#*_0-9.]*(?:sources?(?: list| cited)?|references|citations|bibliography)[\s*_:]*$", re.I
)
# Brackets belong to a URL only in pairs, and full-width punctuation never does.
_URL = re.compile(
    r"https?://(?:[^\s<>\"`|()\[\]\u3000-\u3011\uff01-\uff1f]|\([^\s()]*\)|\[[^\s\[\]0-9]*\])+",
    re.I,
)
UNCITED = "The report cites no source."
_PUNCTUATION = ".,;:!?*_'\u201d\u2019"


class _Entry(Struct, frozen=True):
    number: int
    # Its lines.
    start: int
    end: int


def source_key(url: str) -> str:
    """Normalizes a URL: drops the scheme, fragment, escapes and last slash."""
    try:
        parsed = parse_url(url.replace("\\", "").replace("&amp;", "&"))
    except ValueError:
        return url
    return parsed.authority + unquote(parsed.target).rstrip(_PUNCTUATION + "/")


def faults(report: str, backed: Container[str]) -> list[str]:
    """A sentence for each marker, source or link with no backing. `backed` holds source keys."""
    lines = _without_fenced_code(report)
    entries = _source_list(lines)
    listed = {line for entry in entries for line in range(entry.start, entry.end)}
    body = _CODE.sub("", "\n".join(text for n, text in enumerate(lines) if n not in listed))
    if lines and not (entries or _markers(body) or _urls(body)):
        return [UNCITED]
    found = [
        f"Marker [{number}] has no entry in the numbered source list."
        for number in sorted(_markers(body) - {entry.number for entry in entries})
    ]
    unbacked = "was neither fetched nor returned by a search in this run."
    for entry in entries:
        urls = _urls("\n".join(lines[entry.start : entry.end]))
        if not urls:
            found.append(f"Source [{entry.number}] has no URL.")
        found += [
            f"Source [{entry.number}] {url} {unbacked}"
            for url in urls
            if source_key(url) not in backed
        ]
    found += [f"The link {url} {unbacked}" for url in _urls(body) if source_key(url) not in backed]
    return list(dict.fromkeys(found))


def _without_fenced_code(report: str) -> list[str]:
    lines = report.strip().splitlines()
    # Some models wrap the whole report in one fence.
    if lines and lines[0].strip().lower() in ("```markdown", "```md"):
        del lines[0]
    kept: list[str] = []
    fence, opened = "", 0
    for line in lines:
        mark = _FENCE.match(line)
        if mark and not fence:
            fence, opened = mark[1], len(kept)
        elif mark and mark[1].startswith(fence):
            fence = ""
            del kept[opened:]
            continue
        # A fence that never closes hides nothing.
        kept.append(line)
    return kept


def _source_list(lines: list[str]) -> list[_Entry]:
    """The numbered list under a Sources heading or, in any language, the last that has a URL."""
    heading = max((n for n, line in enumerate(lines) if _HEADING.match(line)), default=-1)
    lists: list[list[_Entry]] = []
    for start in range(heading + 1, len(lines)):
        if label := _ENTRY.match(lines[start]):
            entry = _Entry(int(label[1] or label[2]), start, _entry_end(lines, start))
            if not lists or entry.number <= lists[-1][-1].number:
                lists.append([])
            lists[-1].append(entry)
    if heading >= 0 and lists:
        return lists[0]
    for entries in reversed(lists):
        if any(_URL.search("\n".join(lines[entry.start : entry.end])) for entry in entries):
            return entries
    return []


def _entry_end(lines: list[str], start: int) -> int:
    for end in range(start + 1, len(lines)):
        line = lines[end]
        new_paragraph = not lines[end - 1].strip() and line[:1].strip()
        if new_paragraph or line.startswith("#") or _ENTRY.match(line):
            return end
    return len(lines)


def _markers(body: str) -> set[int]:
    numbers: set[int] = set()
    for marker in _MARKER.findall(body):
        for span in re.findall(_NUMBERS, marker):
            ends = [int(number) for number in re.findall("[0-9]+", span)]
            numbers.update(ends, range(ends[0], ends[-1]))
    return numbers - {0}


def _urls(text: str) -> list[str]:
    return [url.rstrip(_PUNCTUATION) for url in _URL.findall(text)]
