"""The environment for a program of the user's that fuse runs outside the sandbox."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path


def without_paths_into(environment: Mapping[str, str], folders: Iterable[Path]) -> dict[str, str]:
    """Drops each variable, and each entry of PATH, that names a place in one of the folders.

    An active virtualenv or a PYTHONPATH would have the program load what a repository planted.
    """
    tops = [form(each) for each in folders for form in (os.path.normpath, os.path.realpath)]

    def is_safe(path: str) -> bool:
        forms = (path, os.path.realpath(path)) if os.path.isabs(path) else ()
        return not any(Path(form).is_relative_to(top) for form in forms for top in tops)

    kept = {
        name: value
        for name, value in environment.items()
        if name == "HOME" or all(map(is_safe, value.split(":")))
    }
    search = filter(os.path.isabs, environment.get("PATH", "").split(":"))
    return kept | {"PATH": ":".join(filter(is_safe, search))}
