"""Gives a file new content, and keeps its mode, owner, group, attributes and hard links."""

import errno
import os
import stat

from fuse_sandbox.worker.files import Refusal


def require_writable(path: str) -> None:
    """Renaming over a file would get around its own write protection."""
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
    except FileNotFoundError:
        return
    except PermissionError:
        if os.stat(path).st_uid != os.geteuid():
            raise Refusal(
                f"{path} has another owner, who does not let you write to it. Ask the user."
            ) from None
        raise


def other_names(path: str) -> list[str]:
    """The file's other hard links. Refuses if one is out of sight, as in a package cache."""
    if not os.path.exists(path) or (status := os.stat(path)).st_nlink < 2:
        return []
    path, top = os.path.abspath(path), os.getcwd()
    pending = [top if path.startswith(f"{top}/") else os.path.dirname(path)]
    names: list[str] = []
    while pending and len(names) < status.st_nlink:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    elif os.path.samestat(entry.stat(follow_symlinks=False), status):
                        names.append(entry.path)
        except OSError:
            continue
    if len(names) < status.st_nlink:
        raise Refusal(
            f"{os.path.relpath(path)} has a hard link outside the workspace, as an installed "
            "package has in its cache, and that file would change too. To change only this one, "
            "first break the link with bash: `cp -p FILE FILE.new && mv FILE.new FILE`."
        )
    return sorted(os.path.relpath(name) for name in names if name != path)


def save(path: str, before: bytes, after: bytes) -> None:
    """`path` holds no symbolic link. If this fails, the file still holds `before`."""
    directory = os.path.dirname(path) or "."
    os.makedirs(directory, exist_ok=True)
    status = os.stat(path) if os.path.exists(path) else None
    if status and (status.st_nlink > 1 or not os.access(directory, os.W_OK)):
        overwrite(path, before, after)
        return
    temporary = f"{directory}/.fuse-{os.urandom(6).hex()}.tmp"
    try:
        with open(temporary, "xb") as file:
            if status:
                os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
            # A sandbox cannot give a file another owner or group, nor every kind of attribute.
            if status and not (_is_own(status) and _metadata(temporary) == _metadata(path)):
                overwrite(path, before, after)
                return
            file.write(after)
            file.flush()
            _restore_mode(file.fileno(), status)
            os.fsync(file.fileno())
        # A reader sees the old file or the new one, never a part.
        os.replace(temporary, path)
    finally:
        if os.path.lexists(temporary):
            os.unlink(temporary)


def _is_own(status: os.stat_result) -> bool:
    """Inside a sandbox all other users and groups have one number, so they cannot be compared."""
    return (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())


def _metadata(path: str) -> object:
    status = os.stat(path)
    try:
        names = os.listxattr(path) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        names = []
    return status.st_uid, status.st_gid, {name: os.getxattr(path, name) for name in names}


def overwrite(path: str, before: bytes, after: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        try:
            # The new end comes first, so that a full disk stops it before any old byte is lost.
            _write_at(descriptor, len(before), after[len(before) :])
            _write_at(descriptor, 0, after[: len(before)])
            os.fsync(descriptor)
        except OSError:
            os.ftruncate(descriptor, len(before))
            _write_at(descriptor, 0, before)
            raise
        os.ftruncate(descriptor, len(after))
        _restore_mode(descriptor, status)
    finally:
        os.close(descriptor)


def _write_at(descriptor: int, offset: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(descriptor, rest, offset)
        offset, rest = offset + written, rest[written:]


def _restore_mode(descriptor: int, status: os.stat_result | None) -> None:
    """A write clears the set-user and set-group bits."""
    if status and status.st_uid == os.geteuid() and os.fstat(descriptor).st_mode != status.st_mode:
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
