"""Which paths a command would write, delete or overwrite, as far as its text tells."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from fuse_policy.bash.segments import follow
from fuse_policy.findings import InspectionError
from fuse_policy.sensitive import inside
from fuse_policy.types import Mode, Place, Settings

_READS_ALL_OF_BASH = Settings(mode=Mode.AUTO, trust_sandbox=True)
_REMOVERS = {"rm", "unlink", "shred", "mv", "find"}
_KEEP_CONTENTS = {"mkdir", "touch", "chmod", "rmdir"}
# Deletion by a program whose arguments the gate does not read, or in a script's own words.
_DELETES = re.compile(
    r"rmtree|rimraf|remove_?(dir_)?all|rm_rf|\b(rm|unlink|remove)(Sync)?\s*\(|\bunlink\b"
    r"|\b(shred|truncate|trash(-put)?|del-cli)\s|\s--(delete|remove-(source-)?files)\b",
    re.IGNORECASE,
)
_REMOVES = re.compile(r"\b(rm|mv|git\s+clean)\s|\s-delete\b")


def written_paths(command: str, directory: str, place: Place) -> list[str]:
    """Those in the workspace that it names as a target, relative to the workspace."""
    with suppress(InspectionError):
        steps = follow(command, directory, _READS_ALL_OF_BASH, place)
        written = {path for step in steps for run in step.runs for path in run.effects.written}
        root = f"{place.workspace}/"
        return sorted(path.removeprefix(root) for path in written if path.startswith(root))
    return []


def endangered(command: str, directory: str, place: Place, precious: Sequence[str]) -> list[str]:
    """`precious` are relative to the workspace. A folder's ends in a slash, and "" is all of it."""
    named = {path for path in precious if _is_named(path, command)}
    found = named if _DELETES.search(command) else set()
    for guess in (False, True):
        with suppress(InspectionError):
            targets = set(_targets(command, directory, place, guess))
            return sorted(found | {p for p in precious if _is_hit(p, targets, place.workspace)})
    return sorted(precious if _REMOVES.search(command) else found)


def _targets(command: str, directory: str, place: Place, guess: bool) -> Iterator[str]:
    """Real paths that exist and would lose their contents."""
    for step in follow(command, directory, _READS_ALL_OF_BASH, place, guess):
        appends = any(redirect.operator.endswith(">>") for redirect in step.redirects)
        for run in step.runs:
            effects, programs = run.effects, set(run.effects.programs)
            unknown = any(finding.rule == "unknown-removal" for finding in effects.findings)
            if unknown or ("git" in programs and _sweeps([word.text for word in run.command])):
                yield place.workspace
            written = list(filter(os.path.lexists, effects.written))
            if programs & _REMOVERS:
                last = effects.path(run.command[-1]) if "mv" in programs else None
                into = os.path.realpath(last) if last and os.path.isdir(last) else ""
                yield from (path for path in written if path != into)
            elif not (appends or programs & _KEEP_CONTENTS):
                yield from filter(os.path.isfile, written)


def _sweeps(words: list[str]) -> bool:
    """Whether a git command removes untracked or ignored files."""
    letters = "".join(word for word in words if re.fullmatch(r"-\w+", word))
    if "clean" in words:
        return "n" not in letters and "--dry-run" not in words
    return "stash" in words and ("a" in letters or "--all" in words)


def _is_hit(path: str, targets: set[str], workspace: str) -> bool:
    real = f"{workspace}/{path}".rstrip("/")
    return any(inside(real, target) or inside(target, real) for target in targets)


def _is_named(path: str, command: str) -> bool:
    """Whether the command holds the name of the path, or of a folder above it."""
    names = filter(None, path.split("/"))
    return not path or any(
        re.search(rf"(?<![\w.-]){re.escape(n)}(?![\w.-])", command) for n in names
    )
