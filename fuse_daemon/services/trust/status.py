"""Compares the hooks and servers that the files define with those that the user approved."""

import hashlib
import json
import shlex
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.config.foreign.files import ForeignSettings
from fuse_daemon.core.config.foreign.hooks import Hook
from fuse_daemon.core.config.foreign.servers import RepositoryServer
from fuse_daemon.core.setup_items import SetupItem
from fuse_daemon.services.trust.record import TrustPin, find_record, save_record
from fuse_proto.text import one_line

_NAMED = 5


class Definition(Struct, frozen=True):
    """A hook or a server that needs trust."""

    subject: Hook | RepositoryServer
    pin: TrustPin
    # The digest of each file that is pinned with it.
    scripts: dict[str, str]

    @property
    def title(self) -> str:
        return _title(self.pin)


class TrustStatus(Struct, frozen=True):
    found: ForeignSettings
    trusted: bool
    approved: list[Definition]
    waiting: list[Definition]
    # The hooks that were approved, and have since been changed or removed.
    lapsed: list[TrustPin]

    @property
    def hooks(self) -> list[Hook]:
        return [each.subject for each in self.approved if isinstance(each.subject, Hook)]

    @property
    def servers(self) -> list[RepositoryServer]:
        return [each.subject for each in self.approved if not isinstance(each.subject, Hook)]

    def is_unchanged(self, subject: Hook | RepositoryServer) -> bool:
        """Reads an approved definition's scripts again. This blocks."""
        return _define(subject, self.found).pin in [each.pin for each in self.approved]

    def warnings(self) -> list[str]:
        lines = []
        if self.waiting:
            names = _some([each.title for each in self.waiting])
            lines.append(f"Not run until you approve them with `fuse trust`: {names}.")
        if self.lapsed:
            asks = " The calls that they guarded ask." * any(pin.guards for pin in self.lapsed)
            names = _some([_title(pin) for pin in self.lapsed])
            lines.append(f"Changed or removed since `fuse trust`: {names}.{asks}")
        return list(map(one_line, lines))

    def items(self) -> list[SetupItem]:
        return [
            *(_item(each, waits=False) for each in self.approved),
            *(_item(each, waits=True) for each in self.waiting),
        ]


def trust_status(fuse_home: Path, found: ForeignSettings) -> TrustStatus:
    """This blocks."""
    record, personal = find_record(fuse_home, found.root), personal_root(found)
    own = find_record(fuse_home, personal)
    pins = [*(record.pins if record else ()), *(own.pins if own else ())]
    subjects: list[Hook | RepositoryServer] = [*found.hooks, *found.servers]
    defined = [_define(subject, found) for subject in subjects]
    now, places = {each.pin for each in defined}, _places(found)
    # The agent cannot write the user's own file.
    watched = record.pins if record else ()
    return TrustStatus(
        found,
        record is not None,
        [each for each in defined if each.pin in pins],
        [each for each in defined if each.pin not in pins],
        [p for p in watched if p.kind != "server" and p.folder in places and p not in now],
    )


def grant_trust(fuse_home: Path, status: TrustStatus) -> None:
    """Pins the definitions as `status` has them, which is what the user saw."""
    found, defined = status.found, [*status.approved, *status.waiting]
    if personal := [each.pin for each in defined if each.subject.project is None]:
        save_record(fuse_home, personal_root(found), personal)
    earlier, places = find_record(fuse_home, found.root), _places(found)
    elsewhere = [pin for pin in (earlier.pins if earlier else ()) if pin.folder not in places]
    here = [each.pin for each in defined if each.subject.project]
    save_record(fuse_home, found.root, elsewhere + here)


def personal_root(found: ForeignSettings) -> Path:
    """The user's own hooks have a record of their own, so one approval holds everywhere."""
    return found.home / ".claude" / "settings.json"


def _places(found: ForeignSettings) -> list[str]:
    return [_place(folder, found) for folder in found.folders]


def _place(folder: Path | None, found: ForeignSettings) -> str:
    return one_line(str(folder.relative_to(found.root))) if folder else "~"


def _define(subject: Hook | RepositoryServer, found: ForeignSettings) -> Definition:
    meaning: list[object]
    if isinstance(subject, Hook):
        kind, name, command, guards = (
            subject.event,
            subject.matcher,
            subject.command,
            subject.guards,
        )
        meaning = [command, subject.timeout, subject.condition, subject.background]
    else:
        kind, name, command, guards = "server", subject.name, shlex.join(subject.command), False
        meaning = [subject.transport, command, subject.env, subject.url, subject.headers]
    from fuse_daemon.services.trust.scripts import script_digests

    project = subject.project
    scripts = script_digests(command, project, found.root, found.home) if project else {}
    digest = hashlib.sha256(json.dumps([meaning, scripts], sort_keys=True).encode()).hexdigest()
    return Definition(
        subject, TrustPin(_place(project, found), kind, name, digest, guards), scripts
    )


def _title(pin: TrustPin) -> str:
    name = pin.name[:60]
    if pin.kind == "server":
        return f"the MCP server {name}"
    place = "your own" if pin.folder == "~" else "the"
    return f"{place} {pin.kind} hook" + (f" for {name}" if name not in ("", "*") else "")


def _some(titles: list[str]) -> str:
    titles = list(dict.fromkeys(titles))
    more = len(titles) - _NAMED
    return ", ".join(titles[:_NAMED]) + (f" and {more} more" if more > 0 else "")


def _item(definition: Definition, waits: bool) -> SetupItem:
    subject = definition.subject
    kind, name = ("hook", subject.title) if isinstance(subject, Hook) else ("server", subject.name)
    if waits:
        return SetupItem(kind, "waiting", subject.source, name, "run `fuse trust`.")
    return SetupItem(kind, "loaded", subject.source, name)
