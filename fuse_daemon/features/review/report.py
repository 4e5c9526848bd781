"""A review, as `fuse review --json` prints it. docs/review.md lists the fields."""

from msgspec import Struct

from fuse_daemon.engine.conversation_changes import Commit


class Attention(Struct, frozen=True):
    """Something to read before the work is trusted."""

    # One of the kinds in attention.toml, or of those that `attention.py` finds in the log.
    kind: str
    # A path or a command.
    subject: str
    reason: str


class FileSummary(Struct, frozen=True):
    path: str
    status: str
    added: int | None
    removed: int | None
    ignored: bool
    # No call is known to have changed it alone: the user, a job or another task may have.
    uncertain: bool


class CheckRun(Struct, frozen=True):
    """The last run of one test or build command."""

    command: str
    # None if it has not ended, or timed out.
    exit_code: int | None
    # `passed`, `failed`, `unfinished`, or `unknown` where a pipe or later command hid its status.
    result: str
    runs: int
    ts: str
    changed_after: list[str]


class HostUse(Struct):
    host: str
    count: int = 0
    # Of those, the requests that went through the credential broker, such as `POST /repos/a/b`.
    requests: list[str] = []


class Permission(Struct, frozen=True):
    """An ask, a denial or a grant."""

    # `waiting`, `allowed`, `granted` or `denied`.
    result: str
    tool: str
    subject: str
    reason: str
    asked: bool
    by: str


class Spending(Struct, frozen=True):
    tokens: int
    cost_usd: float | None
    # The time of its requests, without the pauses between them.
    seconds: float
    model_calls: int
    tool_calls: int
    models: list[str]


class ConversationReview(Struct, frozen=True):
    attention: list[Attention]
    loop_id: str
    workspace: str
    # What the user asked for, oldest first.
    requests: list[str]
    # `running`, `interrupted`, `done`, `error` or `cancelled`; and the error, if any.
    status: str
    error: str
    files: list[FileSummary]
    commits: list[Commit]
    checks: list[CheckRun]
    # The outside text for which the flow guard marked the conversation, if it did.
    marked_by: str
    # The weakest at which a sandbox started, or empty if none did.
    sandbox_level: str
    hosts: list[HostUse]
    permissions: list[Permission]
    # What no rewind takes back, such as a push.
    irreversible: list[str]
    usage: Spending
