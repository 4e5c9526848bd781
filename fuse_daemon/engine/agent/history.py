"""One agent's conversation, folded from its events: the same code serves a live loop and a resume.

Invariant: `messages` never holds a reply without all of its results.
"""

import json

from msgspec.structs import replace

from fuse_daemon.core.context_payloads import ContextAdded, InputReady
from fuse_daemon.core.events import Event
from fuse_daemon.core.payloads import (
    ContextSummarized,
    ModelCallEnd,
    RequestedCall,
    ToolReturned,
    TurnStart,
    UserInput,
    WorkspaceUndo,
)
from fuse_daemon.core.rewind_payloads import ConversationRewound
from fuse_daemon.engine.answer_schema import instruction
from fuse_daemon.services.models.base import (
    AssistantMessage,
    Message,
    Reply,
    ToolCall,
    ToolMessage,
    UserMessage,
)

# Low on purpose: code and non-Latin text take more tokens than English prose.
BYTES_PER_TOKEN = 3
_IMAGE_TOKENS = 1500


def clip(text: str, tokens: int) -> str:
    """Cuts out the middle, as the start and the end say the most."""
    data = text.encode(errors="replace")
    half = tokens * BYTES_PER_TOKEN // 2
    if len(data) <= 2 * half:
        return text
    head, tail = data[:half], data[len(data) - half :]
    note = f"\n[... {len(data) - 2 * half} bytes left out to fit the context ...]\n"
    return head.decode(errors="ignore") + note + tail.decode(errors="ignore")


def estimate_tokens(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN + 4


def as_text(message: Message) -> str:
    if isinstance(message, UserMessage):
        return f"User: {message.content}"
    if isinstance(message, ToolMessage):
        return f"Result of {message.name}: {message.content}"
    calls = (
        f"\nCall {c.name} {json.dumps(c.args, ensure_ascii=False)}" for c in message.tool_calls
    )
    return f"Agent: {message.content}{''.join(calls)}"


def message_tokens(message: Message) -> int:
    images = 0 if isinstance(message, AssistantMessage) else len(message.images)
    return estimate_tokens(as_text(message)) + images * _IMAGE_TOKENS


def reply_event(reply: Reply, alias: str) -> ModelCallEnd:
    """`History` rebuilds the model's message from this."""
    message = reply.message
    return ModelCallEnd(
        content=message.content,
        tool_calls=[
            RequestedCall(c.id, c.name, c.args, c.provider_state) for c in message.tool_calls
        ],
        model=alias,
        model_id=message.model_id,
        input_tokens=reply.input_tokens,
        output_tokens=reply.output_tokens,
        attempts=reply.attempts,
        truncated=reply.truncated,
        provider_state=message.provider_state,
        cost_usd=reply.cost_usd,
        thinking=reply.thinking,
        cached_tokens=reply.cached_tokens,
        cache_write_tokens=reply.cache_write_tokens,
    )


class History:
    def __init__(self, context_window: int) -> None:
        self.context_window = context_window
        self.turn = 0
        # Each rewind's seq and `to_seq`. After one, the holder of the loop folds the log again.
        self.rewinds: list[tuple[int, int]] = []
        self.clear()

    def clear(self) -> None:
        self.messages: list[Message] = []
        # Ours, for `messages`; and how far the provider's last count lay above it.
        self.estimated_tokens = 0
        self.uncounted_tokens = 0
        # What a compaction must keep.
        self.requests: list[str] = []
        self.skills: dict[str, str] = {}
        self.instructions: dict[str, str] = {}
        self.first_turn = 1
        # The user's latest input, until it is ready.
        self.held: UserInput | None = None
        # Nothing may stand between a reply and its results, so added context waits here.
        self._added: list[Message] = []
        self._reply: AssistantMessage | None = None
        self._results: dict[str, ToolMessage] = {}

    def apply(self, event: Event) -> None:
        match data := event.data:
            case TurnStart():
                self.turn = max(self.turn, event.turn)
            case ConversationRewound():
                self.rewinds.append((event.seq, data.to_seq))
            case UserInput(held=True):
                self.held = data
            case InputReady() if self.held:
                self._add_input(replace(self.held, content=data.content))
            case ContextAdded():
                self._add_context(data)
            case UserInput():
                self._add_input(data)
            case ModelCallEnd():
                self._add_reply(data)
            case ToolReturned(by="user"):
                output = clip(data.result, self.context_window // 4)
                self._append(UserMessage(f"I ran `{data.command}` and got:\n{output}"))
            case ToolReturned(by="attachment"):
                text = clip(data.result, self.context_window // 4)
                self._append(UserMessage(f"I attached {data.command}:\n{text}", data.images))
            case ToolReturned():
                self._add_result(data)
            case WorkspaceUndo():
                paths = ", ".join(data.paths)
                self._append(UserMessage(f"I undid the latest changes, to files such as: {paths}"))
            case ContextSummarized():
                tail = self.messages[len(self.messages) - data.kept :]
                self.messages, self.estimated_tokens, self.uncounted_tokens = [], 0, 0
                self._append(UserMessage(data.summary), *tail)
                self.first_turn = data.turn_end + 1

    def _append(self, *messages: Message) -> None:
        self.messages += messages
        self.estimated_tokens += sum(map(message_tokens, messages))

    def _add_context(self, data: ContextAdded) -> None:
        message = UserMessage(clip(data.text, self.context_window // 4))
        if data.lasting:
            self.instructions[data.source] = message.content
        if self._reply:
            self._added.append(message)
        else:
            self._append(message)

    def _add_input(self, data: UserInput) -> None:
        self.held = None
        wanted = f"\n\n{instruction(data.output_schema)}" if data.output_schema else ""
        self._append(UserMessage(data.content + wanted, data.images))
        if typed := data.typed:
            self.skills[typed.split()[0]] = data.content
        if data.by != "fuse":
            self.requests.append(typed or data.content)

    def _add_reply(self, data: ModelCallEnd) -> None:
        if data.input_tokens:
            self.uncounted_tokens = data.input_tokens - self.estimated_tokens
        calls = tuple(
            ToolCall(c.id, c.name, c.args, provider_state=c.provider_state) for c in data.tool_calls
        )
        reply = AssistantMessage(data.content, calls, data.model_id, data.provider_state)
        if calls:
            self._reply, self._results = reply, {}
        elif reply.content or reply.provider_state:
            self._append(reply)

    def _add_result(self, data: ToolReturned) -> None:
        if self._reply is None:
            return
        text = clip(data.result, self.context_window // 4)
        self._results[data.id] = ToolMessage(data.id, data.name, text, data.images, data.is_error)
        calls = self._reply.tool_calls
        for call in calls:
            if call.id == data.id and call.name == "skill" and not data.is_error:
                self.skills[str(call.args.get("name"))] = text
        if all(call.id in self._results for call in calls):
            self._append(self._reply, *(self._results[call.id] for call in calls))
            self._append(*self._added)
            self._reply, self._added = None, []
