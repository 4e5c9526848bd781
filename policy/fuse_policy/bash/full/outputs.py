"""Predicts what a few commands print, so that `rm -rf "$(mktemp -d)"` has a known target."""

import os
from collections.abc import Sequence

from fuse_policy.arguments import COMPUTED, Argument
from fuse_policy.bash.full.values import array
from fuse_policy.programs.effects import Effects


def predict_output(command: Sequence[Argument], effects: Effects) -> Argument:
    if any(name.found or name.swept_from for name in effects.printed_names):
        return array(effects.printed_names)
    texts = [argument.text for argument in command]
    if texts[:1] == ["which"] or texts[:2] == ["command", "-v"]:
        return Argument(f"{COMPUTED.text}/{texts[-1]}", known=False)
    text = _printed(texts, effects)
    if text is None:
        return COMPUTED
    known = all(each.known and not each.found for each in command) and effects.piped_text_known
    # A prediction is marked like a glob's result, so that it never counts as proof.
    return Argument(text.rstrip("\n"), known, globbed=known)


def _printed(texts: list[str], effects: Effects) -> str | None:
    cwd = effects.cwd
    match texts:
        case ["pwd"]:
            return cwd
        case ["cat"] if effects.piped_text:
            return effects.piped_text
        case ["echo", "-n", *words] | ["echo", *words] if words[:1] not in (["-e"], ["-ne"]):
            return " ".join(words)
        case ["printf", "%s" | "%s\\n", text]:
            return text
        case ["printf", text] if "%" not in text and "\\" not in text:
            return text
        case ["dirname", path] if "$" not in path:
            return os.path.dirname(path.rstrip("/") or "//").rstrip("/") or (
                "/" if path[:1] == "/" else "."
            )
        case ["basename", path] if path.strip("/"):
            return os.path.basename(path.rstrip("/"))
        case ["realpath", path] | ["readlink", "-f", path] if cwd and "$" not in path:
            return effects.files.resolve(os.path.join(cwd, path))
        case ["git", "rev-parse", "--show-toplevel"] if cwd:
            return _work_tree(cwd, effects)
        case ["git", "rev-parse", "--git-dir" | "--git-common-dir" | "--absolute-git-dir"] if cwd:
            top = _work_tree(cwd, effects)
            return top and f"{top}/.git"
        case ["mktemp", *arguments]:
            return _temporary_path(arguments)
    return None


def _work_tree(cwd: str, effects: Effects) -> str | None:
    directory = effects.files.resolve(cwd)
    while directory != "/" and not os.path.lexists(f"{directory}/.git"):
        directory = os.path.dirname(directory)
    return None if directory == "/" else directory


def _temporary_path(arguments: list[str]) -> str | None:
    flags = {argument for argument in arguments if argument.startswith("-")}
    templates = [argument for argument in arguments if argument not in flags]
    suffixes = {flag for flag in flags if flag.startswith("--suffix=")}
    if flags - suffixes - {"-d", "--directory", "-q", "-u", "-t", "-dt", "--tmpdir"}:
        return None
    in_tmp = not templates or flags & {"-t", "-dt", "--tmpdir"}
    return ("/tmp/" if in_tmp else "") + (templates[0] if templates else "tmp.XXXXXXXXXX")
