"""Offers to publish a port on which a command has started to listen.

Nothing waits for the answer. The offer is withdrawn when the server stops.
"""

import re
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from fuse_daemon.core.errors import FuseError
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.features.workspace.access import AccessGrants
from fuse_daemon.features.workspace.call_guard import CallGuard
from fuse_daemon.features.workspace.egress import Egress, can_open
from fuse_policy.access import REQUEST_ACCESS
from fuse_sandbox.egress import owners
from fuse_sandbox.live import Sandbox

POLL_SECONDS = 0.5
# How many polls a port must last, if one or both of these hold: its number was chosen, and its
# command has left it in the background. A test suite's servers are usually neither.
_POLLS_NEEDED = {1: 8, 2: 2}
_MAX_REFUSALS = 3
_MAX_PORTS = 4
_KERNELS_CHOICE = Path("/proc/sys/net/ipv4/ip_local_port_range")


class PortOffers:
    def __init__(self, context: LoopContext, egress: Egress, grants: AccessGrants) -> None:
        self._context, self._egress, self._grants = context, egress, grants
        self._watching: Sandbox | None = None
        self._settled = set(context.config.sandbox.network.publish_ports)
        self._offered_calls: set[int] = set()
        self._refusals = 0
        self._just_started = False

    def watch(self, sandbox: Sandbox) -> None:
        """Call it as each command starts."""
        self._just_started = True
        if self._watching is not sandbox and self._is_wanted():
            self._watching = sandbox
            self._context.tasks.start_soon(self._watch, sandbox)

    def _is_wanted(self) -> bool:
        return self._context.attended() and self._refusals < _MAX_REFUSALS

    async def _watch(self, sandbox: Sandbox) -> None:
        polls: dict[int, int] = {}
        tags: dict[int, int] = {}
        while True:
            await anyio.sleep(POLL_SECONDS)
            # A command that has just started may not have its process yet.
            busy, self._just_started = self._just_started or sandbox.has_processes, False
            if not (busy and sandbox.alive and self._is_wanted()):
                break
            ports = await run_sync(owners.listening_ports, sandbox.worker_pid)
            polls = {port: polls.get(port, 0) + 1 for port in ports if self._is_new(port)}
            if polls.keys() - tags.keys():
                found = await run_sync(owners.listener_tags, sandbox.worker_pid)
                tags = {port: found.get(port, 0) for port in polls}
            tags = {port: tags[port] for port in polls}
            for port in polls:
                if (guard := self._egress.guard_of(tags[port])) and self._is_due(
                    port, guard, polls
                ):
                    same_job = [each for each in polls if tags[each] == guard.tag]
                    chosen = [each for each in same_job if each == port or _is_chosen(each, guard)]
                    await self._offer(sandbox, guard, sorted(chosen)[:_MAX_PORTS])
                    break
        if self._watching is sandbox:
            self._watching = None

    def _is_new(self, port: int) -> bool:
        is_known = port in self._settled or self._grants.has("publish_port", port)
        return can_open(port) and not is_known

    def _is_due(self, port: int, guard: CallGuard, polls: dict[int, int]) -> bool:
        signs = _is_chosen(port, guard) + guard.is_background
        return (
            bool(signs)
            and guard.tag not in self._offered_calls
            and polls[port] >= _POLLS_NEEDED[signs]
        )

    async def _offer(self, sandbox: Sandbox, guard: CallGuard, ports: list[int]) -> None:
        async def withdraw_when_closed() -> None:
            while sandbox.alive and await run_sync(owners.listening_ports, sandbox.worker_pid) & {
                *ports
            }:
                await anyio.sleep(POLL_SECONDS)
            asking.cancel_scope.cancel()

        self._offered_calls.add(guard.tag)
        args = {"reason": f"A server is listening: {guard.command[:200]}", "publish_port": ports}
        ruling = None
        async with anyio.create_task_group() as asking:
            asking.start_soon(withdraw_when_closed)
            ruling = await self._egress.review(REQUEST_ACCESS, args, guard.call)
            asking.cancel_scope.cancel()
        if not (ruling and ruling.allowed and ruling.by_human):
            # A server that restarts may be offered again, unless the answer was no.
            self._settled.update(ports if ruling else ())
            self._refusals += 1
            return
        for port in ports:
            self._settled.add(port)
            text = f"The sandbox's port {port} is open at http://localhost:{port}."
            try:
                await self._grants.grant("publish_port", port, guard.call)
            except FuseError as error:
                text = str(error)
            await self._grants.tell(text)


def _is_chosen(port: int, guard: CallGuard) -> bool:
    """Whether someone picked this number, and did not ask the kernel for any free one."""
    low, high = map(int, _KERNELS_CHOICE.read_text().split())
    return not low <= port <= high or bool(re.search(rf"\b{port}\b", guard.command))
