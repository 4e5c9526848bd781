"""Follows code that a command starts: a function, `eval`, a trap or another shell."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from fuse_policy.arguments import COMPUTED, Argument
from fuse_policy.bash import syntax
from fuse_policy.bash.flow import MAX_SHELLS, FlowWalker, ShellStates, SourceText
from fuse_policy.bash.full.grammar import parse_fully
from fuse_policy.bash.full.values import array
from fuse_policy.bash.full.widening import widen
from fuse_policy.bash.parser import parse
from fuse_policy.bash.state import ShellState
from fuse_policy.files import PathChecker
from fuse_policy.findings import InspectionError, LimitExceeded, quote
from fuse_policy.programs.effects import Effects, NestedScript
from fuse_policy.types import Settings

MAX_CALL_DEPTH = 8
# The strict parsers take `a[1 + 1]=x ls` for a program named `a[1`.
_SUBSCRIPT_ASSIGNMENT = re.compile(r"(?<![^\s;&|(])\w+\[[^\n]{0,200}\]\+?=")


class CallWalker(FlowWalker):
    def __init__(self, files: PathChecker, settings: Settings) -> None:
        super().__init__(files, settings, self._parse_either)
        # False once some text was read by one parser alone, which is no proof.
        self.cross_checked = True
        # Every definition of a name counts, since it may not be certain which one ran.
        self._functions: dict[str, dict[int, tuple[syntax.Node, SourceText]]] = {}
        self._uncalled: dict[int, tuple[syntax.Node, ShellState, SourceText]] = {}
        self._trees: dict[tuple[str, bool], syntax.Node] = {}
        self._calls: list[str] = []
        self._locals: list[str] = []
        self._returned: ShellStates = ()
        self._exited: ShellStates = ()
        self._traps: dict[tuple[NestedScript, syntax.Span, SourceText], None] = {}

    def follow(self, source: SourceText, cwd: str | None, posix: bool = False) -> None:
        self._run_shell(source, ShellState.fresh(self._files.place, cwd))
        # A function may also be called from a script, or by bash itself.
        while self._uncalled:
            body, shell, defined_in = self._uncalled.popitem()[1]
            self._visit(body, (shell.remember("@", None),), defined_in)

    def _parse_either(self, text: str, posix: bool) -> syntax.Node:
        if (text, posix) not in self._trees:
            try:
                tree = None if _SUBSCRIPT_ASSIGNMENT.search(text) else parse(text, posix)
            except LimitExceeded:
                raise
            except InspectionError:
                tree = None
            self.cross_checked &= tree is not None
            self._trees[text, posix] = tree or parse_fully(text, posix)
        return self._trees[text, posix]

    def _run_shell(self, source: SourceText, shell: ShellState) -> None:
        outer, self._traps, self._exited = (self._traps, self._exited), {}, ()
        succeeded, failed = self._visit(self._parse(source.text, source.posix), (shell,), source)
        for script, span, within in list(self._traps):
            self._run_script(script, span, within, widen(succeeded + failed + self._exited))
        self._traps, self._exited = outer

    def _define(self, function: syntax.Function, shell: ShellState, source: SourceText) -> None:
        definitions = self._functions.setdefault(function.name, {})
        if id(function.body) not in definitions:
            definitions[id(function.body)] = function.body, replace(source, fed=True)
            self._uncalled[id(function.body)] = function.body, shell, replace(source, fed=True)

    def _note_jump(self, name: str, shell: ShellState) -> None:
        if name in ("break", "continue"):
            self._jumped = widen((*self._jumped, shell))
        elif name == "return":
            self._returned = widen((*self._returned, shell))
        elif name == "exit":
            self._exited = widen((*self._exited, shell))

    def _enter(
        self,
        command: Sequence[Argument],
        shell: ShellState,
        with_prefix: ShellState,
        span: syntax.Span,
        source: SourceText,
        effects: Effects,
    ) -> ShellStates | None:
        """Returns the states afterwards if the command ran code in this very shell."""
        ended: ShellStates | None = None
        for script in effects.scripts:
            after = self._run_script(script, span, source, (with_prefix,))
            if script.kind == "eval":
                ended = after
            elif script.kind == "trap":
                self._traps[script, span, source] = None
        if command and command[0].text in self._functions:
            ended = self._call(command, with_prefix)
        if ended is None:
            return None
        prefix = {name for name, _ in with_prefix.variables ^ shell.variables}
        return tuple(_restore(end, prefix, shell) for end in ended)

    def _run_script(
        self, script: NestedScript, span: syntax.Span, outer: SourceText, shells: ShellStates
    ) -> ShellStates:
        if len(outer.within) >= MAX_SHELLS:
            raise LimitExceeded(f"It nests more than {MAX_SHELLS} shells.")
        # An unset parameter stands for each value that is not known.
        text = script.text.replace(COMPUTED.text, "${999}")
        if not re.search(r"(?m)^\s*[^#\s]", text):
            return shells
        self._files.budget.spend(len(text) // 8)
        posix = script.posix if script.kind == "shell" else outer.posix
        source = SourceText(text, (*outer.within, span), fed=True, posix=posix)
        if script.kind != "shell":
            return sum(self._visit(self._parse(text, posix), shells, source), ())
        fresh = ShellState.fresh(self._files.place, script.cwd)
        self._run_shell(source, fresh.remember("@", array(script.arguments)))
        return shells

    def _call(self, command: Sequence[Argument], shell: ShellState) -> ShellStates:
        name = command[0].text
        if name in self._calls:
            raise InspectionError(f"The function {quote(name)} calls itself.")
        if len(self._calls) >= MAX_CALL_DEPTH:
            raise LimitExceeded(f"Its functions are nested more than {MAX_CALL_DEPTH} deep.")
        outer, self._locals, self._returned = (self._locals, self._returned), [], ()
        self._calls.append(name)
        ended: ShellStates = ()
        for key, (body, source) in list(self._functions[name].items()):
            self._uncalled.pop(key, None)
            ended += sum(self._visit(body, (shell.remember("@", array(command[1:])),), source), ())
        self._calls.pop()
        arguments = dict(shell.variables).get("@")
        ended = tuple(
            _restore(end, self._locals, shell).remember("@", arguments)
            for end in ended + self._returned
        )
        self._locals, self._returned = outer
        return widen(ended)


def _restore(shell: ShellState, names: Iterable[str], earlier: ShellState) -> ShellState:
    """Gives local variables their earlier values back, as guesses: they may not have been local."""
    values = dict(earlier.variables)
    for name in names:
        value = values.get(name)
        shell = shell.remember(name, value and Argument(value.text, known=False))
    return shell
