"""Reads an image from the desktop's clipboard, which a terminal cannot paste."""

import base64
import shutil
import subprocess
from contextlib import suppress

from fuse_client.errors import ClientError

_READERS = (
    ("wl-paste", "--no-newline", "--type", "image/png"),
    ("xclip", "-selection", "clipboard", "-out", "-target", "image/png"),
    ("pngpaste", "-"),
)
_SECONDS = 5
# In base64 it must fit one message to the daemon.
_MAX_BYTES = 11 << 20


def clipboard_image() -> str:
    """In base64."""
    readers = [command for command in _READERS if shutil.which(command[0])]
    for command in readers:
        with suppress(subprocess.SubprocessError):
            data = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
            ).stdout
            if len(data) > _MAX_BYTES:
                raise ClientError("That image is over 11 MiB. Save it, and drop the file here.")
            if data.startswith(b"\x89PNG"):
                return base64.b64encode(data).decode()
    if readers:
        raise ClientError("The clipboard holds no image. You can also drop an image file here.")
    raise ClientError("To paste an image, install wl-clipboard or xclip. Or drop its file here.")
