"""One segment of a command, and what inspecting it found."""

import os
from collections.abc import Iterator, Sequence

from msgspec import Struct, field

from fuse_policy.arguments import Argument
from fuse_policy.bash.expansion import Variables, expand
from fuse_policy.bash.syntax import Redirect, Span
from fuse_policy.bash.words import Word
from fuse_policy.findings import Finding, Level, quote
from fuse_policy.programs.effects import Effects
from fuse_policy.types import Concern

_LOOPBACK_SOCKETS = ("/dev/tcp/localhost/", "/dev/tcp/127.0.0.1/")


class Execution(Struct, frozen=True):
    """One possible execution of a segment. A loop or an uncertain `cd` gives it several."""

    prefix: Sequence[str]
    command: Sequence[Argument]
    effects: Effects


class CommandStep(Struct):
    """One simple command in the text, with each way in which it may run."""

    text: str
    span: Span
    words: Sequence[Word]
    redirects: Sequence[Redirect]
    # Inside `sh -c`.
    nested: bool
    # Its input comes from another part of the command.
    fed: bool
    runs: list[Execution] = field(default_factory=list)

    @property
    def findings(self) -> Iterator[Finding]:
        return (finding for run in self.runs for finding in run.effects.findings)


def redirect(effects: Effects, redirect: Redirect, variables: Variables) -> None:
    if redirect.operator.startswith("<<"):
        effects.piped_text = redirect.target.text
    else:
        targets = expand(redirect.target, variables, effects.cwd, effects.files.budget)
        redirect_to(effects, redirect, targets)


def redirect_to(effects: Effects, redirect: Redirect, targets: Sequence[Argument]) -> None:
    operator, descriptor = redirect.operator, redirect.descriptor
    for target in targets:
        duplicates = operator.endswith("&") and (target.text.isdigit() or target.text[-1:] == "-")
        # Writing /dev/stdout reopens whatever was last put on descriptor 1, even for reading.
        if (duplicates and target.text not in ("1", "2", "-")) or (
            operator.startswith("<") and descriptor in ("1", "2")
        ):
            effects.unproven(
                "descriptor", f"The gate does not follow {quote(descriptor + operator)}."
            )
        if duplicates:
            continue
        if operator == ">&" and not (
            target.fixed and set(target.text).isdisjoint("$`\\'\"~*?[{<>")
        ):
            effects.opaque("descriptor", "Bash expands the word after `>&` twice.")
        if effects.files.trusts_sandbox and target.text.startswith(_LOOPBACK_SOCKETS):
            effects.gray("loopback", "It connects to a server inside the sandbox.")
        elif os.path.normpath(target.text).startswith(("/dev/tcp/", "/dev/udp/")):
            reason = "It opens a network connection."
            effects.note(Finding(Level.GUARDED, "egress", reason, Concern.NEW_HOST))
        elif operator in ("<", "<&"):
            effects.use("read", target)
            if not target.known:
                effects.unproven("unknown-path", f"{quote(target.text)} may be a network address.")
        else:
            effects.redirect_output(target)
