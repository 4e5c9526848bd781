"""The folders and ports that a person has opened to a loop's sandbox while it ran."""

import os
from pathlib import Path

from msgspec.structs import replace

from fuse_daemon.core.config.layers import overlay
from fuse_daemon.core.config.schema import Config, Project
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.events import Draft, Event
from fuse_daemon.core.payloads import AccessGranted
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.features.workspace.egress import Egress
from fuse_daemon.features.workspace.supervisor import SandboxSupervisor
from fuse_policy.access import CONFIG_KEYS
from fuse_sandbox.spec import Mount
from fuse_sandbox.view.roots import real


class AccessGrants:
    def __init__(self, context: LoopContext, supervisor: SandboxSupervisor, egress: Egress) -> None:
        self._context, self._supervisor, self._egress = context, supervisor, egress
        self._granted: dict[str, list[str]] = {kind: [] for kind in CONFIG_KEYS}

    def observe(self, event: Event) -> None:
        if event.kind == AccessGranted.kind and isinstance(data := event.data, AccessGranted):
            self._remember(data.access, data.value)

    def has(self, kind: str, value: str | int) -> bool:
        return str(value) in self._granted[kind]

    def take_notes(self) -> list[str]:
        return self._supervisor.take_notes()

    async def tell(self, text: str) -> None:
        """Tells the user, and the model with its next result."""
        await self._supervisor.tell([text])

    def widened(self) -> LoopContext:
        """The loop as if its config held the grants. The next sandbox is built from this."""
        if self._context.principal.remote or not any(self._granted.values()):
            return self._context
        # The yes was for that very place, so a path that has become a link is left out.
        read, write = (
            [path for path in self._granted[kind] if str(real(path)) == path]
            for kind in ("read", "write")
        )
        ports = {f"{kind}s": self._granted[kind] for kind in ("host_port", "publish_port")}
        layer = {
            "permissions": {"auto": {"write_roots": write}},
            "sandbox": {"read_roots": read, "network": ports},
        }
        config: Config = overlay(self._context.config, Project.model_validate(layer))
        return replace(self._context, config=config)

    async def grant(self, kind: str, value: str | int, call: CallContext) -> None:
        """Call it only after a person's yes. The event follows once it has taken effect."""
        is_new = not self.has(kind, value)
        try:
            if isinstance(value, int):
                await self._open_port(kind, value)
            else:
                await self._share(kind, Path(value))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else str(error)
            raise BadRequest(f"{kind} {value} could not be opened: {cause}.") from None
        self._remember(kind, str(value))
        if is_new:
            granted = AccessGranted(kind, str(value))
            await self._context.emit(Draft.of(granted, call.node, call.turn))

    async def _open_port(self, kind: str, port: int) -> None:
        async with self._supervisor.use():
            forwarder = await self._egress.forwarder()
            await (forwarder.open_host_port if kind == "host_port" else forwarder.publish)(port)

    async def _share(self, kind: str, path: Path) -> None:
        if real(path) != path:
            raise OSError("it has become a link since the user saw it")
        if kind == "write":
            if not path.exists():
                path.mkdir(parents=True)
            self._egress.distrust(path)
        # First, so that a sandbox which starts meanwhile has it too.
        self._remember(kind, str(path))
        await self._supervisor.share(Mount.write(path) if kind == "write" else Mount.read(path))

    def _remember(self, kind: str, value: str) -> None:
        if kind in self._granted and not self.has(kind, value):
            self._granted[kind].append(value)
