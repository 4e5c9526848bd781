"""Who answers when the gate asks: a person, a flag or the server's policy."""

from enum import StrEnum

from msgspec import Struct

from fuse_policy.types import Concern, GateDecision, Verdict
from fuse_proto.tools import traits_of


class ApprovalMode(StrEnum):
    # A user who may come and go.
    WAIT = "wait"
    # The user of a one-shot task.
    TERMINAL = "terminal"
    APPROVE_ALL = "approve-all"
    # The same, with a user there to answer for `unsandboxed`.
    APPROVE_ALL_TERMINAL = "approve-all-terminal"
    NOBODY = "nobody"
    PROBE = "probe"
    # A remote loop's owner, until a timeout.
    OWNER = "owner"
    # As `loop_server.unattended` says.
    UNATTENDED = "unattended"


class AutomaticAnswer(Struct, frozen=True):
    """The answer given in a person's place."""

    verdict: Verdict
    reason: str


def automatic_answer(
    answers: ApprovalMode, tool: str, ask: GateDecision, contained: bool
) -> AutomaticAnswer | None:
    """Returns None if a person answers. Set `contained` only if the sandbox is on."""
    if Concern.UNSANDBOXED in ask.concerns:
        if answers in (ApprovalMode.WAIT, ApprovalMode.TERMINAL, ApprovalMode.APPROVE_ALL_TERMINAL):
            return None
        return _no("only the local user, at a terminal, can allow this outside the sandbox")
    match answers:
        case ApprovalMode.WAIT | ApprovalMode.TERMINAL | ApprovalMode.OWNER:
            return None
        case ApprovalMode.APPROVE_ALL | ApprovalMode.APPROVE_ALL_TERMINAL:
            return AutomaticAnswer(Verdict.ALLOW, "approved by --approve-all")
        case ApprovalMode.NOBODY:
            return _no(
                "it needs approval, and there is no terminal to ask on; "
                "the user can run fuse on a terminal, or pass --approve-all"
            )
        case ApprovalMode.PROBE if tool == "web_fetch" and not ask.concerns:
            return AutomaticAnswer(Verdict.ALLOW, "the probe may fetch a public page")
        case ApprovalMode.UNATTENDED if (
            contained and not ask.concerns and traits_of(tool).contained
        ):
            return AutomaticAnswer(Verdict.ALLOW, "loop_server.unattended is contained")
    return _no("it needs approval, and this loop runs unattended")


def _no(reason: str) -> AutomaticAnswer:
    return AutomaticAnswer(Verdict.DENY, reason)
