"""Who answers an ask, on each binding."""

from enum import StrEnum

from msgspec import Struct

from fuse_policy.types import Concern, Decision, Verdict

_CONTAINED_TOOLS = {"bash", "write_file", "edit_file", "read_file", "list_directory", "grep"}


class Answers(StrEnum):
    WAIT = "wait"
    TERMINAL = "terminal"
    APPROVE_ALL = "approve-all"
    APPROVE_ALL_TERMINAL = "approve-all-terminal"
    NOBODY = "nobody"
    PROBE = "probe"
    # A remote loop's owner, until a timeout.
    OWNER = "owner"
    # As `loop_server.unattended` says.
    UNATTENDED = "unattended"


class StandIn(Struct, frozen=True):
    """The answer given in a person's place."""

    verdict: Verdict
    reason: str


def stand_in(answers: Answers, tool: str, ask: Decision, contained: bool) -> StandIn | None:
    """None if a person answers. `contained` is that policy, and is void without the sandbox."""
    if Concern.UNSANDBOXED in ask.concerns:
        if answers in (Answers.WAIT, Answers.TERMINAL, Answers.APPROVE_ALL_TERMINAL):
            return None
        return _no("only the local user, at a terminal, can allow a command outside the sandbox")
    match answers:
        case Answers.WAIT | Answers.TERMINAL | Answers.OWNER:
            return None
        case Answers.APPROVE_ALL | Answers.APPROVE_ALL_TERMINAL:
            return StandIn(Verdict.ALLOW, "approved by --approve-all")
        case Answers.NOBODY:
            return _no(
                "it needs approval, and there is no terminal to ask on; "
                "the user can run fuse on a terminal, or pass --approve-all"
            )
        case Answers.PROBE if tool == "web_fetch" and not ask.concerns:
            return StandIn(Verdict.ALLOW, "the probe may fetch a public page")
        case Answers.UNATTENDED if contained and not ask.concerns and _is_contained(tool):
            return StandIn(Verdict.ALLOW, "loop_server.unattended is contained")
    return _no("it needs approval, and this loop runs unattended")


def _is_contained(tool: str) -> bool:
    return tool in _CONTAINED_TOOLS or tool == "web_fetch" or tool.startswith("mcp:")


def _no(reason: str) -> StandIn:
    return StandIn(Verdict.DENY, reason)
