"""Recognises the git commands that may use the user's credentials. Pure."""

import os
import re
from collections.abc import Sequence

from msgspec import Struct

HINT = (
    "fuse: this ran without the user's credentials. Only a push, fetch, pull or ls-remote with the "
    "usual options gets them, in a repository that existed when the call began."
)
# Options before the verb. A transfer does without them, and a pull's merge keeps them.
_GLOBAL = r"-P|--no-pager|--no-optional-locks"
_SETTING = (
    r"(?i)((color|advice|pager|user|merge|pull|rebase|commit|gc)\..+|core\.(pager|editor))(=.*)?"
)
_COMMON = r"--(quiet|verbose|(no-)?progress|(no-)?tags|no-recurse-submodules|recurse-submodules=no)"
_FETCH = (
    rf"{_COMMON}|-[qv46fptP]+|--(all|force|(no-)?prune|prune-tags|unshallow|set-upstream)"
    r"|--(dry-run|atomic|update-shallow|no-auto-gc)|--(depth|deepen|shallow-since|jobs)=.+"
)
# None of these names a program, a config key or another repository.
_OPTIONS = {
    "fetch": rf"{_FETCH}|-n|--multiple",
    "pull": _FETCH,
    "push": rf"{_COMMON}|-[qv46ufdn]+|--(set-upstream|force|force-if-includes|delete|dry-run|all)"
    r"|--(mirror|prune|atomic|porcelain|follow-tags|no-verify)|--force-with-lease(=.+)?"
    r"|--push-option=.+",
    "ls-remote": r"-[qht]+|--(quiet|heads|tags|refs|symref|exit-code)|--sort=.+",
}
_MERGE = (
    r"-[rn]|--(no-)?(rebase|ff|edit|commit|stat|squash|autostash|verify)"
    r"|--(ff-only|allow-unrelated-histories)|--rebase=(true|false|merges)"
    r"|--(signoff|no-gpg-sign)|--strategy(-option)?=.+|-X.+"
)
_TAKES_VALUE = {
    **{name: name for name in ("--depth", "--deepen", "--shallow-since", "--push-option")},
    "-o": "--push-option",
    "-j": "--jobs",
    "-s": "--strategy",
    "-X": "--strategy-option",
}
VERBS = tuple(_OPTIONS)


class Invocation(Struct, frozen=True):
    verb: str
    directory: str
    options: tuple[str, ...]
    # Those of a pull that are for its second step.
    merge_options: tuple[str, ...]
    # The remote, then refspecs.
    operands: tuple[str, ...]

    @property
    def words(self) -> list[str]:
        return ["git", self.verb, *self.options, *self.merge_options, *self.operands]


def parse(words: Sequence[str], directory: str) -> Invocation | None:
    """`words` are git's arguments. None unless it is a transfer with known options only."""
    while words and words[0] not in _OPTIONS:
        match words:
            case ["-C", folder, *words]:
                directory = os.path.join(directory, folder)
            case ["-c", setting, *words] if re.fullmatch(_SETTING, setting):
                pass
            case [option, *words] if re.fullmatch(_GLOBAL, option):
                pass
            case _:
                return None
    if not words:
        return None
    verb, rest = words[0], iter(words[1:])
    options, merge_options, operands = [], [], []
    for word in rest:
        if word in _TAKES_VALUE:
            word = f"{_TAKES_VALUE[word]}={next(rest, '')}"
        if word == "--":
            continue
        if not word.startswith("-"):
            operands.append(word)
        elif re.fullmatch(_OPTIONS[verb], word):
            options.append(word)
        elif verb == "pull" and re.fullmatch(_MERGE, word):
            merge_options.append(word)
        else:
            return None
    return Invocation(verb, directory, tuple(options), tuple(merge_options), tuple(operands))
