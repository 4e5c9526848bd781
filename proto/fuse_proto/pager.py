"""Shows text that is taller than the terminal in the user's pager."""

import os
import shutil
import subprocess

# The shell's codes for a program that is missing or cannot run.
_NOT_STARTED = (126, 127)


def page(text: str) -> bool:
    """False if the text fits, or there is no pager. Then the caller prints it."""
    pager = os.environ.get("PAGER", "less").strip()
    if pager in ("", "cat") or text.count("\n") < shutil.get_terminal_size().lines - 1:
        return False
    # R shows the colours. The text is printable, so it holds no other escape sequence.
    environment = os.environ | {"LESS": f"{os.environ.get('LESS', '')} -R".strip()}
    data = text.encode(errors="replace")
    with subprocess.Popen(
        pager, shell=True, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
    ) as process:
        while process.returncode is None:
            try:
                process.communicate(data)
            except KeyboardInterrupt:  # it is meant for the pager
                data = b""
    return process.returncode not in _NOT_STARTED
