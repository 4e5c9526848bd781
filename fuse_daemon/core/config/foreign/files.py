"""Finds and reads the settings files of the user and of a workspace's repository.

The gate needs their rules before any sandbox exists, so they are read on the host: a repository's
only if it is a regular file inside that repository. None of their text reaches a model.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct, field

from fuse_daemon.core.config.document import ConfigError, Document, read_file
from fuse_daemon.core.config.foreign.hooks import Hook, parse_hooks
from fuse_daemon.core.config.foreign.json_file import MAX_BYTES, by_lower_key, parse_json
from fuse_daemon.core.config.foreign.servers import RepositoryServer, parse_servers
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.repository import folders_down, main_work_tree, read_inside, repository_root
from fuse_daemon.core.setup_items import SetupItem, faulty

SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
SERVERS = ".mcp.json"
_USED_KEYS = ("permissions", "hooks", "disableallhooks", "disabledmcpjsonservers", "$schema")


class ForeignSettings(Struct):
    # The top of the repository, or the workspace.
    root: Path
    # From the root down to the workspace, without the user's home.
    folders: list[Path]
    home: Path
    rules: list[Document] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)
    servers: list[RepositoryServer] = field(default_factory=list)
    # The rules, and all that was left out.
    items: list[SetupItem] = field(default_factory=list)


def read_foreign_settings(workspace: Path, home: Path) -> ForeignSettings:
    workspace, home = Path(os.path.realpath(workspace)), Path(os.path.realpath(home))
    root = repository_root(workspace, home)
    folders = [folder for folder in folders_down(root, workspace) if folder != home]
    found = ForeignSettings(root, folders, home)
    switched_off: list[object] = []
    for project in (None, *folders):
        for document in _documents(found, project, SETTINGS if project else SETTINGS[:1]):
            names = _add_settings(found, document, project, workspace)
            switched_off += names if isinstance(names, list) else []
    servers: dict[str, RepositoryServer] = {}
    for project in reversed(folders):
        for document in _documents(found, project, (SERVERS,)):
            defined, items = parse_servers(document)
            found.items += items
            for server in defined:
                if server.name in switched_off:
                    _leave_out(found, server, "`disabledMcpjsonServers` names it.")
                elif servers.setdefault(server.name, server) is not server:
                    _leave_out(found, server, "a nearer file has a server of this name.")
    found.servers = list(servers.values())
    return found


def _documents(
    found: ForeignSettings, project: Path | None, names: tuple[str, ...]
) -> Iterator[Document]:
    for path in ((project or found.home) / name for name in names):
        root = found.root
        if project and names == SETTINGS and not os.path.lexists(path):
            # A new work tree has no uncommitted file, and must not lose its rules and guards.
            root = main_work_tree(found.root) or root
            path = root / path.relative_to(found.root)
        if not os.path.lexists(path):
            continue
        try:
            if project:
                yield parse_json(path, read_inside(root, path, MAX_BYTES))
            else:
                yield parse_json(path, read_file(path, MAX_BYTES, follow_link=True) or b"")
        except ConfigError as error:
            found.items.append(faulty("setting", "", f"{error} Nothing in this file is used."))
        except FuseError as error:
            found.items.append(faulty("setting", path, f"it is not read: {error}"))


def _add_settings(
    found: ForeignSettings, document: Document, project: Path | None, workspace: Path
) -> object:
    """Returns the names of the servers that the file switches off."""
    fields = by_lower_key(document.data)
    if "permissions" in fields:
        from fuse_daemon.core.config.foreign.rules import parse_rules

        top = None if project == workspace else project
        layer, items = parse_rules(document, fields["permissions"], top)
        found.rules.append(layer)
        found.items += items
    if fields.get("hooks") and fields.get("disableallhooks") is True:
        source = document.source(("hooks",))
        found.items.append(SetupItem("hook", "unused", source, "", "`disableAllHooks` is set."))
    elif fields.get("hooks"):
        hooks, items = parse_hooks(document, fields["hooks"], project)
        found.hooks += hooks
        found.items += items
    elif fields.get("disableallhooks") is True:
        source, detail = document.source(("disableallhooks",)), "it counts only in its own file."
        found.items.append(SetupItem("setting", "unused", source, "disableAllHooks", detail))
    if unknown := [key for key in document.data if key.strip().lower() not in _USED_KEYS]:
        detail = f"fuse has no use for {', '.join(unknown)}."
        found.items.append(SetupItem("setting", "unused", str(document.path), "", detail))
    return fields.get("disabledmcpjsonservers")


def _leave_out(found: ForeignSettings, server: RepositoryServer, reason: str) -> None:
    found.items.append(SetupItem("server", "unused", server.source, server.name, reason))
