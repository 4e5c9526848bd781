"""Follows a command's control flow, to know each segment's directory and variables.

Where the path taken is uncertain, every possibility is kept, and a segment is inspected in each.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from fuse_policy.arguments import UNKNOWN, Argument
from fuse_policy.bash import syntax
from fuse_policy.bash.expansion import expand, expand_value
from fuse_policy.bash.state import ShellState, after_builtin
from fuse_policy.bash.step import CommandStep, Execution, redirect
from fuse_policy.bash.words import ASSIGNMENT
from fuse_policy.files import PathChecker
from fuse_policy.findings import Level, LimitExceeded
from fuse_policy.programs.effects import Effects, NestedScript
from fuse_policy.programs.inspection import inspect
from fuse_policy.types import Settings

MAX_SEGMENTS = 200
MAX_SHELLS = 4
_MAX_POSSIBILITIES = 64
_STEPS_PER_RUN = 20

ShellStates = tuple[ShellState, ...]
# The shells after success, and after failure.
Outcome = tuple[ShellStates, ShellStates]


class SourceText(Struct, frozen=True):
    text: str
    # The spans of the `sh -c` segments around it, outermost first.
    within: tuple[syntax.Span, ...] = ()
    fed: bool = False
    posix: bool = False


class FlowWalker:
    def __init__(
        self, files: PathChecker, settings: Settings, parse: Callable[[str, bool], syntax.Node]
    ) -> None:
        self._parse = parse
        self.steps: dict[tuple[str, str, tuple[syntax.Span, ...]], CommandStep] = {}
        self._files = files
        self._settings = settings
        # Until something may have changed the files, `cd` to a directory that exists succeeds.
        self._settled = True
        self._jumped: ShellStates = ()
        self._piped_names: Sequence[Argument] = (UNKNOWN,)

    def follow(self, source: SourceText, cwd: str | None, posix: bool = False) -> None:
        tree = self._parse(source.text, posix)
        self._visit(tree, (ShellState.fresh(self._files.place, cwd),), source)

    def _visit(self, node: syntax.Node, shells: ShellStates, source: SourceText) -> Outcome:
        if not shells:
            # It seems out of reach, but is judged all the same.
            place = self._files.place
            self._visit(node, (ShellState.fresh(place, place.workspace),), source)
            return (), ()
        match node:
            case syntax.SimpleCommand():
                outcomes = [self._simple(node, shell, source) for shell in shells]
                return _merge(*(ok for ok, _ in outcomes)), _merge(*(bad for _, bad in outcomes))
            case syntax.CommandList():
                return self._sequence(node, shells, source)
            case syntax.Pipeline(stages=(only,)):
                succeeded, failed = self._visit(only, shells, source)
                return (failed, succeeded) if node.negated else (succeeded, failed)
            case syntax.Pipeline():
                self._pipeline(node, shells, source)
            case syntax.Subshell():
                self._visit(node.body, shells, source)
            case syntax.Redirected():
                self._visit(node.redirects, shells, source)
                succeeded, failed = self._visit(node.body, shells, replace(source, fed=True))
                return succeeded, _merge(failed, shells)
            case syntax.If():
                ends: ShellStates = ()
                for condition, body in node.branches:
                    succeeded, shells = self._visit(condition, shells, source)
                    ends = _merge(ends, *self._visit(body, succeeded, source))
                last = self._visit(node.otherwise, shells, source) if node.otherwise else (shells,)
                shells = _merge(ends, *last)
            case syntax.While():
                self._settled = False
                before: ShellStates = ()
                while shells != before:
                    before = shells
                    tested = _merge(*self._visit(node.condition, shells, source))
                    ended = self._visit(node.body, tested, source)
                    shells = _merge(shells, tested, *ended, self._jumped)
            case syntax.For():
                shells = _merge(*(self._for(node, shell, source) for shell in shells))
        return shells, shells

    def _sequence(
        self, node: syntax.CommandList, shells: ShellStates, source: SourceText
    ) -> Outcome:
        self._settled &= all(operator != "&" for _, operator in node.items)
        start: Outcome = shells, ()
        succeeded, failed = start
        previous = ";"
        for command, operator in node.items:
            if previous == "&&":
                succeeded, more = self._visit(command, succeeded, source)
                failed = _merge(failed, more)
            elif previous == "||":
                more, failed = self._visit(command, failed, source)
                succeeded = _merge(succeeded, more)
            else:
                start = _merge(succeeded, failed), ()
                succeeded, failed = self._visit(command, start[0], source)
            if operator == "&":
                succeeded, failed = start
            previous = operator
        return succeeded, failed

    def _pipeline(self, node: syntax.Pipeline, shells: ShellStates, source: SourceText) -> None:
        for position, stage in enumerate(node.stages):
            self._settled &= isinstance(stage, syntax.SimpleCommand)
            if not (position and len(shells) == 1 and _plain(stage, node.stages[position - 1])):
                self._piped_names = (UNKNOWN,)
            for shell in shells:
                fed = replace(source, fed=source.fed or position > 0)
                if isinstance(stage, syntax.SimpleCommand):
                    self._simple(stage, shell, fed, self._piped_names)
                else:
                    self._visit(stage, (shell,), fed)

    def _for(self, node: syntax.For, shell: ShellState, source: SourceText) -> ShellStates:
        header = syntax.SimpleCommand(node.values, (), node.span)
        effects = self._effects(header, shell)
        effects.sets_variable(node.name)
        if effects.findings:
            self._step(header, source).runs.append(Execution((), (), effects))
        values = [
            value
            for word in node.values
            for value in expand(word, dict(shell.variables), shell.cwd, self._files.budget)
        ]
        shells: ShellStates = (shell,)
        if not all(value.fixed for value in values) or not values:
            # There may be no round, or any number: go on until nothing new can happen.
            self._settled = False
            seen: dict[ShellState, None] = {}
            while fresh := [start for start in shells if start not in seen]:
                seen |= dict.fromkeys(fresh)
                for value in values or [UNKNOWN]:
                    started = _merge(start.assign(node.name, value) for start in fresh)
                    ended = _merge(*self._visit(node.body, started, source), self._jumped)
                    shells = _merge(shells, (end.assign(node.name, UNKNOWN) for end in ended))
            return shells
        for value in values:
            started = _merge(start.assign(node.name, value) for start in shells)
            shells = _merge(*self._visit(node.body, started, source), self._jumped)
        return shells

    def _simple(
        self,
        node: syntax.SimpleCommand,
        shell: ShellState,
        source: SourceText,
        piped_names: Sequence[Argument] = (UNKNOWN,),
    ) -> Outcome:
        budget = self._files.budget
        effects = self._effects(node, shell)
        effects.piped_names = piped_names
        variables = dict(shell.variables)
        prefix = list(takewhile(lambda word: ASSIGNMENT.match(word.raw), node.words))
        words = node.words[len(prefix) :]
        # `[[` does not split a variable's value, so there it counts as unknown.
        known = {} if words and words[0].raw == "[[" else variables
        command = [a for word in words for a in expand(word, known, shell.cwd, budget)]
        after = shell
        for word in () if command else prefix:
            name = word.raw.partition("=")[0]
            value = expand_value(word, dict(after.variables), budget)
            after = after.assign(name.rstrip("+"), UNKNOWN if name.endswith("+") else value)
            effects.sets_variable(name.rstrip("+"))
        for each in node.redirects:
            redirect(effects, each, variables if after == shell else {})
        self._step(node, source).runs.append(Execution([w.text for w in prefix], command, effects))
        if command:
            if prefix and [*(w.raw for w in prefix), words[0].raw] != ["IFS=", "read"]:
                reason = "A variable prefix can change what the command does."
                effects.indirect("variable-prefix", reason)
            if command[0].text != words[0].text:
                effects.opaque("computed-program", "The program's name comes from an expansion.")
            inspect(effects, command)
        for script in effects.scripts:
            self._nested(script, node.span, source)
        self._piped_names = effects.printed_names if len(effects.programs) == 1 else (UNKNOWN,)
        self._settled &= all(finding.level is Level.READ for finding in effects.findings)
        if command and command[0].text in ("break", "continue"):
            self._jumped = _merge(self._jumped, (shell,))
        succeeded, failed = after_builtin(after, command, self._files, self._settled)
        return succeeded, _merge(failed, (shell,)) if node.redirects else failed

    def _nested(self, script: NestedScript, span: syntax.Span, outer: SourceText) -> None:
        if len(outer.within) >= MAX_SHELLS:
            raise LimitExceeded(f"It nests more than {MAX_SHELLS} shells.")
        self._files.budget.spend(len(script.text) // 2)
        source = SourceText(script.text, (*outer.within, span), fed=True)
        self.follow(source, script.cwd, script.posix)

    def _effects(self, node: syntax.SimpleCommand, shell: ShellState) -> Effects:
        effects = self._new_effects(node, shell)
        assigned = dict(shell.variables)
        for word in (*node.words, *(each.target for each in node.redirects)):
            self._files.budget.spend(len(word.raw) // 64)
            for name in word.variables:
                if name not in assigned:
                    effects.reads_variable(name)
        return effects

    def _new_effects(self, node: syntax.SimpleCommand, shell: ShellState) -> Effects:
        self._files.budget.spend(_STEPS_PER_RUN + len(node.words))
        return Effects(self._files, self._settings, shell.cwd, inspect)

    def _step(self, node: syntax.SimpleCommand, source: SourceText) -> CommandStep:
        spans = (*source.within, node.span)
        key = (source.text, node.text, spans)
        if key not in self.steps:
            if len(self.steps) >= MAX_SEGMENTS:
                raise LimitExceeded(f"It has more than {MAX_SEGMENTS} segments.")
            text = node.text or source.text[slice(*node.span)]
            nested = bool(source.within)
            self.steps[key] = CommandStep(
                text, spans[0], node.words, node.redirects, nested, source.fed
            )
        return self.steps[key]


def _plain(*stages: syntax.Node) -> bool:
    """Whether the pipe between two stages carries just what the first one prints."""
    return all(
        isinstance(stage, syntax.SimpleCommand)
        and all((r.descriptor, r.target.raw) == ("2", "/dev/null") for r in stage.redirects)
        for stage in stages
    )


def _merge(*groups: Iterable[ShellState]) -> ShellStates:
    shells = tuple(dict.fromkeys(shell for group in groups for shell in group))
    if len(shells) > _MAX_POSSIBILITIES:
        raise LimitExceeded("Its directory or variables can change in too many ways to follow.")
    return shells
