"""The command line. Written out because importing argparse would slow every start."""

from fuse_client.errors import UsageError

MODES = ("smart", "auto", "autonomous", "plan", "prompt-all", "off")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

_RUN_VALUES = ("model", "mode", "trace", "resume", "effort", "max-cost", "worktree", "image")
_VALUES = (*_RUN_VALUES, "remote", "output-schema")
_NEVER_EMPTY = ("resume", "remote", "max-cost", "worktree", "image", "output-schema")
# Flag to attribute.
_SWITCHES = {
    "verbose": "verbose",
    "approve-all": "approve_all",
    "json": "json",
    "continue": "latest",
    "detach": "detach",
    "version": "version",
    "help": "help",
    "h": "help",
}
_ACCEPTED = {
    "shell": (*_RUN_VALUES, "continue", "verbose", "approve-all"),
    "attach": ("json", "verbose", "remote"),
    "sessions": ("json",),
    "daemon": ("json",),
}
# Commands whose word can also start a task: the characters of the one argument that each takes, and
# its flags that take a value.
_OWN_ARGUMENTS: dict[str, tuple[str, tuple[str, ...]]] = {
    "completion": ("", ()),
    "acp": ("", ()),
    "diff": ("0123456789abcdef", ()),
    "review": ("0123456789abcdef", ("--html", "-html")),
    "rewind": ("0123456789", ("--only", "--resume")),
    "trust": ("", ()),
}
# With those that have no script, which get an error.
_SHELLS = ("bash", "zsh", "fish", "sh", "ksh", "csh", "tcsh", "nu", "elvish", "powershell", "pwsh")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_OTHER_TOOLS_WORDS = {
    "status": "daemon status",
    "stop": "daemon stop",
    "logs": "daemon logs",
    "resume": "--continue",
}


class Options:
    model = mode = trace = resume = remote = effort = max_cost = worktree = output_schema = ""
    verbose = approve_all = json = latest = detach = version = help = False
    wait_for_stdin = False

    def __init__(self) -> None:
        self.words: list[str] = []
        self.images: list[str] = []


def _owns(command: str, rest: list[str]) -> bool:
    """Whether the rest of a line is this command's own arguments, and so not the end of a task."""
    if command == "completion":
        return not rest or _is_flag(rest[0]) or (len(rest) == 1 and rest[0].lower() in _SHELLS)
    if command not in _OWN_ARGUMENTS:
        return True
    characters, valued = _OWN_ARGUMENTS[command]
    words = [
        word
        for before, word in zip(["", *rest], rest, strict=False)
        if not _is_flag(word) and before not in (*valued, "--worktree", "-worktree")
    ]
    return len(words) <= 1 and not "".join(words).lower().strip(characters)


def split_command(argv: list[str], commands: tuple[str, ...]) -> tuple[str, list[str]]:
    """The command, which may follow flags, and the other arguments. A task has the command ""."""
    index = 0
    while index < len(argv) and argv[index] != "--":
        word = argv[index]
        if word in commands:
            rest = argv[:index] + argv[index + 1 :]
            return (word, rest) if _owns(word, rest) else ("", argv)
        if not _is_flag(word):
            alone = len(argv) == 1
            near = tuple(name for name in commands if alone or name not in _OWN_ARGUMENTS)
            _refuse_mistyped(word, near, alone=alone)
            break
        index += 2 if word.lstrip("-") in _VALUES else 1
    return "", argv


def parse(command: str, argv: list[str]) -> Options:
    options = Options()
    arguments = iter(argv)
    for argument in arguments:
        if argument == "--":
            options.words.extend(arguments)
        elif argument == "-":
            options.wait_for_stdin = True
        elif not _is_flag(argument):
            options.words.append(argument)
        else:
            name, equals, value = argument.removeprefix("-").removeprefix("-").partition("=")
            _check_known(command, name)
            if name in _VALUES:
                value = value if equals else next(arguments, "--")
                if value.startswith("--") or (not value and name in _NEVER_EMPTY):
                    raise UsageError(f"--{name} needs a value. See `fuse help`.")
                if name == "image":
                    options.images.append(value)
                else:
                    setattr(options, name.replace("-", "_"), value)
            elif equals and value.lower() not in _BOOLEANS:
                raise UsageError(f"--{name} takes true or false, not {value!r}.")
            else:
                setattr(options, _SWITCHES[name], _BOOLEANS.get(value.lower(), True))
    options.mode = mode_named(options.mode)
    if options.mode and options.mode not in MODES:
        raise UsageError(f"unknown mode {options.mode!r}. Use one of: {', '.join(MODES)}.")
    options.effort = options.effort.lower()
    if options.effort and options.effort not in EFFORTS:
        raise UsageError(f"unknown effort {options.effort!r}. Use one of: {', '.join(EFFORTS)}.")
    options.max_cost = options.max_cost and _dollars(options.max_cost)
    if options.latest and options.resume:
        raise UsageError("give --continue or --resume ID, not both.")
    return options


def mode_named(name: str) -> str:
    return "smart" if name.lower() == "careful" else name.lower()


def flags_of(command: str) -> list[str]:
    """Of a task, or of a command that `parse` serves."""
    names = _ACCEPTED.get(command, ()) if command else (*_VALUES, *_SWITCHES)
    return [f"--{name}" for name in names if name not in ("h", "help")]


def _dollars(given: str) -> str:
    try:
        if 0 < (dollars := float(given.strip().removeprefix("$"))) < float("inf"):
            return str(dollars)
    except ValueError:
        pass
    raise UsageError(f"--max-cost takes dollars above 0, such as 2.50, not {given!r}.")


def nearest(word: str, names: tuple[str, ...]) -> str | None:
    """Returns the name that is one typo away from `word`, if there is one."""
    return next((name for name in names if len(name) > 3 and _one_edit(word.lower(), name)), None)


def _one_edit(typed: str, name: str) -> bool:
    while typed and name and typed[0] == name[0]:
        typed, name = typed[1:], name[1:]
    swapped = typed[1::-1] + typed[2:]
    return name in (typed[1:], swapped) or name[1:] in (typed, typed[1:])


def _is_flag(argument: str) -> bool:
    """Tells a flag from a quoted task that starts with a dash, as a Markdown list does."""
    name = argument.partition("=")[0]
    return name.startswith("-") and name != "-" and len(name.split()) == 1


def _check_known(command: str, name: str) -> None:
    known = (*_VALUES, *_SWITCHES)
    if name not in known:
        guess = nearest(name, known)
        advice = f"Did you mean --{guess}?" if guess else "See `fuse help`."
        raise UsageError(f"unknown flag --{name}. {advice}")
    if name not in (*_ACCEPTED.get(command, known), "help", "h"):
        raise UsageError(f"`fuse {command}` does not take --{name}. See `fuse help`.")


def _refuse_mistyped(word: str, commands: tuple[str, ...], *, alone: bool) -> None:
    guess = nearest(word, commands) or (_OTHER_TOOLS_WORDS.get(word) if alone else None)
    if guess:
        raise UsageError(
            f"unknown command {word!r}. Did you mean `fuse {guess}`? "
            f"To send it as a task: fuse -- {word}"
        )
