"""Sets the credential broker up for a loop, from `credentials` and `network.read_only`."""

import shutil
import ssl
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from fuse_daemon.core.errors import FuseError
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.features.workspace.layout import SandboxLayout
from fuse_daemon.features.workspace.tokens import TokenSource
from fuse_policy.patterns import match_host
from fuse_policy.types import Pattern
from fuse_sandbox.egress.authority import Authority
from fuse_sandbox.egress.brokered_host import BrokeredCredential, BrokeredHost
from fuse_sandbox.egress.guard import Target
from fuse_sandbox.egress.messages import ProxyRefusal
from fuse_sandbox.view import broker_trust


class Broker:
    def __init__(self, context: LoopContext) -> None:
        self._context = context
        # Beside the scratch directory, so that it is removed with that after a crash.
        self._folder = context.scratch.with_name(f"{context.scratch.name}-broker")
        self._read_only = [Pattern(host) for host in context.config.sandbox.network.read_only]
        self._writable: list[Path] = []
        self._credentials: list[tuple[list[Pattern], BrokeredCredential]] = []
        self._placeholders: list[broker_trust.Placeholder] = []
        for name, entry in context.config.credentials.items():
            # It is no secret, and worth nothing outside this sandbox.
            text = f"fuse-placeholder-{name}"
            source = TokenSource(context, name, entry, self._writable)
            credential = BrokeredCredential(
                name, text, source.token, source.rejected, entry.username
            )
            self._credentials.append(([*map(Pattern, entry.hosts)], credential))
            self._placeholders.append(
                broker_trust.Placeholder(text, entry.env, entry.hosts, entry.username)
            )

    def host_for(self, target: Target) -> BrokeredHost | None:
        """None for a host whose TLS stays closed."""
        host, port = target.host, target.port
        credentials = [each for hosts, each in self._credentials if match_host(hosts, host, port)]
        read_only = match_host(self._read_only, host, port) is not None
        if not credentials and not read_only:
            return None
        return BrokeredHost(
            credentials, read_only, self._authority, partial(self._verifier, target)
        )

    def equip(self, layout: SandboxLayout) -> SandboxLayout:
        """Adds the authority and the placeholders to a sandbox. Blocking."""
        spec, certificate = layout.spec, self._authority.certificate
        self._writable += layout.roots.writable
        mounts, variables = broker_trust.provide(
            self._folder, certificate, self._placeholders, spec.environment
        )
        environment = {**spec.environment, **variables}
        spec = replace(spec, mounts=(*spec.mounts, *mounts), environment=environment)
        return replace(layout, spec=spec)

    def distrust(self, folder: Path) -> None:
        """Commands can change this folder from here on."""
        self._writable.append(folder)

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    @cached_property
    def _authority(self) -> Authority:
        return Authority()

    async def _verifier(self, target: Target) -> ssl.SSLContext:
        from fuse_daemon.services.network import Upstream  # Slow to import.

        try:
            return await Upstream.of(f"https://{target}", self._context.environment).trust()
        except FuseError as error:
            raise ProxyRefusal(str(error)) from None
