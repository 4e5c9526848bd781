"""Programs that run another command."""

import os
import re
from collections.abc import Sequence
from itertools import dropwhile, pairwise, takewhile

from msgspec.structs import replace

from fuse_policy.arguments import UNKNOWN, Argument
from fuse_policy.findings import quote
from fuse_policy.programs.command_rules import has_rules
from fuse_policy.programs.effects import Effects, NestedScript
from fuse_policy.programs.table import CommandLine, programs

_MAX_LAUNCHER_OPTIONS = 12
# With the flags whose value is shell code.
_TAKES_CODE = {
    "git rebase": ("-x", "--exec"),
    "mapfile": ("-C",),
    "readarray": ("-C",),
    "compgen": ("-C",),
}
_HARMLESS_SHELL_OPTIONS = re.compile(
    r"(?:--noprofile |--norc )*(?:-[ceux]+ |-[ceux]*o (?:pipefail|errexit|nounset) )+(?:-- )?"
)
# A file name with a space in it reaches these as two words, and the second may look like a flag.
_SAFE_WITH_ANY_FLAG = ("cat", "grep", "egrep", "fgrep", "head", "tail", "wc", "nl", "sha256sum")


def _wrapper(effects: Effects, line: CommandLine) -> None:
    if line.name == "command" and line.has("-v", "-V"):
        return
    own = line.operands[: line.program.skip]
    if not all(operand.fixed for operand in own):
        effects.gray("unknown-flag", f"{quote(own[0].text)} may be more than one word.")
    if line.name == "nohup":
        effects.write(Argument("nohup.out"))
    _start(effects, line, line.operands[len(own) :])


def _env(effects: Effects, line: CommandLine) -> None:
    # Without `trust_sandbox`, an unlisted option such as -0 asks by itself.
    judged = effects.files.trusts_sandbox or not line.unvetted
    if judged and all("=" in operand.text for operand in line.operands):
        effects.prints_environment()
    if line.flags:
        effects.indirect("variable-prefix", "It changes the environment of the command.")
    _start(effects, line, line.operands)


def _xargs(effects: Effects, line: CommandLine) -> None:
    command = line.operands or [Argument("echo")]
    names = effects.piped_names
    if line.has("-a", "--arg-file", "-d", "--delimiter") or not effects.files.place.sandboxed:
        names = (UNKNOWN,)
    program = programs("programs").get(command[0].text)
    if command[0].text not in _SAFE_WITH_ANY_FLAG and not (program and program.any):
        effects.gray("piped-arguments", "It takes arguments from its input.")
    markers = [marker.text for marker in line.values("-I")]
    filled: list[Argument] = []
    for argument in command:
        if argument.text in markers and filled:
            filled += names
        else:
            replaced = any(marker in argument.text for marker in markers)
            filled.append(replace(argument, known=argument.known and not replaced))
    _start(effects, line, filled if markers else [*filled, *names])


def _start(effects: Effects, line: CommandLine, command: Sequence[Argument]) -> None:
    if line.unvetted:
        effects.computed("wrapper-option", f"It is not certain what {quote(line.name)} would run.")
        look_through(effects, line.arguments)
        return
    assignments = list(takewhile(lambda argument: "=" in argument.text, command))
    if assignments:
        effects.indirect("variable-prefix", "A variable prefix can change what the command does.")
    if command := command[len(assignments) :]:
        effects.run(command)


def _shell(effects: Effects, line: CommandLine) -> None:
    count = 0
    while count < len(line.operands) and line.operands[count].text[:1] in ("-", "+"):
        count += 2 if re.fullmatch(r"[-+][a-zA-Z]*[oO]", line.operands[count].text) else 1
    options = "".join(f"{option.text} " for option in line.operands[:count])
    operands = line.operands[count:]
    for operand in operands[1:]:
        effects.mention(operand)
    if options == "--version ":
        return
    if re.search(r"(^| )-[a-zA-Z]*c", options) and operands:
        if not _HARMLESS_SHELL_OPTIONS.fullmatch(options):
            effects.gray("shell-option", "With these options the shell runs other code first.")
        if line.name not in ("sh", "dash", "bash"):
            effects.gray("other-shell", f"{quote(line.name)} does not read commands as bash does.")
        if not operands[0].fixed:
            effects.computed("computed-script", "It is not known what the shell would be given.")
        effects.scripts.append(
            NestedScript(
                operands[0].text, effects.cwd, line.name != "bash", "shell", tuple(operands[2:])
            )
        )
    elif operands and not re.search(r"(^| )-[a-zA-Z]*s", options) and _is_file(operands[0]):
        effects.gray("script", f"It runs the script {quote(operands[0].text)}.")
        effects.mention(operands[0])
    elif (
        effects.input_file
        and effects.input_file.known
        and _is_file(effects.input_file)
        and not operands
    ):
        effects.gray("script", f"It runs the script {quote(effects.input_file.text)}.")
    elif effects.files.trusts_sandbox and effects.piped_text and not operands:
        effects.gray("script", "It runs the script on its input.")
        if not effects.piped_text_known:
            effects.computed("computed-script", "It is not known what the shell would be given.")
        effects.scripts.append(NestedScript(effects.piped_text, effects.cwd, line.name != "bash"))
    else:
        effects.opaque("piped-script", "The shell would run whatever arrives on its input.")
        if effects.piped_text:
            effects.scripts.append(NestedScript(effects.piped_text, effects.cwd, posix=False))


def _is_file(script: Argument) -> bool:
    return not script.text.startswith(("/dev/", "/proc/"))


def evaluate(effects: Effects, name: str, arguments: Sequence[Argument]) -> None:
    literal = all(argument.fixed for argument in arguments)
    (effects.unproven if literal else effects.computed)(
        "eval", f"{quote(name)} runs text as shell code."
    )
    if effects.files.trusts_sandbox and arguments and arguments[0].text == "--":
        arguments = arguments[1:]
    code = " ".join(argument.text for argument in arguments[: 1 if name == "trap" else None])
    effects.scripts.append(
        NestedScript(code, effects.cwd, False, "trap" if name == "trap" else "eval")
    )


def follow_code_arguments(effects: Effects, name: str, arguments: Sequence[Argument]) -> None:
    """Other commands that take shell code, or a command line, as an argument."""
    texts = [argument.text for argument in arguments]
    code = []
    if name in ("source", ".") and arguments and not _is_file(arguments[0]):
        effects.opaque("piped-script", "The shell would run whatever arrives on its input.")
        code = [effects.piped_text]
    elif name == "alias":
        effects.computed("alias", "An alias can give any command another name.")
        code = [text.partition("=")[2] for text in texts]
    elif name in _TAKES_CODE:
        code = [text for flag, text in pairwise(texts) if flag in _TAKES_CODE[name]]
        code += [text[7:] for text in texts if text.startswith("--exec=")]
    elif name == "git submodule" and "foreach" in texts:
        rest = texts[texts.index("foreach") + 1 :]
        code = [" ".join(dropwhile(lambda text: text.startswith("-"), rest))]
    elif name == "git bisect" and texts[:1] == ["run"] and arguments[1:]:
        effects.run(arguments[1:])
    effects.scripts += [NestedScript(text, effects.cwd, posix=False) for text in code]


def look_through_launcher(effects: Effects, name: str, arguments: Sequence[Argument]) -> None:
    launcher = programs("launchers").get(name)
    if launcher is None:
        return
    texts = [argument.text for argument in arguments]
    verbs = [at for at, text in enumerate(texts[:3]) if text in launcher.verbs]
    if verbs or not launcher.verbs:
        look_through(effects, arguments[verbs[0] + 1 if verbs else 0 :])


def look_through(effects: Effects, arguments: Sequence[Argument]) -> None:
    """The command starts at one of these arguments. The first that names a program is judged."""
    # `watch` and `env -S` take a whole command in one word.
    split = next((at for at, a in enumerate(arguments) if " " in a.text), None)
    if split is not None and not any(a.text in programs("programs") for a in arguments[:split]):
        words = map(Argument, arguments[split].text.split())
        arguments = [*arguments[:split], *words, *arguments[split + 1 :]]
    for at, argument in enumerate(arguments[:_MAX_LAUNCHER_OPTIONS]):
        name = os.path.basename(argument.text)
        effects.spellings.append(" ".join([name, *(a.text for a in arguments[at + 1 :])]))
        if name in programs("programs") or name in programs("launchers") or has_rules(name):
            effects.run(arguments[at:])
            return


HANDLERS = {"wrapper": _wrapper, "env": _env, "xargs": _xargs, "shell": _shell}
