"""The environment for a program of the user's that fuse runs outside the sandbox."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path


def without_paths_into(environment: Mapping[str, str], folders: Iterable[Path]) -> dict[str, str]:
    """Drops each variable, and each entry of PATH, that names a place in one of the folders.

    An active virtualenv or a PYTHONPATH would have the program load what a repository planted.
    """
    tops = [form(each) for each in folders for form in (os.path.normpath, os.path.realpath)]

    # Anywhere in a value, as in NODE_OPTIONS=--require=/project/x.js.
    named = re.compile("|".join(rf"{re.escape(top)}(?![\w.-])" for top in tops) or "(?!)")

    def is_safe(text: str) -> bool:
        resolved = os.path.realpath(text) if os.path.isabs(text) else ""
        return not (named.search(text) or named.match(resolved))

    kept = {
        name: value
        for name, value in environment.items()
        if name in ("HOME", "SSH_AUTH_SOCK") or all(map(is_safe, value.split(":")))
    }
    search = filter(os.path.isabs, environment.get("PATH", "").split(":"))
    return kept | {"PATH": ":".join(filter(is_safe, search))}
