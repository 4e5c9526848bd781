"""Decodes the files that people write for the model."""

import codecs

from fuse_daemon.core.errors import BadRequest


def decode_utf8(content: bytes, *, whole: bool = True) -> str:
    """With plain line ends. Content that is not `whole` may end inside a character."""
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(content, final=whole)
    except UnicodeDecodeError as error:
        raise _not_utf8(error.object.count(b"\n", 0, error.start), error.reason) from None
    if "\0" in text:
        raise _not_utf8(text.count("\n", 0, text.index("\0")), "a NUL byte")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _not_utf8(lines_before: int, cause: str) -> BadRequest:
    return BadRequest(
        f"its encoding is not UTF-8 (line {lines_before + 1}: {cause}). Save it as UTF-8."
    )
