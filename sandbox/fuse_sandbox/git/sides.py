"""The two copies of a git directory, and what each part of their sync shares."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field

from fuse_sandbox.git.config import Setting
from fuse_sandbox.git.folder import Folder, Watch

_PER_WORK_TREE = re.compile(r"(logs/)?(HEAD|refs/(bisect|rewritten|worktree)(/.*)?)")
_COMMON = re.compile(r"(refs|logs|info)(/.*)?|packed-refs|shallow")

# What both sides held when they last agreed. It is JSON, and outlives a crash.
Base = dict[str, Any]


class Side(Struct, frozen=True):
    own: Folder
    common: Folder

    def of(self, name: str) -> Folder:
        own = _PER_WORK_TREE.fullmatch(name) or name == "info/sparse-checkout"
        return self.common if _COMMON.fullmatch(name) and not own else self.own

    def walk(self, top: str, watch: Watch) -> list[str]:
        return [n for f in {self.own, self.common} for n in f.walk(top, watch) if self.of(n) is f]


class Sides(Struct, frozen=True):
    real: Side
    # Hostile: a job may be changing it at any moment.
    inner: Side
    # A bare repository of fuse's own, out of the sandbox's reach.
    scratch: Folder
    environment: Mapping[str, str]
    notes: list[str] = field(default_factory=list)
    # The real config as last read, credentials included.
    settings: list[Setting] = field(default_factory=list)
    # The mirror's object files that the real repository has got during this sync.
    published: dict[str, None] = field(default_factory=dict)
