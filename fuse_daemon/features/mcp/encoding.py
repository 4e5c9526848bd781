"""Keeps a message readable when one of its strings is not valid Unicode.

The SDK's parser refuses the whole message for half of a surrogate pair, which a JavaScript server
sends when it cuts text inside an emoji, and for a byte that is not UTF-8.
"""

import re

# A noncharacter, which Unicode keeps for a program's own use.
INVALID = "\ufdd0"
_SURROGATE_ESCAPE = re.compile(r"\\ud[89a-f]", re.I)
_INVALID_PART = re.compile(
    r"\\ud[89ab][0-9a-f]{2}(?!\\ud[c-f])"
    r"|(?<!\\ud[89ab][0-9a-f]{2})\\ud[c-f][0-9a-f]{2}"
    r"|[\udc80-\udcff]",
    re.I,
)
_NOT_UTF_8 = re.compile(r"[\udc80-\udcff]")


def mark_invalid(lines: bytes | bytearray) -> bytes:
    """The same lines of JSON, with INVALID in place of each such part."""
    text = lines.decode(errors="surrogateescape")
    if not _SURROGATE_ESCAPE.search(text) and not _NOT_UTF_8.search(text):
        return bytes(lines)
    # With escaped backslashes spelled another way, each `\u` starts an escape.
    return _INVALID_PART.sub(INVALID, text.replace("\\\\", "\\u005c")).encode()
