"""Builds the sandbox's mounts from the config and the workspace."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.errors import BadRequest, NotFound
from fuse_daemon.core.repository import repository_root
from fuse_daemon.engine.context import LoopContext
from fuse_sandbox.egress.network import Network
from fuse_sandbox.plan import within
from fuse_sandbox.spec import Mount, Spec
from fuse_sandbox.view.mirrors import mirrors
from fuse_sandbox.view.roots import (
    Roots,
    aliases,
    is_mountable,
    real,
    shell_aliases,
)
from fuse_sandbox.view.variables import CACHE, variables


class SandboxLayout(Struct, frozen=True):
    roots: Roots
    # Without git and covers.
    spec: Spec
    # What fuse keeps for this project. Only its `cache` is mounted.
    state: Path
    warnings: tuple[str, ...]
    # Of the shared directories, when they were mounted.
    identities: tuple[tuple[int, int], ...]

    def is_outdated(self) -> bool:
        """A mount stays with its directory when the host deletes, moves or replaces that."""
        return self.identities != _identities(self.roots)

    def with_root(self, root: Mount) -> "SandboxLayout":
        roots = self.roots
        if root.writable:
            roots = replace(roots, writable=(*roots.writable, root.target))
        else:
            roots = replace(roots, readable=(*roots.readable, root.target))
        return replace(self, roots=roots, identities=_identities(roots))


def require_workspace(context: LoopContext) -> None:
    if not os.path.isdir(context.workspace):
        raise NotFound(
            f"The workspace {context.workspace} no longer exists: it was deleted or moved. "
            "Nothing was run. The user can restore it, or start fuse in another directory."
        )


def repository_top(context: LoopContext) -> Path:
    if context.principal.remote:
        return context.workspace
    return repository_root(context.workspace, context.user_home)


def host_spec(context: LoopContext) -> Spec:
    return Spec(
        context.workspace, _variables(context, False), home=context.user_home, enabled=False
    )


def lay_out(
    context: LoopContext,
    top: Path,
    extra_read_roots: Iterable[Path],
    network: Network,
    stdio: tuple[int, ...],
) -> SandboxLayout:
    """Returns the sandbox's layout. This blocks."""
    from fuse_sandbox.view.provision import provision, system_browser_mounts

    workspace, remote = context.workspace, context.principal.remote
    private, home = real(context.fuse_home), real(context.user_home)
    if not is_mountable(workspace) or workspace == private:
        raise BadRequest(f"{workspace} cannot be a workspace. Start fuse in a project's directory.")
    written = [Path(path) for path in context.config.permissions.auto.write_roots]
    read = [Path(path) for path in context.config.sandbox.read_roots]
    guarded_home = real(Path.home()) if remote else home
    draft = Roots(workspace, top, guarded_home, private, (workspace, *map(real, written)))
    faults = {path: fault for path in (*written, *read) if (fault := _fault(path, draft))}
    written, read = ([path for path in paths if path not in faults] for paths in (written, read))
    roots = replace(
        draft, writable=(workspace, *map(real, written)), readable=tuple(map(real, read))
    )

    owner = f"{context.principal.tenant}\0{context.principal.subject}\0" if remote else ""
    state = private / "projects" / hashlib.sha256(os.fsencode(f"{owner}{top}")).hexdigest()[:24]
    state.mkdir(0o700, parents=True, exist_ok=True)
    (state / "cache").mkdir(exist_ok=True)

    level = context.config.sandbox.level
    mounts = [Mount.link(CACHE, home / ".cache"), *aliases(home, context.user_home)]
    mounts += system_browser_mounts(can_mount=level == "full")
    environment = _variables(context, True)
    warnings = tuple(f"The sandbox leaves out {path}: {fault}." for path, fault in faults.items())
    if not remote:
        tools = provision(
            roots,
            context.environment,
            state,
            context.secrets.found_in,
            may_shadow_programs=context.config.permissions.auto.trust_sandbox,
            can_mount=level == "full",
        )
        mounts += [*shell_aliases(roots, context.environment.get("PWD", "")), *tools.mounts]
        environment = tools.variables | environment
        warnings += tuple(tools.warnings)
    mounts += [mount for path in extra_read_roots for mount in roots.read_only(Path(path))]
    mounts += [alias for path in (*written, *read) for alias in aliases(real(path), path)]
    mounts += _root_mounts(roots)
    mounts += [Mount.write(real(context.scratch)), Mount.write(state / "cache", CACHE)]
    spec = Spec(workspace, environment, tuple(mounts), home, network, stdio=stdio, level=level)
    warnings += tuple(
        f"The sandbox cannot open port {port} of `host_ports`. Use another, from 1024 up."
        for port in context.config.sandbox.network.host_ports
        if port not in network.host_ports
    )
    return SandboxLayout(roots, spec, state, warnings, _identities(roots))


def _identities(roots: Roots) -> tuple[tuple[int, int], ...]:
    def identity(root: Path) -> tuple[int, int]:
        try:
            status = root.stat()
        except OSError:
            return 0, 0
        return status.st_dev, status.st_ino

    # A command can replace a root that lies inside another, and the outer mount shows that.
    shared = roots.shared()
    nested = (root for root in shared if within(root.parent, roots.writable))
    return tuple(map(identity, sorted({*shared} - {*nested} | {roots.workspace})))


def _root_mounts(roots: Roots) -> list[Mount]:
    """One mount for nested roots, as a file cannot be renamed from one mount to another."""

    def is_shown_by(others: tuple[Path, ...], root: Path) -> bool:
        return within(root, others) and not roots.is_covered(root, shown=others)

    read = [root for root in (roots.top, *roots.readable) if not is_shown_by(roots.writable, root)]
    written = [
        root
        for root in roots.writable
        if root == roots.workspace
        or not is_shown_by(tuple(other for other in roots.writable if other != root), root)
    ]
    return [*map(Mount.read, read), *map(Mount.write, written)]


def _fault(root: Path, roots: Roots) -> str:
    if not os.path.exists(root):
        return "it does not exist"
    if not is_mountable(real(root)) or real(root) == roots.private:
        return "it is the system's or fuse's own. Name a directory further down"
    if real(root) != root and roots.is_steerable(root):
        return "a command could redirect a link on its way. Name its real path in the config"
    return ""


def _variables(context: LoopContext, sandboxed: bool) -> dict[str, str]:
    remote, passed = context.principal.remote, context.config.sandbox.pass_env
    environment = context.environment
    if remote:
        environment = {k: v for k, v in environment.items() if k in ("PATH", "LANG", *passed)}
    environment = {**environment, "HOME": str(context.user_home)}
    own = {} if remote or not sandboxed else mirrors(environment, context.user_home)
    return {
        **{name: url for name, url in own.items() if not context.secrets.found_in(url)},
        **variables(environment, context.secrets.found_in, passed, sandboxed=sandboxed),
        "FUSE_SCRATCH": str(real(context.scratch)),
    }
