"""Gets a credential's token on the host, when a request first needs it."""

import math
import os
import re
import shutil
import subprocess
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from fuse_daemon.core.config.fields import expand_home
from fuse_daemon.core.config.sections.credentials import CredentialEntry
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.services.stored_logins import StoredLogins
from fuse_sandbox.egress.messages import ProxyRefusal
from fuse_sandbox.host_environment import without_paths_into
from fuse_sandbox.plan import within
from fuse_sandbox.view.roots import real

COMMAND_SECONDS = 30
# A token is fetched again after a failure or a 401, but not more often than this.
_RETRY_SECONDS = 10
_TOKEN = re.compile(r"[!-~]([ -~]{0,8190}[!-~])?")


class TokenSource:
    def __init__(
        self, context: LoopContext, name: str, entry: CredentialEntry, writable: list[Path]
    ) -> None:
        """`writable` lists the folders that commands can change."""
        self._context, self._name, self._entry, self._writable = context, name, entry, writable
        self._lock = anyio.Lock(fast_acquire=True)
        self._token = self._failure = ""
        self._fetched, self._is_stale = -math.inf, True

    async def token(self) -> str:
        async with self._lock:
            if self._is_stale and anyio.current_time() > self._fetched + _RETRY_SECONDS:
                await self._refresh()
        if not self._token:
            raise ProxyRefusal(self._failure)
        return self._token

    def rejected(self) -> None:
        self._is_stale = True

    async def _refresh(self) -> None:
        try:
            token = (await self._fetch()).strip()
            if not _TOKEN.fullmatch(token):
                raise LookupError("its value is empty, or is not one line of ASCII")
        except LookupError as error:
            failure = f"`credentials.{self._name}` has no token: {error}."
            if failure != self._failure:
                await self._context.notice(failure)
            self._failure = failure
        else:
            self._context.secrets.add(token)
            self._token, self._is_stale = token, False
        self._fetched = anyio.current_time()

    async def _fetch(self) -> str:
        entry, environment = self._entry, self._context.environment
        home = Path(environment.get("HOME") or Path.home())
        if entry.command:
            return await self._run([expand_home(word, str(home)) for word in entry.command])
        if entry.stored_by:
            host = entry.hosts[0].removesuffix(":443")
            for login in await run_sync(StoredLogins(environment, home).of, entry.stored_by):
                if login.host == host:
                    return login.token
            raise LookupError(f"{entry.stored_by} keeps none for {host}. Log in with that tool")
        if entry.env not in environment:
            raise LookupError(f"{entry.env} is not set. Export it where you run fuse")
        return environment[entry.env]

    async def _run(self, argv: list[str]) -> str:
        """It runs outside the sandbox, so nothing that a command wrote may decide what runs."""
        given = {"PATH": os.defpath, **self._context.environment}
        environment = without_paths_into(given, self._writable)
        program = shutil.which(argv[0], path=environment["PATH"]) or ""
        if not os.path.isabs(program) or within(real(program), self._writable):
            raise LookupError(
                f"there is no program {argv[0]} outside the folders that commands can change. "
                "Write `command` as a list, with one item for each argument"
            )
        try:
            with anyio.fail_after(COMMAND_SECONDS):
                done = await anyio.run_process(
                    [program, *argv[1:]],
                    stdin=subprocess.DEVNULL,
                    # It may hold the token.
                    stderr=subprocess.DEVNULL,
                    check=False,
                    cwd="/",
                    env=environment,
                    start_new_session=True,
                )
        except OSError as error:
            cause = error.strerror or f"no answer in {COMMAND_SECONDS} s"
            raise LookupError(f"{argv[0]} failed ({cause})") from None
        if done.returncode:
            raise LookupError(f"{argv[0]} exited with {done.returncode}. Run it to see why")
        return done.stdout.decode("latin-1")
