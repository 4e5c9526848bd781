"""The interface of a tool. A tool runs only after the gate has allowed the call."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Generic, Literal, Protocol, TypedDict, TypeVar

from msgspec import Struct, field

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import ROOT, Json, Node
from fuse_daemon.core.payloads import ToolCalled, ToolReturned
from fuse_daemon.core.validation import Validated, ValidationError
from fuse_daemon.core.validation.json_schema import json_schema
from fuse_daemon.services.models.base import ModelInfo, ToolSpec
from fuse_proto.tools import TOOLS, Traits, traits_of

Outcome = Literal["success", "error", "timeout", "cancelled"]


class BadArguments(FuseError):
    pass


class Details(TypedDict, total=False):
    """What the user sees of a result, and the model does not."""

    diff: str
    exit_code: int | None
    sources: list[dict[str, str]]
    failure: str
    http_status: int
    ended_job: int


class ToolResult(Struct, frozen=True):
    text: str
    outcome: Outcome = "success"
    details: Details = field(default_factory=Details)
    # As `data:` URLs.
    images: tuple[str, ...] = ()
    # The tool has redacted the text itself, so a marker in it may stand for a secret.
    redacted: bool = False

    @property
    def is_error(self) -> bool:
        return self.outcome != "success"

    def answering(self, call: ToolCalled) -> ToolReturned:
        return ToolReturned(
            id=call.id,
            name=call.name,
            result=self.text,
            is_error=self.is_error,
            outcome=self.outcome,
            by=call.by,
            command=call.command,
            images=self.images,
            **self.details,
        )


class CallContext(Struct, frozen=True):
    id: str
    node: Node = ROOT
    turn: int = 0
    # Trace context for whatever the call sends out.
    headers: Mapping[str, str] = field(default_factory=dict)
    # A person said yes to this very call: no rule, classifier or `--approve-all` did.
    human_approved: bool = False
    # If set, the gate keeps a person's yes or no here, and does not ask for the same grant again.
    answers: dict[str, bool] | None = None
    # The start of a request's body. An ask shows it, and the audit log does not hold it.
    body: str = ""
    # For a step that arises while a call runs: the tool's own objection to that step.
    objection: "Objection | None" = None
    # The call's prompt showed this very step, and a person said yes. It is not asked again.
    shown_before: bool = False


class Objection(Struct, frozen=True):
    """A tool's own reason to ask or deny. It can only make the gate's verdict stricter."""

    # `explain` changes no verdict. It adds the reason to an ask.
    verdict: Literal["ask", "deny", "explain"]
    layer: str
    reason: str


class Tool(ABC):
    spec: ToolSpec

    @property
    def traits(self) -> Traits:
        return traits_of(self.spec.name)

    def offered_to(self, node: Node) -> bool:
        """Whether the next model call lists this tool."""
        return True

    def suits(self, model: ModelInfo) -> bool:
        """Whether this model is offered it. Any model may call it."""
        return True

    def guidance(self) -> str:
        """Text for the system prompt, for as long as this tool is offered."""
        return ""

    def takes_over(self, tool: str, args: Json) -> Json | None:
        """Its own arguments, if this call of another tool is really meant for it."""
        return None

    def check(self, args: Json) -> Json:
        """The arguments as the gate will judge them and `run` will get them, or BadArguments."""
        return args

    def objection(self, args: Json) -> Objection | None:
        return None

    def objection_blocks(self, args: Json) -> bool:
        """Whether `objection` may run a program, and so needs a thread."""
        return False

    async def preview(self, args: Json) -> str:
        """A unified diff to show with an approval. A FuseError says why it cannot apply."""
        return ""

    @abstractmethod
    async def run(self, args: Json, call: CallContext) -> ToolResult:
        """Runs the call. A FuseError becomes an error result, and cancelling stops the work."""


Args = TypeVar("Args", bound=Validated)


class BuiltinTool(Tool, Generic[Args]):
    """A tool whose arguments, and so whose schema, a `Validated` class describes."""

    name: str
    description: str
    arguments: type[Args]

    def __init__(self) -> None:
        assert self.name in TOOLS, f"{self.name} needs its row in fuse_proto.tools"
        arguments: type = self.arguments
        self.spec = ToolSpec(self.name, self.description, _schema(arguments))

    def check(self, args: Json) -> Json:
        # Models often send null for an argument that they mean to leave out.
        given = {key: value for key, value in args.items() if value is not None}
        try:
            parsed = self.arguments.model_validate(given)
        except ValidationError as error:
            takes = ", ".join(self.spec.parameters["properties"])
            raise BadArguments(
                f"Bad arguments for {self.name} ({error}). It takes: {takes}."
            ) from None
        return parsed.model_dump(exclude_unset=True)

    async def run(self, args: Json, call: CallContext) -> ToolResult:
        return await self.execute(self.arguments.model_validate(args), call)

    @abstractmethod
    async def execute(self, args: Args, call: CallContext) -> ToolResult: ...


@cache
def _schema(arguments: type[Validated]) -> Json:
    return json_schema(arguments)


class Ruling(Struct, frozen=True):
    allowed: bool
    # For a refusal: what the model is told.
    reason: str = ""
    by_human: bool = False
    audit_seq: int = 0
    # The policy proved that the call changes nothing.
    only_reads: bool = False


class Review(Protocol):
    """Asks the gate about a step that arises while a call runs: a redirect, or a connection.

    The decision is audited like any other, and may wait for a person.
    """

    async def __call__(self, tool: str, args: Json, call: CallContext) -> Ruling: ...
