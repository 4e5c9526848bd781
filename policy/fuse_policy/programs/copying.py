"""Programs that make, copy, move and remove files."""

import os
import re

from msgspec.structs import replace

from fuse_policy.arguments import Argument
from fuse_policy.findings import Finding, Level, quote
from fuse_policy.programs import wipes
from fuse_policy.programs.effects import Effects
from fuse_policy.programs.guesses import may_be_a_wipe
from fuse_policy.programs.table import CommandLine

_ENVIRONMENT_TEMPLATE = re.compile(r"\.env(?:\.\w+)*\.(?:example|sample|template|dist)")
_ENVIRONMENT_FILE = re.compile(r"\.env(?:\.\w+)*")


def remove(effects: Effects, target: Argument, recursive: bool) -> None:
    path = effects.path(target)
    files = effects.files
    wipes.check_removal(effects, target)
    if (
        path is None
        and files.trusts_sandbox
        and not may_be_a_wipe(target, recursive, effects.cwd, files)
    ):
        effects.write(target)
        return
    if path is None:
        # The sandbox would not help: an empty variable can turn this into the workspace.
        reason = f"It removes {quote(target.text)}, and it is not known what that is."
        effects.note(Finding(Level.ASK, "unknown-removal", reason))
        return
    if target.found == "some":
        effects.gray("found-files", "It removes whichever files `find` turns up.")
        effects.write(target)
        return
    # `link/` and `link/.` name what the link points to.
    through = path.endswith(("/", "/."))
    wipe = effects.files.wipes(effects.files.resolve(path) if through else path)
    if not wipe and target.sweeps:
        wipe = effects.files.wipes(effects.files.resolve(target.sweeps))
    effects.note(wipe if recursive or target.found or not wipe else replace(wipe, level=Level.ASK))
    effects.write(replace(target, found=""), tree=True, follow_last=through)


def _remove(effects: Effects, line: CommandLine) -> None:
    unvetted = line.unvetted
    if effects.files.trusts_sandbox and not any(operand.known for operand in line.operands):
        # A computed name is not taken for a `-r` in disguise.
        unvetted = [text for text in unvetted if text.startswith("-")]
    recursive = line.has("-r", "-R", "--recursive") or bool(unvetted)
    for operand in line.operands:
        remove(effects, operand, recursive)


def _copy(effects: Effects, line: CommandLine) -> None:
    moves = line.name != "cp"
    if not moves and _copy_template(effects, line):
        return
    deep = moves or line.has("-r", "-R", "-a", "-d", "-P", "--recursive", "--archive")
    deep |= line.has("--no-dereference", "--preserve")
    sources, target = _sources_and_target(effects, line)
    # A copy in the sandbox's own /tmp changes no repository, and hidden files stay unreadable.
    into = None if moves or line.unvetted else effects.path(target)
    is_private = into is not None and effects.files.is_private(effects.files.resolve(into))
    for source in sources:
        if moves:
            remove(effects, replace(source, sweeps="", swept_from=""), recursive=False)
            if effects.files.trusts_sandbox:
                wipes.check_move(effects, source, target)
        else:
            effects.use("tree" if deep else "read", source)
        path = effects.path(source)
        if not deep or not path:
            effects.write(_child(target, source))
            continue
        effects.moves_links |= effects.files.has_links(path)
        effects.note(None if is_private else effects.files.carries_protected(path))
        for arrival in _arrivals(effects, line, source, target):
            effects.write(arrival, tree=True)
            effects.fills(arrival)
            landing = effects.path(arrival)
            if landing and os.path.isdir(landing) and effects.files.has_links(landing):
                effects.gray("links", f"The links in {quote(arrival.text)} may lead anywhere.")


def _copy_template(effects: Effects, line: CommandLine) -> bool:
    """Judges `cp .env.example .env` where there is no `.env`: no secret is read or replaced."""
    files = effects.files
    flags = {each.text for each in line.arguments if each.text.startswith("-")}
    paths = [effects.path(each) for each in line.operands if each.fixed]
    if not files.trusts_sandbox or flags - {"-n", "-f", "-v"} or len(line.operands) != 2:
        return False
    if len(real := [files.resolve(path, follow_last=False) for path in paths if path]) != 2:
        return False
    (folder, template), (target_folder, name) = map(os.path.split, real)
    named = _ENVIRONMENT_TEMPLATE.fullmatch(template) and _ENVIRONMENT_FILE.fullmatch(name)
    if not named or folder != target_folder or os.path.lexists(real[1]):
        return False
    # The template's place stands in for the copy's, whose name alone would make it a secret.
    effects.use("read", line.operands[0])
    effects.note(files.write(real[0], follow_last=False))
    effects.gray("template", f"It makes {quote(name)} from its template.")
    effects.written.append(real[1])
    return True


def _arrivals(
    effects: Effects, line: CommandLine, source: Argument, target: Argument
) -> list[Argument]:
    path = effects.path(target)
    surely_directory = path and os.path.isdir(path) and not line.has("-T", "--no-target-directory")
    return [_child(target, source)] if surely_directory else [_child(target, source), target]


def _link(effects: Effects, line: CommandLine) -> None:
    effects.moves_links = True
    if len(line.operands) == 1:
        line.operands.append(Argument("."))
    sources, target = _sources_and_target(effects, line)
    for source in sources:
        effects.write(_child(target, source))
        path = effects.path(target)
        if path and effects.files.is_private(effects.files.resolve(path)):
            _link_from_tmp(effects, source, path)
        if not line.has("-s", "--symbolic") or path is None or not source.known:
            effects.write(source)
            continue
        into = os.path.isdir(path) and not line.has("-n", "-T", "--no-dereference")
        pointee = os.path.join(path if into else os.path.dirname(path), source.text)
        finding = effects.files.write(pointee)
        if finding.level is Level.ASK:
            effects.gray("links", "The link leads out of the write roots.")
        else:
            effects.note(finding)


def _link_from_tmp(effects: Effects, source: Argument, link: str) -> None:
    """The gate cannot see into the sandbox's /tmp, so it would not follow this link later."""
    files = effects.files
    pointees = (
        files.resolve(os.path.join(start, source.text)) for start in (link, os.path.dirname(link))
    )
    if not source.known or any(
        os.path.isdir(each) and not files.is_private(each) for each in pointees
    ):
        reason = "It links from /tmp to a folder, where the gate could not follow later commands."
        effects.note(Finding(Level.ASK, "tmp-link", reason))


def _sources_and_target(effects: Effects, line: CommandLine) -> tuple[list[Argument], Argument]:
    named = line.values("-t", "--target-directory")
    *sources, target = [*line.operands, *named] or [Argument(".")]
    if not target.fixed or len(named) > 1:
        effects.gray("unknown-path", f"It is not certain that {quote(target.text)} is the target.")
    effects.write(target)
    return sources, target


def _child(directory: Argument, source: Argument) -> Argument:
    name = os.path.basename(source.text.rstrip("/"))
    known = directory.known and source.known
    return Argument(os.path.join(directory.text, name), known=known, found=source.found)


def _mkdir(effects: Effects, line: CommandLine) -> None:
    for operand in line.operands:
        effects.write(operand)
        # With -p, `new/../elsewhere` makes `new` on the way.
        for climb in re.finditer(r"(?<!\.\.)/\.\.(?=/|$)", operand.text):
            on_the_way = replace(operand, text=operand.text[: climb.start()])
            if not os.path.isdir(effects.path(on_the_way) or ""):
                effects.write(on_the_way)


def _chmod(effects: Effects, line: CommandLine) -> None:
    modes = [] if line.has("-r", "-w", "-x") else line.operands[:1]
    if not all(m.fixed and re.fullmatch(r"0?[0-7]{3}|[ugoarwxX+=,-]+", m.text) for m in modes):
        effects.gray("file-mode", "The mode is not a plain read, write or run permission.")
    for operand in line.operands[len(modes) :]:
        effects.write(operand, tree=line.has("-R", "--recursive"))


def _dd(effects: Effects, line: CommandLine) -> None:
    for operand in line.operands:
        key, _, value = operand.text.partition("=")
        role = {"if": "read", "of": "write"}.get(key, "text") if operand.fixed else "none"
        effects.use(role, replace(operand, text=value))


HANDLERS = {
    "remove": _remove,
    "copy": _copy,
    "link": _link,
    "mkdir": _mkdir,
    "chmod": _chmod,
    "dd": _dd,
}
