"""The script files that a hook or a server runs. They are pinned with its definition."""

import codecs
import hashlib
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.repository import read_inside

MAX_SCRIPTS = 200
MAX_SCRIPT_BYTES = 16 << 20
_SUFFIXES = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".pl")
# After one of these words, a command has yet to name its program.
_LAUNCHER = re.compile(
    r"(ba|z|da)?sh|python[\d.]*|node|deno|bunx?|tsx|ts-node|ruby|perl|php|pwsh|uvx?|npx|pnpm|yarn"
    r"|poetry|go|run|exec|env|source|\.|time|timeout|nohup|xargs|if|then|else|do|!|\{|\d+s?"
)
_OPTION_OR_VARIABLE = re.compile(r"-|\w+=")
_PROJECT = re.compile(
    r"\$CLAUDE_PROJECT_DIR|\$\{CLAUDE_PROJECT_DIR(:-[^}]*)?\}|\$PWD|\$\{PWD\}|\$\(pwd\)"
    r"|\$\(git rev-parse --show-toplevel[^)]*\)"
)
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})(?=/)")
# A package manager rewrites these at each install.
_INSTALLED = {"node_modules", ".venv", "venv", "__pycache__"}


def named_scripts(command: str, folder: Path, home: Path) -> list[Path]:
    """The files in a program's place, whether they exist or not. A file to work on is not one."""
    words = _programs(_PROJECT.sub(".", command), depth=0)
    paths = (folder / _HOME.sub(lambda _: str(home), word) for word in words)
    return list(dict.fromkeys(Path(os.path.normpath(path)) for path in paths))


def script_digests(command: str, folder: Path, root: Path, home: Path) -> dict[str, str]:
    """By path from the root. A script under `.claude` brings along the scripts around it."""
    scripts = [
        path
        for path in named_scripts(command, folder, home)
        if path.is_relative_to(root) and _INSTALLED.isdisjoint(path.relative_to(root).parts)
    ]
    beside = {path.parent for path in scripts if ".claude" in path.parent.relative_to(root).parts}
    helpers = (path for each in sorted(beside) for path in _scripts_under(each, root))
    scripts += islice(helpers, MAX_SCRIPTS)
    return {str(path.relative_to(root)): _digest(root, path) for path in sorted({*scripts})}


def script_fault(command: str, folder: Path, root: Path, home: Path) -> str:
    """Why one of the repository's scripts may be unable to start, or nothing. This blocks."""
    for path in named_scripts(command, folder, home):
        if not path.is_relative_to(root) or "$" in str(path.relative_to(root)):
            continue
        if not os.path.lexists(path):
            return f"{path} is missing"
        with suppress(FuseError):
            content = read_inside(root, path, MAX_SCRIPT_BYTES)
            if content.startswith(codecs.BOM_UTF8) or content.partition(b"\n")[0].endswith(b"\r"):
                return f"{path} has CRLF line ends or a BOM. Save it with LF and no BOM"
    return ""


def mentions(word: str, command: str, folder: Path, root: Path, home: Path) -> bool:
    """Whether the command or a script that it names holds the word. This blocks."""
    for path in named_scripts(command, folder, home):
        with suppress(FuseError):
            top = root if path.is_relative_to(root) else Path("/")
            if word.encode() in read_inside(top, path, MAX_SCRIPT_BYTES):
                return True
    return word in command


def _programs(command: str, depth: int) -> Iterator[str]:
    lexer = shlex.shlex(command.replace("\n", "\n;"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    expected, redirected, word = True, False, ""
    with suppress(ValueError):
        for token in lexer:
            previous, word = word, token
            if not word.strip("();<>|&"):
                redirected = bool({"<", ">"} & set(word))
                expected = expected or not redirected
            elif redirected:
                redirected = False
            elif expected and _LAUNCHER.fullmatch(os.path.basename(word)):
                continue
            elif re.fullmatch("-[a-z]*c", previous) and depth < 2:
                yield from _programs(word, depth + 1)
            elif expected and not _OPTION_OR_VARIABLE.match(word):
                expected = False
                is_path = ("/" in word and word[0] != "@") or word.endswith(_SUFFIXES)
                if is_path and not re.search("[(;]|://", word):
                    yield word
            elif ".claude/" in word and word.endswith(_SUFFIXES):
                yield word.rpartition("=")[2]


def _scripts_under(folder: Path, root: Path) -> Iterator[Path]:
    if not Path(os.path.realpath(folder)).is_relative_to(root):
        return
    for parent, folders, names in islice(os.walk(folder), MAX_SCRIPTS):
        # `.claude` itself also holds skills and whole work trees.
        folders[:] = [] if folder.name == ".claude" else sorted(set(folders) - _INSTALLED)
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(_SUFFIXES))


def _digest(root: Path, path: Path) -> str:
    try:
        return hashlib.sha256(read_inside(root, path, MAX_SCRIPT_BYTES)).hexdigest()
    except FuseError:
        return "unreadable" if os.path.lexists(path) else "missing"
