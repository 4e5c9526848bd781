"""One agent's conversation, folded from its events: the same code serves a live loop and a resume.

Invariant: `messages` never holds a reply without all of its results.
"""

import json

from fuse_daemon.core.events import Event, Json
from fuse_daemon.services.models.base import (
    AssistantMessage,
    Message,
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
    images = len(message.images) if isinstance(message, ToolMessage) else 0
    return estimate_tokens(as_text(message)) + images * _IMAGE_TOKENS


def reply_payload(message: AssistantMessage) -> Json:
    """The part of `model.call.end` from which `History` rebuilds the message."""
    calls = [
        {"id": call.id, "name": call.name, "args": call.args} | _state(call.provider_state)
        for call in message.tool_calls
    ]
    payload = {"content": message.content, "tool_calls": calls, "model_id": message.model_id}
    return payload | _state(message.provider_state)


def _state(provider_state: Json) -> Json:
    return {"provider_state": provider_state} if provider_state else {}


class History:
    def __init__(self, context_window: int) -> None:
        self.context_window = context_window
        self.messages: list[Message] = []
        self.turn = 0
        # Ours, for `messages`; and how far the provider's last count lay above it.
        self.estimated_tokens = 0
        self.uncounted_tokens = 0
        # What a compaction must keep.
        self.requests: list[str] = []
        self.skills: dict[str, str] = {}
        self.first_turn = 1
        self._reply: AssistantMessage | None = None
        self._results: dict[str, ToolMessage] = {}

    def apply(self, event: Event) -> None:
        payload = event.payload
        match event.kind:
            case "turn.start":
                self.turn = event.turn
            case "user.input":
                self._add_input(payload)
            case "model.call.end":
                self._add_reply(payload)
            case "tool.result" if payload.get("by") == "user":
                output = clip(payload["result"], self.context_window // 4)
                self._append(UserMessage(f"I ran `{payload['command']}` and got:\n{output}"))
            case "tool.result":
                self._add_result(payload)
            case "workspace.undo":
                paths = ", ".join(payload["paths"])
                self._append(UserMessage(f"I undid the latest changes, to files such as: {paths}"))
            case "context.summarize":
                tail = self.messages[len(self.messages) - payload["kept"] :]
                self.messages, self.estimated_tokens, self.uncounted_tokens = [], 0, 0
                self._append(UserMessage(payload["summary"]), *tail)
                self.first_turn = payload["turn_end"] + 1

    def _append(self, *messages: Message) -> None:
        self.messages += messages
        self.estimated_tokens += sum(map(message_tokens, messages))

    def _add_input(self, payload: Json) -> None:
        self._append(UserMessage(payload["content"]))
        if typed := payload.get("typed"):
            self.skills[typed.split()[0]] = payload["content"]
        if payload.get("by") != "fuse":
            self.requests.append(typed or payload["content"])

    def _add_reply(self, payload: Json) -> None:
        if payload["input_tokens"]:
            self.uncounted_tokens = payload["input_tokens"] - self.estimated_tokens
        calls = tuple(
            ToolCall(c["id"], c["name"], c["args"], provider_state=c.get("provider_state", {}))
            for c in payload["tool_calls"]
        )
        state = payload.get("provider_state", {})
        reply = AssistantMessage(payload["content"], calls, payload["model_id"], state)
        if calls:
            self._reply, self._results = reply, {}
        elif reply.content:
            # Providers refuse an empty message.
            self._append(reply)

    def _add_result(self, payload: Json) -> None:
        if self._reply is None:
            return
        text = clip(payload["result"], self.context_window // 4)
        images = tuple(payload.get("images", ()))
        self._results[payload["id"]] = ToolMessage(payload["id"], payload["name"], text, images)
        calls = self._reply.tool_calls
        for call in calls:
            if call.id == payload["id"] and call.name == "skill" and not payload["is_error"]:
                self.skills[str(call.args.get("name"))] = text
        if all(call.id in self._results for call in calls):
            self._append(self._reply, *(self._results[call.id] for call in calls))
            self._reply = None
