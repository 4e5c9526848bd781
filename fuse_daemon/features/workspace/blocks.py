"""Recognizes what the sandbox blocked in a command's output, and names the way forward."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from fuse_daemon.core.events import Draft
from fuse_daemon.core.payloads import SandboxBlock
from fuse_daemon.engine.tool import CallContext
from fuse_sandbox import plan
from fuse_sandbox.spec import Mount

if TYPE_CHECKING:
    from fuse_daemon.features.workspace.protection_base import SandboxProtection

OUTSIDE = "Or call bash with `unsandboxed: true`, which the user must approve."
_PATH = re.compile(r"(?<![\w/.:~-])(?:~|\$HOME|\$\{HOME\})?/[\w.@+/-]{1,300}")
_REFUSED = re.compile(r"Permission denied|EACCES|resource busy|EBUSY|regular files|Read-only file")
_ABSENT = re.compile(r"No such file or directory|ENOENT")
_NO_ROUTE = re.compile(
    r"Network is unreachable|ENETUNREACH|EAI_AGAIN"
    r"|failure in name resolution|Could not resolve host"
)
_LOCAL = re.compile(r"localhost|127\.0\.0\.1")
_NO_SERVER = re.compile(r"Connection refused|ECONNREFUSED|Failed to connect to")
_GIT_MACHINERY = re.compile(r"git/(hooks|worktrees|modules)/|\.githooks/")
_PRIVILEGED = re.compile(r"no new privileges|^sudo: |connect to the [Dd]ocker", re.MULTILINE)


class BlockedAccess(Struct, frozen=True):
    reason: Literal["network", "write", "read"]
    text: str

    def event(self, call: CallContext) -> Draft:
        return Draft.of(SandboxBlock(self.reason), call.node, call.turn)


def hidden(path: Path | str) -> BlockedAccess:
    return BlockedAccess(
        "read",
        f"The sandbox hides {path}, as it may hold secrets (`sandbox.hide`). "
        f"Ask the user for what you need from it. {OUTSIDE}",
    )


def read_only(paths: str = "") -> BlockedAccess:
    if _GIT_MACHINERY.search(paths):
        text = "The sandbox cannot change git's hooks, or add a work tree or submodule."
        return BlockedAccess("write", f"{text} {OUTSIDE}")
    return BlockedAccess(
        "write",
        "The sandbox allows writes only in the workspace, $FUSE_SCRATCH and a private /tmp. "
        "For another folder, call request_access with `write` (`permissions.auto.write_roots`).",
    )


def unshared(path: Path | str) -> BlockedAccess:
    return BlockedAccess(
        "read",
        f"The sandbox does not share {path} with the host: what is there is neither seen nor "
        "changed. If the task needs it, call request_access with `read` or `write` "
        "(`sandbox.read_roots`, `permissions.auto.write_roots`).",
    )


def reserved(path: Path) -> BlockedAccess:
    return BlockedAccess(
        "write", f"The sandbox lets only the user change {path.name}. Ask them to."
    )


def for_path(path: Path, protection: "SandboxProtection", shown: str = "") -> BlockedAccess | None:
    """Explains why the sandbox shows this path differently from the host."""
    cover = protection.covers.holder(path)
    layer = protection.layers.holder(path)
    if cover and not (layer and plan.within(layer.target, [cover.target])):
        return _for_cover(cover)
    own = plan.within(path, map(Path, ("/tmp", "/dev", "/proc", "/var/tmp")))
    if own and not plan.within(path, [protection.layout.spec.home or path]):
        return None
    if protection.layers.is_shared(path):
        return None
    if plan.within(path, [protection.layout.roots.private]):
        return BlockedAccess(
            "read", "The sandbox hides fuse's own files. Ask the user for what you need."
        )
    return unshared(shown or path)


def denied(path: Path, protection: "SandboxProtection", shown: str = "") -> BlockedAccess | None:
    """Explains a "Permission denied" at level landlock, which is how that refuses everything."""
    layer = protection.layers.holder(path)
    if layer and layer.writable:
        return None
    # A subfolder's `.git` is shared too, outside the roots.
    if protection.read_only and protection.layers.is_shared(path):
        return BlockedAccess("write", "Mode plan keeps the workspace read-only. Use $TMPDIR.")
    if protection.layers.is_shared(path) or for_path(path, protection) is None:
        return BlockedAccess(
            "write",
            "At level landlock the sandbox allows writes only in the workspace, $FUSE_SCRATCH and "
            "$TMPDIR, and no use of /tmp or /dev/shm. For another folder, call request_access "
            "(`permissions.auto.write_roots`).",
        )
    return for_path(path, protection, shown)


def explain(command: str, output: str, protection: "SandboxProtection") -> list[BlockedAccess]:
    found: list[BlockedAccess] = []
    home = protection.layout.spec.home or Path("/")
    lines = output[-8000:].splitlines()
    refusals = "\n".join(filter(_REFUSED.search, lines))
    if protection.read_only and ("Read-only file system" in output or "EROFS" in output):
        text = "Mode plan keeps the workspace read-only. Write to /tmp, or put this in the plan."
        found.append(BlockedAccess("write", text))
    elif named_covers := [cover for cover in protection.covers if cover.target.name in refusals]:
        # `.env` is a part of `.env.local`.
        found.append(_for_cover(max(named_covers, key=lambda cover: len(cover.target.name))))
    elif "Read-only file system" in output or "EROFS" in output:
        found.append(read_only(refusals))
    if refusals and protection.layout.spec.uses_landlock:
        workspace = protection.layout.roots.workspace
        paths = _paths(refusals, home)[:20] or [
            workspace.parent if "../" in refusals else workspace
        ]
        found += [*filter(None, (denied(path, protection) for path in paths))][:1]
    # HOME inside is writable and private, so using it raises no error.
    named = [path for path in _paths(command[:8000], home) if plan.within(path, [home])]
    for path in (*named, *_paths("\n".join(filter(_ABSENT.search, lines)), home))[:20]:
        if not found and (block := for_path(path, protection)):
            found.append(block)
    if _NO_ROUTE.search(output):
        text = "The sandbox has no direct network, only the proxy in $HTTPS_PROXY."
        found.append(BlockedAccess("network", f"{text} Use a program that honours it. {OUTSIDE}"))
    elif _NO_SERVER.search(output) and _LOCAL.search(output + command):
        text = "The sandbox has its own localhost. For a server on the host, call request_access"
        key = "with `host_port` (`sandbox.network.host_ports`)."
        found.append(BlockedAccess("network", f"{text} {key}"))
    if "No usable sandbox" in output or "Running as root without --no-sandbox" in output:
        text = "The sandbox forbids a browser's own sandbox. Start the browser with --no-sandbox."
        found.append(BlockedAccess("write", text))
    if _PRIVILEGED.search(output):
        text = "The sandbox has no privileges and no host services. Ask the user to do this."
        found.append(BlockedAccess("write", f"{text} {OUTSIDE}"))
    return found


def _for_cover(cover: Mount) -> BlockedAccess:
    return reserved(cover.target) if cover.kind == "read" else hidden(cover.target)


def _paths(text: str, home: Path) -> list[Path]:
    paths = (match.partition("/") for match in _PATH.findall(text))
    return [(home if start else Path("/")) / rest for start, _, rest in paths]
