"""Judges what is typed into a job, so that typing is no way round a rule.

A call has `input`, and what the daemon adds about the job: its `command`, its `working_dir`, and
the `earlier` input that the new text may continue.

Input to a shell is judged as the commands that it is. Input to any other program is gray, as the
program may run it as code. It is also read as commands for whatever must stop, since the program
may hand it to a shell.
"""

import re
from collections import Counter

from msgspec.structs import replace

from fuse_policy.bash.segments import inspect_command
from fuse_policy.files import PathChecker
from fuse_policy.findings import Finding, Level, quote
from fuse_policy.patterns import match
from fuse_policy.restrictions import match_restriction
from fuse_policy.types import Concern, Layer, Place, Settings
from fuse_policy.verdicts import InspectedSegment

# A terminal drops what lies past 4095 bytes of a line, and the rest may be another command.
MAX_LINE_BYTES = 4000
_SHELL = re.compile(
    r"(?<![\w.-])(?:(?:r?ba|da|a|z|k|mk|c|tc|fi)?sh|nu|pwsh|\$\{?(?:SHELL|BASH)\}?)(?![\w./-])"
    # Unless it is given a command or a script, it reads its input.
    r"(?!(?: +-[a-rt-z]+)* +-[a-z]*c\b|(?: +-[euxv]+)* +(?!/dev/|/proc/)[\w./][\w./-]*(?![<>\w]))"
    r"|(?<![\w.-])eval |(?:source|\.) +/(?:dev|proc)/"
)
_BARE_SHELL = re.compile(r"(?:/bin/|/usr/bin/)?(?:ba|da)?sh(?: +(?:-[il]+|--norc|--noprofile))*")
_SIGNAL_KEYS = re.compile("[\x03\x04]")
_MENU_KEYS = re.compile(r"\x1b(?:[\[O][A-D]|\Z)|\t")
_CONTROL_KEY = re.compile("[\0-\x02\x05-\x09\x0b\x0c\x0e-\x1f\x7f-\x9f]")
# With these, a shell runs other text than was typed.
_REWRITING = re.compile(
    r"(?m)^\^|(?<![\\$\[{])![^\s=(\"]"
    r"|(?<![\w./-])(?:alias|bind|bindkey|fc|history|stty|histchars|BASH_ALIASES|PROMPT_COMMAND"
    r"|PS[0-4]|vi(?=\s*$))(?![\w./-])"
)
# How debuggers, database clients and REPLs pass a line to a shell.
_SHELL_ESCAPE = re.compile(r"^\s*(?:[\\:]?!+|\.?(?:shell|system)\s|%s[xh]\s)")
_TYPED = Finding(Level.READ, "job-input", "Its commands are judged.", layer=Layer.SAFELIST)


def is_shell(command: str) -> bool:
    """Whether the job's command may run its input as shell commands. In doubt, yes."""
    return bool(_SHELL.search(re.sub(r"""['"\\]""", "", command)))


def refusal(command: str, earlier: str, typed: str) -> str:
    """Why the gate cannot know what the job would make of this input, if it cannot."""
    shell, text = is_shell(command), earlier + typed
    if key := _CONTROL_KEY.search(typed if shell else _MENU_KEYS.sub("", typed)):
        return (
            f"The key {key[0]!r} can edit or complete a line, and the gate judges only what it "
            "can read. Send plain lines, with spaces in place of tabs."
        )
    if any(len(line.encode()) > MAX_LINE_BYTES for line in re.split("[\r\n]", text)):
        return f"A line of input may have {MAX_LINE_BYTES} bytes. Put longer text in a file."
    # An interrupt may end a line or not, and quotes may split a word.
    readings = (_SIGNAL_KEYS.sub("\n", text), _SIGNAL_KEYS.sub("", text))
    unquoted = re.sub(r"""\\\n|['"\\!]""", "", readings[1])
    if shell and (found := next(filter(None, map(_REWRITING.search, (*readings, unquoted))), None)):
        return (
            f"With {quote(found[0])}, an interactive shell can run other text than was typed. "
            "Run this with the bash tool."
        )
    return ""


def unfinished(text: str) -> str:
    """The end of the text that the next input may continue."""
    return re.split(r"(?<!\\)[\r\n]", text)[-1]


def inspect_start(
    command: str, directory: str, settings: Settings, place: Place
) -> list[InspectedSegment]:
    """A bare shell that starts as a job is gray, as each command for it will be judged."""
    found = inspect_command(command, directory, settings, place)
    if not _BARE_SHELL.fullmatch(command.strip()):
        return found
    gray = Finding(Level.GRAY, "job-shell", "It starts a shell, whose input is judged in turn.")
    return [
        replace(
            segment,
            findings=[gray if each.rule == "piped-script" else each for each in segment.findings],
            # The same words without `background` are another call.
            identity=("job", segment.identity),
            always="",
        )
        for segment in found
    ]


def inspect_input(
    command: str, directory: str, earlier: str, typed: str, settings: Settings, place: Place
) -> list[InspectedSegment]:
    earlier, typed = (re.sub(r"\r\n?", "\n", text) for text in (earlier, typed))

    def inspect(text: str) -> list[InspectedSegment]:
        return inspect_command(_SIGNAL_KEYS.sub("", text), directory, settings, place)

    lines = _lines(unfinished(earlier) + typed)
    own = InspectedSegment("job", f"input to {command}", [_TYPED], command, [command])
    if _SIGNAL_KEYS.fullmatch(typed) and not unfinished(earlier).strip("\x03\x04"):
        return [own]
    if is_shell(command):
        # The whole input gives the directory and the variables that the new commands run with.
        found = _added(inspect(earlier) if earlier.strip() else [], inspect(earlier + typed))
        seen = {segment.text for segment in found}
        # A program may swallow a line, and what looked quoted is then a command.
        found += [each for line in lines for each in inspect(line) if each.text not in seen]
    else:
        reason = f"It is input to {quote(command)}, which may run it as code."
        own = replace(
            own,
            findings=[Finding(Level.GRAY, "job-input", reason)],
            approval=match(settings.auto_approve, "job", [command])
            or match(settings.auto_approve, "bash"),
            contained=PathChecker(settings, place).trusts_sandbox,
        )
        texts = dict.fromkeys([earlier + typed, *(_SHELL_ESCAPE.sub("", line) for line in lines)])
        guessed = [each for text in texts for each in inspect(text)]
        found = [
            replace(each, findings=[*_stops(each), _TYPED])
            for each in guessed
            if _stops(each) or _is_restricted(each, settings)
        ]
        # A rule that asks about `psql` also means what is typed into it.
        started = [each for each in inspect(command) if _is_restricted(each, settings)]
        found += [replace(each, findings=[_TYPED]) for each in started]
    unique = {(each.text, *each.findings): replace(each, span=None) for each in found}
    return [own, *unique.values()]


def _lines(text: str) -> list[str]:
    """Each line that a shell could see, whether or not an interrupt or a backslash ends one."""
    readings = [_SIGNAL_KEYS.sub(key, text) for key in ("", "\n")]
    readings += [reading.replace("\\\n", "") for reading in readings]
    lines = (line.removesuffix("\\") for reading in readings for line in reading.split("\n"))
    return [line for line in dict.fromkeys(lines) if line.strip()]


def _added(before: list[InspectedSegment], after: list[InspectedSegment]) -> list[InspectedSegment]:
    judged = Counter((each.text, *each.findings) for each in before)
    added = []
    for segment in after:
        judged[key := (segment.text, *segment.findings)] -= 1
        if judged[key] < 0:
            added.append(segment)
    return added


def _is_restricted(segment: InspectedSegment, settings: Settings) -> bool:
    rules = (*settings.disabled, *settings.denying, *settings.asking)
    return match_restriction(rules, "bash", segment.spellings) is not None


def _stops(segment: InspectedSegment) -> list[Finding]:
    """Not that the text is unreadable as a command: most code is."""
    return [
        each
        for each in segment.findings
        if each.concern not in (None, Concern.RULE) or each.level is Level.DENY
    ]
