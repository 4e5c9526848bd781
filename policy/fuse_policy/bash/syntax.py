"""The syntax tree of a bash command."""

from msgspec import Struct

from fuse_policy.bash.words import Word

Span = tuple[int, int]


class Substitution(Struct, frozen=True):
    # The variable that stands for its output in the word, such as `(pwd)`.
    name: str
    body: "Node"


class FullWord(Word, frozen=True):
    """A word whose expansion may run commands or set variables."""

    substitutions: tuple[Substitution, ...]
    # What stands in each `${…}`, also in nested ones.
    parameters: tuple[str, ...]
    assigned: tuple[str, ...]
    # The words of `name=(…)`.
    elements: "tuple[FullWord, ...] | None"


class Redirect(Struct):
    descriptor: str
    operator: str
    # A file, a descriptor, or the text of a heredoc or here-string.
    target: Word


class SimpleCommand(Struct, frozen=True):
    words: tuple[Word, ...]
    redirects: tuple[Redirect, ...]
    span: Span
    # Empty if it is just the text at `span`.
    text: str = ""


class CommandList(Struct, frozen=True):
    # Each command with the operator that follows it: `&&`, `||`, `&` or `;`.
    items: tuple[tuple["Node", str], ...]


class Pipeline(Struct, frozen=True):
    stages: tuple["Node", ...]
    negated: bool = False


class Subshell(Struct, frozen=True):
    body: "Node"


class Redirected(Struct, frozen=True):
    body: "Node"
    redirects: SimpleCommand


class If(Struct, frozen=True):
    branches: tuple[tuple["Node", "Node"], ...]
    otherwise: "Node | None"


class While(Struct, frozen=True):
    condition: "Node"
    body: "Node"


class For(Struct, frozen=True):
    name: str
    values: tuple[Word, ...]
    body: "Node"
    span: Span
    text: str = ""


class ExpandedWords(Struct, frozen=True):
    """Words that are expanded but name no program: `[[ ]]`, `(( ))`, the patterns of `case`."""

    words: tuple[Word, ...]
    span: Span
    text: str


class Case(Struct, frozen=True):
    subject: ExpandedWords
    bodies: tuple["Node", ...]
    falls_through: bool


class Function(Struct, frozen=True):
    name: str
    body: "Node"


Node = (
    SimpleCommand
    | CommandList
    | Pipeline
    | Subshell
    | Redirected
    | If
    | While
    | For
    | ExpandedWords
    | Case
    | Function
)
