"""The stdio transport: a server in a sandbox of its own, one JSON message a line."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCRequest, jsonrpc_message_adapter
from pydantic import ValidationError

from fuse_daemon.core.config.sections.mcp import McpServer
from fuse_daemon.core.errors import Forbidden
from fuse_daemon.core.secrets import environment_secrets
from fuse_daemon.engine.workspace_access import ServerProcess
from fuse_daemon.features.mcp.confinement import confine, is_sandboxed
from fuse_daemon.features.mcp.encoding import mark_invalid
from fuse_daemon.features.mcp.link import MAX_MESSAGE, TOO_LARGE, ServerLink, TransportStreams
from fuse_daemon.features.mcp.owner import Owner
from fuse_daemon.features.mcp.repository import program_of
from fuse_sandbox.diagnosis import diagnose
from fuse_sandbox.process import open_process

_MAX_STDERR_LINE = 64 << 10
_STDERR_LINES_AT_ONCE = 100
_LOGS_ON_STDOUT = "It wrote lines that are not MCP to stdout; logs belong on stderr."
_MALFORMED = "It sent a message that is not valid JSON-RPC; `fuse mcps logs` shows it."


@asynccontextmanager
async def open_stdio(
    entry: McpServer, owner: Owner, link: ServerLink
) -> AsyncIterator[TransportStreams]:
    opening: AbstractAsyncContextManager[ServerProcess]
    if owner.defined and owner.open_server:
        if not await anyio.to_thread.run_sync(owner.is_unchanged, owner.defined):
            raise Forbidden("A file that it runs has changed. Approve it with `fuse trust`.")
        program = program_of(entry, owner)
        opening, variables = owner.open_server(program), program.variables
    else:
        spec, argv = await anyio.to_thread.run_sync(confine, entry, owner, link)
        opening, variables = open_process(spec, argv), spec.environment
    for secret in environment_secrets(variables):
        owner.secrets.add(secret)
    deliver, received = anyio.create_memory_object_stream[SessionMessage | Exception]()
    sent, pending = anyio.create_memory_object_stream[SessionMessage]()
    with deliver, received, sent, pending:
        async with opening as process, anyio.create_task_group() as tasks:
            assert process.stdin
            assert process.stderr
            stderr = _Stderr(link)
            tasks.start_soon(stderr.keep, process.stderr)
            tasks.start_soon(_write, pending, process.stdin, link)
            tasks.start_soon(_read, process, deliver, stderr, link, is_sandboxed(entry, owner))
            yield received, sent
            # A server may save its state when its input ends. The link bounds the wait.
            await process.stdin.aclose()
            await process.wait()
            tasks.cancel_scope.cancel()


async def _write(
    pending: MemoryObjectReceiveStream[SessionMessage], stdin: ByteSendStream, link: ServerLink
) -> None:
    async for envelope in pending:
        if isinstance(envelope.message, JSONRPCRequest):
            link.renew_allowance()
        line = envelope.message.model_dump_json(by_alias=True, exclude_unset=True)
        # If the server has gone, the reader says why.
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
            await stdin.send(line.encode() + b"\n")


async def _read(
    process: ServerProcess,
    deliver: MemoryObjectSendStream[SessionMessage | Exception],
    stderr: "_Stderr",
    link: ServerLink,
    sandboxed: bool,
) -> None:
    assert process.stdout
    buffer = bytearray()
    with deliver, suppress(anyio.BrokenResourceError):
        async for chunk in process.stdout:
            buffer += chunk
            if not link.admit(chunk) or len(buffer) > MAX_MESSAGE:
                link.end(TOO_LARGE)
                return
            if b"\n" not in chunk:
                continue
            *lines, buffer = buffer.split(b"\n")
            for line in filter(bytearray.strip, lines):
                try:
                    message = jsonrpc_message_adapter.validate_json(
                        mark_invalid(line), by_name=False
                    )
                except ValidationError:
                    link.clue = _MALFORMED if b'"jsonrpc"' in line else _LOGS_ON_STDOUT
                    link.log.write("stdout", line[:_MAX_STDERR_LINE].decode(errors="replace"))
                    await anyio.lowlevel.checkpoint()
                else:
                    await deliver.send(SessionMessage(message))
        with anyio.move_on_after(2):
            await process.wait()
            await stderr.ended.wait()
        link.end(_last_words(process.returncode, stderr, sandboxed, link))


def _last_words(code: int | None, stderr: "_Stderr", sandboxed: bool, link: ServerLink) -> str:
    started = link.settled.is_set()
    if code is None:
        return "It closed its stdout."
    last = stderr.recent[-1] if stderr.recent else ""
    if sandboxed and not started and last.startswith("bwrap: ") and "execvp" not in last:
        return str(diagnose(last))
    # Node ends a crash with a trace and its version, so the last line is seldom the cause.
    cause = next((line for line in reversed(stderr.recent) if "Error" in line), last).strip()
    hint = f"{link.advice} " if link.advice and not started and not link.clue else ""
    return f"It exited with code {code}. {hint}{f'Its stderr: {cause}' if cause else ''}".strip()


class _Stderr:
    def __init__(self, link: ServerLink) -> None:
        self.recent: deque[str] = deque(maxlen=30)
        self.ended = anyio.Event()
        self._log = link.log

    async def keep(self, stream: ByteReceiveStream) -> None:
        buffer = b""
        async for chunk in stream:
            # In whole lines, as a secret is only recognised whole.
            *lines, buffer = (buffer + chunk).split(b"\n")
            if len(buffer) > _MAX_STDERR_LINE:
                lines, buffer = [*lines, buffer], b""
            self._record(lines[-_STDERR_LINES_AT_ONCE:])
            # Slows a server that floods, and not the daemon.
            await anyio.sleep(0.02)
        self._record([buffer])
        self.ended.set()

    def _record(self, lines: list[bytes]) -> None:
        if texts := [line.decode(errors="replace") for line in lines if line.strip()]:
            self.recent += texts
            self._log.write("stderr", "\n".join(texts))
