"""Follows all of bash's control flow. Any loop ends after a few rounds, with fewer known values."""

from collections.abc import Sequence
from itertools import count

from fuse_policy.arguments import COMPUTED
from fuse_policy.bash import syntax
from fuse_policy.bash.flow import Outcome, ShellStates, SourceText
from fuse_policy.bash.full import builtins
from fuse_policy.bash.full.command_walker import CommandWalker
from fuse_policy.bash.full.widening import widen
from fuse_policy.bash.state import ShellState

MAX_LOOP_VALUES = 16
_EXACT_ROUNDS = 2


class FullWalker(CommandWalker):
    def _visit(self, node: syntax.Node, shells: ShellStates, source: SourceText) -> Outcome:
        shells = widen(shells)
        match node:
            case syntax.ExpandedWords() if shells:
                shells = tuple(self._header(node, shell, source)[1] for shell in shells)
            case syntax.Function() if shells:
                self._define(node, shells[0], source)
            case syntax.Case() if shells:
                shells = starts = self._visit(node.subject, shells, source)[0]
                for body in node.bodies:
                    succeeded, failed = self._visit(body, starts, source)
                    shells = widen(shells + succeeded + failed)
                    starts = shells if node.falls_through else starts
            case syntax.While() if shells:
                shells = self._repeat((node.condition, node.body), shells, source)
            case _:
                succeeded, failed = super()._visit(node, shells, source)
                return widen(succeeded), widen(failed)
        return shells, shells

    def _repeat(
        self, parts: Sequence[syntax.Node], shells: ShellStates, source: SourceText
    ) -> ShellStates:
        """Goes round a loop until nothing new can happen."""
        self._settled = False
        outer, self._jumped = self._jumped, ()
        for rounds in count(1):
            before = current = shells
            for part in parts:
                current = sum(self._visit(part, current, source), ())
                shells += current
            shells = widen(shells + self._jumped)
            if shells != before and rounds >= _EXACT_ROUNDS:
                shells = widen(shells, 1)
            if shells == before:
                break
        self._jumped = widen(outer + self._jumped)
        return shells

    def _for(self, node: syntax.For, shell: ShellState, source: SourceText) -> ShellStates:
        header = syntax.ExpandedWords(node.values, node.span, node.text)
        values, shell, effects = self._header(header, shell, source)
        effects.sets_variable(node.name)
        builtins.check_subscripts(effects, values)
        if len(values) > MAX_LOOP_VALUES:
            secrets = [value for value in values if effects.secret_named_by(value)]
            values = [*values[:2], *secrets[:2], COMPUTED]
        shells: ShellStates = (shell,)
        outer, self._jumped = self._jumped, ()
        for value in values or [COMPUTED]:
            started = tuple(each.remember(node.name, value) for each in shells)
            if value.fixed:
                shells = widen(sum(self._visit(node.body, started, source), self._jumped))
            else:
                ended = self._repeat((node.body,), started, source)
                shells = widen(tuple(e.remember(node.name, COMPUTED) for e in shells + ended))
        self._jumped = widen(outer + self._jumped)
        return shells
