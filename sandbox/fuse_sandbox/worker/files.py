"""Reading files. Each operation runs in a process of its own."""

import io
import os
import stat

MAX_RESULT_BYTES = 50_000
MAX_LINE_BYTES = 2000
SNIFF_BYTES = 8192
BOM = b"\xef\xbb\xbf"
UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")


class Refusal(Exception):
    pass


def open_regular(path: str) -> io.BufferedReader:
    # Without O_NONBLOCK, opening a named pipe would wait for ever.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    status = os.fstat(descriptor)
    # This process may read its own /proc entry, which a command may not.
    in_proc = os.path.exists("/proc/self") and status.st_dev == os.stat("/proc/self").st_dev
    if stat.S_ISREG(status.st_mode) and not in_proc:
        return open(descriptor, "rb")
    os.close(descriptor)
    if stat.S_ISDIR(status.st_mode):
        raise Refusal(f"{path} is a directory. Name a file, or use list_directory.")
    raise Refusal(f"{path} is not a regular file.")


def shorten(line: bytes) -> bytes:
    if len(line) <= MAX_LINE_BYTES:
        return line
    end = MAX_LINE_BYTES
    # Not in the middle of a character.
    while end > MAX_LINE_BYTES - 3 and line[end] & 0xC0 == 0x80:
        end -= 1
    return line[:end] + b" [line cut]"


def next_line(file: io.BufferedReader, limit: int) -> bytes:
    """At most `limit` bytes of the next line. The rest of it is passed over."""
    line = rest = file.readline(limit)
    while rest and not rest.endswith(b"\n"):
        rest = file.readline(1 << 20)
    return line


def read_bytes(path: str, limit: int, offset: int = 0) -> list[bytes]:
    with open_regular(path) as file:
        file.seek(offset)
        return [file.read(limit)]


def read_lines(path: str, start: int, end: int) -> list[bytes]:
    lines: list[bytes] = []
    number = size = 0
    with open_regular(path) as file:
        require_text(path, file.peek(SNIFF_BYTES))
        while line := next_line(file, MAX_LINE_BYTES + 8):
            number += 1
            if number > end or size > MAX_RESULT_BYTES:
                lines.append(b"[More follows. Continue with start_line=%d.]" % number)
                break
            if number >= start:
                line = line.removeprefix(BOM) if number == 1 else line
                lines.append(b"%d\t%s" % (number, shorten(line.rstrip(b"\r\n"))))
                size += len(lines[-1])
    if number and not lines:
        raise Refusal(f"{path} has only {number} lines, so start_line={start} is past its end.")
    text = b"\n".join(lines)
    if not is_utf8(text):
        note = f"The encoding of {path} is not UTF-8, so some characters are shown as \ufffd."
        text += os.fsencode(f"\n[{note} Read it with bash, using `file` and `iconv`.]")
    return [text or b"[The file is empty.]"]


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def require_text(path: str, data: bytes) -> None:
    if data.startswith(UTF16_BOMS):
        raise Refusal(
            f"The encoding of {path} is UTF-16. Use bash with `iconv -f utf-16 -t utf-8`."
        )
    if b"\0" in data[:SNIFF_BYTES]:
        raise Refusal(f"{path} is a binary file. Inspect it with bash, using `file` or `od`.")
