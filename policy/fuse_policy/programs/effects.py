"""Collects what one simple command would do."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct, field

from fuse_policy.arguments import UNKNOWN, Argument
from fuse_policy.files import PathChecker
from fuse_policy.findings import Finding, Level, quote
from fuse_policy.programs.guesses import likely_path
from fuse_policy.programs.table import trusted_names
from fuse_policy.restrictions import restricts_tool
from fuse_policy.sensitive import inside
from fuse_policy.types import Concern, Layer, Settings

_STREAMS = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2")
SECRET_VARIABLE = re.compile(
    r"KEY|TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|(^|_)(AUTH|DSN|PAT|PASS)($|_)|DATABASE_URL"
)
# Others may be exported or special, and so change what later commands do: PATH, IFS, http_proxy.
_PRIVATE_VARIABLE = re.compile(r"(?!.*_proxy$|npm_|histchars$)[a-z][A-Za-z0-9_]*|[A-Z]")
# The sandbox sets TMPDIR itself.
_USERS_VARIABLE = re.compile(r"\$(?!TMPDIR/(?!.*\.\.))[A-Za-z_]")
_OPEN_STREAM = re.compile(r"/dev/(?:fd/[0-9]+|tty)")
_PROSE_FLAGS = ("-m", "--message", "--body", "--title", "--notes", "--description")
# Such as the jq filter `.[].key`, the regular expression `.*`, or `process.env`.
_CODE_LIKE_A_SECRET = re.compile(
    r"\.(?!env|[/.])[^/]*\.(?:env|key)|\.key|\.[*\[][^/]*|(?:process|import\.meta)\.env", re.I
)
# In quotes inside code, such as `settings["cache.key"]`.
_DOTTED_KEY = re.compile(r"\w[\w.]*\.(?:key|env)")
_QUOTED_PATH = re.compile(r"""['"]([^'"\s]+)['"]""")


class NestedScript(Struct, frozen=True):
    """Shell code that a command hands to a shell."""

    text: str
    cwd: str | None
    posix: bool
    # Only "shell" is a new process. The code of a trap or an alias runs later, if at all.
    kind: Literal["shell", "eval", "trap"] = "shell"
    # `$1` and the rest.
    arguments: tuple[Argument, ...] = (UNKNOWN,)


class Effects(Struct):
    files: PathChecker
    settings: Settings
    cwd: str | None
    # Inspects a command that this one starts.
    inspect: Callable[["Effects", Sequence[Argument]], None]
    # The names that arrive on standard input, and the text, where they are known.
    piped_names: Sequence[Argument] = (UNKNOWN,)
    piped_text: str = ""
    piped_text_known: bool = True
    input_file: Argument | None = None

    findings: list[Finding] = field(default_factory=list)
    # Every way to spell the command that deny and ask patterns are tried against.
    spellings: list[str] = field(default_factory=list)
    programs: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    scripts: list[NestedScript] = field(default_factory=list)
    printed_names: Sequence[Argument] = (UNKNOWN,)
    uses_paths: bool = False
    # It reads files whose names are not known, such as those that `xargs` passes.
    reads_blindly: bool = False
    # It makes or moves a symbolic link, so that other paths may not lead where they do now.
    moves_links: bool = False

    def run(self, command: Sequence[Argument]) -> None:
        self.inspect(self, command)

    def note(self, finding: Finding | None) -> None:
        if finding:
            self.findings.append(finding)

    def gray(self, rule: str, reason: str) -> None:
        self.note(Finding(Level.GRAY, rule, reason))

    def opaque(self, rule: str, reason: str) -> None:
        self.note(Finding(Level.GUARDED, rule, reason, layer=Layer.PARSE))

    def unproven(self, rule: str, reason: str) -> None:
        """The gate cannot follow this, but it hides no command and the sandbox bounds it."""
        (self.gray if self.files.trusts_sandbox else self.opaque)(rule, reason)

    def computed(self, rule: str, reason: str) -> None:
        """It runs a program or code that is known only at run time, so any rule may apply."""
        if self.files.trusts_sandbox and restricts_tool(self.settings.restricting, "bash"):
            reason += " One of your rules may apply to it."
            self.note(Finding(Level.GUARDED, rule, reason, Concern.RULE, Layer.PARSE))
        else:
            self.unproven(rule, reason)

    def indirect(self, rule: str, reason: str) -> None:
        """With a variable prefix or a path, a program's name does not say what will run."""
        level = Level.GRAY if self.files.trusts_sandbox else Level.ASK
        self.note(Finding(level, rule, reason, layer=Layer.PARSE))

    def prints_environment(self) -> None:
        reason = "It prints the environment, which may hold secrets."
        self.note(Finding(Level.GUARDED, "print-environment", reason, Concern.SECRET))

    def reads_variable(self, name: str) -> None:
        is_placeholder = name in self.settings.placeholders and self.files.place.sandboxed
        if SECRET_VARIABLE.search(name) and not is_placeholder:
            reason = f"The variable {quote(name)} may hold a secret."
            self.note(Finding(Level.GUARDED, "secret-variable", reason, Concern.SECRET))

    def sets_variable(self, name: str) -> None:
        if not _PRIVATE_VARIABLE.fullmatch(name):
            self.gray("variable", f"Setting {quote(name)} can change what later commands do.")

    def path(self, argument: Argument) -> str | None:
        if not argument.known or (self.cwd is None and not argument.text.startswith("/")):
            return None
        return os.path.join(self.cwd or "/", argument.text)

    def use(self, role: str, argument: Argument) -> None:
        """Notes that the command uses an argument in one of the roles of programs.toml."""
        path = self.path(argument)
        if role == "none":
            self.gray("operand", f"The operand {quote(argument.text)} may change something.")
        elif role == "name" and not argument.text.startswith("!"):
            self.mention(argument)
        elif role == "list" and path:
            self.note(self.files.listing(path))
        elif role in ("read", "tree"):
            self._read(argument, path, tree=role == "tree")
        elif role == "write":
            self.write(argument)

    def write(self, argument: Argument, tree: bool = False, follow_last: bool = True) -> None:
        path = self.path(argument)
        if path in _STREAMS and follow_last and not tree:
            return
        self.uses_paths = True
        if self.files.trusts_sandbox and _OPEN_STREAM.fullmatch(path or ""):
            self.gray("descriptor", f"It writes to {quote(argument.text)}.")
            return
        if path is None:
            self.mention(argument)
            if self.files.trusts_sandbox:
                self.note(self.files.write(likely_path(argument, self.cwd, self.files)))
            self.gray("unknown-path", f"It is not known where {quote(argument.text)} leads.")
            return
        if argument.found:
            self.gray("found-files", "It changes whichever files `find` turns up.")
        self.note(self.files.write(path, tree, follow_last))
        real = self.files.resolve(path, follow_last)
        self.written.append(real)
        if os.path.basename(real) in trusted_names() and self._on_search_path(real):
            self.gray("plants-program", f"{quote(argument.text)} would stand in for a program.")

    def redirect_output(self, target: Argument) -> None:
        before = len(self.findings)
        self.write(target)
        # A variable from the user's environment is likely to name a place outside.
        bounded = self.files.trusts_sandbox and not _USERS_VARIABLE.match(target.text)
        for finding in self.findings[before:]:
            # No allow pattern covers a redirect that may leave the write roots.
            if finding.rule == "outside-write-roots" or (
                finding.rule == "unknown-path" and not bounded
            ):
                self.note(Finding(Level.GUARDED, finding.rule, finding.reason))

    def fills(self, argument: Argument) -> None:
        """Notes a directory that is copied or moved here, which may put programs on PATH."""
        if path := self.path(argument):
            real = self.files.resolve(path)
            if any(inside(directory, real) for directory in self.files.search_directories):
                self.gray("plants-program", f"{quote(argument.text)} holds a part of PATH.")

    def mention(self, argument: Argument) -> None:
        self.note(self.secret_named_by(argument))

    def mention_all(self, arguments: Sequence[Argument]) -> None:
        """Checks each argument of an unknown program for the name of a secret."""
        for before, argument in zip([UNKNOWN, *arguments], arguments, strict=False):
            if self.files.trusts_sandbox and before.text in _PROSE_FLAGS and " " in argument.text:
                continue
            self.mention(argument)
            self.reads_blindly |= bool(argument.found) or not argument.known

    def secret_named_by(self, argument: Argument) -> Finding | None:
        """Finds a secret named as a path, as `--flag=path` or `@path`, or in quoted code."""
        text = argument.text
        spellings = {text, re.split("[=@:]", text)[-1], re.sub("^-[a-zA-Z]", "", text)}
        for spelling in sorted(spellings | set(_QUOTED_PATH.findall(text)[:50])):
            if 0 < len(spelling) < 256 and "://" not in spelling and "/../" not in spelling:
                home = spelling.startswith("~/")
                path = self.files.absolute(spelling) if home else self.path(Argument(spelling))
                finding = self.files.read(path or f"/{spelling}")
                key = spelling not in spellings and _DOTTED_KEY.fullmatch(spelling)
                code = self.files.trusts_sandbox and (
                    key or _CODE_LIKE_A_SECRET.fullmatch(spelling)
                )
                if finding and not (code and not os.path.lexists(path or "")):
                    return finding
        return None

    def _read(self, argument: Argument, path: str | None, tree: bool) -> None:
        self.uses_paths = True
        self.reads_blindly |= path is None or bool(argument.found)
        if path is None:
            self.gray("unknown-path", f"It is not known which file {quote(argument.text)} is.")
            if self.files.trusts_sandbox:
                self.note(self.files.read(likely_path(argument, self.cwd, self.files)))
        else:
            self.note(self.files.read(path, tree or bool(argument.found)))

    def _on_search_path(self, real: str) -> bool:
        relative = not all(entry[:1] == "/" for entry in self.files.place.search_path.split(":"))
        return relative or os.path.dirname(real) in self.files.search_directories
