"""Builds a command's tree, if bashlex and tree-sitter agree on it.

Each of them misparses some commands silently. Both must find exactly the words that the lexer
found, and start a command at the same ones.
"""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Any

import bashlex
import tree_sitter
import tree_sitter_bash

from fuse_policy.bash import syntax
from fuse_policy.bash.lexer import ScanResult, Token, scan
from fuse_policy.bash.words import Word
from fuse_policy.findings import InspectionError, LimitExceeded, quote

MAX_DEPTH = 16

_BASH = tree_sitter.Language(tree_sitter_bash.language())
_DISAGREE = "The two shell parsers read it differently; write it more plainly."
_STRUCTURE = {
    *("program", "list", "pipeline", "command", "subshell", "compound_statement"),
    *("redirected_statement", "negated_command", "if_statement", "elif_clause", "else_clause"),
    *("for_statement", "while_statement", "do_group", "variable_assignments", "file_redirect"),
    "herestring_redirect",
}
_WORDS = {
    *("word", "number", "string", "raw_string", "ansi_c_string", "concatenation"),
    *("simple_expansion", "expansion", "brace_expression", "variable_assignment", "variable_name"),
    *("command_name", "$", "!", "{", "}", "if", "then", "elif", "else", "fi", "for", "in", "do"),
    *("done", "while", "until"),
}
_OPENERS = ("if", "then", "elif", "else", "while", "until", "do", "{")
_STARTS_COMMAND = ("command", "variable_assignments")


# One call's text is followed for its verdict, and again for the files that it would change.
@lru_cache(maxsize=8)
def parse(command: str, posix: bool = False) -> syntax.Node:
    scanned = scan(command, posix)
    if all(token.text == "\n" for token in scanned.tokens.values()):
        raise InspectionError("The command is empty.")
    builder = _TreeBuilder(scanned)
    try:
        lines = _read_with_bashlex(scanned.skeleton)
    except Exception as error:  # Bad input raises anything from AttributeError to IndexError.
        raise InspectionError(_why_unparsed(scanned)) from error
    tree = syntax.CommandList(tuple((builder.build(line, 0), ";") for line in lines))
    words = {at: at + len(token.text) for at, token in scanned.tokens.items() if token.word}
    if builder.unused or _read_with_tree_sitter(scanned) != (words, builder.starts):
        raise InspectionError(_DISAGREE)
    return tree


def _read_with_bashlex(skeleton: str) -> list[Any]:
    """A tree for each line. `bashlex.parse` would apply the limit to the first line only."""
    trees, at = [], 0
    while at < len(skeleton):
        # With this limit bashlex leaves the inside of words alone, where it is unreliable.
        tree = bashlex.parsesingle(skeleton[at:], expansionlimit=-1)
        if not isinstance(tree, bashlex.ast.node):
            break
        if at:
            bashlex.ast.posshifter(at).visit(tree)
        trees.append(tree)
        at = tree.pos[1] + 1
    return trees


def _why_unparsed(scanned: ScanResult) -> str:
    for token in scanned.tokens.values():
        if token.text in ("case", "select", "coproc"):
            return f"The gate does not follow {quote(token.text)}."
    return "It is not valid shell syntax, or not the plain kind that the gate reads."


def _read_with_tree_sitter(scanned: ScanResult) -> tuple[dict[int, int], set[int]]:
    """Maps each word's start to its end, and lists the starts of the commands."""
    source = bytearray(scanned.skeleton.encode())
    # It can run the line after a long pipe into the pipe's last command. It never misses a `;`.
    for (at, token), (_, following) in pairwise(scanned.tokens.items()):
        if following.text == "\n" and token.word and token.text not in _OPENERS:
            source[at + len(token.text)] = ord(";")
    root = tree_sitter.Parser(_BASH).parse(bytes(source)).root_node
    if root.has_error:
        raise InspectionError(_DISAGREE)
    ends: dict[int, int] = {}
    starts: set[int] = set()
    last = 0
    pending = [(root, False)]
    while pending:
        node, leads = pending.pop()
        if node.type in _STRUCTURE:
            children = node.children
            if node.type in _STARTS_COMMAND:
                leaders = [child for child in children if child.type in _WORDS][:1]
            else:
                leaders = [child for child in children if child.type == "variable_assignment"]
            pending += [(child, child in leaders) for child in reversed(children)]
        elif node.type in _WORDS:
            if ends.get(last) != node.start_byte:
                last = node.start_byte
            ends[last] = node.end_byte
            if leads:
                starts.add(node.start_byte)
        elif node.is_named and node.type not in ("comment", "file_descriptor"):
            raise InspectionError(_DISAGREE)
    return ends, starts


class _TreeBuilder:
    """Turns bashlex's tree into ours, using up the lexer's tokens as it goes."""

    def __init__(self, scanned: ScanResult) -> None:
        self._tokens = scanned.tokens
        self._offsets = list(scanned.tokens)
        self.unused = {at for at, token in scanned.tokens.items() if token.text not in ";\n"}
        self.starts: set[int] = set()

    def build(self, node: Any, depth: int) -> syntax.Node:
        if depth > MAX_DEPTH * 2:  # A compound and the list inside it are a node each.
            raise LimitExceeded(f"It is nested more than {MAX_DEPTH} deep.")
        if node.kind == "command":
            return self._simple(node.parts)
        if node.kind == "compound":
            body = self._compound(node.list, depth + 2)
            return syntax.Redirected(body, self._simple(node.redirects)) if node.redirects else body
        if node.kind == "pipeline":
            stages = self._children(node.parts, depth)
            return syntax.Pipeline(stages, negated=node.parts[0].kind == "reservedword")
        if node.kind != "list":
            raise InspectionError(f"The gate does not follow a shell {node.kind}.")
        items: list[tuple[syntax.Node, str]] = []
        for part in node.parts:
            if part.kind != "operator":
                items.append((self.build(part, depth), ";"))
            elif part.op in ("&&", "||", "&"):
                items[-1] = (items[-1][0], self._take(part).text)
        return syntax.CommandList(tuple(items))

    def _compound(self, parts: list[Any], depth: int) -> syntax.Node:
        kind = parts[0].kind
        if kind == "reservedword":
            (body,) = self._children(parts, depth)
            return syntax.Subshell(body) if parts[0].word == "(" else body
        parts = parts[0].parts
        bodies = self._children([part for part in parts if part.kind != "word"], depth)
        if kind == "if":
            branches = tuple(zip(bodies[::2], bodies[1::2], strict=False))
            return syntax.If(branches, bodies[-1] if len(bodies) % 2 else None)
        if kind in ("while", "until"):
            return syntax.While(*bodies)
        tokens = [self._take(part) for part in parts if part.kind == "word"]
        if kind != "for" or len(tokens) < 2 or not re.fullmatch(r"[A-Za-z_]\w*", tokens[0].text):
            raise InspectionError("The gate follows only loops of the form `for NAME in WORDS`.")
        span = (self._tokens[parts[0].pos[0]].span[0], tokens[-1].span[1])
        return syntax.For(tokens[0].text, tuple(map(_word, tokens[1:])), bodies[0], span)

    def _children(self, parts: list[Any], depth: int) -> tuple[syntax.Node, ...]:
        children = []
        for part in parts:
            if part.kind not in ("reservedword", "pipe", "operator"):
                children.append(self.build(part, depth))
            elif part.pos[0] in self.unused:
                self._take(part)
        return tuple(children)

    def _simple(self, parts: list[Any]) -> syntax.SimpleCommand:
        tokens: list[Token] = []
        words: list[Word] = []
        redirects: list[syntax.Redirect] = []
        for part in parts:
            tokens.append(self._take(part))
            if part.kind == "redirect":
                redirects.append(self._redirect(part.pos[0], tokens))
                continue
            if not words:
                self.starts.add(part.pos[0])
            words.append(_word(tokens[-1]))
        texts = [token.text for token in tokens]
        # Anywhere else `[[` is no keyword, and the `&&` that the lexer hid would be live.
        if "[[" in texts[1:] or (texts[0] == "[[" and words[-1].raw != "]]"):
            raise InspectionError("The gate reads `[[ ]]` only as a whole command.")
        return syntax.SimpleCommand(
            tuple(words), tuple(redirects), (tokens[0].span[0], tokens[-1].span[1])
        )

    def _redirect(self, at: int, tokens: list[Token]) -> syntax.Redirect:
        opener = tokens[-1]
        operator = opener.text.lstrip("0123456789")
        descriptor = opener.text.removesuffix(operator)
        if opener.kind != "redirect":
            raise InspectionError(_DISAGREE)
        if operator.endswith("&-"):
            return syntax.Redirect(descriptor, operator[:-1], Word("-", "-"))
        following = self._offsets[self._offsets.index(at) + 1]
        self.unused.discard(following)
        tokens.append(self._tokens[following])
        return syntax.Redirect(descriptor, operator, opener.heredoc or _word(tokens[-1]))

    def _take(self, part: Any) -> Token:
        start, end = part.pos
        if start not in self.unused:
            raise InspectionError(_DISAGREE)
        token = self._tokens[start]
        if part.kind != "redirect" and end - start != len(token.text):
            raise InspectionError(_DISAGREE)
        self.unused.remove(start)
        return token


def _word(token: Token) -> Word:
    if token.word is None:
        raise InspectionError(_DISAGREE)
    return token.word
