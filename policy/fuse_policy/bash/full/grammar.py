"""Parses bash's whole grammar, by recursive descent.

bashlex lacks much of that grammar, and tree-sitter silently skips some substitutions, such as
backticks in a heredoc. Here every character is either recognized or an error.
"""

import re
from collections.abc import Sequence

from fuse_policy.bash import syntax
from fuse_policy.bash.full.command_reader import CommandReader
from fuse_policy.bash.full.cursor import ParseLimits
from fuse_policy.bash.full.word_reader import WordParts
from fuse_policy.bash.words import RESERVED, Word, parse_word
from fuse_policy.findings import InspectionError

_WORD_END = r"(?=[ \t\n;&|()]|[<>](?!\()|\\\n[ \t]|\Z)"
_OPENER = re.compile(rf"\(|(?:\{{|\[\[|if|while|until|for|select|case){_WORD_END}")
_CLOSER = re.compile(rf"\Z|\)|;[;&]|(?:\}}|then|elif|else|fi|do|done|esac){_WORD_END}")
_FUNCTION = re.compile(
    r"function[ \t]+([\w:.+-]+)(?:[ \t]*\([ \t]*\))?|([\w:.+-]+)[ \t]*\([ \t]*\)", re.ASCII
)
_PIPELINE_PREFIX = re.compile(rf"(?:!|time(?:[ \t]+-p)?(?:[ \t]+--)?(?![ \t]+-)){_WORD_END}")


def parse_fully(command: str, posix: bool = False) -> syntax.Node:
    if RESERVED.search(command):
        raise InspectionError("It holds a control character or invalid text.")
    tree = FullParser(command, posix, ParseLimits()).script()
    if not tree.items:
        raise InspectionError("The command is empty.")
    return tree


class FullParser(CommandReader):
    def script(self) -> syntax.CommandList:
        commands = self._list()
        self.expect(r"\Z")
        if self.heredocs:
            raise InspectionError("A heredoc has no body.")
        return commands

    def substituted_commands(self) -> syntax.Node:
        outer = self.heredocs, self.heredocs_outside, self.in_substitution
        self.heredocs_outside += len(self.heredocs)
        self.heredocs, self.in_substitution = [], True
        with self.deeper():
            commands = self._list()
        self.expect(r"\)")
        if self.heredocs:
            raise InspectionError("A heredoc has no body.")
        self.heredocs, self.heredocs_outside, self.in_substitution = outer
        return commands

    def _list(self) -> syntax.CommandList:
        items: list[tuple[syntax.Node, str]] = []
        self.skip_lines()
        while (items and items[-1][1] in ("&&", "||")) or not self.peek(_CLOSER):
            pipeline = self._pipeline()
            operator = self.take(r"&&|\|\||&|;(?![;&])")
            items.append((pipeline, operator[0] if operator else ";"))
            if not operator and not self.peek("\n"):
                break
            self.skip_lines()
        return syntax.CommandList(tuple(items))

    def _pipeline(self) -> syntax.Node:
        negated = False
        while prefix := self.take(_PIPELINE_PREFIX):
            negated ^= prefix[0] == "!"
            self.skip_blanks()
        stages = [self._command()]
        while self.take(r"\|&|\|(?!\|)"):
            self.skip_lines()
            stages.append(self._command())
        return syntax.Pipeline(tuple(stages), negated) if negated or stages[1:] else stages[0]

    def _command(self) -> syntax.Node:
        if self._keyword("coproc"):
            named = re.compile(r"\w+[ \t]+").match(self.text, self.at)
            if named and not self.peek(_OPENER) and _OPENER.match(self.text, named.end()):
                self.at = named.end()
            with self.deeper():
                return syntax.CommandList(((self._command(), "&"),))
        if function := self.take(_FUNCTION):
            self.skip_lines()
            return syntax.Function(function[1] or function[2], self._compound())
        if self.peek(_OPENER):
            return self._compound()
        if self.peek(_CLOSER) or not (command := self.simple_command()):
            raise self.error()
        return command

    def _compound(self) -> syntax.Node:
        start, parts = self.at, WordParts()
        with self.deeper():
            if self.arithmetic(parts):
                self.needs_bash("((")
                body: syntax.Node = self._expanded(start, [parts.word("", "")])
            else:
                body = self._block(self.expect(_OPENER)[0], start)
        self.skip_blanks()
        redirects = self.simple_command(only_redirects=True)
        return syntax.Redirected(body, redirects) if redirects else body

    def _block(self, opener: str, start: int) -> syntax.Node:
        match opener:
            case "(":
                body = self._list()
                self.expect(r"\)")
                return syntax.Subshell(body)
            case "{":
                return self._list_until(r"\}")
            case "[[":
                return self._test(start)
            case "if":
                branches = [(self._list_until("then"), self._list())]
                while self._keyword("elif"):
                    branches.append((self._list_until("then"), self._list()))
                otherwise = self._list() if self._keyword("else") else None
                self.expect(f"fi{_WORD_END}")
                return syntax.If(tuple(branches), otherwise)
            case "while" | "until":
                return syntax.While(self._list_until("do"), self._list_until("done"))
            case "case":
                return self._case(start)
        return self._for(opener, start)

    def _for(self, opener: str, start: int) -> syntax.Node:
        self.skip_blanks()
        parts = WordParts()
        if self.arithmetic(parts):
            return syntax.While(self._expanded(start, [parts.word("", "")]), self._loop_body())
        name = self.expect(rf"[A-Za-z_][A-Za-z0-9_]*{_WORD_END}")[0]
        self.skip_lines()
        values: list[Word] = [parse_word('"$@"')]
        if self._keyword("in"):
            values = []
            while word := self.word():
                values.append(word)
                self.skip_blanks()
        if opener == "select":
            values.append(parse_word("$REPLY"))
        header = self._expanded(start, values)
        return syntax.For(name, header.words, self._loop_body(), header.span, header.text)

    def _loop_body(self) -> syntax.Node:
        self.skip_blanks()
        self.take(";")
        self.skip_lines()
        opener = self.expect(rf"(?:do|\{{){_WORD_END}")[0]
        return self._list_until("done" if opener == "do" else r"\}")

    def _case(self, start: int) -> syntax.Node:
        words, bodies, falls_through = [self._required_word()], [], False
        header = self._expanded(start, [])
        self.skip_lines()
        self.expect(f"in{_WORD_END}")
        self.skip_lines()
        while not self._keyword("esac"):
            self.take(r"\(")
            words.append(self._required_word())
            while self.take(r"\|"):
                words.append(self._required_word())
            self.expect(r"\)")
            bodies.append(self._list())
            falls_through |= self.expect(r";;&|;;|;&|(?=esac)")[0].endswith("&")
            self.skip_lines()
        subject = syntax.ExpandedWords(tuple(words), header.span, header.text)
        return syntax.Case(subject, tuple(bodies), falls_through)

    def _test(self, start: int) -> syntax.Node:
        self.needs_bash("[[")
        words: list[Word] = []
        depth = 0
        while True:
            self.skip_blanks(comments=False)
            if not depth and self.take(rf"(?<=[\s)])\]\]{_WORD_END}"):
                return self._expanded(start, words)
            if self.peek(r"(?<=\s)#"):
                raise self.error()
            if word := self.word():
                words.append(word)
            elif not self.line_break():
                operator = self.expect(r"[()<>|&;]")[0]
                depth += (operator == "(") - (operator == ")")

    def _expanded(self, start: int, words: Sequence[Word]) -> syntax.ExpandedWords:
        text = self.text[start : self.at].rstrip()
        return syntax.ExpandedWords(tuple(words), self.span(start, start + len(text)), text)

    def _required_word(self) -> Word:
        self.skip_blanks()
        if not (word := self.word()):
            raise self.error()
        self.skip_blanks()
        return word

    def _list_until(self, keyword: str) -> syntax.Node:
        commands = self._list()
        self.expect(keyword + _WORD_END)
        return commands

    def _keyword(self, keyword: str) -> bool:
        found = self.take(keyword + _WORD_END)
        if found:
            self.skip_blanks()
        return bool(found)
