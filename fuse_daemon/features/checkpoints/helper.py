"""The connection to the sandboxed process that reads the workspace and writes the store."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

import fuse_sandbox
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Json
from fuse_sandbox.interpreter import PYTHON
from fuse_sandbox.process import keep_start, open_process
from fuse_sandbox.spec import Mount, SandboxError, SandboxLevel, Spec

Notify = Callable[[str], Awaitable[None]]

TIMEOUT_SECONDS = 120
_MAX_ANSWER = 256 << 20
_PACKAGE = Path(__file__).resolve().parents[2]
# A restore saves a file as the file tools do.
_IMPORTED = (_PACKAGE, Path(fuse_sandbox.__file__).resolve().parent)
_START = (
    f"import sys; sys.path += {[str(package.parent) for package in _IMPORTED]!r}; "
    f"from {__package__}.inside.operations import main; main()"
)


class CheckpointTimeout(FuseError):
    pass


class HelperConnection:
    def __init__(self, process: Process, setup: Json, notify: Notify) -> None:
        assert process.stdout
        self._process, self._notify = process, notify
        self._answers = BufferedByteReceiveStream(process.stdout)
        self._unsent = f"{json.dumps(setup)}\n"
        self._lock = anyio.Lock(fast_acquire=True)
        self._orders = 0

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    async def ask(self, operation: str, timeout: float = TIMEOUT_SECONDS, **order: object) -> Json:
        async with self._lock:
            with anyio.move_on_after(timeout):
                answer = await self._exchange({"operation": operation, **order})
                if "error" in answer:
                    raise FuseError(answer["error"])
                return answer
        raise CheckpointTimeout(f"it took over {timeout} s")

    async def _exchange(self, order: Json) -> Json:
        assert self._process.stdin
        assert self._process.stderr
        self._orders += 1
        try:
            await anyio.lowlevel.checkpoint_if_cancelled()
            with anyio.CancelScope(shield=True):
                lines, self._unsent = self._unsent + json.dumps(order | {"id": self._orders}), ""
                await self._process.stdin.send(f"{lines}\n".encode())
            # Answers to orders that were cancelled come first.
            while True:
                answer: Json = json.loads(await self._answers.receive_until(b"\n", _MAX_ANSWER))
                for notice in answer.pop("notices"):
                    await self._notify(notice)
                if answer.pop("id") == self._orders:
                    return answer
        except anyio.DelimiterNotFound:
            raise FuseError("the list of changes is too long") from None
        except (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError):
            errors = bytearray()
            with suppress(anyio.ClosedResourceError):
                await keep_start(self._process.stderr, errors)
            cause = errors.decode(errors="replace").strip().rpartition("\n")[2][:300]
            raise FuseError(f"the checkpoint process ended: {cause or 'it was killed'}") from None


@asynccontextmanager
async def open_helper(
    mounts: list[Mount], sandboxed: bool, setup: Json, notify: Notify, level: SandboxLevel = "full"
) -> AsyncIterator[HelperConnection]:
    # This also caches its bytecode, which it cannot write from inside.
    from fuse_daemon.features.checkpoints.inside import operations, reverting  # noqa: F401

    outside = (path for path in _IMPORTED if not path.is_relative_to(setup["workspace"]))
    mounts = [*mounts, *map(Mount.read, outside)]
    spec = Spec(mounts=tuple(mounts), enabled=sandboxed, level=level)
    try:
        async with open_process(spec, [PYTHON, "-IS", "-X", "utf8", "-c", _START]) as process:
            yield HelperConnection(process, setup, notify)
    except (SandboxError, OSError) as error:
        raise FuseError(str(error)) from error
