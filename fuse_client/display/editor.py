"""Lets the user change a text in their editor."""

import os
import subprocess
import tempfile

_TERMINAL = "/dev/tty"


def edit(text: str) -> str | None:
    """None if the editor failed, or the text was emptied."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as folder, open(_TERMINAL, "r+b", 0) as terminal:
        path = os.path.join(folder, "plan.md")
        with open(path, "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
        command = ["/bin/sh", "-c", f'{editor} "$1"', "sh", path]
        if subprocess.run(command, stdin=terminal, stdout=terminal).returncode:
            return None
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read().strip() or None
