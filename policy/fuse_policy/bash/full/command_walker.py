"""Follows one simple command: its substitutions, assignments, redirects and program."""

import re
from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from fuse_policy.arguments import COMPUTED, UNKNOWN, Argument
from fuse_policy.bash import syntax
from fuse_policy.bash.expansion import Variables
from fuse_policy.bash.flow import Outcome, SourceText
from fuse_policy.bash.full import builtins
from fuse_policy.bash.full.call_walker import CallWalker
from fuse_policy.bash.full.outputs import predict_output
from fuse_policy.bash.full.values import expand_word, guessed_text
from fuse_policy.bash.state import ShellState, after_builtin
from fuse_policy.bash.step import Execution, redirect_to
from fuse_policy.bash.words import ANY_ASSIGNMENT, Word
from fuse_policy.findings import Level
from fuse_policy.programs.effects import Effects
from fuse_policy.programs.inspection import inspect


class CommandWalker(CallWalker):
    # What the last command is expected to print.
    _output = COMPUTED

    def _header(
        self, node: syntax.ExpandedWords, shell: ShellState, source: SourceText
    ) -> tuple[list[Argument], ShellState, Effects]:
        command = syntax.SimpleCommand(node.words, (), node.span, node.text)
        effects = self._new_effects(command, shell)
        self._step(command, source).runs.append(Execution((), (), effects))
        shell, outputs = self._substitute(node.words, shell, source, effects)
        variables = {**dict(shell.variables), **outputs}
        budget = self._files.budget
        values = [a for word in node.words for a in expand_word(word, variables, shell.cwd, budget)]
        builtins.check_subscripts(effects, [value for value in values if value.known])
        return values, shell, effects

    def _substitute(
        self, words: Sequence[Word], shell: ShellState, source: SourceText, effects: Effects
    ) -> tuple[ShellState, dict[str, Argument]]:
        """Follows the commands inside the words, and returns what each is expected to print."""
        outputs: dict[str, Argument] = {}
        for word in words:
            self._files.budget.spend(len(word.raw) // 64)
            if not isinstance(word, syntax.FullWord):
                builtins.check_parameters(effects, word.variables, dict(shell.variables))
                continue
            builtins.check_parameters(effects, word.parameters, dict(shell.variables))
            for each in word.substitutions:
                self._output = COMPUTED
                self._visit(each.body, (shell,), replace(source, fed=True))
                outputs[each.name] = self._output if _prints_once(each.body) else COMPUTED
                if "XXX" in outputs[each.name].text:
                    shell = replace(shell, made=shell.made | {outputs[each.name].text})
            for name in word.assigned:
                shell = shell.remember(name, COMPUTED)
            shell, inner = self._substitute(word.elements or (), shell, source, effects)
            outputs |= inner
        return shell, outputs

    def _simple(
        self,
        node: syntax.SimpleCommand,
        shell: ShellState,
        source: SourceText,
        piped_names: Sequence[Argument] = (UNKNOWN,),
    ) -> Outcome:
        budget, effects = self._files.budget, self._new_effects(node, shell)
        effects.piped_names = piped_names
        step = self._step(node, source)
        prefix = list(takewhile(lambda word: ANY_ASSIGNMENT.match(word.raw), node.words))
        words = node.words[len(prefix) :]
        targets = [each.target for each in node.redirects]
        shell, outputs = self._substitute([*words, *targets], shell, source, effects)
        variables = {**dict(shell.variables), **outputs}
        declares = bool(words) and words[0].raw in builtins.DECLARATIONS
        declared = [word for word in words if declares and ANY_ASSIGNMENT.match(word.raw)]
        # `[[` does not split a variable's value, so there it counts as unknown.
        known = {} if words and words[0].raw == "[[" else variables
        command = [a for word in words for a in expand_word(word, known, shell.cwd, budget)]
        assigned = shell
        for word in prefix:
            assigned, inner = self._substitute([word], assigned, source, effects)
            assigned = builtins.assign(assigned, word, inner, effects)
        after = shell if command else assigned
        for each in node.redirects:
            _redirect(each, variables if after == shell else outputs, effects)
        step.runs.append(Execution([word.text for word in prefix], command, effects))
        if command:
            _inspect(prefix, words[0], command, effects)
        name = command[0].text if command else ""
        self._piped_names = effects.printed_names if len(effects.programs) == 1 else (UNKNOWN,)
        self._settled &= all(finding.level is Level.READ for finding in effects.findings)
        self._note_jump(name, shell)
        if name in ("cd", "pushd"):
            command = [COMPUTED if argument.found else argument for argument in command]
        # `_declare` follows the assignments among the arguments.
        rest = [argument for argument in command if not (declared and "=" in argument.text)]
        succeeded, failed = (
            tuple(self._declare(end, command, declared, outputs, effects) for end in ends)
            for ends in after_builtin(after, rest, self._files, self._settled)
        )
        ended = self._enter(command, shell, assigned, node.span, source, effects)
        overridden = name in self._functions or "TMPDIR" in dict(assigned.variables)
        self._output = COMPUTED if overridden else predict_output(command, effects)
        if ended is not None:
            # A function may stand in for a builtin such as `cd`, or may not be defined after all.
            ended += succeeded if succeeded != (after,) else ()
            return ended, ended
        return succeeded, (*failed, shell) if node.redirects else failed

    def _declare(
        self,
        shell: ShellState,
        command: Sequence[Argument],
        declared: Sequence[Word],
        outputs: Variables,
        effects: Effects,
    ) -> ShellState:
        shell = builtins.after_command(shell, command, effects)
        if not command or command[0].text not in builtins.DECLARATIONS:
            return shell
        if command[0].text in ("local", "declare", "typeset"):
            self._locals += [re.split(r"[\[+=]", argument.text)[0] for argument in command[1:]]
        flags = "".join(argument.text for argument in command if argument.text[:1] == "-")
        if "n" in flags and command[0].text != "export":
            effects.opaque("name-reference", "The gate does not follow a name reference.")
        for word in declared:
            shell = builtins.assign(shell, word, outputs, effects)
            if set(flags) & set("ilu"):
                shell = shell.remember(re.split(r"[\[+=]", word.raw)[0], COMPUTED)
        return shell


def _redirect(redirect: syntax.Redirect, variables: Variables, effects: Effects) -> None:
    target = redirect.target
    if not redirect.operator.startswith("<<"):
        targets = expand_word(target, variables, effects.cwd, effects.files.budget)
        redirect_to(effects, redirect, targets)
        if redirect.operator.startswith("<") and redirect.descriptor in ("", "0"):
            effects.piped_text = ""
            effects.input_file = targets[0] if targets and redirect.operator == "<" else None
    elif redirect.descriptor in ("", "0"):
        text, effects.input_file = guessed_text(target, variables), None
        effects.piped_text = re.sub(r"(?m)^\t+", "", text) if redirect.operator == "<<-" else text
        effects.piped_text_known = not target.variables


def _inspect(
    prefix: Sequence[Word], head: Word, command: Sequence[Argument], effects: Effects
) -> None:
    if prefix and [*(word.raw for word in prefix), head.raw] != ["IFS=", "read"]:
        effects.indirect("variable-prefix", "A variable prefix can change what the command does.")
    in_a_folder = "/" in head.text and command[0].text.endswith(head.text[head.text.rfind("/") :])
    if command[0].text != head.text and not (in_a_folder and command[0].fixed):
        effects.computed("computed-program", "The program's name comes from an expansion.")
    inspect(effects, command)


def _prints_once(body: syntax.Node) -> bool:
    """Whether a substitution's value is just what its last simple command prints."""
    if not isinstance(body, syntax.CommandList) or len(body.items) != 1:
        return False
    last = body.items[0][0]
    last = last.stages[-1] if isinstance(last, syntax.Pipeline) else last
    return isinstance(last, syntax.SimpleCommand) and all(
        each.operator.startswith("<<") or each.descriptor == "2" for each in last.redirects
    )
