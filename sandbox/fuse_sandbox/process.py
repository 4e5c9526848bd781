"""One process in a sandbox of its own."""

import os
import platform
import shutil
import socket
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import cache

import anyio
from anyio.abc import ByteReceiveStream, Process
from msgspec import Struct

from fuse_sandbox import interpreter, plan, seccomp
from fuse_sandbox.child import Script, Stream, end_process, memory_file
from fuse_sandbox.diagnosis import LANDLOCK_OFFER, diagnose, is_start_failure, unavailable
from fuse_sandbox.spec import PROXY_PORT, SYSTEM_PATH, SandboxError, Spec
from fuse_sandbox.tasks import alongside

_MAX_STDERR = 64 << 10
_PACKAGES = {"bwrap": "bubblewrap", "ssh": "openssh-client"}


class Finished(Struct, frozen=True):
    code: int
    stdout: bytes
    stderr: bytes


def require_linux() -> None:
    if platform.system() != "Linux":
        raise unavailable("it needs Linux", "Run fuse in a Linux virtual machine.")


def system_program(name: str) -> str:
    """Finds a program in the system's folders. The user's PATH may lead into a workspace."""
    if path := shutil.which(name, path=f"{SYSTEM_PATH}:/run/current-system/sw/bin"):
        return path
    fix = f"Run: sudo apt install {_PACKAGES.get(name, name)}"
    raise unavailable(f"{name} is not installed", fix + f"\n{LANDLOCK_OFFER}" * (name == "bwrap"))


@asynccontextmanager
async def open_process(
    spec: Spec,
    argv: Sequence[str] | Script,
    *,
    stdin: Stream = subprocess.PIPE,
    stdout: Stream = subprocess.PIPE,
    stderr: Stream = subprocess.PIPE,
    variables: dict[str, str] | None = None,
) -> AsyncIterator[Process]:
    """Leaving the block ends the process and all that it started.

    `variables` is updated with those that a back end chooses as it starts, such as HOME.
    """
    if spec.uses_landlock:
        require_linux()
        from fuse_sandbox.landlock.launch import open_monitored

        async with open_monitored(spec, argv, stdin, stdout, stderr) as (monitor, chosen):
            if variables is not None:
                variables.update(chosen)
            yield monitor
        return
    if spec.enabled and not _prepare.cache_info().currsize:
        require_linux()
        await anyio.to_thread.run_sync(_prepare)
    async with AsyncExitStack() as stack:
        with ExitStack() as inherited:
            channel = inner = None
            if spec.enabled and spec.network:
                channel, inner = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                stack.enter_context(channel)
                inherited.enter_context(inner)
            command, descriptors = _command(spec, argv, inner, inherited)
            try:
                process = await anyio.open_process(
                    command,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd="/" if spec.enabled else spec.directory,
                    # Variables such as LD_LIBRARY_PATH must not act on bubblewrap itself.
                    env={} if spec.enabled or isinstance(argv, Script) else spec.variables(),
                    pass_fds=descriptors,
                    start_new_session=True,
                )
            except OSError as error:
                raise SandboxError(f"Cannot start {error.filename}: {error.strerror}.") from None
        stack.push_async_callback(end_process, process)
        if channel and spec.network:
            from fuse_sandbox.egress.port_forwarder import PortForwarder

            await stack.enter_async_context(alongside(PortForwarder(channel, spec.network).serve))
        yield process


async def run_process(
    spec: Spec,
    argv: Sequence[str],
    *,
    input: bytes = b"",
    timeout: float = 60,
    limit: int = 16 << 20,
) -> Finished:
    stdout, stderr = bytearray(), bytearray()
    with anyio.fail_after(timeout), memory_file(input) as stdin:
        async with open_process(spec, argv, stdin=stdin) as process:
            assert process.stdout
            assert process.stderr
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(keep_start, process.stderr, stderr)
                async for chunk in process.stdout:
                    stdout += chunk
                    if len(stdout) > limit:
                        tasks.cancel_scope.cancel()
            code = await process.wait() if len(stdout) <= limit else None
    if code is None:
        raise SandboxError(f"{os.path.basename(argv[0])} printed more than {limit} bytes.")
    if spec.enabled and code == 1 and is_start_failure(stderr[:20].decode(errors="replace")):
        if stderr.partition(b": ")[2].startswith(b"execvp "):
            raise SandboxError(f"Cannot start {argv[0]}: it is not available in the sandbox.")
        raise diagnose(stderr.decode(errors="replace"))
    return Finished(code, bytes(stdout), bytes(stderr))


async def keep_start(stream: ByteReceiveStream, kept: bytearray) -> None:
    async for chunk in stream:
        kept += chunk[: _MAX_STDERR - len(kept)]


def _command(
    spec: Spec, argv: Sequence[str] | Script, channel: socket.socket | None, inherited: ExitStack
) -> tuple[list[str], list[int]]:
    descriptors = list(spec.stdio)

    def share(data: bytes) -> int:
        descriptors.append(inherited.enter_context(memory_file(data)).fileno())
        return descriptors[-1]

    variables = {} if isinstance(argv, Script) else spec.variables()
    if channel and spec.network:
        descriptors.append(channel.fileno())
        ports = ",".join(map(str, (PROXY_PORT, *spec.network.host_ports)))
        script = argv if isinstance(argv, Script) else Script(("socket_passing",), tuple(argv))
        first = (f"--channel={channel.fileno()}:{ports}", *script.arguments)
        argv = Script(script.modules, first, script.init)
    init = isinstance(argv, Script) and argv.init
    if isinstance(argv, Script):
        argv = [*interpreter.command(share(interpreter.bundle(*argv.modules))), *argv.arguments]
    if not spec.enabled:
        return list(argv), descriptors
    bwrap, sized = _prepare()
    words = [*plan.arguments(spec, sized=sized), "--seccomp", str(share(seccomp.program()))]
    words += ["--as-pid-1"] if init else []
    for name, value in variables.items():
        words += ["--setenv", name, value]
    if any("\0" in word for word in words):
        raise SandboxError("A path or variable for the sandbox holds a NUL character.")
    # Through a descriptor, as any user can read a command line.
    options = share(b"".join(os.fsencode(word) + b"\0" for word in words))
    return [bwrap, "--args", str(options), "--", *argv], descriptors


@cache
def _prepare() -> tuple[str, bool]:
    bwrap = system_program("bwrap")
    seccomp.program()
    return bwrap, b"--size" in subprocess.run([bwrap, "--help"], capture_output=True).stdout
