"""Reads and writes the `*** Begin Patch` format. The gate, the tool and the client share it."""

import re
import shlex
from typing import NamedTuple

MAX_FILES = 500
_BEGIN, _END, _END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** End of File"
_HEADER = re.compile(r"\*\*\* (Add|Update|Delete) File:(.*)", re.DOTALL)
_MOVE = "*** Move to:"
_LINE_NUMBERS = re.compile(r"^-\d+(,\d+)? \+\d+(,\d+)? @@.*", re.DOTALL)
_WRAPPER = re.compile(r"(apply_?patch *)?<<-? *['\"]?\w+['\"]?|```\w*")
_CHANGE_DIRECTORY = r"""\s*(?:cd +('[^'\n]+'|"[^"$`\\\n]+"|[\w./~@+-]+) *&&\s*)?"""
_HEREDOC = r"""<<(-?) *(['"]?)(\w+)\3"""
_INVOCATION = re.compile(rf"""{_CHANGE_DIRECTORY}apply_?patch *(?:{_HEREDOC}([^\n]*)\n|(?=['"]))""")
_PIPED = re.compile(rf"{_CHANGE_DIRECTORY}cat *{_HEREDOC} *\| *apply_?patch(?!\S)([^\n]*)\n")


class PatchError(ValueError):
    pass


class Chunk(NamedTuple):
    # Lines to find first, each after the last.
    anchors: list[str]
    # Each starts with a space, `-` or `+`.
    lines: list[str]
    at_end: bool = False


class FilePatch(NamedTuple):
    # Add, Update or Delete. A new file's lines are its one chunk.
    action: str
    path: str
    chunks: list[Chunk]
    move_to: str = ""


def parse(text: str) -> list[FilePatch]:
    lines = [line.removesuffix("\r") for line in text.removeprefix("\ufeff").split("\n")]
    first, last = _envelope(lines)
    files: list[FilePatch] = []
    number = first + 1
    while number < last:
        if not (line := lines[number].strip()):
            number += 1
            continue
        if not (header := _HEADER.fullmatch(line)):
            wanted = "`*** Add File: `, `*** Update File: ` or `*** Delete File: ` and a path"
            raise _error(lines, number, f"expected {wanted}")
        if len(files) == MAX_FILES:
            raise PatchError(f"The patch changes more than {MAX_FILES} files. Split it.")
        file = FilePatch(header[1], _path(lines, number, header[2]), [])
        if file.action == "Add":
            file, number = _read_added(file, lines, number + 1, last)
        elif file.action == "Update":
            file, number = _read_update(file, lines, number + 1, last)
        else:
            number += 1
        files.append(file)
    if not files:
        raise PatchError("The patch names no file.")
    return files


def render(files: list[FilePatch]) -> str:
    lines = [_BEGIN]
    for file in files:
        lines.append(f"*** {file.action} File: {file.path}")
        lines += [f"{_MOVE} {file.move_to}"] * bool(file.move_to)
        for chunk in file.chunks:
            if file.action == "Update":
                lines += [f"@@ {anchor}" for anchor in chunk.anchors] or ["@@"]
            lines += [*chunk.lines, *[_END_OF_FILE] * chunk.at_end]
    # Reading drops one carriage return from a line's end.
    return "\n".join(line + "\r" * line.endswith("\r") for line in [*lines, _END])


def describe(text: str) -> str:
    """What the patch does to which files, on one line."""
    try:
        files = parse(text)
    except PatchError:
        return "(not a valid patch)"
    return ", ".join(
        f"move {file.path} to {file.move_to}"
        if file.move_to
        else f"{file.action.lower()} {file.path}"
        for file in files
    )


def in_command(command: str) -> tuple[str, str] | None:
    """The patch and the directory, if this line for bash calls `apply_patch`."""
    if not (call := _INVOCATION.match(command) or _PIPED.match(command)):
        return None
    directory, rest = (call[1] or "").strip("'\""), command[call.end() :]
    if not call[4]:
        try:
            patch, *after = shlex.split(rest)
        except ValueError as error:
            raise PatchError(f"The patch's quotes are wrong ({error}). Use a heredoc.") from None
    else:
        rest = re.sub(r"(?m)^\t+", "", rest) if call[2] else rest
        # A new file's text may hold the delimiter only behind a sign, so the first is the end.
        patch, *after = re.split(rf"(?m)^{call[4]}\r?$", rest, maxsplit=1)
        after.append(call[5])
    if "".join(after).strip():
        raise PatchError("apply_patch must be the only command in its call. Nothing was run.")
    return patch, directory


def _envelope(lines: list[str]) -> tuple[int, int]:
    """Where the patch's first and last markers are."""
    filled = [number for number, line in enumerate(lines) if line.strip()]
    if len(filled) > 2 and _WRAPPER.fullmatch(lines[filled[0]].strip()):
        filled = filled[1:] if lines[filled[-1]].strip() == _END else filled[1:-1]
    if not filled or lines[filled[0]].strip() != _BEGIN:
        raise PatchError(f"The first line of a patch must be `{_BEGIN}`.")
    if lines[filled[-1]].strip() != _END:
        raise PatchError(f"The last line of a patch must be `{_END}`. Was it cut short?")
    return filled[0], filled[-1]


def _read_added(file: FilePatch, lines: list[str], start: int, last: int) -> tuple[FilePatch, int]:
    end = next((n for n in range(start, last) if not lines[n].startswith("+")), last)
    following = next((n for n in range(end, last) if lines[n].strip()), last)
    if following < last and not lines[following].strip().startswith("*** "):
        raise _error(lines, end, "each line of a new file must start with `+`, an empty one too")
    return file._replace(chunks=[Chunk([], lines[start:end])]), end


def _read_update(file: FilePatch, lines: list[str], start: int, last: int) -> tuple[FilePatch, int]:
    header = start - 1
    if start < last and (line := lines[start].strip()).startswith(_MOVE):
        file, start = file._replace(move_to=_path(lines, start, line[len(_MOVE) :])), start + 1
    # A marker behind a space is a line of the file.
    ends = (
        n
        for n in range(start, last)
        if lines[n][:4] == "*** " and lines[n].rstrip() != _END_OF_FILE
    )
    end = filled = next(ends, last)
    while filled > start and not lines[filled - 1]:
        filled -= 1
    chunks = file.chunks
    for number in range(start, filled):
        line, current = lines[number], chunks[-1] if chunks else None
        if line.startswith("@@"):
            if not current or current.lines:
                chunks.append(current := Chunk([], []))
            if anchor := _LINE_NUMBERS.sub("", line[2:].strip()):
                current.anchors.append(anchor)
        elif line.rstrip() == _END_OF_FILE and current and current.lines:
            chunks[-1] = current._replace(at_end=True)
        elif not line and (not current or current.at_end):
            continue
        elif current and current.at_end:
            raise _error(lines, number, f"only `@@` or another file may follow `{_END_OF_FILE}`")
        elif line[:1] in " +-":
            if not current:
                chunks.append(current := Chunk([], []))
            current.lines.append(line or " ")
        elif line != "\\ No newline at end of file":
            raise _error(lines, number, "each line must start with a space, `-`, `+` or `@@`")
    if chunks and not chunks[-1].lines:
        chunks.pop()
    if not (file.move_to or any(line[0] != " " for chunk in chunks for line in chunk.lines)):
        raise _error(lines, header, "no line with `-` or `+` follows")
    return file, end


def _path(lines: list[str], number: int, text: str) -> str:
    if not (path := text.strip()) or "\0" in path or len(path) > 4096:
        raise _error(lines, number, "a path must have 1 to 4096 characters, and no NUL")
    return path


def _error(lines: list[str], number: int, fault: str) -> PatchError:
    return PatchError(f"Line {number + 1} of the patch, {lines[number][:80]!r}: {fault}.")
