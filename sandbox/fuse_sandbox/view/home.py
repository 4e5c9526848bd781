"""Gives the sandbox's HOME private stand-ins for folders and settings that toolchains look for.

A stand-in appears at the host's own path, as tools write that path into the project.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from fuse_sandbox.plan import Layers, within
from fuse_sandbox.spec import Mount
from fuse_sandbox.view.roots import Roots, aliases, is_mountable, real
from fuse_sandbox.view.variables import CACHE

_MAX_SETTINGS_BYTES = 8 << 20


class SandboxHome:
    """Collects mounts, variables and warnings. `state` is a folder that no command can reach."""

    def __init__(
        self,
        roots: Roots,
        environment: Mapping[str, str],
        state: Path,
        toolchains: Iterable[Mount],
        is_secret: Callable[[str], bool],
        can_mount: bool = True,
    ) -> None:
        # Without mounts, a stand-in is only a link in the sandbox's own HOME.
        self.can_mount = can_mount
        self.roots, self.environment, self.state = roots, environment, state
        self.mounts = list(toolchains)
        self.variables: dict[str, str] = {}
        self.warnings: list[str] = []
        self._is_secret = is_secret

    def user_path(self, template: str) -> Path:
        """Takes `~/…` or `$VARIABLE/…`, with alternatives after `|`. The first that is set wins."""
        for choice in template.split("|"):
            start, _, rest = choice.partition("/")
            base = str(self.roots.home) if start == "~" else self.environment.get(start[1:], "")
            if base.startswith("~/"):
                base = f"{self.roots.home}{base[1:]}"
            if base.startswith("/"):
                return Path(base, rest)
        raise ValueError(f"{template} has no default")

    def uses(self, program: str, *files: str) -> bool:
        folders = (self.roots.workspace, self.roots.top)
        in_project = any((folder / name).exists() for folder in folders for name in files)
        return in_project or bool(shutil.which(program, path=self.environment.get("PATH", "")))

    def has_programs_in(self, folder: Path) -> bool:
        entries = filter(os.path.isabs, self.environment.get("PATH", "").split(":"))
        return any(within(real(entry), [real(folder)]) for entry in entries)

    def private_folder(self, name: str, path: Path) -> bool:
        """An empty folder at first, which is kept for the project."""
        if not self.can_mount:
            return False
        (source := self.state / "stores" / name).mkdir(parents=True, exist_ok=True)
        return self.stand_in(source, path)

    def private_file(self, path: Path, lines: Iterable[str]) -> bool:
        """It is written anew for each sandbox, without any line that holds a secret."""
        if not (text := "".join(f"{line}\n" for line in lines if not self._is_secret(line))):
            return False
        if not self.can_mount:
            if self.roots.home not in path.parents:
                self.warnings.append(f"At level landlock, tools do not get your {path.name}.")
                return False
            text = text.replace(str(CACHE), str(self.state / "cache"))
        source = self.state / "settings" / "-".join(path.parts[-2:]).strip("/")
        source.parent.mkdir(exist_ok=True)
        temporary = source.with_name(os.urandom(6).hex())
        temporary.write_bytes(os.fsencode(text))
        temporary.replace(source)
        # The sandbox has none of the links that lead to the user's own file.
        return self.stand_in(source, path, follow=False)

    def stand_in(self, source: Path, path: Path, *, follow: bool = True) -> bool:
        """Whether `source` could be mounted at `path` without touching the host."""
        roots, target = self.roots, real(path) if follow else path
        holds_others = any(
            within(each, [target]) for each in (*roots.shared(), roots.home, roots.private)
        )
        if holds_others or within(target, [roots.private]) or not is_mountable(target):
            return False
        if roots.is_steerable(path) or within(target, roots.writable):
            return False
        if self.is_shown(target) and not (target.exists() and real(target) == target):
            return False
        # A mount below a writable one could be redirected with a link.
        if any(mount.writable and mount.target in target.parents for mount in self.mounts):
            return False
        self.mounts = [mount for mount in self.mounts if not within(mount.target, [target])]
        self.mounts += [Mount.write(source, target), *aliases(target, path)]
        return True

    def is_shown(self, path: Path) -> bool:
        return self.roots.exposes(path) or Layers(self.mounts).is_shared(path)


def read_settings(path: Path) -> str:
    """Nothing if it is not a readable file. A byte that is not UTF-8 can only spoil its line."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            data = file.read(_MAX_SETTINGS_BYTES) if path.is_file() else b""
    except OSError:
        return ""
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
