"""Edits the user's config under a lock, atomically, and checks the result before saving."""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fuse_daemon.core.config import splice
from fuse_daemon.core.config.document import ConfigError, KeyPath, read_file
from fuse_daemon.core.config.fields import expand_home
from fuse_daemon.core.config.layers import identity
from fuse_daemon.core.config.load import MAX_USER_BYTES, parse_user_file
from fuse_daemon.core.config.validate import known_part, validate
from fuse_daemon.core.config.yaml_file import parse
from fuse_daemon.core.errors import NotFound
from fuse_proto.text import one_line

_BOM = "\ufeff"
_PORTS = ("host_ports", "publish_ports")


def add_project_rule(user_file: Path, project_dir: Path, pattern: str) -> None:
    """Saves an `auto_approve` pattern for this directory and those under it."""
    _add_under_project(user_file, project_dir, ("permissions", "auto_approve"), pattern)


def add_project_host(user_file: Path, project_dir: Path, host: str) -> None:
    _add_under_project(user_file, project_dir, ("sandbox", "network", "allow"), host)


def add_project_access(user_file: Path, project_dir: Path, setting: str) -> None:
    """Adds a path or port to a list, given as `sandbox.read_roots: /srv/data`."""
    key, _, item = setting.partition(": ")
    _add_under_project(user_file, project_dir, tuple(key.split(".")), item)


def set_keys(user_file: Path, values: Mapping[tuple[str, ...], Any], header: str = "") -> None:
    """`header` starts the file if it is new."""
    with _editing(user_file, check_first=False) as draft:
        draft.text = draft.text or header
        for key, value in values.items():
            draft.put(key, value)


def add_mcp_server(user_file: Path, entry: Mapping[str, Any]) -> None:
    with _editing(user_file) as draft:
        servers = draft.data.get("mcp_servers", [])
        if any(server["name"] == entry.get("name") for server in servers):
            raise ConfigError(
                f"{user_file} already has an MCP server `{entry['name']}`. "
                "Remove it first, or choose another name."
            )
        draft.put(("mcp_servers", len(servers)), dict(entry))


def remove_mcp_server(user_file: Path, name: str) -> None:
    with _editing(user_file, check_first=False) as draft:
        servers = draft.data.get("mcp_servers", [])
        # One name for each entry, even a broken one, so that the index is the entry's.
        names = [str(entry.get("name", "")) if isinstance(entry, dict) else "" for entry in servers]
        if name not in names:
            known = f"It has: {', '.join(filter(None, names))}" if any(names) else "It has none"
            raise NotFound(one_line(f"{user_file} has no MCP server `{name}`. {known}."))
        draft.text = splice.remove_item(draft.text, ("mcp_servers",), names.index(name))
        del servers[names.index(name)]


def _add_under_project(user_file: Path, project_dir: Path, key: KeyPath, item: str) -> None:
    with _editing(user_file) as draft:
        here, projects = identity(project_dir), draft.data.get("projects", {})
        same = [name for name in projects if here == identity(expand_home(name, draft.home))]
        project = same[0] if here and same else os.path.realpath(project_dir)
        if project not in projects:
            # Or the new, longer key would hide the entry of a directory above, rules included.
            draft.put(("projects", project, "inherit"), True)
        saved = projects.get(project, {})
        for part in key:
            saved = saved.get(part, {})
        if item not in saved:
            draft.put(
                ("projects", project, *key, len(saved)), int(item) if key[-1] in _PORTS else item
            )


class _EditedFile:
    """A config's text and the data that it should parse to. Each edit is made to both."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.home = str(Path.home())
        self._document = parse(path, content, MAX_USER_BYTES)
        try:
            text = content.decode()
        except UnicodeDecodeError:
            raise ConfigError(f"Cannot edit {path}: save it as UTF-8 first.") from None
        self._bom = _BOM if text.startswith(_BOM) else ""
        self.text = text.removeprefix(_BOM)
        # A copy in which an alias no longer shares its anchor's value.
        self.data: dict[str, Any] = json.loads(json.dumps(known_part(self._document)[0]))

    def put(self, key: KeyPath, value: Any) -> None:
        block: Any = self.data
        for depth, part in enumerate(key[:-1], 1):
            empty: Any = [] if isinstance(key[depth], int) else {}
            block = block.setdefault(part, empty)
            if type(block) is not type(empty):
                raise self._document.error(key[:depth], "fuse cannot add to this value. Remove it")
        if isinstance(block, list):
            block.append(value)
        else:
            block[key[-1]] = value
        self.text = splice.put(self.text, key, value)

    def checked_content(self) -> bytes:
        path, content = self._document.path, (self._bom + self.text).encode()
        wanted = validate(self._document, self.data, self.home)
        if len(content) > MAX_USER_BYTES:
            raise ConfigError(f"{path} would grow past {MAX_USER_BYTES >> 10} KiB. Shorten it.")
        written = parse(path, content, MAX_USER_BYTES)
        if validate(written, known_part(written)[0], self.home) != wanted:
            raise ConfigError(
                f"Cannot edit {path} without changing other settings, as happens where YAML "
                "anchors share a block. Make the change by hand."
            )
        parse_user_file(path, content, self.home)
        return content


@contextmanager
def _editing(user_file: Path, *, check_first: bool = True) -> Iterator[_EditedFile]:
    """`check_first` is off for the edits that may repair a config."""
    target = Path(os.path.realpath(user_file))
    try:
        target.parent.mkdir(0o700, parents=True, exist_ok=True)
        # The directory holds the lock, since each edit replaces the file.
        directory = os.open(target.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(directory, fcntl.LOCK_EX)
            old = read_file(target, MAX_USER_BYTES, follow_link=True)
            draft = _EditedFile(user_file, old or b"")
            if check_first:
                parse_user_file(user_file, old or b"", draft.home)
            yield draft
            if (new := draft.checked_content()) != old:
                _replace(target, new, 0o600 if old is None else target.stat().st_mode & 0o7777)
                os.fsync(directory)
        finally:
            os.close(directory)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {user_file}: {error.strerror}. Fix that, or make the change by hand."
        ) from None


def _replace(target: Path, content: bytes, mode: int) -> None:
    if not mode & 0o200:
        raise ConfigError(f"{target} is read-only. Make it writable, or make the change by hand.")
    descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(temporary, target)
    except BaseException:
        os.unlink(temporary)
        raise
