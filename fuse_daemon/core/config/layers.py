"""How a `projects` entry, and a remote principal's entry, change the user's config."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from fuse_daemon.core.config.fields import Section, expand_home
from fuse_daemon.core.config.schema import Config, Project
from fuse_daemon.core.config.sections.loop_server import AuthEntry
from fuse_daemon.core.config.sections.sandbox import SandboxSection

S = TypeVar("S", bound=Section)


def changed(section: S, **fields: Any) -> S:
    return section.model_copy(update=fields)


def overlay(base: S, layer: Section) -> S:
    """Applies a layer. Its single values win, and its lists add, so no rule is dropped."""
    fields = {}
    for name in layer.model_fields_set & type(base).model_fields.keys():
        old, new = getattr(base, name), getattr(layer, name)
        if isinstance(new, Section):
            new = overlay(old, new)
        elif isinstance(new, tuple) and (name, new) != ("hide", ()):
            new = tuple(dict.fromkeys(old + new))
        fields[name] = new
    return changed(base, **fields)


def matching_projects(projects: Mapping[str, Project], cwd: Path, home: str) -> list[str]:
    """The keys that apply in `cwd`, in the order to apply them."""
    if not projects:
        return []
    keys: dict[tuple[int, int] | None, list[str]] = {}
    for key in projects:
        keys.setdefault(identity(expand_home(key, home)), []).append(key)
    keys.pop(None, None)
    found: list[str] = []
    real = Path(os.path.realpath(cwd))
    for directory in (real, *real.parents):
        here = keys.get(identity(directory), [])
        found = here + found
        if not all(projects[key].inherit for key in here):
            break
    return found


def identity(directory: str | Path) -> tuple[int, int] | None:
    """Returns the device and inode, which are the same for every path to a directory."""
    try:
        status = os.stat(directory)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def without_operator_grants(config: Config, entry: AuthEntry) -> Config:
    auto = changed(config.permissions.auto, write_roots=(), allow_push=False)
    return changed(
        config,
        permissions=changed(config.permissions, auto=auto),
        sandbox=overlay(
            SandboxSection(hide=config.sandbox.hide, level=config.sandbox.level), entry.sandbox
        ),
        research=changed(config.research, private_hosts=()),
        credentials={name: config.credentials[name] for name in entry.credentials},
        skill_paths=(),
        projects={},
        mcp_servers=tuple(
            server
            for server in config.mcp_servers
            if server.remote or not server.carries_operator_grants
        ),
    )
