"""`fuse daemon install` and `uninstall`."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from fuse_daemon.core.errors import FuseError
from fuse_proto.local import log_path, socket_path

_KINDS = ("socket", "service")
_MAX_SOCKET_PATH = 107


def install(fuse_home: Path, start_at_login: bool) -> None:
    name, socket = _name(fuse_home), socket_path(str(fuse_home))
    if len(os.fsencode(socket)) > _MAX_SOCKET_PATH or not f"{socket}{sys.executable}".isprintable():
        raise FuseError(f"systemd cannot listen on {socket!r}. Set FUSE_HOME to a shorter path.")
    values = {
        "name": name,
        "socket": _literal(socket),
        "log": _literal(log_path(str(fuse_home))),
        "python": _quoted(sys.executable),
        "home": _quoted(f"FUSE_HOME={fuse_home}"),
    }
    try:
        Path(log_path(str(fuse_home))).touch(0o600)
        _directory().mkdir(parents=True, exist_ok=True)
        for kind in _KINDS:
            template = Path(__file__).with_name(f"fuse.{kind}").read_text()
            (_directory() / f"{name}.{kind}").write_text(template.format_map(values))
    except OSError as error:
        raise FuseError(f"Cannot write {error.filename}: {error.strerror}.") from None
    print(f"Wrote {name}.socket and {name}.service to {_directory()}.")
    enable = ["enable", "--now", f"{name}.socket", *[f"{name}.service"] * start_at_login]
    if fault := _systemctl("daemon-reload") or _systemctl(*enable):
        print(
            f"They are not active yet: {fault}\nIn a login session, run:\n"
            f"  systemctl --user daemon-reload && systemctl --user {' '.join(enable)}",
            file=sys.stderr,
        )
    else:
        print("systemd now starts the daemon when it is needed.")


def uninstall(fuse_home: Path) -> None:
    units = [_directory() / f"{_name(fuse_home)}.{kind}" for kind in _KINDS]
    if not any(unit.exists() for unit in units):
        print("No service is installed.")
        return
    if fault := _systemctl("disable", "--now", *(unit.name for unit in units)):
        print(f"Could not stop the service: {fault}", file=sys.stderr)
    for unit in units:
        unit.unlink(missing_ok=True)
    _systemctl("daemon-reload")
    print("Removed the service. Your config and conversations are kept.")


def _name(fuse_home: Path) -> str:
    if fuse_home == (Path.home() / ".fuse").resolve():
        return "fuse"
    return f"fuse-{hashlib.sha256(bytes(fuse_home)).hexdigest()[:8]}"


def _directory() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user")


def _literal(text: str) -> str:
    return text.replace("%", "%%")


def _quoted(text: str) -> str:
    return '"' + _literal(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _systemctl(*arguments: str) -> str:
    """Runs systemctl. Returns why it failed, or an empty string."""
    if not (program := shutil.which("systemctl")):
        return "this machine has no systemctl."
    done = subprocess.run([program, "--user", *arguments], capture_output=True, text=True)
    return (done.stderr.strip() or "systemctl failed.") if done.returncode else ""
