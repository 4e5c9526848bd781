"""`exit_plan`: puts a plan to the user. Only a person's yes ends mode plan."""

from collections.abc import Awaitable, Callable, Sequence

from fuse_daemon.core.events import Draft, Event, Node
from fuse_daemon.core.payloads import (
    ModelCallStart,
    QuestionAnswered,
    QuestionAsked,
    QuestionOption,
)
from fuse_daemon.core.validation import Field, Validated
from fuse_daemon.engine.agent.prompt import prompt
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import LoopExtension
from fuse_daemon.engine.gate.asks import Answer, new_ask_id
from fuse_daemon.engine.gate.gate import LoopGate
from fuse_daemon.engine.tool import BuiltinTool, CallContext, Tool, ToolResult
from fuse_policy.types import Mode

_AUTONOMOUS = QuestionOption("Accept, autonomous", "Edits and commands run unasked, in the sandbox")
_CAREFUL = QuestionOption("Accept, careful", "Each change asks")
_SEND_BACK = QuestionOption("Keep planning", "Nothing changes yet")


class PlanArguments(Validated):
    plan: str = Field(pattern=r"\S", max_length=100_000, description="In Markdown")


class PlanMode(BuiltinTool[PlanArguments], LoopExtension):
    name = "exit_plan"
    description = "Show the user your finished plan. If they accept it, mode plan ends."
    arguments = PlanArguments
    # The loop's holder sets it, as the mode is stored with the loop.
    set_mode: Callable[[Mode], Awaitable[None]]

    def __init__(self, gate: LoopGate, context: LoopContext, attended: Callable[[], bool]) -> None:
        super().__init__()
        self._gate, self._context, self._attended = gate, context, attended
        self._unseen_plan = ""
        # False while the log is replayed.
        self._is_started = False

    @property
    def _is_on(self) -> bool:
        return self._gate.settings.mode is Mode.PLAN

    def tools(self) -> Sequence[Tool]:
        return (self,) if self._is_on else ()

    def offered_to(self, node: Node) -> bool:
        return node.depth == 0

    def guidance(self) -> str:
        return prompt("plan")

    def observe(self, event: Event) -> None:
        # A switch may land with this very event, so the task looks at the mode.
        if event.kind == ModelCallStart.kind and self._is_started:
            self._context.tasks.start_soon(self._enforce)

    async def _enforce(self) -> None:
        if self._is_on:
            for listener in list(self._context.on_read_only):
                await listener()

    async def begin_request(self) -> None:
        self._unseen_plan, self._is_started = "", True

    async def annotate(self, answer: str, node: Node) -> str:
        if node.depth or self._unseen_plan in answer:
            return answer
        return f"{self._unseen_plan}\n\n{answer}".strip()

    async def execute(self, args: PlanArguments, call: CallContext) -> ToolResult:
        if call.node.depth:
            return ToolResult("Give the plan as your answer, to the agent that sent you.", "error")
        if not self._attended():
            self._unseen_plan = args.plan.strip()
            return ToolResult(
                "Nobody is there to accept it, so mode plan stays on. The user gets the plan above "
                "your answer. End with one sentence, and do not repeat the plan."
            )
        modes = self._modes()
        answer = await self._put(args.plan, [*modes, _SEND_BACK], call)
        mode = next((modes[each] for each in modes if (each.label,) == answer.choices), None)
        is_edited = answer.advice.strip() not in ("", args.plan.strip())
        version = f"\nTheir own version replaces yours:\n{answer.advice}" * is_edited
        if mode:
            await self.set_mode(mode)
            return ToolResult(f"The user accepted the plan. Carry it out.{version}")
        if said := " ".join(text for text in answer.choices if text != _SEND_BACK.label).strip():
            return ToolResult(f"The user sent the plan back, and said: {said}{version}")
        return ToolResult(f"The user did not accept the plan. Ask what should change.{version}")

    def _modes(self) -> dict[QuestionOption, Mode]:
        gate = self._gate
        if not gate.recorder.place.sandboxed:
            return {_CAREFUL: Mode.SMART}
        is_set_up = gate.settings.trust_sandbox or gate.classifier
        return {_AUTONOMOUS: Mode.AUTO if is_set_up else Mode.AUTONOMOUS, _CAREFUL: Mode.SMART}

    async def _put(self, plan: str, options: list[QuestionOption], call: CallContext) -> Answer:
        emit = self._gate.recorder.emit
        with self._gate.approvals.asks.open(new_ask_id(), options=()) as ask:
            question = QuestionAsked(ask.id, plan, "Plan", options, False, "", plan=True)
            await emit(Draft.of(question, call.node, call.turn))
            while not (answer := await ask.next_answer()):
                pass
        await emit(Draft.of(QuestionAnswered(ask.id, list(answer.choices)), call.node, call.turn))
        return answer
