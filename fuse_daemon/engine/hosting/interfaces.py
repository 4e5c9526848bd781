"""What hosting needs from the composition root in order to build a loop."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from anyio.abc import TaskGroup
from msgspec import Struct

from fuse_daemon.core.config.sections.sandbox import SandboxSection
from fuse_daemon.core.principal import Principal
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.agent.loop import Agent
from fuse_daemon.engine.extension import LoopExtension
from fuse_daemon.engine.gate.approval_mode import ApprovalMode
from fuse_daemon.engine.gate.gate import LoopGate
from fuse_daemon.engine.hosting.attachments import MessageExtras
from fuse_daemon.engine.hosting.journal import Journal
from fuse_daemon.engine.plan_mode import PlanMode
from fuse_daemon.services.models.base import Model
from fuse_policy.types import Mode


class LoopRequest(Struct, frozen=True):
    """A request to open a loop: its principal, directory and options. Empty ones keep defaults."""

    principal: Principal
    # For the audit log: `local`, `loop-server`, `net`, `mcp-server` or `research-probe`.
    binding: str
    # Ignored for a remote principal, who has a workspace of their own.
    directory: Path
    environment: Mapping[str, str]
    answers: ApprovalMode
    interactive: bool | None = None
    model: str = ""
    mode: Mode | None = None
    trace: Path | None = None
    effort: str = ""
    max_cost: float | None = None
    # The events from before a sleep or a crash whose cost counts towards `max_cost`.
    charged_seqs: range = range(0)
    max_live_loops: int | None = None
    # The device of the client's terminal, if it has one.
    terminal: str = ""
    # Entries that an editor adds to the config's. They may hold secrets, so they are never stored.
    mcp_servers: Sequence[Mapping[str, object]] = ()
    # What the message that comes with this request carries.
    extras: MessageExtras = MessageExtras()

    __repr__ = object.__repr__  # It holds secrets.


class LoopParts(Struct, frozen=True):
    agent: Agent
    gate: LoopGate
    extensions: Sequence[LoopExtension]
    open_model: Callable[[str], Awaitable[Model]]
    plan_mode: PlanMode


class LoopBuilder(Protocol):
    """Builds a loop whose config and model have been checked."""

    @property
    def workspace(self) -> Path: ...

    @property
    def secrets(self) -> Secrets: ...

    def warnings(self) -> Sequence[str]: ...

    @property
    def model_alias(self) -> str: ...

    def assemble(self, journal: Journal, tasks: TaskGroup) -> LoopParts: ...


class LoopPreparer(Protocol):
    async def prepare(self, loop_request: LoopRequest) -> LoopBuilder:
        """Raises a FuseError if no loop can run as `loop_request` asks."""

    def secrets(self, loop_request: LoopRequest) -> Secrets: ...

    def sandbox_settings(self, loop_request: LoopRequest) -> SandboxSection: ...
