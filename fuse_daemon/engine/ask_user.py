"""`ask_user`: a question with options, which waits like an approval."""

from collections.abc import Callable, Sequence

from fuse_daemon.core.events import Draft, Emit, Node
from fuse_daemon.core.payloads import QuestionAnswered, QuestionAsked, QuestionOption
from fuse_daemon.core.validation import Field, Validated
from fuse_daemon.engine.extension import LoopExtension
from fuse_daemon.engine.gate.asks import Asks, new_ask_id
from fuse_daemon.engine.tool import BuiltinTool, CallContext, Tool, ToolResult


class Option(Validated):
    label: str = Field(min_length=1)
    description: str = ""


class Question(Validated):
    question: str = Field(min_length=1)
    options: list[Option] = Field(min_length=1, max_length=9)
    header: str = ""
    multi_select: bool = Field(False, alias="multiSelect")


class AskUser(BuiltinTool[Question], LoopExtension):
    name = "ask_user"
    description = "Ask the user to choose, when only they can decide."
    arguments = Question

    def __init__(self, asks: Asks, emit: Emit, attended: Callable[[], bool]) -> None:
        super().__init__()
        self._asks, self._emit, self._attended = asks, emit, attended

    def tools(self) -> Sequence[Tool]:
        return (self,)

    def offered_to(self, node: Node) -> bool:
        return self._attended()

    async def execute(self, args: Question, call: CallContext) -> ToolResult:
        if not self._attended():
            return ToolResult(
                "Nobody is there to answer. Choose the safest option, and say so.", "error"
            )
        with self._asks.open(new_ask_id(), options=()) as ask:
            options = [QuestionOption(option.label, option.description) for option in args.options]
            question = QuestionAsked(
                ask.id, args.question, args.header, options, args.multi_select, call.node.label
            )
            await self._emit(Draft.of(question, call.node, call.turn))
            while not (answer := await ask.next_answer()):
                pass
        choices = [text for text in (*answer.choices, answer.advice) if text]
        await self._emit(Draft.of(QuestionAnswered(ask.id, choices), call.node, call.turn))
        if not choices:
            return ToolResult("The user did not choose.", "error")
        return ToolResult(f"The user answered: {'; '.join(choices)}")
