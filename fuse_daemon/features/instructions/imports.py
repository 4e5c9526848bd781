"""Finds the `@path` imports in an instruction file."""

import re
from collections.abc import Iterator

from fuse_daemon.core.markdown_text import prose_lines

# Not after a letter, as in a mail address.
_IMPORT = re.compile(r"(?<![^\s(*_])@((?:\\ |[^\s`<>|])+)")
_PUNCTUATION = ".,;:!?)]}*\"'"


def imports_in(text: str) -> Iterator[tuple[int, str]]:
    """Each line and path. An `@` in code or in an HTML comment imports nothing."""
    for number, line in prose_lines(text):
        for found in _IMPORT.finditer(line):
            written = found[1].replace("\\ ", " ").partition("#")[0]
            if path := written.rstrip(_PUNCTUATION):
                yield number, path


def is_plainly_a_file(path: str) -> bool:
    """Tells a file that is missing from `@someone` or `@scope/package`."""
    return path.lower().endswith((".md", ".txt")) or path.startswith(("./", "../", "~/"))
