"""`fuse completion`: prints a shell's script, which asks `--words` for the choices at each Tab."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from fuse_client.daemon.connection import dial_or_start
from fuse_client.errors import UsageError
from fuse_client.options import EFFORTS, MODES, flags_of
from fuse_client.process import trusted_argv
from fuse_proto.text import one_line

_SHELLS = ("bash", "zsh", "fish")
_USAGE = "usage: fuse completion bash|zsh|fish. The script's first comment says where it goes."
_FILES = ":files"
_PATH_FLAGS = ("--trace", "--image", "--output-schema", "--html")
_TAKE_IDS = (["attach"], ["review"], ["diff"], ["sessions", "move"])
# What the commands that parse their own arguments take.
_ARGUMENTS = {
    "audit": "list show export verify replay prune trust",
    "completion": " ".join(_SHELLS),
    "daemon": "run start stop status logs install uninstall --json",
    "diff": "--worktree",
    "doctor": "--json",
    "identity": "jwks",
    "init": "--auto --profile --provider",
    "loop-serve-net": "--addr",
    "mcps": "list add remove tools logs login accept",
    "policy": "check --mode --json --batch",
    "review": "--json --html --worktree",
    "rewind": "--list --json --only --fork --yes --resume --worktree",
    "sandbox": "run",
    "sessions": "list rm move --json",
    "trust": "--yes --revoke",
    "undo": "--yes --worktree",
}
_VALUES = {
    "--mode": MODES,
    "--effort": EFFORTS,
    "--only": ("files", "conversation"),
    "--profile": ("autonomous", "careful"),
    "--provider": ("anthropic", "openai"),
    **dict.fromkeys(("--max-cost", "--remote", "--worktree", "--addr"), ()),
}


def run(argv: list[str], commands: tuple[str, ...]) -> int:
    if argv[:1] == ["--words"]:
        print("\n".join(choices(argv[1:] or [""], commands)))
    elif argv in (["--help"], ["-help"], ["-h"]):
        print(_USAGE)
    elif len(argv) == 1 and argv[0].lower() in _SHELLS:
        print(Path(__file__).with_name("completion_scripts").joinpath(argv[0].lower()).read_text())
    else:
        raise UsageError(_USAGE)
    return 0


def choices(words: list[str], commands: tuple[str, ...]) -> list[str]:
    """For the last word. A choice may have a note after a tab."""
    # bash makes three words of `--model=x`, and the others one.
    *before, typed = [word for word in words[:-1] if word != "="] + [words[-1].lstrip("=")]
    if typed.startswith("--") and "=" in typed:
        flag, _, typed = typed.partition("=")
        before.append(flag)
    previous = before[-1] if before else ""
    if previous in _PATH_FLAGS or "--" in before:
        return [_FILES]
    listed: dict[str, Callable[[], list[str]]] = {"--model": _models, "--resume": _conversations}
    valued = (*_PATH_FLAGS, *_VALUES, *listed)
    plain = [
        word
        for flag, word in zip(["", *before], before, strict=False)
        if not word.startswith("-") and flag not in valued
    ]
    command = plain[0] if plain and plain[0] in commands else ""
    own = _ARGUMENTS.get(command, "").split()
    if previous in listed:
        found = listed[previous]()
    elif previous in _VALUES:
        found = list(_VALUES[previous])
    elif typed.startswith("-"):
        found = [*(own or flags_of(command)), "--help"]
    elif plain in _TAKE_IDS or plain[:2] == ["sessions", "rm"]:
        found = _conversations()
    elif plain in ([], ["help"]):
        found = sorted(commands)
    elif not command:
        return [_FILES]
    else:
        found = [word for word in own if len(plain) == 1 and not word.startswith("-")]
    return [choice for choice in found if choice.startswith(typed)]


def _models() -> list[str]:
    listing = subprocess.run(trusted_argv("models"), capture_output=True, stdin=subprocess.DEVNULL)
    return [line[2:] for line in os.fsdecode(listing.stdout).splitlines()]


def _conversations() -> list[str]:
    loops = dial_or_start().call("loop.list")["loops"]
    return [f"{loop['loop_id']}\t{one_line(' '.join(loop['title'].split()))}" for loop in loops]
