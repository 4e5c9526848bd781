"""Marks a loop when outside text reaches it, and tells the gate. `fuse_policy.flow` has the rule.

Invariant: the mark is committed, and open tunnels are closed, before a model or a command gets
that text. All of a loop's agents share one mark.
"""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

import anyio

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.events import ROOT, Draft, Emit, Event, Node
from fuse_daemon.core.flow_payloads import FlowMarked
from fuse_daemon.core.payloads import AccessGranted, Notice, PermissionDecision
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.extension import LoopExtension
from fuse_daemon.engine.gate.links import GivenLinks
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.engine.workspace_access import EgressAccess
from fuse_policy.flow import UNTRUSTED_WORKSPACE, FlowState
from fuse_policy.patterns import HTTP, match_host
from fuse_policy.types import Pattern, Place, Verdict
from fuse_proto.hosts import is_loopback
from fuse_proto.tools import traits_of
from fuse_sandbox.egress.guard import BrokeredRequest

_SOURCE_CHARACTERS = 200


class FlowGuard(LoopExtension):
    def __init__(
        self,
        config: Config,
        place: Place,
        secrets: Secrets,
        emit: Emit,
        is_trusted: Callable[[], bool],
    ) -> None:
        self._secrets, self._emit, self._is_trusted = secrets, emit, is_trusted
        self._credential_hosts = [
            Pattern(host) for entry in config.credentials.values() for host in entry.hosts
        ]
        hosts = {server.name: urlsplit(server.url).hostname for server in config.mcp_servers}
        remote = {name for name, host in hosts.items() if host and not is_loopback(host)}
        self.links = GivenLinks(place, remote)
        self.marked_by = ""
        self._host_ports: set[int] = set()
        # By audit seq: the allowed calls that bring outside text, until the loop is marked.
        self._expected: dict[int, tuple[str, Event]] = {}
        self._egress: EgressAccess | None = None
        self._marking = anyio.Lock(fast_acquire=True)

    @property
    def state(self) -> FlowState:
        return FlowState(self.marked_by, self.links, self._host_ports)

    def watch(self, egress: EgressAccess) -> None:
        self._egress = egress
        egress.reply_listeners.append(self._before_reply)

    def observe(self, event: Event) -> None:
        """It gets rewound events too: files and jobs may keep what the conversation has lost."""
        self.links.observe(event)
        match data := event.data:
            case FlowMarked() if not self.marked_by:
                self.marked_by = data.source
                self._expected.clear()
                if self._egress:
                    self._egress.close_tunnels()
            case AccessGranted(access="host_port") if self.marked_by:
                self._host_ports.add(int(data.value))
            case PermissionDecision(verdict=Verdict.ALLOW) if not self.marked_by:
                if source := self._source_of(data):
                    self._expected[data.audit_seq or 0] = source, event

    async def begin_request(self) -> None:
        if self._expected:
            # From a run that crashed, or had the guard off.
            await self._mark(next(iter(self._expected.values()))[0])
        elif not self.marked_by and not await anyio.to_thread.run_sync(self._is_trusted):
            await self._mark(UNTRUSTED_WORKSPACE)

    async def call_ended(self, audit_seq: int) -> None:
        """A call that failed marks too, as its error may quote the server."""
        if expected := self._expected.get(audit_seq):
            source, allowed = expected
            await self._mark(source, allowed.node, allowed.turn)

    async def _before_reply(self, request: BrokeredRequest, call: CallContext) -> None:
        where = str(request.target).removesuffix(":443") + request.path.partition("?")[0]
        await self._mark(f"a reply from {where}", call.node, call.turn)

    def _source_of(self, allowed: PermissionDecision) -> str:
        tool, subject = allowed.tool, allowed.command
        if tool == HTTP:
            where = subject.partition(" ")[2].partition(" ")[0].partition("?")[0].rstrip(",")
            with suppress(ValueError):
                parts = urlsplit(f"//{where}")
                if match_host(self._credential_hosts, parts.hostname or "", parts.port or 443):
                    return f"a reply from {where}"
        if not (traits := traits_of(tool)).outside:
            return ""
        if "url" in traits.subject:
            return f"the page {subject}"
        return (
            f'the results of a search for "{subject}"' if traits.subject else f"a result of {tool}"
        )

    async def _mark(self, source: str, node: Node = ROOT, turn: int = 0) -> None:
        async with self._marking:
            if self.marked_by:
                return
            # Redacted before it is cut, or the cut could leave half a secret.
            if len(source := self._secrets.redact(source)) > _SOURCE_CHARACTERS:
                source = f"{source[:_SOURCE_CHARACTERS]}…"
            notice = f"This conversation has read {source}, so whatever can send data out asks."
            drafts = (Draft.of(data, node, turn) for data in (FlowMarked(source), Notice(notice)))
            await self._emit(*drafts)
