"""The checkpoints of one workspace, as seen from outside the sandbox that does the work."""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream
from msgspec import Struct

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Json
from fuse_daemon.features.checkpoints.inside import operations
from fuse_sandbox.interpreter import PYTHON
from fuse_sandbox.process import keep_start, open_process, system_program
from fuse_sandbox.spec import Mount, SandboxError, Spec
from fuse_sandbox.tables import table

# A new format gets a new folder.
_FOLDER = "checkpoints/v1"
_NOTES = "undone"
_TIMEOUT_SECONDS = 120
_MAX_ANSWER = 12 << 20
_KEEP_SECONDS = 30 * 86400
_PACKAGE = Path(__file__).resolve().parents[2]
# Importing the helper here also caches its bytecode, which it cannot write from inside.
_START = (
    f"import sys; sys.path.append({str(_PACKAGE.parent)!r}); "
    f"from {operations.__name__} import main; main()"
)


class CheckpointManager(Struct, frozen=True):
    config: Config
    workspace: Path
    user_home: Path
    fuse_home: Path

    @property
    def store(self) -> Path:
        name = hashlib.sha256(os.fsencode(self.workspace)).hexdigest()[:24]
        return self.fuse_home.resolve() / _FOLDER / name

    @asynccontextmanager
    async def request(self, loop_id: str) -> AsyncIterator[None]:
        """Takes a snapshot on each side of the block. One process takes both: its start is slow."""
        if self.user_home.resolve().is_relative_to(self.workspace):
            raise FuseError("it holds the home directory, and so its keys")
        self.store.mkdir(0o700, parents=True, exist_ok=True)
        async with self._helper() as helper:
            await self._ask(helper, "begin", loop_id)
            yield
            await self._ask(helper, "end", loop_id)

    async def diff(self, loop_id: str) -> Json:
        if not self.has(loop_id):
            return {"diff": ""}
        async with self._helper() as helper:
            return await self._ask(helper, "diff", loop_id)

    async def undo(self, loop_id: str, apply: bool) -> Json:
        if not self.has(loop_id):
            return {"changes": [], "skipped": [], "applied": False}
        async with self._helper(writes=apply) as helper:
            return await self._ask(helper, "undo", loop_id, apply)

    def has(self, loop_id: str) -> bool:
        return (self.store / "loops" / f"{loop_id}.json").exists()

    def note_undo(self, loop_id: str, paths: list[str]) -> None:
        """For a loop that took no part in the undo. A second one takes back the first."""
        if not self.take_undo_note(loop_id):
            (self.store / _NOTES).mkdir(exist_ok=True)
            (self.store / _NOTES / loop_id).write_text(json.dumps(paths))

    def take_undo_note(self, loop_id: str) -> list[str]:
        note = self.store / _NOTES / loop_id
        with suppress(OSError, ValueError):
            content = note.read_bytes()
            note.unlink()
            return list(json.loads(content))
        return []

    @asynccontextmanager
    async def _helper(self, writes: bool = False) -> AsyncIterator[Process]:
        mounts = [(Mount.write if writes else Mount.read)(self.workspace), Mount.write(self.store)]
        if not _PACKAGE.is_relative_to(self.workspace):
            mounts.append(Mount.read(_PACKAGE))
        spec = Spec(mounts=tuple(mounts), enabled=self.config.sandbox.enabled)
        try:
            async with open_process(spec, [PYTHON, "-IS", "-X", "utf8", "-c", _START]) as helper:
                yield helper
        except (SandboxError, OSError) as error:
            raise FuseError(str(error)) from error

    async def _ask(
        self, helper: Process, operation: str, loop_id: str, apply: bool = False
    ) -> Json:
        assert helper.stdin
        assert helper.stdout
        assert helper.stderr
        order = {
            "operation": operation,
            "loop": loop_id,
            "apply": apply,
            "workspace": str(self.workspace),
            "store": str(self.store),
            "hidden": self._hidden(),
            "git": system_program("git"),
        }
        with anyio.move_on_after(_TIMEOUT_SECONDS):
            try:
                await helper.stdin.send(f"{json.dumps(order)}\n".encode())
                line = await BufferedByteReceiveStream(helper.stdout).receive_until(
                    b"\n", _MAX_ANSWER
                )
            except anyio.DelimiterNotFound:
                raise FuseError("the list of changes is too long") from None
            except (anyio.IncompleteRead, anyio.BrokenResourceError):
                await keep_start(helper.stderr, errors := bytearray())
                cause = errors[-300:].decode(errors="replace").strip()
                raise FuseError(f"the checkpoint failed: {cause}") from None
            answer: Json = json.loads(line)
            if "error" in answer:
                raise FuseError(answer["error"])
            return answer
        raise FuseError(f"the checkpoint took over {_TIMEOUT_SECONDS} s")

    def _hidden(self) -> list[str]:
        """What is never stored, as .gitignore patterns."""
        root = f"{self.workspace}/"
        patterns = ["/.fuse.local.yml"]
        for pattern in self.config.sandbox.hide:
            pattern = re.sub(r"^~(?=/)", lambda _: str(self.user_home), pattern).removeprefix("./")
            patterns.append(
                "/" + pattern.removeprefix(root) if pattern.startswith(root) else pattern
            )
        # A `!` outranks every .gitignore too, so it names no more than what `hide` did.
        templates = [suffix.lstrip(".") for suffix in table("scan")["templates"]]
        patterns += [f"!{glob}{end}" for glob in patterns if glob[-2:] == ".*" for end in templates]
        if (home := str(self.fuse_home.resolve())).startswith(root):
            patterns.append("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", home.removeprefix(root)))
        return patterns


def forget(fuse_home: Path, loop_id: str) -> None:
    """Drops a loop's checkpoints, and with a workspace's last loop its whole store."""
    for record in (fuse_home / _FOLDER).glob(f"*/loops/{loop_id}.json"):
        record.unlink()
        (record.parents[2] / _NOTES / loop_id).unlink(missing_ok=True)
        if not any(record.parent.iterdir()):
            shutil.rmtree(record.parents[2], ignore_errors=True)


def expire(fuse_home: Path) -> None:
    """Drops the stores of workspaces that have not been used for a long time."""
    for store in (fuse_home / _FOLDER).glob("*"):
        with suppress(OSError):
            if time.time() - store.stat().st_mtime > _KEEP_SECONDS:
                shutil.rmtree(store)
