"""Shows the hooks and MCP servers that would run here, and records this repository as trusted."""

import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.commands.console import warn
from fuse_daemon.core.config.foreign.files import ForeignSettings, read_foreign_settings
from fuse_daemon.core.config.foreign.hooks import Hook
from fuse_daemon.core.config.foreign.servers import RepositoryServer
from fuse_daemon.core.config.load import home_of
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.setup_items import fault_warnings
from fuse_daemon.services.trust.record import find_record, remove_record
from fuse_daemon.services.trust.status import (
    Definition,
    TrustStatus,
    grant_trust,
    personal_root,
    trust_status,
)
from fuse_proto.local import fuse_home
from fuse_proto.text import one_line, printable


def main(argv: list[str]) -> int:
    parser = CommandParser("fuse trust", description=__doc__)
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask first")
    parser.add_argument("--revoke", action="store_true", help="take the trust back")
    options, home = parser.parse_args(argv), Path(fuse_home())
    found = read_foreign_settings(Path.cwd(), Path(home_of(os.environ)))
    if options.revoke:
        return _revoke(home, found)
    status = trust_status(home, found)
    warn(fault_warnings(found.items))
    print("\n".join(_listing(status)), flush=True)
    if status.trusted and not status.waiting and not status.lapsed:
        print("It is trusted already, and nothing has changed.")
    elif options.yes or _confirmed():
        grant_trust(home, status)
        print("Trusted. A change to a hook, a server or a pinned file needs `fuse trust` again.")
    else:
        print("Nothing was trusted.")
    return 0


def _revoke(home: Path, found: ForeignSettings) -> int:
    root = one_line(str(found.root))
    removed = remove_record(home, found.root)
    if main_tree := find_record(home, found.root):
        raise FuseError(f"This work tree is trusted with {one_line(main_tree.root)}. Run it there.")
    if found.root == found.home and remove_record(home, personal_root(found)):
        print("The hooks in ~/.claude/settings.json are no longer trusted.")
    print(f"{root} is no longer trusted." if removed else f"{root} was not trusted.")
    return 0


def _listing(status: TrustStatus) -> Iterator[str]:
    yield one_line(f"Repository: {status.found.root}")
    if not status.approved and not status.waiting:
        yield "It defines no hook and no MCP server."
    for mark, definitions in (("approved", status.approved), ("NEW", status.waiting)):
        for definition in definitions:
            yield ""
            yield one_line(f"[{mark}] {definition.title} ({definition.subject.source})")
            for label, text in _facts(definition):
                # Marked lines, so that a command cannot pass for a part of this list.
                yield f"  {label:<10} " + printable(text).replace("\n", f"\n{'':<11}| ")
    if status.lapsed:
        yield ""
        yield status.warnings()[-1]
    yield ""
    yield "Hooks and local servers run in the sandbox, and the gate still judges every call."
    yield "In a new conversation, the flow guard does not count a trusted file as outside text."


def _facts(definition: Definition) -> Iterator[tuple[str, str]]:
    subject = definition.subject
    if isinstance(subject, Hook):
        yield "runs", subject.command
        if subject.condition:
            yield "only if", subject.condition
    else:
        yield from _server_facts(subject)
    for path, digest in definition.scripts.items():
        yield "pins", f"{path} ({digest[:12]})"


def _server_facts(server: RepositoryServer) -> Iterator[tuple[str, str]]:
    yield ("runs", shlex.join(server.command)) if server.command else ("calls", server.url)
    yield from (("sets", f"{name}={value}") for name, value in server.env.items())
    yield from (("sends", f"{name}: {value}") for name, value in server.headers.items())
    for name in server.variables:
        yield "GETS", f"your variable {name}" + ("" if name in os.environ else " (not set now)")


def _confirmed() -> bool:
    if not sys.stdin.isatty():
        raise FuseError("Nothing was trusted: there is no terminal to ask on. Pass --yes.")
    print("Trust this repository? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
