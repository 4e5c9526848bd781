"""Judges an argument that is only partly known, by the part that is."""

import os
import re

from fuse_policy.arguments import Argument
from fuse_policy.files import PathChecker

# A variable, a computed value, or the placeholder of `xargs` and `find`.
UNKNOWN_PART = re.compile(r"\$(?:\w+|.?)|…|\{\}")


def likely_path(argument: Argument, cwd: str | None, files: PathChecker) -> str:
    """A path like the real one. Where the directory is not known, only the names count."""
    text = UNKNOWN_PART.sub("_", argument.text)
    if UNKNOWN_PART.match(argument.text) or (cwd is None and not text.startswith("/")):
        names = [name for name in text.split("/") if name not in ("", "..")]
        return os.path.join(files.place.workspace, "_", *names)
    return os.path.join(cwd or "/", text)


def may_be_a_wipe(target: Argument, recursive: bool, cwd: str | None, files: PathChecker) -> bool:
    """Whether some value, an empty one too, could make this the workspace or HOME, or all in it."""
    if not recursive and "*" not in target.text:
        return False
    known, *rest = UNKNOWN_PART.split(target.text)
    if not rest and (cwd or known.startswith("/")):
        return bool(files.wipes(os.path.join(cwd or "/", known.rstrip("*"))))
    if name := UNKNOWN_PART.sub("", os.path.basename(target.text.rstrip("/"))).strip("*?."):
        return name in (*files.place.workspace.split("/"), *files.place.home.split("/"))
    folder = os.path.dirname(known)
    if not folder or (cwd is None and not folder.startswith("/")):
        return not folder.strip("./")
    return bool(files.wipes(os.path.join(cwd or "/", folder)))
