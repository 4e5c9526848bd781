"""Text tools whose first operand is a pattern or a program."""

import re

from msgspec.structs import replace

from fuse_policy.arguments import Argument
from fuse_policy.programs.effects import Effects
from fuse_policy.programs.sed_script import file_commands
from fuse_policy.programs.table import CommandLine

_AWK_PIECE = re.compile(
    r"""(?P<string>"(?:[^"\\\n]|\\.)*")|(?P<comment>#[^\n]*)"""
    r"|(?P<regex>/(?:[^/\\\n\[]|\\.|\[(?:[^\]\[/\\\n]|\\[^\]/\n]|\[:[a-z]+:\])+\])+/)"
    r"""|[^"#/]+"""
)
_AWK_REACHES_OUT = re.compile(r"system|getline|ARGV|ARGC|SYMTAB|extension|@|\\\r?\n")
_AWK_OUTPUT = re.compile(r"[>|]")


def _search(effects: Effects, line: CommandLine) -> None:
    paths = line.operands
    # A pattern from a glob may be several words, and the rest would be files.
    if not line.has("-e", "--regexp", "-f", "--file", "--files") and paths and paths[0].fixed:
        paths = paths[1:]
    recursive = line.name == "rg" or bool(line.unvetted)
    recursive |= line.has("-r", "-R", "--recursive", "--dereference-recursive")
    paths = paths or ([Argument(".")] if recursive else [])
    if paths and line.has("-l", "--files-with-matches", "--files") and not line.has("--label"):
        effects.printed_names = [replace(path, found="some") for path in paths]
    for path in paths:
        effects.use("list" if line.has("--files") else "tree" if recursive else "read", path)


def _sed(effects: Effects, line: CommandLine) -> None:
    scripts, paths = line.values("-e", "--expression"), line.operands
    if not scripts and not line.has("-f", "--file"):
        if effects.files.trusts_sandbox and line.has("-i") and paths[2:] and not paths[0].text:
            paths = paths[1:]  # In macOS's `sed -i '' SCRIPT`, the script is not meant as a file.
        scripts, paths = paths[:1], paths[1:]
    found = file_commands("\n".join(script.text for script in scripts))
    if found is None or not all(script.fixed for script in scripts):
        effects.gray("sed-script", "The gate cannot read this sed script.")
    for command, target in sorted(found or ()):
        if command == "e":
            effects.gray("sed-script", "This sed script runs a command.")
        else:
            effects.use("write" if command in "wW" else "read", Argument(target))
    suffixes = [suffix.text for suffix in line.values("-i", "--in-place")]
    for path in paths:
        effects.use("write" if suffixes else "read", path)
        for suffix in filter(None, suffixes):
            plain = path.known and not re.search("[*/]", suffix)
            effects.write(replace(path, text=path.text + suffix, known=plain))


def _awk(effects: Effects, line: CommandLine) -> None:
    for program in line.operands[:1]:
        code, unsure = _awk_code(program.text)
        statements = re.split("[;}]", code)
        statements[-1] += unsure
        if "ENVIRON" in code + unsure:
            effects.prints_environment()
        if (
            not program.fixed
            or _AWK_REACHES_OUT.search(code + unsure)
            or any(_AWK_OUTPUT.search(s.partition("print")[2]) for s in statements)
        ):
            effects.gray("awk-program", "This awk program may run a command or use other files.")
            effects.mention(program)
    for path in line.operands[1:]:
        effects.use("none" if path.text.startswith(("-", "/inet")) else "read", path)


def _awk_code(program: str) -> tuple[str, str]:
    """Returns the code with strings and patterns removed, and any tail that was not read."""
    code, last, at = [], "", 0
    while piece := _AWK_PIECE.match(program, at):
        # After an operand a slash divides, and awks disagree on what is an operand.
        if piece.lastgroup == "regex" and last not in "(,~!{};&|":
            break
        if piece.lastgroup != "comment":
            code.append("0" if piece.lastgroup else piece[0])
            last = code[-1].rstrip(" \t")[-1:].replace("\n", ";") or last
        at = piece.end()
    return "".join(code), program[at:]


def _jq(effects: Effects, line: CommandLine) -> None:
    # `--arg` takes two values, so any of the first few operands may be the filter.
    candidates = line.operands[: 1 + len(line.values("--arg", "--argjson"))]
    for candidate in candidates:
        if re.search(r"(?<![.\w\"])env\b|\$\s*ENV", candidate.text):
            effects.prints_environment()
        if not candidate.fixed or re.search(r"\b(import|include|modulemeta)\b", candidate.text):
            effects.gray("jq-filter", "This jq filter may read other files.")
    for path in line.operands[1:]:
        effects.use("read", path)


HANDLERS = {"search": _search, "sed": _sed, "awk": _awk, "jq": _jq}
