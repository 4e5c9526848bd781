"""The syntax tree of a bash command."""

from msgspec import Struct

from fuse_policy.bash.words import Word

Span = tuple[int, int]


class Redirect(Struct, frozen=True):
    descriptor: str
    operator: str
    # A file, a descriptor, or the text of a heredoc or here-string.
    target: Word


class SimpleCommand(Struct, frozen=True):
    words: tuple[Word, ...]
    redirects: tuple[Redirect, ...]
    span: Span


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


Node = SimpleCommand | CommandList | Pipeline | Subshell | Redirected | If | While | For
