"""Writing and editing a file. A reply is the diff, then a note that may be empty."""

import os

from fuse_sandbox.worker.diff import unified
from fuse_sandbox.worker.files import BOM, UTF16_BOMS, Refusal, is_utf8, open_regular, require_text
from fuse_sandbox.worker.nearest import nearest
from fuse_sandbox.worker.save import other_names, require_writable, save

MAX_FILE_BYTES = 16 << 20


def write(path: str, content: bytes, apply: bool) -> list[bytes]:
    require_direct(path)
    try:
        before = load(path)
    except FileNotFoundError:
        before = b""
    return _change(path, before, in_style_of(path, before, content), apply)


def edit(path: str, old: bytes, new: bytes, replace_all: bool, apply: bool) -> list[bytes]:
    import re

    require_direct(path)
    before = load(path)
    require_text(path, before)
    require_encodable(path, before, old + new)
    # The model sees lines without their endings, so either ending matches.
    pattern = re.compile(rb"\r?\n".join(map(re.escape, old.replace(b"\r\n", b"\n").split(b"\n"))))
    found = pattern.search(before)
    if not found:
        hint = nearest(before.removeprefix(BOM), old)
        raise Refusal(
            f"old_string is not in {path}. Read the file again and copy the text exactly, "
            f"with its indentation and without line numbers.{hint}"
        )
    start = found.start()
    again = pattern.search(before, start + 1 + before.startswith(b"\r\n", start))
    if again and not replace_all:
        first, second = (before.count(b"\n", 0, at) + 1 for at in (start, again.start()))
        raise Refusal(
            f"old_string is in {path} more than once, as at lines {first} and {second}. "
            "Add nearby lines to make it unique, or set replace_all."
        )
    with_crlf = new.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    mostly_crlf, line_end, size = uses_crlf(before), -1, len(before)
    # In Shift JIS, GBK and Big5, the second byte of a character can be a letter or a backslash.
    legacy = not is_utf8(before)

    def replacement(match: re.Match[bytes]) -> bytes:
        """With the ending of the line that it goes into."""
        nonlocal line_end, size
        if legacy and before[match.start() - 1 : match.start()] >= b"\x81" and old >= b"@":
            raise Refusal(
                f"The encoding of {path} is not UTF-8, and old_string may begin inside a two-byte "
                "character. The file is unchanged. Start old_string at a space, or use bash."
            )
        if line_end < match.start() and (line_end := before.find(b"\n", match.start())) < 0:
            line_end = len(before)
        crlf = before.endswith(b"\r", 0, line_end) if line_end < len(before) else mostly_crlf
        text = with_crlf if crlf else new
        if (size := size + len(text) - len(match[0])) > MAX_FILE_BYTES:
            raise Refusal(f"{path} would be larger than {MAX_FILE_BYTES >> 20} MiB. Use bash.")
        return text

    after, count = pattern.subn(replacement, before)
    return _change(path, before, after, apply, f"Replaced {count} places." if count > 1 else "")


def require_direct(path: str) -> None:
    """The daemon has resolved the host's links. One that is left leads where no gate has looked."""
    if path.endswith("/"):
        raise Refusal(f"{path} names a directory. Name a file.")
    if (real := os.path.realpath(path)) != os.path.abspath(path):
        raise Refusal(f"In the sandbox, {path} leads to {real}. Name that path.")


def require_encodable(path: str, before: bytes, text: bytes) -> None:
    """ASCII is the same in the older encodings, so only other text has to be refused."""
    if before.startswith(UTF16_BOMS) or not (text.isascii() or is_utf8(before)):
        raise Refusal(
            f"The encoding of {path} is not UTF-8, and this text would be written as UTF-8. "
            "The file is unchanged. Use bash: `file` names the encoding, and `iconv` converts."
        )


def in_style_of(path: str, before: bytes, content: bytes) -> bytes:
    """New content for a whole file, with the old one's line endings and byte order mark."""
    require_encodable(path, before, content)
    if uses_crlf(before) and b"\r" not in content:
        content = content.replace(b"\n", b"\r\n")
    return BOM + content if before.startswith(BOM) and not content.startswith(BOM) else content


def uses_crlf(data: bytes) -> bool:
    return data.count(b"\r\n") * 2 > data.count(b"\n")


def load(path: str) -> bytes:
    with open_regular(path) as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise Refusal(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Change it with bash.")
    return data


def check_change(path: str) -> str:
    """Refuses a file that cannot be changed. Returns a note on what changes with it."""
    require_writable(path)
    names = ", ".join(other_names(path)[:10])
    return f"A hard link makes {path} the same file as {names}." if names else ""


def _change(path: str, before: bytes, after: bytes, apply: bool, note: str = "") -> list[bytes]:
    note = f"{note} {check_change(path)}".strip()
    diff = unified(os.fsencode(os.path.relpath(path)), before, after)
    if apply:
        save(path, before, after)
    return [diff, os.fsencode(note)]
