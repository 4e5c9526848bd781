"""Splits a bash call into segments, each with what inspecting it found."""

import re
from contextlib import suppress

from msgspec.structs import replace

from fuse_policy.arguments import Argument
from fuse_policy.bash.exemptions import exempt
from fuse_policy.bash.fallback import guess_commands
from fuse_policy.bash.flow import FlowWalker, SourceText
from fuse_policy.bash.full.walker import FullWalker
from fuse_policy.bash.lexer import MAX_CHARACTERS
from fuse_policy.bash.parser import parse
from fuse_policy.bash.step import CommandStep, Execution
from fuse_policy.files import PathChecker
from fuse_policy.findings import Finding, InspectionError, Level
from fuse_policy.patterns import exact_pattern, match
from fuse_policy.restrictions import restricts_tool
from fuse_policy.types import Concern, Layer, Pattern, Place, Settings
from fuse_policy.verdicts import InspectedSegment

_NOTHING = Finding(Level.READ, "no-program", "It runs no program.", layer=Layer.SAFELIST)
_NESTED = Finding(
    Level.GUARDED,
    "nested-shell",
    "Inside `sh -c` only read-only commands are allowed; run it directly.",
    layer=Layer.PARSE,
)
_UNPROVEN = Finding(Level.GRAY, "unproven", "Only one parser can read it.", layer=Layer.PARSE)
_LINKS = Finding(Level.GRAY, "links", "It makes or moves a link that the command may then use.")


def inspect_command(
    command: str, directory: str, settings: Settings, place: Place
) -> list[InspectedSegment]:
    try:
        steps = follow(command, directory, settings, place)
    except InspectionError as refusal:
        return [_unreadable(command, directory, str(refusal), settings, place)]
    return [_segment(step, command, settings) for step in steps]


def follow(
    command: str, directory: str, settings: Settings, place: Place, guess: bool = False
) -> list[CommandStep]:
    files = PathChecker(settings, place)
    if files.trusts_sandbox and not guess:
        flow: FlowWalker = FullWalker(files, settings)
    else:
        flow = FlowWalker(files, settings, guess_commands if guess else parse)
    flow.follow(SourceText(command), files.resolve(files.absolute(directory)))
    steps = list(flow.steps.values())
    runs = [run for step in steps for run in step.runs]
    if isinstance(flow, FullWalker):
        exempt(command, steps)
    if isinstance(flow, FullWalker) and not flow.cross_checked:
        for run in runs:
            # A segment with a concern asks anyway, unless it is a push that `allow_push` allows.
            if not any(finding.concern for finding in run.effects.findings):
                run.effects.note(_UNPROVEN)
    if sum(run.effects.uses_paths for run in runs) > 1:
        for run in runs:
            run.effects.note(_LINKS if run.effects.moves_links else None)
    if blind := [run for run in runs if run.effects.reads_blindly]:
        # In `echo .env | xargs cat`, one segment names the secret and another reads it.
        words = dict.fromkeys(word.text for step in steps for word in step.words)
        named = (blind[0].effects.secret_named_by(Argument(word)) for word in words)
        secret = next(filter(None, named), None)
        for run in blind:
            run.effects.note(secret)
    return steps


def _segment(step: CommandStep, command: str, settings: Settings) -> InspectedSegment:
    findings = [*step.findings, _NOTHING]
    only_reads = all(finding.level is Level.READ for finding in findings)
    contained = step.runs[0].effects.files.trusts_sandbox
    if step.nested and not only_reads and not contained:
        findings.append(_NESTED)
    written = " ".join(word.text for word in step.words)
    literal = not any(word.variables for word in step.words)
    pinned = literal and not step.fed and not any(r.target.variables for r in step.redirects)
    approvals = [_approval(run, written if literal else "", settings) for run in step.runs]
    # A pattern cannot pin down input, which for `python -` is the whole program.
    has_input = step.fed or any(each.operator.startswith("<") for each in step.redirects)
    offered = not only_reads and literal and not has_input and all(map(_is_whole, step.runs))
    return InspectedSegment(
        "bash",
        step.text,
        findings,
        # A segment whose input or words come from elsewhere is granted only in this command.
        identity=(
            step.text if pinned else (command, step.span, step.text),
            [each.target.raw for each in step.redirects],
            sorted({(str(run.effects.cwd), *run.effects.written) for run in step.runs}),
        ),
        spellings=_spellings(step),
        approval=approvals[0] if all(approvals) else None,
        always=_always(step) if offered else "",
        span=step.span,
        contained=contained,
    )


def _always(step: CommandStep) -> str:
    words = [word.text for word in step.words]
    # The next commit has another message, so the rule leaves that open.
    if words[:2] == ["git", "commit"] and re.fullmatch("-[a-z]*m|--message", words[-2]):
        lead = exact_pattern("bash", " ".join(words[:-1]))
        return lead and f"{lead} *"
    return exact_pattern("bash", " ".join(words))


def _spellings(step: CommandStep) -> list[str]:
    found = [" ".join(word.text for word in step.words), step.text]
    found += [spelling for run in step.runs for spelling in run.effects.spellings]
    # The trailing space lets a rule for `npm publish *` stop a bare `npm publish`.
    return [spelling + end for spelling in dict.fromkeys(found) for end in ("", " ")]


def _is_whole(run: Execution) -> bool:
    """Whether every argument is known, so that an allow pattern sees the whole command."""
    return bool(run.command) and all(argument.known for argument in run.command)


def _approval(run: Execution, written: str, settings: Settings) -> Pattern | None:
    if not settings.auto_approve or not _is_whole(run) or " " in run.command[0].text:
        return None
    patterns = settings.auto_approve
    words = [*run.prefix, *(argument.text for argument in run.command)]
    found = {finding.rule for finding in run.effects.findings}
    if "git-setting" in found:
        # `git -c` can run any program, which is more than a rule for `git *` means to allow.
        patterns = tuple(pattern for pattern in patterns if " -c " in pattern.text)
    if found & {"variable-prefix", "program-path"}:
        # No wildcard may stand for a prefix or a program's path: the pattern must spell them out.
        last = max(
            (at for at, word in enumerate(words) if word in run.effects.programs),
            default=len(words),
        )
        lead = " ".join(words[: last + 1])
        spelled = re.compile(rf"bash:\s*{re.escape(lead)}( |\*?$)", re.IGNORECASE).match
        exact = exact_pattern("bash", written)
        patterns = tuple(p for p in patterns if p.text == exact or spelled(p.text))
    return match(patterns, "bash", filter(None, (" ".join(words), written)))


def _unreadable(
    command: str, directory: str, reason: str, settings: Settings, place: Place
) -> InspectedSegment:
    """A command that cannot be parsed asks, with each concern that its text suggests."""
    asks = Finding(Level.GUARDED, "unparsed", reason, layer=Layer.PARSE)
    concerns = {Concern.SECRET, Concern.PUSH}
    findings, spellings = [], [command[:MAX_CHARACTERS]]
    with suppress(InspectionError):
        if len(command) <= MAX_CHARACTERS:
            steps = follow(command, directory, settings, place, guess=True)
            findings = [f for step in steps for f in step.findings if f.level is Level.DENY]
            spellings = [spelling for step in steps for spelling in _spellings(step)]
            concerns = {f.concern for step in steps for f in step.findings if f.concern}
            concerns |= {Concern.PUSH} if re.search(r"\bgit\b.*\bpush\b", command[:2000]) else set()
            if any(f.level is Level.FORCED for step in steps for f in step.findings):
                asks = replace(asks, level=Level.FORCED)
    if restricts_tool(settings.restricting, "bash"):
        # There is no telling that none of the user's rules applies.
        concerns.add(Concern.RULE)
    findings += [asks, *(replace(asks, concern=concern) for concern in sorted(concerns))]
    text = command[:MAX_CHARACTERS]
    return InspectedSegment(
        "bash", text, findings, (command, directory), spellings, span=(0, len(text))
    )
