"""`--trace`: each request and response as one JSON line, without headers or known secrets."""

import json
import os
import stat
import threading
import weakref
from datetime import UTC, datetime
from pathlib import Path

import anyio

from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.events import Json
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.services.models.base import ModelError
from fuse_proto.text import one_line

_FORMAT_VERSION = 1
# The path is often in the workspace, where a command can put a link or a pipe in its place.
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
# The models of one loop append to one file.
_appending = threading.Lock()


class Trace:
    def __init__(self, path: Path, secrets: Secrets) -> None:
        self._name, self._secrets = one_line(str(path)), secrets
        try:
            self._descriptor = os.open(path, _FLAGS, 0o600)
            weakref.finalize(self, os.close, self._descriptor)
            status = os.fstat(self._descriptor)
            if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
                raise OSError(0, "it is not a plain file")
            os.fchmod(self._descriptor, 0o600)
        except OSError as error:
            cause = "it is a link" if path.is_symlink() else error.strerror
            raise BadRequest(
                f"Cannot write the trace to {self._name}: {cause}. "
                "Give `--trace` a plain file in a folder that exists."
            ) from None

    async def request(self, call: Json, body: bytes) -> None:
        await anyio.to_thread.run_sync(
            lambda: self._append({"kind": "request", **call, "body": json.loads(body)})
        )

    async def response(self, call: Json, status: int, body: bytes) -> None:
        text = body.decode(errors="replace")
        entry = {"kind": "response", **call, "status": status, "body": text}
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._append, entry)

    def _append(self, entry: Json) -> None:
        stamped = {"version": _FORMAT_VERSION, "ts": datetime.now(UTC).isoformat(), **entry}
        line = json.dumps(self._secrets.redact(stamped)) + "\n"
        try:
            with _appending, open(self._descriptor, "a", closefd=False) as file:
                file.write(line)
        except OSError as error:
            raise ModelError(
                f"Cannot write the trace to {self._name}: {error.strerror}. "
                "Make room, or run without `--trace`."
            ) from None
